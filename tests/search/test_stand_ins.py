"""Blame that rests on what knowngood swapped or left out."""

import pytest
from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.pins import ListedPin
from knowngood.model.result import Status
from knowngood.search.hunt import HuntAnswer
from knowngood.search.stand_ins import answer_rests_on, blame_rests_on
from support.worlds import fails, pins, v


def culprit(name="a", **fields):
    return Culprit(name, v(3), v(4), {}, {}, fails("x"), **fields)


@pytest.mark.parametrize(
    ("listed", "installed", "bad", "framed"),
    [
        ("1.3.5", 4, True, True),  # The user never had 1.4.
        ("1.6", 5, True, False),
        ("1.4rc1", 4, True, True),  # The fault may have come after it.
        ("1.5rc1", 5, True, False),
        ("1.4+cu128", 4, True, False),
        ("1.3+cu128", 3, False, False),
        ("1.5", 2, False, True),  # The user's good end was past the boundary.
        ("1.1", 2, False, False),
    ],
)
def test_a_swapped_pin_must_be_on_its_stand_ins_side(listed, installed, bad, framed):
    found = blame_rests_on(culprit(), [ListedPin("a", Version(listed))], pins(a=installed), bad)
    assert found == ["a"] * framed


def test_a_package_that_was_left_out_is_not_blamed_nor_is_what_stopped_requiring_it():
    listed = [ListedPin("z", None, "git+file:///gone")]
    assert blame_rests_on(culprit("z", presence="removed"), listed, {}, bad=True) == ["z"]
    assert blame_rests_on(culprit("z", presence="added"), listed, {}, bad=False) == ["z"]
    assert blame_rests_on(culprit(vanished=pins(z=0)), listed, {}, bad=True) == ["z"]
    assert blame_rests_on(culprit(), listed, {}, bad=True) == []


def test_two_builds_with_one_stand_in_are_not_said_to_pass():
    good, bad = ([ListedPin("a", Version(f"1.4+{build}"))] for build in ("cu126", "cu128"))
    ends = pins(a=4), pins(a=4)
    assert answer_rests_on(ends, HuntAnswer(Status.BAD_PASSES), good, bad) == ["a"]
