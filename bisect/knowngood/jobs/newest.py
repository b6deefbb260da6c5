"""`knowngood bisect STACK`: the newest combination that works, and its lock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.inputs.stack import default_name
from knowngood.jobs.clues import Detective
from knowngood.jobs.locks import check_destination, confirm_command, make_lock, write_lock
from knowngood.jobs.reports import draft_reports, known_issues
from knowngood.jobs.setting import Options, Setting, open_setting
from knowngood.jobs.stacks import Workshop, screen_of, walk_of
from knowngood.jobs.wording import evidence_phrase, reports_phrase
from knowngood.model.outcome import Evidence, Outcome
from knowngood.model.pins import Pins, spell
from knowngood.model.progress import Progress
from knowngood.model.result import Result, Status
from knowngood.model.stack import Stack
from knowngood.search.newest import Newest, StackSearch
from knowngood.search.walk import Walk

_QUICK_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Wishes:
    """The flags of this search alone."""

    exhaustive: bool = False
    lock: Path | None = None


def find_newest(
    stack: Stack, wishes: Wishes, options: Options, progress: Progress
) -> tuple[Result, str]:
    """The result, and the text of result.json."""
    check_destination(wishes.lock)
    with open_setting("bisect", stack, options, progress) as setting:
        result = setting.lacks_gpu() or _search(setting, wishes)
        result = replace(result, trials=setting.lab.tally)
        return result, setting.folder.finish(result)


def reruns(setting: Setting, outcome: Outcome) -> int:
    """Built-in probes are written to be steady. Of a user's command we know nothing."""
    if setting.probe(outcome.probe).script:
        return 1
    return 6 if outcome.seconds < _QUICK_SECONDS else 3


def _search(setting: Setting, wishes: Wishes) -> Result:
    names = tuple(setting.stack.packages)
    screen = screen_of(setting)
    walk = walk_of(setting, screen)
    setting.lab.label = _Labels(names)
    setting.progress.step("Screening wheels, without installing them")
    screen.prefetch({name: walk.versions(name) for name in names})
    search = StackSearch(
        walk,
        setting.supply,
        Workshop(setting),
        tuple(setting.stack.packages.values()),
        lambda outcome: reruns(setting, outcome),
        Detective(setting),
        setting.lab.proved,
    )
    newest = search.run(wishes.exhaustive)
    result = Result(
        newest.status,
        featured=(*names, *(cap.name for cap in newest.caps if cap.name not in names)),
        culprits=newest.culprits,
        rejected=newest.rejected,
        untested=newest.untested,
        notes=(*newest.notes, *_source_notes(setting)),
    )
    if newest.environment is None:
        return _without_answer(setting, result)
    return _with_answer(setting, wishes, walk, newest, result)


def _with_answer(
    setting: Setting, wishes: Wishes, walk: Walk, newest: Newest, result: Result
) -> Result:
    stack, pins = setting.stack, newest.environment or {}
    outcomes = setting.lab.outcomes(pins)
    title = f"Known good for {stack.title or stack.name}"
    cited = known_issues(setting, pins)
    lock = make_lock(setting, title, pins, outcomes, newest.culprits, (*stack.notes, *cited))
    result = replace(result, evidence=lock.evidence, pins=pins, probes=lock.outcomes)
    phrase = evidence_phrase(setting, lock.evidence, outcomes)
    if setting.options.require_gpu and lock.evidence is not Evidence.GPU:
        why = f"The evidence is {phrase}, and gpu was required."
        return replace(result, status=Status.FAIL, headline=f"{why} No lock was written.")
    written = write_lock(setting, lock, wishes.lock)
    drafts = draft_reports(setting, newest.culprits)
    steps = [f"Wrote {written.path}{reports_phrase(setting, drafts)}", f"  {written.install}"]
    if lock.evidence is not Evidence.GPU and any(probe.gpu != "no" for probe in stack.probes):
        confirm = confirm_command(setting, written.path, stack.name == default_name())
        steps.append(f"To confirm on a GPU: {confirm}")
    first = walk.names[0]
    if stack.if_held_back and any(
        why.pins.get(first, pins[first]) > pins[first] for why in newest.rejected
    ):
        steps.append(stack.if_held_back)
    cited += [c for k in newest.culprits for c in known_issues(setting, k.fails, k.failure.output)]
    return replace(
        result,
        headline=f"{title} (evidence: {phrase})",
        drafts=drafts,
        notes=(*result.notes, *written.notes, *dict.fromkeys(cited)),
        next_steps=tuple(steps),
    )


def _without_answer(setting: Setting, result: Result) -> Result:
    name = setting.stack.title or setting.stack.name
    if result.status is Status.INCONCLUSIVE:
        headline = f"Inconclusive: the probes could not judge {name}"
    elif result.untested:
        headline = f"Nothing that was tried works for {name}"
    else:
        headline = f"No combination works for {name}"
    steps = [f"Each trial's log is in {setting.folder.shown('trials')}"] * bool(
        setting.lab.tally.run + setting.lab.tally.cached
    )
    steps += ["To try the rest: add --exhaustive"] * bool(result.untested)
    steps += filter(None, [setting.stack.if_held_back])
    return replace(result, headline=headline, next_steps=tuple(steps))


def _source_notes(setting: Setting) -> list[str]:
    index = setting.index
    notes = [f"Searched {', '.join(index.searched)}."]
    if setting.stack.sources.as_of and index.undated:
        names = ", ".join(sorted(index.undated)[:5])
        notes.append(f"--as-of kept the files that have no upload time (of {names}).")
    return notes


class _Labels:
    """Names an environment by the stack's pins, and tells apart those that share them."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._first: dict[str, Pins] = {}

    def __call__(self, pins: Pins) -> str:
        label = spell({name: pins[name] for name in self._names if name in pins})
        first = self._first.setdefault(label, pins)
        moved = {name: version for name, version in pins.items() if first.get(name) != version}
        if len(moved) > 2:
            return f"{label}, with {len(moved)} other pins moved"
        return ", ".join(filter(None, (label, spell(moved))))
