"""The hunt, where the command runs a suite of tests.

A test that fails at the good end is *excused*: it still runs, but its failure counts as a skip. So
the command's own exit status remains the verdict, and no other failure of it is hidden.

Trials then run only the tests that regressed. That is just a short cut: a test may end differently
alone than after the others. So all the tests must fail at each first bad release, and pass in the
lock. If the lock loses further tests, they are added. If anything else is amiss, the hunt is
repeated with them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from knowngood.model.cases import CRASHED, MIXED, failing, passing
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins
from knowngood.model.result import Status
from knowngood.model.suite import SuitePlan
from knowngood.search.cases import CaseTrial
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.verdicts import PASS_RERUNS, Flaky, Verdicts

_MOST_CRASHES = 5
_MOST_ROUNDS = 3
_ALL_TESTS_SECONDS = 30
"""The lock's reruns take every test for this long, and then only those that regressed."""


def excuses(good: Outcome, run_good: Callable[[SuitePlan, int], Outcome]) -> SuitePlan | None:
    """The plan that lets a failed good end pass. `run_good` takes a plan and an attempt.

    None if the command fails for another reason too, or if none of its tests passes.
    """
    if good.verdict is not Verdict.FAIL or not good.lost:
        return None
    plan, survey = SuitePlan(excuse_all=True), good
    for _ in range(_MOST_CRASHES + 1):
        crashed = tuple(name for name, error in survey.cases.items() if error == CRASHED)
        if survey is not good and not crashed:
            break
        plan = replace(plan, skipped=(*plan.skipped, *crashed))
        survey = run_good(plan, 0)
    if not (survey.passed and passing(survey)):
        return None
    # A test must fail twice, or one that is only flaky would be excused.
    other = good if good.cases.keys() >= survey.cases.keys() else run_good(plan, 1)
    excused = tuple(name for name in failing(survey) if other.cases.get(name))
    if any(MIXED in str(survey.cases[name]) for name in excused):
        return None  # Excusing it would hide a failure of the run in which it passes.
    required = _inside(excused, passing(survey))
    return SuitePlan(excused, plan.skipped, required=required) if excused or plan.skipped else None


def _inside(groups: Sequence[str], tests: Sequence[str]) -> tuple[str, ...]:
    """Those of `tests` that belong to one of these folders, modules, classes or functions."""
    prefixes = tuple(f"{name}{mark}" for name in groups for mark in ":/.[ ")
    return tuple(name for name in tests if name.startswith(prefixes))


def given_up(bad: Outcome, lock: Outcome) -> list[str]:
    """Excused tests that pass at the bad end, but need something that the lock holds back."""
    passed = set(passing(bad))
    return [name for name in failing(lock) if name in passed]


def hunt_regressed(
    hunt: Hunt,
    trial: CaseTrial,
    probe: str,
    chosen: Callable[[Sequence[str]], None] = lambda names: None,
) -> HuntAnswer:
    """As `hunt.run()`, whose only probe is `probe`.

    `chosen` hears which tests the next trials run, and of none if they go back to all.
    """
    good, bad = hunt.verdicts.judge(hunt.good), hunt.verdicts.judge(hunt.bad)
    names = bad.lost if good.passed and bad.runner and bad.verdict is Verdict.FAIL else ()
    narrowed = False
    for _ in range(_MOST_ROUNDS):
        if not names or {*names, *_inside(names, passing(good))} >= set(passing(good)):
            break
        chosen(names)
        narrowed = True
        at_good = trial(hunt.good, probe, 0, names)
        if not (at_good.passed and 0 < len(passing(at_good)) < len(passing(good))):
            break
        verdicts = _Regressed(hunt.verdicts, trial, probe, names, passing(at_good))
        if verdicts.judge(hunt.bad).verdict is not Verdict.FAIL:
            break
        try:
            if (answer := replace(hunt, verdicts=verdicts).run()).status is Status.FOUND:
                return replace(answer, short_cut=_regressed_first(trial, probe, names))
            break
        except _NotEnough as more:
            added = [name for name in more.names if name not in names]
            names = (*names, *added) if added else ()
    if narrowed:
        chosen(())
    return hunt.run()


def _regressed_first(trial: CaseTrial, probe: str, names: Sequence[str]) -> Verdicts:
    def in_two_steps(pins: Pins, /, probe: str | None = None, attempt: int = 0) -> Outcome:
        some = trial(pins, probe, 0, names)
        return some if some.verdict is Verdict.FAIL else trial(pins, probe, attempt)

    return Verdicts(in_two_steps, [probe], probe, afresh=True)


class _NotEnough(Exception):
    """The chosen tests don't stand for the whole suite. With `names` added, they might."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names = names


class _Regressed(Verdicts):
    """Verdicts from some of the tests. What an answer rests on is checked against `whole`."""

    def __init__(
        self,
        whole: Verdicts,
        trial: CaseTrial,
        probe: str,
        names: Sequence[str],
        expected: Sequence[str],
    ) -> None:
        """`expected` holds the tests that pass at the good end when `names` are asked for."""

        def some(pins: Pins, /, probe: str | None = None, attempt: int = 0) -> Outcome:
            outcome = trial(pins, probe, attempt, names)
            if outcome.passed and not outcome.cases.keys() >= set(expected):
                return trial(pins, probe, attempt)  # They are skipped here, or have other names.
            return outcome

        super().__init__(some, [probe], probe)
        self._whole = whole

    def adapt(self, good: Pins, bad: Pins) -> str | None:
        raise _NotEnough

    def confirm_boundary(self, passes: Pins, fails: Pins, locked: bool = False) -> None:
        if self._whole.judge(fails).verdict is not Verdict.FAIL:
            raise _NotEnough
        super().confirm_boundary(passes, fails, locked)

    def confirm_answer(self, good: Pins, answer: Pins) -> None:
        assert self._probe
        if not (outcome := self._whole.judge(answer)).passed:
            raise _NotEnough(outcome.lost)
        try:
            count = self._whole.passes_again(answer, self._probe, seconds=_ALL_TESTS_SECONDS)
        except Flaky:
            raise _NotEnough from None
        if count < PASS_RERUNS:
            total = count + self.passes_again(answer, self._probe, PASS_RERUNS - count)
            self.notes.append(
                f"The lock passed all the tests {count + 1} times, and those that regressed "
                f"{total + 1} times. A fault that shows only at times could have been missed"
                f"{' in the others' * (total == PASS_RERUNS)}."
            )
