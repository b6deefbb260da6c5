"""Which pins a repro gets."""

import pytest

from knowngood.search.repro import ReproPins, fewest, fewest_pins
from support.labs import pins

FAILS = pins(lib="2", a="1", b="1", c="1", d="1")
PASSES = FAILS | pins(lib="1")


def search(reproduces, shrink=True):
    def resolve(names):
        return {name: FAILS[name] for name in names}

    return fewest_pins(
        ["lib"], FAILS, PASSES, ["a", "b"], lambda _: [], resolve, reproduces, lambda: shrink
    )


def test_only_the_pins_that_matter_stay():
    assert search(lambda tried: "b" in tried.names) == ReproPins(("b", "lib"))


def test_a_pin_that_the_probe_does_not_import_is_found():
    assert search(lambda tried: "d" in tried.names) == ReproPins(("lib", "d"))


def test_pins_are_forced_only_as_a_last_resort():
    assert search(lambda tried: tried.forced) == ReproPins(("lib",), forced=True)


def test_a_slow_probe_is_run_once():
    tried = []
    assert search(lambda one: not tried.append(one), shrink=False) == ReproPins(("a", "b", "lib"))
    assert len(tried) == 1


@pytest.mark.parametrize("needed", [(), (0,), (6,), (1, 5), (2, 3)])
def test_only_the_needed_items_stay(needed):
    assert fewest(range(7), lambda kept: set(needed) <= set(kept)) == (needed, True)


def test_it_says_when_the_tries_ran_out():
    assert fewest(range(40), lambda kept: False) == (tuple(range(40)), False)
