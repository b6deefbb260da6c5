"""Turns runs into judgements that a search can rest on, flaky commands included.

A referee starts out trusting one run. When a rerun disagrees, it raises `Unsteady` and the search
starts again with `doubt()`: from then on each judgement is a sequential test between the failure
rates of the two ends, and a boundary must also pass an exact test on runs of its own.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import comb, log

from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins, PinSet, freeze
from knowngood.search.world import Trial

_SAMPLES = (10, 20, 40, 80)
_CHANCE = 1e-5
"""How unlikely a difference in failure rates must be, before we believe it."""
_ODDS = log(2000)
_MOST_RUNS = 120


class Unsteady(Exception):
    """One environment gave two different outcomes."""


class Referee:
    def __init__(self, trial: Trial, reruns: Callable[[Outcome], int]) -> None:
        self._trial, self._reruns = trial, reruns
        self._runs: defaultdict[PinSet, list[Outcome]] = defaultdict(list)
        self._judged: dict[PinSet, Outcome] = {}
        self._rates: tuple[float, float] | None = None
        self._finer: tuple[float, float] | None = None
        self._coarse = False
        self.hangs_fail = False
        """Set when the bad end hangs. Until then a time-out says nothing."""

    @property
    def doubting(self) -> bool:
        return self._rates is not None

    def judge(self, pins: Pins) -> Outcome:
        key = freeze(pins)
        if self._rates is None:
            return self._run(pins, 0)
        if key not in self._judged:
            self._judged[key] = self._weigh(pins, *self._rates)
        return self._judged[key]

    def hold(self, pins: Pins, at_least: int = 0) -> None:
        """Run again, and raise `Unsteady` unless it ends the same way each time."""
        if self.doubting:
            return
        first = self._run(pins, 0)
        for attempt in range(1, 1 + max(at_least, self._reruns(first))):
            again = self._run(pins, attempt)
            if (again.verdict, again.signature) != (first.verdict, first.signature):
                raise Unsteady(f"{_said(first)}, and then {_said(again)}")

    def confirm(self, passes: Pins, fails: Pins) -> None:
        """Run both sides of a boundary again."""
        self.hold(passes)
        self.hold(fails)
        if self.doubting and self._compare(passes, fails) is None:
            raise Unsteady("the two sides of the boundary fail about as often")

    def vouch(self, good: Pins, answer: Pins) -> None:
        """Raise `Unsteady` if the answer fails more often than the good end.

        A fault that shows less often than the bad end's looks like a pass at the ends' rates.
        """
        self.hold(answer)
        if self.doubting and (rates := self._compare(good, answer)):
            self._finer = rates
            raise Unsteady(f"with the culprits held back it still {self.record(answer)}")

    def doubt(self, good: Pins, bad: Pins) -> str | None:
        """Become more careful. Returns how the ends behaved if no more care can help."""
        if self._rates and self._finer and self._finer[1] < self._rates[1]:
            self._rates, self._judged = self._finer, {}
            return None
        if not self._coarse and self._only_messages_vary():
            self._coarse = True
            return None
        if not self.doubting and (rates := self._compare(good, bad)):
            self._rates = rates
            return None
        return f"the good end {self.record(good)}, and the bad end {self.record(bad)}"

    def record(self, pins: Pins) -> str:
        runs = [self._seen(run) for run in self._runs[freeze(pins)]]
        return f"failed {_failures(runs)} of {len(runs)} runs"

    def _run(self, pins: Pins, attempt: int) -> Outcome:
        runs = self._runs[freeze(pins)]
        while len(runs) <= attempt:
            runs.append(self._trial(pins, len(runs)))
        return self._seen(runs[attempt])

    def _seen(self, outcome: Outcome) -> Outcome:
        if outcome.timed_out and self.hangs_fail:
            return replace(outcome, verdict=Verdict.FAIL)
        if self._coarse:
            return replace(outcome, signature=outcome.signature.partition(": ")[0])
        return outcome

    def _only_messages_vary(self) -> bool:
        """As when an error holds a random name. The exception's type must then do."""
        groups = self._runs.values()
        return any(len({run.signature for run in runs}) > 1 for runs in groups) and all(
            len({run.signature.partition(": ")[0] for run in runs}) <= 1 for runs in groups
        )

    def _compare(self, good: Pins, bad: Pins) -> tuple[float, float] | None:
        """The two failure rates, if new runs show that `bad` really fails more often."""
        starts = [(pins, len(self._runs[freeze(pins)])) for pins in (good, bad)]
        for count in _SAMPLES:
            few, many = (
                _failures([self._run(pins, start + i) for i in range(count)])
                for pins, start in starts
            )
            if _by_chance(few, many, count) < _CHANCE:
                return (few + 0.5) / (count + 1), (many + 0.5) / (count + 1)
            if count > _SAMPLES[0] and many - few < count / 8:
                break
        return None

    def _weigh(self, pins: Pins, good_rate: float, bad_rate: float) -> Outcome:
        runs: list[Outcome] = []
        odds = 0.0
        while abs(odds) < _ODDS and len(runs) < _MOST_RUNS:
            runs.append(run := self._run(pins, len(runs)))
            if run.verdict is Verdict.FAIL:
                odds += log(bad_rate / good_rate)
            elif run.passed:
                odds += log((1 - bad_rate) / (1 - good_rate))
            elif sum(r.verdict is Verdict.UNJUDGED for r in runs) > 2 + len(runs) / 2:
                return run
        if odds <= -_ODDS:
            return next(run for run in runs if run.passed)
        if odds < _ODDS:
            return replace(runs[-1], verdict=Verdict.UNJUDGED, signature="flaky", error="flaky")
        failures = [run for run in runs if run.verdict is Verdict.FAIL]
        commonest = Counter(run.signature for run in failures).most_common(1)[0][0]
        return next(run for run in failures if run.signature == commonest)


def _failures(runs: Sequence[Outcome]) -> int:
    return sum(run.verdict is Verdict.FAIL for run in runs)


def _by_chance(few: int, many: int, count: int) -> float:
    """Fisher's one-sided exact test, for `count` runs on each side."""
    total = few + many
    ways = sum(comb(count, k) * comb(count, total - k) for k in range(many, min(count, total) + 1))
    return ways / comb(2 * count, total)


def _said(outcome: Outcome) -> str:
    return "it passed" if outcome.passed else f"it ended with “{outcome.error}”"
