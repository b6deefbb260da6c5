"""Turn a noisy number into the verdicts that the hunt needs.

Numbers are only ever compared in *pairs*: two environments, run one straight after the other, in
an order that a coin chooses. So a machine that gets slower or faster affects both alike.

The ends' pairs give the *gap*, and say which way is bad. An environment fails if it is worse than
the good end by over a quarter of the gap, so each half of a slowdown that came in two steps fails.
That verdict is a sequential test, and only guides the search. A boundary is believed once new
pairs of its two sides differ beyond chance. If they don't, the hunt starts again, more strictly.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import log, sqrt
from random import Random
from statistics import median

from knowngood.model.metric import Metric, Step
from knowngood.model.outcome import AFRESH, Outcome, Verdict
from knowngood.model.pins import Pins, PinSet, freeze
from knowngood.search.pairs import chance_of_rise, noise_of
from knowngood.search.protocols import Trial
from knowngood.search.verdicts import Flaky, Verdicts

_TOLERANCE = 1 / 4
_SMALLEST_STEP = 1 / 6
"""Both are shares of the gap."""
_SMALLEST_GAP = 0.02
"""Two installs of the same code can differ by this share. It doesn't apply without noise."""
_CLEAR_GAP = 2
"""In standard deviations of the noise."""
_END_PAIRS = (10, 16, 24, 40)
_BOUNDARY_PAIRS = (7, 12, 20, 32, 48)
_SIGNIFICANCE = 0.01
_LOG_ODDS = log(500)
_FEWEST_PAIRS, _MOST_PAIRS = 3, 40
_STRICTEST = 4
_MOST_RUNS = 2000
_MOST_CRASHES = 3
"""In a row, before an environment is given up."""


class NoNumber(Exception):
    """An environment keeps ending without a number."""

    def __init__(self, pins: Pins, outcome: Outcome) -> None:
        super().__init__(outcome.error)
        self.pins, self.outcome = pins, outcome


@dataclass(frozen=True, slots=True)
class _Pair:
    base: float
    other: float


class Measures(Verdicts):
    """Call `compare_ends` first. `judged` hears of each new verdict."""

    def __init__(
        self,
        trial: Trial,
        metric: Metric,
        good: Pins,
        judged: Callable[[Pins, Outcome], None] = lambda pins, outcome: None,
    ) -> None:
        super().__init__(trial, ())
        self._metric, self._good, self._announce = metric, good, judged
        self._coin = Random(0)
        self._latest: dict[PinSet, Outcome] = {}
        """Each environment's last run that gave a number."""
        self._against_good: defaultdict[PinSet, list[_Pair]] = defaultdict(list)
        self._proofs: dict[tuple[PinSet, PinSet], list[_Pair]] = {}
        self._as_ratios, self._direction, self._gap = True, 1, 0.0
        self._strictness = 1
        self._crashes = self._numbers = 0

    def starting_from(self, good: Pins) -> "Measures":
        """The same measure with another good end."""
        return Measures(self._trial, self._metric, good, self._announce)

    def compare_ends(self, bad: Pins) -> bool:
        """Whether they differ beyond the noise. Raises `NoNumber`."""
        pairs = self._against_good[freeze(bad)]
        for count in _END_PAIRS:
            self._extend(pairs, self._good, bad, count)
            self._as_ratios = all(pair.base > 0 and pair.other > 0 for pair in pairs)
            self._direction = 1 if median(pair.other - pair.base for pair in pairs) > 0 else -1
            worse, noise = self._worsening(pairs), self._noise()
            self._gap = median(worse)
            least = _SMALLEST_GAP if noise and self._as_ratios else 0
            if self._gap > least and 2 * chance_of_rise(worse) < _SIGNIFICANCE:
                return self._gap > _CLEAR_GAP * noise or self._holds(bad)
            if self._gap + 4 * noise / sqrt(count) <= least:
                break
        return False

    def step(self, passes: Pins, fails: Pins) -> Step:
        """From the pairs that proved this boundary, or that compared `fails` with the good end."""
        pairs = self._proofs.get((freeze(passes), freeze(fails)))
        return self._step(pairs or self._against_good[freeze(fails)])

    def share_of_gap(self, passes: Pins, fails: Pins) -> float:
        """For a boundary that has been confirmed."""
        return median(self._worsening(self._proofs[freeze(passes), freeze(fails)])) / self._gap

    def remainder(self, pins: Pins) -> Step | None:
        """Where an environment that passes is still clearly worse than the good end."""
        pairs = self._against_good[freeze(pins)]
        worse = self._worsening(pairs)
        clearly = pairs and min(worse) > self._gap * _TOLERANCE / 4
        return self._step(pairs) if clearly else None

    @property
    def crashes(self) -> int:
        """How many runs gave no number, in environments that otherwise give one."""
        return self._crashes

    def judge(self, pins: Pins) -> Outcome:
        key = freeze(pins)
        if key == freeze(self._good):
            return self._latest[key]
        if key not in self._judged:
            self._judged[key] = self._verdict(pins, self._against_good[key])
            self._announce(pins, self._judged[key])
        return self._judged[key]

    def rerun(self, pins: Pins) -> None:
        """Judge it on new pairs, and raise `Flaky` unless the verdict is the same."""
        first, pairs = self.judge(pins), list[_Pair]()
        if freeze(pins) == freeze(self._good):
            return
        again = self._verdict(pins, pairs)
        self._against_good[freeze(pins)] += pairs
        if again.verdict is not first.verdict:
            raise Flaky("new runs of one environment contradict the earlier ones")

    def confirm_fix(self, pins: Pins) -> None:
        self.rerun(pins)

    def confirm_answer(self, good: Pins, answer: Pins) -> None:
        self.rerun(answer)

    def confirm_boundary(self, passes: Pins, fails: Pins, locked: bool = False) -> None:
        key, pairs = (freeze(passes), freeze(fails)), list[_Pair]()
        if key in self._proofs:
            return
        for count in _BOUNDARY_PAIRS:
            try:
                self._extend(pairs, passes, fails, count)
            except NoNumber as why:
                raise Flaky(f"one side of the boundary stopped giving a number ({why})") from None
            worse = self._worsening(pairs)
            large = median(worse) >= self._gap * _SMALLEST_STEP
            if large and chance_of_rise(worse) < _SIGNIFICANCE:
                self._proofs[key] = pairs
                return
            if not large and count > _BOUNDARY_PAIRS[0]:
                break
        raise Flaky(f"at the likeliest boundary, {self._step(pairs)}, which is no clear step")

    def adapt(self, good: Pins, bad: Pins) -> str | None:
        if self._strictness >= _STRICTEST or self._numbers >= _MOST_RUNS:
            return f"between the ends, {self.step(self._good, bad)}"
        self._strictness *= 2
        self._judged = {}
        return None

    def _holds(self, bad: Pins) -> bool:
        """A faint gap may be chance, and a hunt for one is long. New pairs must show it too."""
        try:
            self.confirm_boundary(self._good, bad)
        except Flaky:
            return False
        return True

    def _verdict(self, pins: Pins, pairs: list[_Pair]) -> Outcome:
        """Wald's test of "as good as the good end" against "worse by twice the tolerance"."""
        noise = self._noise()
        try:
            while len(pairs) < _MOST_PAIRS * self._strictness:
                if abs(self._log_odds(pairs, noise)) >= _LOG_ODDS * self._strictness - 1e-9:
                    break
                self._extend(pairs, self._good, pins, len(pairs) + 1)
        except NoNumber as why:
            # A crash is not the change that is hunted, and no sign that the release is sound.
            return replace(why.outcome, verdict=Verdict.UNJUDGED, signature="no number")
        outcome = self._latest[freeze(pins)]
        if self._log_odds(pairs, noise) <= 0:
            return outcome
        error = str(self._step(pairs))
        return replace(outcome, verdict=Verdict.FAIL, error=error, signature="metric")

    def _log_odds(self, pairs: Sequence[_Pair], noise: float) -> float:
        """That they are worse. One pair's weight is limited, since it may hold an outlier."""
        tolerance, most = self._gap * _TOLERANCE, _LOG_ODDS / _FEWEST_PAIRS
        slope = 2 * tolerance / max(noise, tolerance / 100) ** 2
        return sum(max(-most, min(most, (d - tolerance) * slope)) for d in self._worsening(pairs))

    def _noise(self) -> float:
        return noise_of(map(self._worsening, self._against_good.values()))

    def _worsening(self, pairs: Sequence[_Pair]) -> list[float]:
        """Logarithms of ratios, since load scales a time, unless an end's number isn't positive."""

        def difference(pair: _Pair) -> float:
            if not self._as_ratios:
                return pair.other - pair.base
            return log(max(pair.other, 1e-300)) - log(max(pair.base, 1e-300))

        return [self._direction * difference(pair) for pair in pairs]

    def _step(self, pairs: Sequence[_Pair]) -> Step:
        return Step(self._metric, median(p.base for p in pairs), median(p.other for p in pairs))

    def _extend(self, pairs: list[_Pair], base: Pins, other: Pins, count: int) -> None:
        while len(pairs) < count:
            if self._coin.random() < 0.5:
                pairs.append(_Pair(base=self._number(base), other=self._number(other)))
            else:
                pairs.append(_Pair(other=self._number(other), base=self._number(base)))

    def _number(self, pins: Pins) -> float:
        """A run that crashes is quick, and says nothing about the number: it is run again."""
        if self._numbers >= _MOST_RUNS:
            raise Flaky(f"{_MOST_RUNS:,} runs did not tell the change from the noise")
        key, self._numbers = freeze(pins), self._numbers + 1
        for crashes in range(_MOST_CRASHES * (2 if key in self._latest else 1)):
            outcome = self._trial(pins, None, AFRESH)
            if outcome.passed and outcome.measured is not None:
                self._latest[key] = outcome
                self._crashes += crashes
                return outcome.measured
            if outcome.timed_out:
                break
        raise NoNumber(pins, outcome)
