"""The whole stack search: climb, cap what has drifted, then account for everything newer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from packaging.requirements import Requirement

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Outcome, Refutation, Verdict
from knowngood.model.pins import Pins, spell
from knowngood.model.result import Status
from knowngood.search.blame import Blame
from knowngood.search.climb import Climb, Point, Workshop
from knowngood.search.hunt import Hunt
from knowngood.search.mix import Mixer
from knowngood.search.referee import Referee, Unsteady
from knowngood.search.walk import Walk
from knowngood.search.world import Catalog, Clues, Detective, no_clues

_MOST_SUSPECTS = 3
"""How many of the pins that differ across a boundary are tried alone, to name its culprit."""


@dataclass(frozen=True, slots=True)
class Newest:
    status: Status
    environment: Pins | None = None
    caps: tuple[Requirement, ...] = ()
    """Learned for dependencies that drifted. They hold under the answer's pins."""
    culprits: tuple[Culprit, ...] = ()
    rejected: tuple[Refutation, ...] = ()
    untested: tuple[Pins, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(slots=True)
class StackSearch:
    walk: Walk
    catalog: Catalog
    workshop: Workshop
    asked: Sequence[Requirement] = ()
    reruns: Callable[[Outcome], int] = lambda outcome: 1
    detective: Detective = no_clues
    proved: Callable[[], None] = lambda: None
    doubtful: Sequence[str] = ()
    """The probes that may be flaky, so that one pass is not enough for a lock."""
    _caps: dict[str, Requirement] = field(init=False, default_factory=dict)
    _culprits: list[Culprit] = field(init=False, default_factory=list)
    _notes: list[str] = field(init=False, default_factory=list)

    def run(self, exhaustive: bool = False) -> Newest:
        climb = Climb(self.walk, self.workshop, self.catalog)
        status, environment = Status.FOUND, None
        try:
            if climb.run(exhaustive) is None:
                status = self._confirm_none(climb)
            else:
                self._cap_drift(climb)
                for depth in range(len(self.walk.names)):
                    self._blame_boundary(climb, depth)
                assert climb.best
                for probe in self.doubtful:
                    self._referee(probe).hold(climb.best.environment)
                environment = climb.best.environment
        except Unsteady as unsteady:
            status, self._culprits = Status.INCONCLUSIVE, []
            self._notes.append(f"A probe is flaky: in one environment {unsteady}.")
        unjudged = [p for p in self._newer_failures(climb) if p.outcome.verdict is not Verdict.FAIL]
        self._notes += [
            f"{p.outcome.probe} couldn't judge {spell(p.pins)}: {p.outcome.error}" for p in unjudged
        ]
        return Newest(
            status,
            environment,
            tuple(self._caps.values()),
            tuple(self._culprits),
            tuple(self._rejected(climb)),
            (*climb.untested(), *(point.pins for point in unjudged)),
            tuple(self._notes),
        )

    def _referee(self, probe: str) -> Referee:
        def trial(pins: Pins, attempt: int = 0) -> Outcome:
            return self.workshop.trial(pins, probe, attempt)

        return Referee(trial, self.reruns)

    def _confirm_none(self, climb: Climb) -> Status:
        failed = [point for point in climb.failures if point.outcome.verdict is Verdict.FAIL]
        for point in failed[:1]:
            self._referee(point.outcome.probe).hold(point.environment)
        return Status.INCONCLUSIVE if climb.failures and not failed else Status.NONE_GOOD

    def _cap_drift(self, climb: Climb) -> None:
        """Move the best's dependencies to today's, but for those that break it."""
        best = climb.best
        assert best
        while True:
            today = self.workshop.close(best.pins, caps=tuple(self._caps.values()))
            if isinstance(today, Refutation):
                why = today.reason
                break
            outcome = self.workshop.trial(today)
            if outcome.passed:
                climb.best = Point(best.pins, today, outcome)
                return
            mixer = Mixer(self.catalog, best.environment, today, self.asked)
            referee = self._referee(outcome.probe)
            hunted = Hunt(
                mixer, referee, best.environment, today, self.detective, self.proved
            ).run()
            caps = {c.name: _as_cap(c) for c in hunted.culprits if c.cap and not c.presence}
            if hunted.status is not Status.FOUND or caps.items() <= self._caps.items():
                why = hunted.why or outcome.error
                self._referee(outcome.probe).hold(best.environment)
                break
            self._caps |= caps
            names = {culprit.name for culprit in hunted.culprits}
            self._culprits = [c for c in self._culprits if c.name not in names]
            self._culprits += hunted.culprits
            self._notes += hunted.notes
        self._caps.clear()
        self._notes.append(
            "Today's dependencies don't pass, and no cap was found that mends them, so the lock "
            f"keeps older ones that do. {why}"
        )

    def _blame_boundary(self, climb: Climb, depth: int) -> None:
        """Rerun both sides of one package's boundary, and name the culprit if trials show it."""
        best = climb.best
        assert best
        newer = reversed(list(self._newer_steps(best.pins, depth)))
        fails = next(filter(None, map(climb.held, newer)), None)
        if fails is None:
            return
        failure = climb.attempt(fails).outcome
        if failure.passed:  # it needed the caps that the best has since been given
            self._caps, self._culprits = {}, []
            climb.run()
            self._cap_drift(climb)
            for earlier in range(depth + 1):
                self._blame_boundary(climb, earlier)
        if failure.verdict is not Verdict.FAIL:
            return
        referee = self._referee(failure.probe)
        mixer = Mixer(self.catalog, best.environment, fails, self.asked)
        stack_first = Clues(dict.fromkeys(self.walk.names, 1))
        blame = Blame(mixer, referee, best.environment, failure, stack_first, self.proved)
        name = self.walk.names[depth]
        if blame.isolate(name, best.environment, fails, _MOST_SUSPECTS) == name:
            self.proved()
            culprit = blame.describe(name, best.environment, fails)
            self._culprits.append(replace(culprit, cap=culprit.last_good))
        referee.confirm(best.environment, fails)

    def _newer_steps(self, pins: Pins, depth: int) -> Iterator[Pins]:
        prefix = {name: pins[name] for name in self.walk.names[:depth]}
        name = self.walk.names[depth]
        return takewhile(lambda step: step[name] > pins[name], self.walk.steps(prefix))

    def _newer_failures(self, climb: Climb) -> list[Point]:
        """One point for each combination of the stack's pins: a failure if there was one."""
        floor = self.walk.order(climb.best.pins) if climb.best else ()
        last_first = reversed(climb.failures)
        points = sorted(last_first, key=lambda p: p.outcome.verdict is Verdict.FAIL)
        by_pins = {self.walk.order(point.pins): point for point in points}
        return [by_pins[order] for order in sorted(by_pins, reverse=True) if order > floor]

    def _rejected(self, climb: Climb) -> Iterator[Refutation]:
        if climb.best is None:
            steps = list(self.walk.steps({}))
        else:
            depths = range(len(self.walk.names))
            steps = [step for depth in depths for step in self._newer_steps(climb.best.pins, depth)]
        for step in steps:
            if not self.walk.survives(step):
                yield replace(self.walk.why_not(step), pins=step)
        for point in self._newer_failures(climb):
            if (outcome := point.outcome).verdict is Verdict.FAIL:
                reason = f"{outcome.probe} fails: {outcome.error}"
                summary = f"{outcome.probe} fails: {outcome.signature}"
                yield Refutation(point.pins, outcome.evidence, "trial", reason, summary)


def _as_cap(culprit: Culprit) -> Requirement:
    downwards = culprit.first_bad < culprit.last_good
    assert culprit.cap
    return Requirement(f"{culprit.name}{'>=' if downwards else '<='}{culprit.cap.public}")
