"""Turn runs into verdicts that a search can rest on, even where the command is flaky.

The promise: where a broken release fails at least one run in five (`RAREST_FAULT`), at most one
search in a hundred gives a wrong answer (`ERROR_RATE`). Half of that is allowed to the lock, and
half to a boundary. It is for a user's commands. Built-in probes are steady and costly, and are
rerun once.

At first one run of an environment is trusted. What an answer rests on is then rerun, until a run
disagrees or the streak is too long to be luck. Only verdicts are compared: a fault may vary its
message. When a rerun disagrees, `Flaky` is raised, and the hunt calls `adapt` and starts again.
From then on each verdict is a sequential probability ratio test between the failure rates of the
two ends, and a boundary must also pass Fisher's exact test on runs of its own.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import ceil, comb, log

from knowngood.model.outcome import AFRESH, Outcome, Verdict
from knowngood.model.pins import Pins, PinSet, freeze
from knowngood.search.protocols import Trial

ERROR_RATE = 0.01
RAREST_FAULT = 0.2

_LOG_MISS = log(ERROR_RATE / 2)
PASS_RERUNS = ceil(_LOG_MISS / log(1 - RAREST_FAULT))
_BOUNDARY_RERUNS = ceil(_LOG_MISS / log(1 / 4))
"""Two sides that fail equally often, at any rate, give a pass and a failure 1 time in 4 at most."""
_LOCKED_BOUNDARY_RERUNS = 1, 3
"""For the passing and the failing side, where the lock's reruns will test the last good release."""
_FIX_RERUNS = 2
"""At any rate, a fault shows in its boundary's 4 runs and hides in 3 under 1 time in 100."""
_RERUN_SECONDS = 600
"""The reruns of one environment stop after this long, once there have been two."""

_SAMPLE_SIZES = (10, 20, 40, 80, 160)
_SIGNIFICANCE = 1e-5
"""How unlikely a difference in failure rates must be, before we believe it."""
_LOG_ODDS = log(2000)
"""How sure the sequential test must be."""
_MOST_RUNS = 120


class Flaky(Exception):
    """One environment gave two different verdicts."""


class StaleLedger(Exception):
    """A run from the ledger disagrees with another, so something outside its key has changed."""


class Verdicts:
    def __init__(
        self, trial: Trial, commands: Sequence[str], probe: str | None = None, afresh: bool = False
    ) -> None:
        """`commands` names the probes that are the user's own, and so may be flaky.

        With `afresh`, the ledger's word alone doesn't confirm their pass: its key may lack inputs.
        """
        self._trial, self._probe, self._afresh = trial, probe, afresh
        self._commands = [name for name in commands if probe in (None, name)]
        self.notes: list[str] = []
        """Where the reruns were cut short of the promise."""
        self._runs: defaultdict[PinSet, list[Outcome]] = defaultdict(list)
        self._judged: dict[PinSet, Outcome] = {}
        self._rates: tuple[float, float] | None = None
        """How often the good and the bad end fail, once the command is known to be flaky."""
        self._rarer_rates: tuple[float, float] | None = None
        """The same for a second, rarer fault that shows once the culprits are held back."""
        self._timeouts_fail = False

    @property
    def flaky(self) -> bool:
        return self._rates is not None

    def is_command(self, probe: str) -> bool:
        return probe in self._commands

    def count_timeouts_as_failures(self) -> None:
        """For when the bad end hangs. Otherwise a time-out can't be judged."""
        self._timeouts_fail = True

    def judge(self, pins: Pins) -> Outcome:
        """One run, or for a flaky command as many as it takes to tell good from bad."""
        key = freeze(pins)
        if self._rates is None:
            return self._run(pins, 0)
        if key not in self._judged:
            self._judged[key] = self._sequential_test(pins, *self._rates)
        return self._judged[key]

    def rerun(self, pins: Pins) -> None:
        """Run once more, and raise `Flaky` unless the verdict is the same."""
        self._repeat(pins, self._probe, 1)

    def confirm_failure(self, pins: Pins, reruns: int) -> None:
        """`reruns` is for a user's command. The ledger's word is not enough."""
        probe = self._run(pins, 0).probe
        self._repeat(pins, probe, reruns if probe in self._commands else 1, afresh=True)

    def confirm_pass(self, pins: Pins) -> None:
        """Rerun each of the user's commands until a rare fault would have shown."""
        for probe in self._commands:
            if 0 < (count := self.passes_again(pins, probe)) < PASS_RERUNS:
                rarest = 1 - (ERROR_RATE / 2) ** (1 / count)
                self.notes.append(
                    f"{probe} is slow, so its pass was confirmed by only {count} reruns. A fault "
                    f"that shows in fewer than {rarest:.0%} of runs could have been missed."
                )

    def passes_again(
        self, pins: Pins, probe: str, most: int = PASS_RERUNS, seconds: float = _RERUN_SECONDS
    ) -> int:
        """How many reruns passed before time was up."""
        return self._repeat(pins, probe, most, self._afresh, seconds)

    def confirm_fix(self, pins: Pins) -> None:
        self._repeat(pins, self._probe, _FIX_RERUNS if self._commands else 1, self._afresh)

    def confirm_boundary(self, passes: Pins, fails: Pins, locked: bool = False) -> None:
        """Run both sides of a boundary again, at least once each without the ledger.

        `locked` says that the lock holds the very release that passes, and is confirmed next.
        """
        probe = self.judge(fails).probe
        counts = _LOCKED_BOUNDARY_RERUNS if locked else (_BOUNDARY_RERUNS, _BOUNDARY_RERUNS)
        for pins, reruns in zip((passes, fails), counts, strict=True):
            self._repeat(pins, probe, reruns if probe in self._commands else 1, afresh=True)
        if self.flaky and self._failure_rates(passes, fails) is None:
            raise Flaky("the two sides of the boundary fail about as often")

    def confirm_answer(self, good: Pins, answer: Pins) -> None:
        """Raise `Flaky` if the answer fails more often than the good end.

        A fault that shows less often than the bad end's looks like a pass at the ends' rates.
        """
        self.rerun(answer)
        self.confirm_pass(answer)
        if self.flaky and self._may_hide_a_fault(good, answer):
            self._rarer_rates = self._failure_rates(good, answer)
            raise Flaky(f"with the culprits held back it still {self.failure_count(answer)}")

    def adapt(self, good: Pins, bad: Pins) -> str | None:
        """Allow for the flakiness that was seen. Where that can't be done, say how the ends ran."""
        if self._rates and self._rarer_rates and self._rarer_rates[1] < self._rates[1]:
            self._rates, self._judged = self._rarer_rates, {}
            return None
        if not self.flaky and (rates := self._failure_rates(good, bad)):
            self._rates = rates
            return None
        return f"the good end {self.failure_count(good)}, and the bad end {self.failure_count(bad)}"

    def failure_count(self, pins: Pins) -> str:
        runs = [self._interpreted(run) for run in self._runs[freeze(pins)]]
        return f"failed {_failures(runs)} of {len(runs)} runs"

    def _run(self, pins: Pins, attempt: int) -> Outcome:
        runs = self._runs[freeze(pins)]
        while len(runs) <= attempt:
            runs.append(self._trial(pins, self._probe, len(runs)))
        return self._interpreted(runs[attempt])

    def _interpreted(self, outcome: Outcome) -> Outcome:
        if outcome.timed_out and self._timeouts_fail:
            return replace(outcome, verdict=Verdict.FAIL)
        return outcome

    def _repeat(
        self,
        pins: Pins,
        probe: str | None,
        most: int,
        afresh: bool = False,
        seconds: float = _RERUN_SECONDS,
    ) -> int:
        """Rerun until one disagrees, or `most` agree, or time is up. Returns how many agreed."""
        if self.flaky:
            return 0
        first, reruns = self._run(pins, 0), list[Outcome]()

        def run(attempt: int) -> None:
            reruns.append(again := self._interpreted(self._trial(pins, probe, attempt)))
            differs = again.verdict is not first.verdict
            changed = first.cached != again.cached and first.signature != again.signature
            if changed or (differs and (first.cached or again.cached)):
                raise StaleLedger
            if differs:
                raise Flaky(f"{_said(first)}, and then {_said(again)}")

        while len(reruns) < most:
            if len(reruns) >= 2 and sum(rerun.seconds for rerun in reruns) >= seconds:
                break
            run(len(reruns) + 1)
        if afresh and all(rerun.cached for rerun in reruns):
            run(AFRESH)
        return len(reruns)

    def _may_hide_a_fault(self, good: Pins, answer: Pins) -> bool:
        """A sequential test: does `answer` fail as `good` does, or with the rarest fault on top?"""
        good_runs, start = self._runs[freeze(good)], len(self._runs[freeze(answer)])
        odds, runs = 0.0, list[Outcome]()
        while abs(odds) < -_LOG_MISS and len(runs) < _MOST_RUNS:
            self._run(good, len(good_runs))
            runs.append(self._run(answer, start + len(runs)))
            usual = (_failures(good_runs) + 0.5) / (len(good_runs) + 1)
            odds = _failures(runs) * log(1 + RAREST_FAULT * (1 - usual) / usual)
            odds += sum(run.passed for run in runs) * log(1 - RAREST_FAULT)
        return odds > _LOG_MISS

    def _failure_rates(self, good: Pins, bad: Pins) -> tuple[float, float] | None:
        """The two failure rates, if new runs show that `bad` really fails more often."""
        starts = [(pins, len(self._runs[freeze(pins)])) for pins in (good, bad)]
        for count in _SAMPLE_SIZES:
            few, many = (
                _failures([self._run(pins, start + i) for i in range(count)])
                for pins, start in starts
            )
            if _fisher_p(few, many, count) < _SIGNIFICANCE:
                return (few + 0.5) / (count + 1), (many + 0.5) / (count + 1)
            if count > _SAMPLE_SIZES[0] and many - few < count / 8:
                break
        return None

    def _sequential_test(self, pins: Pins, good_rate: float, bad_rate: float) -> Outcome:
        runs: list[Outcome] = []
        odds = 0.0
        while abs(odds) < _LOG_ODDS and len(runs) < _MOST_RUNS:
            runs.append(run := self._run(pins, len(runs)))
            if run.verdict is Verdict.FAIL:
                odds += log(bad_rate / good_rate)
            elif run.passed:
                odds += log((1 - bad_rate) / (1 - good_rate))
            elif sum(r.verdict is Verdict.UNJUDGED for r in runs) > 2 + len(runs) / 2:
                return run
        if odds <= -_LOG_ODDS:
            return next(run for run in runs if run.passed)
        if odds < _LOG_ODDS:
            return replace(runs[-1], verdict=Verdict.UNJUDGED, signature="flaky", error="flaky")
        failures = [run for run in runs if run.verdict is Verdict.FAIL]
        commonest = Counter(run.signature for run in failures).most_common(1)[0][0]
        return next(run for run in failures if run.signature == commonest)


def _failures(runs: Sequence[Outcome]) -> int:
    return sum(run.verdict is Verdict.FAIL for run in runs)


def _fisher_p(few: int, many: int, count: int) -> float:
    """Fisher's one-sided exact test, for `count` runs on each side."""
    total = few + many
    ways = sum(comb(count, k) * comb(count, total - k) for k in range(many, min(count, total) + 1))
    return ways / comb(2 * count, total)


def _said(outcome: Outcome) -> str:
    return "it passed" if outcome.passed else f"it ended with “{outcome.error}”"
