"""From the end of a stack's search to its files and its last screen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from knowngood.commands.build_hint import build_hint
from knowngood.commands.coverage import coverage_of, subject, survey_in, unused
from knowngood.commands.cross_platform import CrossPlatform
from knowngood.commands.finish import deliver, keeping
from knowngood.commands.image import check_env, write_fragment
from knowngood.commands.locks import make_lock
from knowngood.commands.reports import known_issues
from knowngood.commands.session import Session
from knowngood.commands.sources import source_notes
from knowngood.inputs.previous import Previous
from knowngood.inputs.shipped import default_stack
from knowngood.model.base import Base
from knowngood.model.errors import ToolError
from knowngood.model.lock import Lock
from knowngood.model.outcome import Evidence, Outcome, Verdict
from knowngood.model.pins import Pins, spell
from knowngood.model.result import Result, Status
from knowngood.outputs.lock_files import lock_path, write_short_lock
from knowngood.outputs.shell import assignments, knowngood_command, overrides_of
from knowngood.outputs.summary import write_summary
from knowngood.outputs.why_not import held_back
from knowngood.search.combinations import Combinations
from knowngood.search.stack import StackAnswer


@dataclass(frozen=True, slots=True)
class FinishedSearch:
    session: Session
    combinations: Combinations
    newest: StackAnswer
    case_outcomes: tuple[Outcome, ...]
    previous: Previous | None
    cross_platform: CrossPlatform | None

    @property
    def name(self) -> str:
        return self.name_after(())

    def name_after(self, outcomes: Sequence[Outcome]) -> str:
        return subject(self.session, outcomes) + " on this base" * bool(self.session.base.versions)


def conclude(search: FinishedSearch, also: Path | None) -> Result:
    """`also` is where else the lock goes."""
    session, newest = search.session, search.newest
    names = tuple(session.stack.packages)
    result = Result(
        newest.status,
        featured=names,
        culprits=newest.culprits,
        rejected=newest.rejected,
        untested=newest.untested,
        notes=(*newest.notes, *session.base.notes),
    )
    lock = None
    if newest.environment is None:
        result = _without_answer(search, result)
    elif _tried_nothing(search, newest.environment):
        headline = f"Inconclusive: no probe had anything to try for {search.name}"
        result = replace(result, status=Status.INCONCLUSIVE, headline=headline)
    else:
        answer = replace(result, headline=f"An answer for {search.name}, without its lock")
        with keeping(session, _without_stand_ins(session.base, answer, newest.environment)):
            lock = _lock(search, newest.environment)
            result = _with_answer(search, lock, result, also)
    settings_notes = session.stack.sources.notes
    notes = [note for note in source_notes(session.index) if note not in settings_notes]
    steps = build_hint(session, search.combinations, newest.rejected, newest.environment or {})
    result = replace(
        result,
        notes=(*notes, *result.notes, *settings_notes),
        next_steps=(*result.next_steps, *steps),
    )
    return _with_changes(search, search.previous, result, lock) if search.previous else result


def _tried_nothing(search: FinishedSearch, pins: Pins) -> bool:
    if search.cross_platform or search.case_outcomes:
        return False
    return all(outcome.idle for outcome in search.session.lab.outcomes(pins))


def _lock(search: FinishedSearch, pins: Pins) -> Lock:
    session, newest, combinations = search.session, search.newest, search.combinations
    if moved := [name for name, version in session.base.pins.items() if pins.get(name) != version]:
        raise ToolError(f"knowngood has a bug: the base's {moved[0]} moved.", "Please report it.")
    if search.cross_platform:
        outcomes, unrun = search.cross_platform.what_ran(pins, newest.ran)
    else:
        outcomes, unrun = session.lab.outcomes(pins), []
    if outcomes:
        outcomes = list({o.probe: o for o in (*outcomes, *search.case_outcomes)}.values())
    notes = [*session.stack.notes, *known_issues(session, pins)]
    start = "Known good" if outcomes else f"Resolved and screened on {session.target.platform}"
    start = "Resolved" if outcomes and session.base.stand_ins else start
    title = f"{start} for {search.name_after(outcomes)}"
    if idle := " and ".join(sorted(unused(session, outcomes) & session.stack.packages.keys())):
        notes.append(f"The deployment doesn't use {idle}. A stack without it may allow newer pins.")
    if search.cross_platform or session.base.stand_ins:
        coverage = coverage_of(session, () if session.base.stand_ins else outcomes)
    else:
        coverage = coverage_of(session, outcomes, survey_in(session, pins))
    lock = make_lock(session, title, pins, outcomes, newest.culprits, notes, coverage)
    if session.base.stand_ins:
        lock = lock.with_stand_ins(list(session.base.stand_ins))
    elif not outcomes:
        lock = replace(lock, evidence=Evidence.STATIC)
    kept = search.previous.caps(pins) if search.previous else {}
    kept = {name: cap for name, cap in kept.items() if name not in session.stack.packages}
    caps = {name: cap for name, (cap, _) in kept.items()} | {c.name: str(c) for c in newest.caps}
    built = {
        build.wheel.name: session.rebuilds.reasons(build.wheel.name, pins) for build in lock.builds
    }
    return replace(
        lock,
        reasons={**{name: reason for name, (_, reason) in kept.items()}, **lock.reasons},
        caps=tuple(caps.values()),
        unrun=(*unrun, *session.base.unrun(pins), *lock.unrun),
        newest={name: combinations.versions(name)[0] for name in combinations.names},
        notes=(*(f"Built {n} from source. {' '.join(why)}" for n, why in built.items()), *notes),
    )


def _with_answer(search: FinishedSearch, lock: Lock, result: Result, also: Path | None) -> Result:
    session, pins = search.session, search.newest.environment or {}
    from_lock = [*lock.notes[: len(lock.builds)], *(f"Not run: {part}." for part in lock.unrun)]
    result = replace(result, headline=lock.title, notes=(*from_lock, *result.notes))
    capped = [Requirement(cap).name for cap in lock.caps]
    caps = {name: lock.reasons[name] for name in capped if name not in result.featured}
    result = replace(result, featured=(*result.featured, *caps), caps=caps)
    result = _without_stand_ins(session.base, result, pins)
    stand_ins = " and ".join(session.base.stand_ins)
    evidence = {
        Evidence.STATIC: "static; the target's own wheels were not run",
        Evidence.RESOLVED: f"resolved; the base's own {stand_ins} was not run",
    }.get(lock.evidence, "")
    # A repro is run before it is reported, which takes the target's own wheels.
    result = deliver(
        session, result, lock, also, evidence=evidence, reports=not search.cross_platform
    )
    if result.status is not Status.FOUND:
        return result
    versions = {name: search.combinations.versions(name) for name in search.combinations.names}
    reasons = held_back(pins, versions, search.newest.rejected, lock.reasons)
    steps = []
    with session.optional("The fragment for an image"):
        short = write_short_lock(session.folder, lock, reasons)
        steps.append(f"For an image: {write_fragment(session, lock)}, or only {short}")
    stack, confirm = session.stack, _confirm_command(session, lock, also)
    if lock.evidence is not Evidence.GPU and any(probe.gpu != "no" for probe in stack.probes):
        steps.append(f"To confirm on a GPU: {confirm} --require gpu --record")
    elif search.cross_platform or session.base.stand_ins:
        steps.append(f"To confirm on the target: {confirm}")
    first = next(iter(stack.packages))
    newer = any(why.pins.get(first, pins[first]) > pins[first] for why in search.newest.rejected)
    steps += [stack.if_held_back] if stack.if_held_back and newer else []
    if not session.deployments and any(probe.reads_deployment for probe in stack.probes):
        steps.append("For your own model and flags: knowngood check --deployment COMMAND_OR_FILE")
    return replace(result, next_steps=(*result.next_steps, *steps))


def _confirm_command(session: Session, lock: Lock, also: Path | None) -> str:
    options, name = session.options, session.stack.name
    flags: dict[str, Iterable[object]] = {
        "--constraints": [lock_path(session.folder, lock, also)],
        "--gpu": options.gpus if len(options.gpus) == 1 else (),  # A host has one kind.
        **options.choice_flags,
        "--env": assignments(check_env(session)),
        "--pass-env": options.pass_env,
        "--override": overrides_of(lock),
    }
    if lock.base:  # Only the image has the base's own files.
        flags["--environment"] = ["DIR"]
    else:
        flags |= {"--index": options.indexes, "--find-links": options.find_links}
    arguments = ["check"] if name == default_stack() else ["check", name]
    return knowngood_command(arguments, flags, session.lab.settings.passed)


def _without_stand_ins(base: Base, result: Result, tried: Pins) -> Result:
    """A stand-in is never given as a pin: the base keeps its own."""

    def others(pins: Pins) -> Pins:
        return {name: v for name, v in pins.items() if name not in base.stand_ins} or pins

    return replace(
        result,
        pins=base.restored(tried),
        rejected=tuple(replace(why, pins=others(why.pins)) for why in result.rejected),
        untested=tuple(map(others, result.untested)),
    )


def _without_answer(search: FinishedSearch, result: Result) -> Result:
    session, name = search.session, search.name
    if stand_ins := " and ".join(session.base.stand_ins):
        result = replace(result, status=Status.INCONCLUSIVE)
        headline = f"Inconclusive: nothing passes for {name}, with a stand-in for its {stand_ins}"
    elif result.status is Status.INCONCLUSIVE:
        headline = f"Inconclusive: the probes could not judge {name}"
    elif result.untested:
        headline = f"Nothing that was tried works for {name}"
    else:
        headline = f"No combination works for {name}"
    tried = (session.folder.path / "trials").exists()
    steps = [f"Each trial's log is in {session.folder.shown('trials')}"] * tried
    steps += ["To try the rest: add --exhaustive"] * bool(result.untested)
    steps += [] if session.base.versions else filter(None, [session.stack.if_held_back])
    notes = list(result.notes)
    if unseen := session.base.unavailable:
        notes.append(f"No source has the base's {', '.join(unseen)}, so no trial had their files.")
    if session.lab.feature_failure and not stand_ins:
        pins, outcome = session.lab.feature_failure
        covered = coverage_of(session, [outcome], survey_in(session, pins), whole=False)
        failed = tuple(f for f in covered.features if f.verdict is Verdict.FAIL)
        result = replace(result, coverage=replace(covered, features=failed, untested=()))
        tried_on = spell({name: pins[name] for name in session.stack.packages if name in pins})
        notes.append(f"The features above were judged on {tried_on}.")
    return replace(result, headline=headline, notes=tuple(notes), next_steps=tuple(steps))


def _with_changes(
    search: FinishedSearch, previous: Previous, result: Result, lock: Lock | None
) -> Result:
    """With what has changed since the previous lock, and the summary for a pull request."""
    if lock and result.status is Status.FOUND:
        result = replace(result, changes=previous.changes(lock.pins))
    rejected = previous.newly_rejected(result, search.combinations.names)
    lines = write_summary(search.session.folder, result, rejected, previous.header, lock)
    return replace(result, next_steps=(*lines, "", *result.next_steps))
