"""The whole stack search.

1. Find the newest combination that passes (`newest`).
2. Move its dependencies to today's versions. Hunt down those that break it, and cap them.
3. For each package, rerun both sides of its boundary, and name the culprit.
4. Account for every newer combination: rejected with a reason, or untested.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Refutation, Verdict
from knowngood.model.pins import Pins, spell
from knowngood.model.result import Status
from knowngood.search.blame import Blame
from knowngood.search.combinations import Combinations
from knowngood.search.environments import resolved
from knowngood.search.guide import NO_GUIDE, Guide
from knowngood.search.hunt import Hunt
from knowngood.search.mix import Mixer
from knowngood.search.newest import NewestSearch, Tried
from knowngood.search.protocols import Clues, Expect, FindClues, Resolve, Trial, no_clues
from knowngood.search.verdicts import Flaky, Verdicts

_MOST_SUSPECTS = 3
"""How many of the pins that differ across a boundary are tried alone, to name its culprit."""
_NONE_GOOD_RERUNS = 3
"""A good combination that fails one run in five for no reason gets through once in 625."""


@dataclass(frozen=True, slots=True)
class StackAnswer:
    status: Status
    environment: Pins | None = None
    caps: tuple[Requirement, ...] = ()
    """For the dependencies whose newer releases break the answer's pins."""
    culprits: tuple[Culprit, ...] = ()
    rejected: tuple[Refutation, ...] = ()
    untested: tuple[Pins, ...] = ()
    notes: tuple[str, ...] = ()
    ran: bool = True
    """False where the answer rests on resolution and static checks alone."""


class StackSearch:
    def __init__(
        self,
        combinations: Combinations,
        resolve: Resolve,
        trial: Trial,
        commands: Sequence[str] = (),
        find_clues: FindClues = no_clues,
        proved: Callable[[], None] = lambda: None,
        guide: Guide = NO_GUIDE,
        expect: Expect | None = None,
        on_best: Callable[[Pins], None] = lambda environment: None,
    ) -> None:
        """`commands` names the probes that are the user's own, and so may be flaky.

        `on_best` hears of each environment that is the newest so far to pass.
        """
        self._combinations, self._resolve, self._trial = combinations, resolve, trial
        self._commands, self._find_clues, self._proved = commands, find_clues, proved
        self._newest = NewestSearch(combinations, resolve, trial, guide, expect, on_best)
        self._expect = expect
        self._caps: dict[str, Requirement] = {}
        self._culprits: list[Culprit] = []
        self._notes: list[str] = []

    def run(self, exhaustive: bool = False) -> StackAnswer:
        status, environment = Status.FOUND, None
        try:
            if self._newest.run(exhaustive) is None:
                verdicts = {tried.outcome.verdict for tried in self._newest.failures}
                unjudged_only = verdicts and Verdict.FAIL not in verdicts
                status = Status.INCONCLUSIVE if unjudged_only else Status.NONE_GOOD
            else:
                self._cap_drift()
                for depth in range(len(self._combinations.names)):
                    self._blame_boundary(depth)
                self._confirm_lock()
            self._confirm_failures()
            environment = self._newest.best.environment if self._newest.best else None
        except Flaky as flaky:
            status, self._culprits = Status.INCONCLUSIVE, []
            self._notes.append(f"A probe is flaky: in one environment {flaky}.")
        unjudged = [t for t in self._newer_failures() if t.outcome.verdict is not Verdict.FAIL]
        self._notes += [
            f"{t.outcome.probe} couldn't judge {spell(t.pins)}: {t.outcome.error}" for t in unjudged
        ]
        if guided := " and ".join(sorted(self._newest.guided)):
            self._notes.append(
                f"Earlier results chose which releases of {guided} to step over. "
                "--fresh searches without them, and --exhaustive steps over none."
            )
        return StackAnswer(
            status,
            environment,
            tuple(self._caps.values()),
            tuple(self._culprits),
            tuple(self._rejected()),
            (*self._newest.untested(), *(tried.pins for tried in unjudged)),
            tuple(self._notes),
        )

    @property
    def _best(self) -> Tried:
        assert self._newest.best
        return self._newest.best

    def _verdicts(self, probe: str) -> Verdicts:
        return Verdicts(self._trial, self._commands, probe)

    def _mixer(self, good: Pins, bad: Pins) -> Mixer:
        return Mixer(self._combinations.catalog, good, bad, self._combinations.asked)

    def _confirm_lock(self) -> None:
        for command in self._commands:
            verdicts = self._verdicts(command)
            verdicts.confirm_pass(self._best.environment)
            self._notes += [note for note in verdicts.notes if note not in self._notes]

    def _confirm_failures(self) -> None:
        """Rerun what a user's command rejected. If nothing passed, also each kind of failure."""
        none_good, signatures = self._newest.best is None, set()
        for tried in self._newest.failures if none_good else self._newer_failures():
            outcome = tried.outcome
            new_kind = none_good and outcome.signature not in signatures
            if outcome.verdict is Verdict.FAIL and (new_kind or outcome.probe in self._commands):
                verdicts = self._verdicts(outcome.probe)
                verdicts.confirm_failure(tried.environment, _NONE_GOOD_RERUNS if none_good else 1)
                signatures.add(outcome.signature)

    def _cap_drift(self) -> None:
        """Move the best's dependencies to today's versions, except those that break it."""
        best = self._best
        while True:
            today = self._resolve(best.pins, caps=tuple(self._caps.values()))
            if isinstance(today, Refutation):
                why = today.reason
                break
            outcome = self._trial(today)
            if outcome.passed:
                self._newest.best = Tried(best.pins, today, outcome)
                return
            mixer, verdicts = self._mixer(best.environment, today), self._verdicts(outcome.probe)
            hunt = Hunt(mixer, verdicts, best.environment, today, self._find_clues, self._proved)
            hunted = hunt.run()
            capped = (c for c in hunted.culprits if c.cap and not c.presence)
            caps = {c.name: c.as_cap(self._caps.get(c.name)) for c in capped}
            if hunted.status is not Status.FOUND or caps.items() <= self._caps.items():
                why = hunted.why or outcome.error
                self._verdicts(outcome.probe).rerun(best.environment)
                break
            self._caps |= caps
            names = {culprit.name for culprit in hunted.culprits}
            self._culprits = [c for c in self._culprits if c.name not in names]
            self._culprits += hunted.culprits
            self._notes += hunted.notes
        self._caps.clear()
        self._notes.append(
            "Today's dependencies don't pass, and no cap was found that fixes them, so the lock "
            f"keeps older ones that do. {why}"
        )

    def _blame_boundary(self, depth: int) -> None:
        """Rerun both sides of one package's boundary, and name the culprit if trials show it."""
        passes, names = self._best.environment, self._combinations.names
        oldest_first = reversed(self._newer_than_best(depth))
        fails = next(filter(None, map(self._newest.like_best, oldest_first)), None)
        if fails is None:
            return
        failure = self._newest.attempt(fails).outcome
        if failure.passed:  # It only needed the best's caps. It is the best now, so start again.
            self._caps, self._culprits = {}, []
            self._newest.run()
            self._cap_drift()
            for earlier in range(depth + 1):
                self._blame_boundary(earlier)
        if failure.verdict is not Verdict.FAIL:
            return
        if self._expect:
            self._expect(fails, failure.probe, 1)
        verdicts, stack_first = self._verdicts(failure.probe), Clues(dict.fromkeys(names, 1))
        mixer = self._mixer(passes, fails)
        blame = Blame(mixer, verdicts, passes, failure, stack_first, self._proved)
        if blame.isolate(names[depth], passes, fails, _MOST_SUSPECTS) == names[depth]:
            self._proved()
            if not blame.fails_out_of_step(names[depth], passes, fails):
                culprit = blame.describe(names[depth], passes, fails)
                self._culprits.append(replace(culprit, cap=culprit.last_good))
        verdicts.confirm_boundary(passes, fails)

    def _newer_than_best(self, depth: int) -> list[Pins]:
        return list(self._newest.newer_than_best(self._combinations.prefix(self._best.pins, depth)))

    def _newer_failures(self) -> list[Tried]:
        """One for each combination newer than the best: its first failure, if it had any."""
        best, order = self._newest.best, self._combinations.order
        floor = order(best.pins) if best else ()
        last_first = reversed(self._newest.failures)
        failures_last = sorted(last_first, key=lambda t: t.outcome.verdict is Verdict.FAIL)
        by_pins = {order(tried.pins): tried for tried in failures_last}
        return [by_pins[key] for key in sorted(by_pins, reverse=True) if key > floor]

    def _rejected(self) -> Iterator[Refutation]:
        combinations = self._combinations
        if self._newest.best is None:
            steps = list(combinations.steps({}))
        else:
            depths = range(len(combinations.names))
            steps = [step for depth in depths for step in self._newer_than_best(depth)]
        for step in steps:
            if not combinations.survives(step):
                yield replace(combinations.why_not(step), pins=step)
        for tried in self._newer_failures():
            if (outcome := tried.outcome).verdict is Verdict.FAIL:
                reason = f"{outcome.probe} fails: {outcome.error}"
                summary = f"{outcome.probe} fails: {outcome.signature}"
                yield Refutation(tried.pins, outcome.evidence, "trial", reason, summary)


def without_trials(
    combinations: Combinations, resolve: Resolve, answer: StackAnswer
) -> StackAnswer:
    """For a search in which nothing could be run: the newest combination that resolves."""
    environments = map(resolved, map(resolve, combinations.completions({})))
    if (newest := next(filter(None, environments), None)) is None:
        return answer
    order = combinations.order
    newer = [why for why in answer.rejected if order(why.pins) > order(newest)]
    return StackAnswer(Status.FOUND, newest, rejected=tuple(newer), ran=False)
