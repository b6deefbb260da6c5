"""Earlier results order a stack search's trials, and decide nothing."""

import random
from dataclasses import replace

from knowngood.model.lock_header import CapComment
from knowngood.search.cases import CaseSearch
from knowngood.search.combinations import Combinations
from knowngood.search.guide import NO_GUIDE, Guide
from knowngood.search.stack import StackSearch
from support.faults import generated, wrong_search
from support.worlds import World, fails, passes, pins, v


def search(world, guide=NO_GUIDE, searched=1, expect=None):
    releases = {name: world.releases(name) for name in list(world.sizes)[:searched]}
    combinations = Combinations(releases, world)
    return StackSearch(combinations, world.resolve, world.trial, guide=guide, expect=expect).run()


def held_at(name, last_good, seen, error="broken"):
    comment = CapComment.at(v(last_good + 1), fails(error))
    return Guide({name: v(last_good)}, {name: comment}, {name: v(seen)}, ["p"])


def broken_from(first_bad, size=40):
    return World({"app": size}, lambda at: fails("broken") if at["app"] >= first_bad else passes())


def tried(world):
    return list(dict.fromkeys(environment["app"].minor for environment in world.trials))


def test_a_right_guide_leaves_the_newest_and_the_two_sides_of_the_boundary():
    guided, unguided = broken_from(12), broken_from(12)
    answer = search(guided, held_at("app", 11, seen=39))
    assert answer.environment == search(unguided).environment == pins(app=11)
    assert [culprit.first_bad for culprit in answer.culprits] == [v(12)]
    assert tried(guided) == [39, 12, 11]
    assert len(tried(unguided)) > 8
    assert "which releases of app to step over" in answer.notes[0]
    assert not search(unguided).notes


def test_a_guide_that_is_wrong_either_way_changes_no_answer():
    for first_bad in range(1, 40):
        for claimed in 0, 5, 20, 38:
            answer = search(broken_from(first_bad), held_at("app", claimed, seen=39))
            assert answer.environment == pins(app=first_bad - 1), (first_bad, claimed)
            assert [culprit.first_bad for culprit in answer.culprits] == [v(first_bad)]


def test_a_release_that_the_guide_condemns_is_locked_if_it_passes():
    assert search(broken_from(99), held_at("app", 11, seen=39)).environment == pins(app=39)


def test_releases_that_the_earlier_search_never_saw_are_not_leapt_over():
    world = World({"app": 40}, lambda at: passes() if at["app"] in (11, 38) else fails("broken"))
    assert search(world, held_at("app", 11, seen=30)).environment == pins(app=38)


def test_another_failure_than_the_guides_is_searched_as_without_it():
    guided, unguided = broken_from(12), broken_from(12)
    search(guided, held_at("app", 11, seen=39, error="something else"))
    search(unguided)
    assert tried(guided) == tried(unguided)


def test_a_known_issue_guides_as_a_lock_does():
    world = broken_from(12)
    guide = Guide(known_issue=lambda failed, failure, other: other["app"] >= v(12))
    assert search(world, guide).environment == pins(app=11)
    assert tried(world) == [39, 12, 11]


def test_no_guide_makes_an_answer_wrong():
    for seed in range(300):
        rng, faulty = random.Random(seed), generated(seed)
        name, size = next(iter(faulty.world.sizes.items()))
        guide = held_at(name, rng.randrange(size), size - 1, faulty.cause(faulty.bad) or "")
        guide = replace(guide, known_issue=lambda *_, rng=rng: rng.random() < 0.5)
        assert not wrong_search(faulty, search(faulty.world, guide, searched=2)), seed


def test_looking_ahead_changes_neither_the_trials_nor_the_answer():
    heard, standing = [], []

    def expect(pins, probe=None, attempt=0):
        heard.append(pins)
        standing.append(attempt)
        return lambda: standing.remove(attempt)

    for first_bad in range(1, 40, 3):
        plain, ahead = broken_from(first_bad), broken_from(first_bad)
        assert (search(ahead, expect=expect), ahead.trials) == (search(plain), plain.trials)
    assert len(heard) > len(standing) and set(standing) == {1}  # Only the boundaries' reruns.


def test_strides_start_again_in_another_generation_of_large_wheels():
    """A long stride would land two generations down, and each costs gigabytes."""

    class Heavy(World):
        def _release(self, name, number):
            release = super()._release(name, number)
            size = 10**9 if name == "runtime" else 1000
            return replace(release, wheel=replace(release.wheel, size=size))

    def generations(kind):
        world = kind({"app": 24, "runtime": 4}, broken_from(15).oracle)
        world.requires = {("app", n): [f"runtime==1.{n // 6}"] for n in range(24)}
        assert search(world, searched=2).environment == pins(app=14, runtime=2)
        return {environment["runtime"].minor for environment in world.trials}

    assert generations(Heavy) == {3, 2}
    assert generations(World) == {3, 2, 1}


def test_an_earlier_cap_for_a_case_is_tried_first_and_need_not_be_right():
    def run(first_bad, guide):
        world, seen = World({"app": 1, "lib": 30}, lambda at: passes()), set()

        def trial(environment, probe=None, attempt=0, cases=()):
            seen.add(environment["lib"].minor)
            error = "it broke" if environment["lib"] >= v(first_bad) else None
            return replace(passes(probe), cases={"one": error}) if probe == "sweep" else passes()

        combinations = Combinations({"app": world.releases("app")}, world)
        answer = StackSearch(combinations, world.resolve, trial).run()
        answer = CaseSearch(combinations, world.resolve, trial, ["sweep"], guide=guide).run(answer)
        assert answer.environment == pins(app=0, lib=first_bad - 1)
        return seen

    comment = CapComment.at(v(21), fails("one", "sweep"))
    guide = Guide(pins(lib=20), {"lib": comment})
    assert all(number == 0 or number >= 20 for number in run(21, guide))
    assert any(0 < number < 20 for number in run(21, NO_GUIDE))
    for first_bad in 3, 20, 27:
        run(first_bad, guide)
