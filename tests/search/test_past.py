"""Stepping back in time, where no good end was given."""

import pytest

from knowngood.model.outcome import Outcome, Verdict
from knowngood.search.past import days_back

PASSES = Outcome("command", Verdict.PASS)
TODAY, OLDER = (Outcome("command", Verdict.FAIL, signature=s) for s in ("today's", "older"))


def history(*spans):
    """Each span is how it ends up to so many days back. Before them, nothing installs."""
    looked = []

    def look(days):
        looked.append(days)
        return next((outcome for until, outcome in spans if days <= until), None)

    return look, looked


def test_it_doubles_until_the_command_passes():
    look, looked = history((20, TODAY), (5000, PASSES))
    assert (days_back(TODAY, look), looked) == (28, [7, 14, 28])


@pytest.mark.parametrize(
    "spans",
    [
        [(1200, TODAY), (1600, PASSES)],
        [(1200, TODAY), (1210, PASSES), (5000, OLDER)],
        [(1000, TODAY), (1500, OLDER), (1530, PASSES)],
        [(2, TODAY), (5, PASSES)],
    ],
)
def test_a_window_that_doubling_steps_over_is_found(spans):
    look, _ = history(*spans)
    assert look(days_back(TODAY, look)) is PASSES


def test_a_command_that_always_fails_alike_costs_no_closer_look():
    look, looked = history((5000, TODAY))
    assert (days_back(TODAY, look), len(looked)) == (None, 10)
