"""The hunt with a suite of tests, and with packages whose binaries must fit each other."""

from dataclasses import replace

import pytest

from knowngood.model.cases import EXCUSED
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.result import Status
from knowngood.model.suite import SuitePlan
from knowngood.search.fix import find_fix
from knowngood.search.hunt import Hunt
from knowngood.search.mix import Mixer
from knowngood.search.suites import excuses, hunt_regressed
from knowngood.search.verdicts import PASS_RERUNS, Verdicts
from support.worlds import World, fails, passes, pins, v

GOOD, BAD = pins(a=0, b=0), pins(a=8, b=8)


class Suite:
    """Each test is a function of the pins' numbers, and of the tests that ran before it."""

    def __init__(self, stop_at_first=False, seconds=0, **tests):
        self.tests, self.stop_at_first, self.seconds = tests, stop_at_first, seconds
        self.runs = {}

    def trial(self, environment, probe=None, attempt=0, cases=()):
        at, results = {name: version.minor for name, version in environment.items()}, {}
        for name in [name for name in self.tests if name in cases or not cases]:
            results[name] = None if self.tests[name](at, list(results)) else f"{name} fails"
            if results[name] and self.stop_at_first:
                break
        self.runs[at["a"], at["b"], attempt, tuple(cases)] = results
        lost = tuple(name for name in results if results[name])
        outcome = fails(results[lost[0]]) if lost else passes()
        return replace(outcome, cases=results, lost=lost, runner="pytest", seconds=self.seconds)

    def hunt(self):
        mixer = Mixer(World({"a": 9, "b": 9}), GOOD, BAD)
        answer = hunt_regressed(
            Hunt(mixer, Verdicts(self.trial, ["p"]), GOOD, BAD), self.trial, "p"
        )
        assert answer.status is Status.FOUND
        return answer

    def whole_runs(self):
        return [run[:2] for run in self.runs if not run[3]]


def steady(at, before):
    return True


def first_bad(answer):
    return {culprit.name: culprit.first_bad.minor for culprit in answer.culprits}


def test_all_tests_run_only_at_the_ends_the_first_bad_release_and_the_lock():
    suite = Suite(x=steady, y=lambda at, _: at["a"] < 5)
    answer = suite.hunt()
    assert first_bad(answer) == {"a": 5} and not answer.notes
    assert suite.whole_runs() == [(0, 0), (8, 8), (5, 0), *[(4, 8)] * (1 + PASS_RERUNS)]


def test_a_slow_suites_lock_is_rerun_with_the_regressed_tests_and_says_so():
    suite = Suite(seconds=10, x=steady, y=lambda at, _: at["a"] < 5)
    (note,) = suite.hunt().notes
    assert "all the tests 4 times, and those that regressed 25 times" in note


@pytest.mark.parametrize("fixed", [True, False])
def test_the_search_for_a_fix_runs_all_tests_only_where_the_regressed_pass(fixed):
    suite = Suite(
        x=lambda at, _: fixed or at["b"] < 12, y=lambda at, _: at["a"] < 5 or at["b"] > 11
    )
    mixer = Mixer(World({"a": 9, "b": 14}), GOOD, BAD)
    hunt = Hunt(mixer, Verdicts(suite.trial, ["p"]), GOOD, BAD)
    answer = hunt_regressed(hunt, suite.trial, "p")
    culprit = find_fix(hunt, answer, answer.culprits[0], ["b"])
    assert culprit.fixed_in == (("b", v(12)) if fixed else None)
    assert {b for _, b in suite.whole_runs()} <= {0, 8, 12, 13}


def test_modules_that_hold_every_test_are_no_short_cut():
    def trial(environment, probe=None, attempt=0, cases=()):
        if environment["a"] < v(5):
            return replace(passes(), cases={"m.py::x": None, "m.py::y": None}, runner="pytest")
        return replace(fails("gone"), cases={"m.py": "gone"}, lost=("m.py",), runner="pytest")

    hunt = Hunt(Mixer(World({"a": 9, "b": 9}), GOOD, BAD), Verdicts(trial, ["p"]), GOOD, BAD)
    chosen = []
    assert first_bad(hunt_regressed(hunt, trial, "p", chosen.append)) == {"a": 5}
    assert chosen == []


def test_a_failure_that_the_first_one_hid_is_hunted_too():
    tests = {"x": lambda at, _: at["a"] < 5, "y": lambda at, _: at["b"] < 3, "z": steady}
    assert first_bad(Suite(stop_at_first=True, **tests).hunt()) == {"a": 5, "b": 3}


@pytest.mark.parametrize(
    "test",
    [
        lambda at, before: at["a"] < 5 or not before,
        lambda at, before: at["a"] < 5 and before,
        lambda at, before: at["a"] < 5 and (before or at["a"] < 2),
    ],
    ids=["passes alone", "fails alone", "breaks sooner alone"],
)
def test_a_test_that_depends_on_the_others_is_hunted_with_them(test):
    assert first_bad(Suite(x=steady, y=test).hunt()) == {"a": 5}


def test_a_test_that_fails_only_once_at_the_good_end_is_not_excused():
    cases = {"x": None, "always": "no", "once": "no"}
    good = Outcome("p", Verdict.FAIL, cases=cases, lost=("always", "once"), runner="pytest")
    survey = replace(passes(), cases={"x": None, "always": f"{EXCUSED}no", "once": None})
    assert excuses(good, lambda plan, attempt: survey) == SuitePlan(("always",))


@pytest.mark.parametrize("either_way", [False, True], ids=["as numpy", "as torch"])
def test_packages_whose_binaries_must_fit_move_together(either_way):
    """core's interface changes at 1.4, and core 1.6 has the fault."""
    modules = [f"m{number}" for number in range(4)]

    def oracle(at):
        for name in modules:
            if at[name] < 4 <= at["core"] or (either_way and at["core"] < 4 <= at[name]):
                return fails(f"binary {name}")
        return passes() if at["core"] < 6 else fails("the fault")

    def find_mismatch(environment, failure):
        return (failure.error[7:], ["core"]) if failure.error.startswith("binary") else None

    def hunt(**learning):
        world = World(dict.fromkeys(["core", *modules], 9), oracle)
        good, bad = (dict.fromkeys(world.sizes, v(number)) for number in (0, 8))
        mixer = Mixer(world, good, bad, **learning)
        answer = Hunt(mixer, Verdicts(world.trial, ["p"]), good, bad).run()
        assert first_bad(answer) == {"core": 6} and answer.pins == bad | {"core": v(5)}
        ran = [oracle({name: pin.minor for name, pin in trial.items()}) for trial in world.trials]
        return sum(outcome.error.startswith("binary") for outcome in ran)

    assert hunt(find_mismatch=find_mismatch) <= 2 * len(modules) < hunt()
