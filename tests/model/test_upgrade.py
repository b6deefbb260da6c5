"""From the mixes' verdicts to an order."""

import itertools

import pytest

from knowngood.model.upgrade import MIXES, Mix, MixVerdict, Order, completed, plan
from knowngood.outputs.upgrade import answer, rows


def mixes(*more, **verdicts):
    named = {mix.name for mix in more}
    rest = (name for name in MIXES if name not in named)
    return [*more, *(Mix(name, MixVerdict(verdicts.get(name, "shares"))) for name in rest)]


@pytest.mark.parametrize(
    ("verdicts", "order", "flush", "words"),
    [
        ({}, "any", False, "Upgrade in any order."),
        (dict.fromkeys(MIXES, "not_applicable"), "any", False, "Upgrade in any order."),
        ({"new_on_old_server": "crashes"}, "server_first", False, "the cache server first"),
        ({"new_on_old_server": "unjudged"}, "server_first", False, "the cache server first"),
        ({"old_on_new_server": "wrong"}, "engines_first", False, "the engines first"),
        ({"old_on_new_server": "misses"}, "engines_first", False, "the engines first"),
        ({"old_to_new": "misses"}, "any", False, "Expect misses"),
        ({"disk": "misses"}, "any", False, "Expect misses"),
        ({"disk": "wrong"}, "any", True, "Flush the cache first."),
        ({"disk": "unjudged"}, "any", None, "not known to be safe to keep"),
        ({"new_to_old": "wrong"}, "together", False, "No rolling order is safe"),
        ({"old_to_new": "wrong"}, "together", True, "Flush the cache first. No rolling order"),
        ({"new_to_old": "unjudged"}, "unknown", False, "No order is known"),
    ],
)
def test_the_plan(verdicts, order, flush, words):
    found = plan(mixes(**verdicts))
    assert (found.order, found.flush) == (order, flush)
    assert words in answer(found)


def test_engines_that_clash_on_one_server_leave_the_other_way_open():
    bad, good = MixVerdict.WRONG, MixVerdict.SHARES
    found = plan(mixes(Mix("old_to_new", bad, server="old"), Mix("old_to_new", good, server="new")))
    assert (found.order, found.flush) == (Order.SERVER_FIRST, False)
    assert [what for what, _ in rows(found)][:2] == [
        "new engines read what old ones stored, on the old server",
        "new engines read what old ones stored, on the new server",
    ]


def test_two_deployments_that_need_opposite_orders_have_none():
    both = mixes(new_on_old_server="crashes") + mixes(old_on_new_server="crashes")
    assert plan(both).order is Order.TOGETHER


def test_a_verdict_for_one_server_says_nothing_of_the_other():
    reported = mixes(Mix("old_to_new", MixVerdict.SHARES, server="old"))
    assert plan(completed(reported, "left out")).order is Order.ENGINES_FIRST


def test_no_advice_passes_through_a_mix_that_is_not_known_to_be_harmless():
    first_steps = {
        Order.ANY: ["old_on_new_server", "new_on_old_server"],
        Order.SERVER_FIRST: ["old_on_new_server"],
        Order.ENGINES_FIRST: ["new_on_old_server"],
    }
    for choice in itertools.product(MixVerdict, repeat=len(MIXES)):
        verdicts = dict(zip(MIXES, choice, strict=True))
        found = plan(mixes(**verdicts))
        met = ["disk", "old_to_new"] if found.flush is False else []
        if found.order in first_steps:
            met += [*first_steps[found.order], "old_to_new", "new_to_old"]
        assert {verdicts[name] for name in met} <= {"shares", "misses", "not_applicable"}
