"""The hunt for a number, in worlds that exist only in memory."""

import pytest

from knowngood.model.errors import BadInput
from knowngood.model.metric import Metric
from knowngood.model.result import Status
from knowngood.search.pairs import chance_of_rise
from support.slowdowns import Conditions, hunt, simulate
from support.worlds import v

SIZES = {"lib": 12, "other": 5}


def boundaries(answer):
    return [(c.name, c.last_good.minor, c.first_bad.minor) for c in answer.culprits]


@pytest.mark.parametrize("steps", [(0.2,), ()], ids=["a step", "pure noise"])
def test_under_noise_it_places_a_step_and_blames_nothing_without_one(steps):
    assert simulate(range(100), Conditions(steps))["right"] == 100


@pytest.mark.parametrize("steps", [(0.2,), ()], ids=["a step", "pure noise"])
def test_drift_outliers_and_crashes_blame_no_innocent(steps):
    counts = simulate(range(30), Conditions(steps, drift=0.02, outliers=0.05, crashes=0.02))
    assert counts["wrong"] == 0
    assert counts["right"] >= 29


@pytest.mark.parametrize("before, after", [(0.9, 0.0), (0.0, 3.0), (-5.0, -7.0), (0.95, 0.94)])
def test_the_ends_say_which_way_is_bad(before, after):
    answer, _ = hunt(SIZES, lambda n: after if n["lib"] >= 7 else before)
    assert boundaries(answer) == [("lib", 6, 7)]
    assert (answer.culprits[0].metric.good, answer.culprits[0].metric.bad) == (before, after)


def test_of_two_steps_in_one_package_the_first_is_capped_and_the_second_is_named():
    answer, _ = hunt(SIZES, lambda n: 10 + (n["lib"] >= 3) + (n["lib"] >= 8))
    assert boundaries(answer) == [("lib", 2, 3)]
    assert "lib 1.8 adds a second step: the time goes from 11 s to 12 s (+9%)." in answer.notes


def test_steps_in_two_packages_are_both_culprits():
    answer, _ = hunt(SIZES, lambda n: 10 + (n["lib"] >= 3) + (n["other"] >= 2))
    assert sorted(boundaries(answer)) == [("lib", 2, 3), ("other", 1, 2)]


def test_a_small_step_that_stays_in_the_lock_is_stated():
    answer, _ = hunt(SIZES, lambda n: 10 + 9 * (n["lib"] >= 3) + (n["other"] >= 2))
    assert boundaries(answer) == [("lib", 2, 3)]
    assert any("remains in the lock" in note for note in answer.notes)


def test_a_hunt_for_a_faint_step_ends():
    conditions = Conditions(noise=0.05)
    _, runs = hunt({"lib": 500, "other": 99}, lambda n: 1.0001 ** sum(n.values()), 1, conditions)
    assert 500 < runs <= 2000


def test_a_slope_has_no_culprit():
    answer, _ = hunt(SIZES, lambda n: 1.02 ** n["lib"])
    assert (answer.status, answer.culprits) == (Status.INCONCLUSIVE, ())


def test_a_release_that_crashes_is_neither_fast_nor_slow():
    answer, _ = hunt(SIZES, lambda n: None if n["lib"] in (5, 6) else 1 + (n["lib"] > 6))
    assert boundaries(answer) == [("lib", 4, 7)]
    assert answer.culprits[0].skipped == (v(5), v(6))


@pytest.mark.parametrize("number, status", [(0, Status.GOOD_FAILS), (11, Status.INCONCLUSIVE)])
def test_an_end_that_crashes_blames_nothing(number, status):
    answer, _ = hunt(SIZES, lambda n: None if n["lib"] == number else 1)
    assert (answer.status, answer.culprits) == (status, ())


def test_the_signed_rank_test_is_exact():
    assert chance_of_rise([1, 2, 3, 4, 5]) == 1 / 32
    assert chance_of_rise([-1, 2, 3, 4, 5, 0]) == 2 / 32
    assert chance_of_rise([0, 0]) == 1


@pytest.mark.parametrize(
    "output, number",
    [
        ("rate: 1\nrate: 2.5.", 2.5),
        ("rate: 1,234.5", 1234.5),
        ("rate: -1e3", -1000),
        ("rate: 0,123", None),
        ("rate: nan", None),
        ("", None),
    ],
)
def test_the_last_match_is_the_number(output, number):
    assert Metric.parse(r"rate: (\S+)").read(output, 9) == number


@pytest.mark.parametrize("text", ["(", "throughput"])
def test_a_regex_that_can_give_no_number_is_refused(text):
    with pytest.raises(BadInput, match="--metric"):
        Metric.parse(text)
