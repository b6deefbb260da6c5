"""An earlier lock's caps for named cases save a pass of every probe, and change no answer."""

from dataclasses import replace
from itertools import product

from knowngood.model.lock_header import CapComment
from knowngood.search.cases import CaseSearch
from knowngood.search.combinations import Combinations
from knowngood.search.guide import NO_GUIDE, Guide
from knowngood.search.held import search_stack
from knowngood.search.stack import StackSearch
from support.worlds import World, fails, passes, pins, v

GUIDE = Guide(pins(app=1, lib=10), {"lib": CapComment.at(v(11), fails("one", "sweep"))}, {}, ["p"])


def search(guide, loses_case, breaks=range(0), first_bad_app=2):
    """The answer, and the releases of lib on which the other probes ran beside its app."""

    def oracle(at):
        broken = at["lib"] in breaks or at["app"] >= first_bad_app
        return fails("lib" if at["lib"] in breaks else "app") if broken else passes()

    world = World({"app": 3, "lib": 16}, oracle)

    def trial(environment, probe=None, attempt=0, cases=()):
        if probe != "sweep":
            return world.trial(environment)
        error = "it broke" if environment["lib"] >= v(loses_case) else None
        return replace(passes(probe), cases={"one": error})

    combinations = Combinations({"app": world.releases("app")}, world)
    cases = CaseSearch(combinations, world.resolve, trial, ["sweep"], guide=guide)
    answer = search_stack(
        lambda resolve: StackSearch(combinations, resolve, trial, guide=guide).run(),
        cases,
        world.resolve,
    )
    return answer, {at["lib"].minor for at in world.trials if at["app"] == v(1)}


def told(answer):
    culprits = {(culprit.name, culprit.first_bad) for culprit in answer.culprits}
    allowed = [n for n in range(16) if all(v(n) in cap.specifier for cap in answer.caps)]
    return answer.status, answer.environment, allowed, culprits


def test_the_other_probes_run_on_the_capped_environment_alone():
    (guided, ran), (unguided, ran_unguided) = search(GUIDE, 11), search(NO_GUIDE, 11)
    assert told(guided) == told(unguided)
    assert guided.environment == pins(app=1, lib=10)
    assert (ran, ran_unguided) == ({10}, {10, 15})


def test_a_cap_that_is_no_longer_right_changes_no_answer():
    breakages = range(0), range(13, 16), range(8, 16), range(10, 11), range(15, 16)
    for case in product((4, 10, 11, 12, 15, 99), breakages, (1, 2, 3)):
        assert told(search(GUIDE, *case)[0]) == told(search(NO_GUIDE, *case)[0]), case
