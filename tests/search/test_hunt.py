"""The hunt, in generated worlds where the guilty are known."""

import random
from dataclasses import replace

import pytest

from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import freeze
from knowngood.model.result import Status
from knowngood.search.fix import find_fix
from knowngood.search.hunt import Hunt
from knowngood.search.mix import Mixer
from knowngood.search.protocols import Clues, no_clues
from knowngood.search.verdicts import Verdicts
from support.worlds import World, fails, passes, pins, unjudged, v


def parts(world, good, bad):
    verdicts = Verdicts(world.trial, ["p"])
    return Mixer(world, good, bad), verdicts


def hunt(world, good, bad, find_clues=no_clues):
    return Hunt(*parts(world, good, bad), good, bad, find_clues).run()


def with_fix(world, good, bad, callers, hints=()):
    search = Hunt(*parts(world, good, bad), good, bad)
    answer = search.run()
    (culprit,) = answer.culprits
    return find_fix(search, answer, culprit, callers, hints)


def boundaries(hunted):
    return {c.name: (c.last_good.minor, c.first_bad.minor) for c in hunted.culprits}


def generated(seed, flaky=False):
    """Packages in step with each other, gaps, several faults, and faults that take two."""
    rng = random.Random(seed)
    names = [f"p{n}" for n in range(rng.randint(2, 9))]
    world = World({name: rng.randint(2, 12) for name in names})
    good = {name: v(0) for name in names}
    bad = {name: v(world.sizes[name] - 1) for name in names}
    for _ in range(rng.randint(0, 3)):
        one, other = rng.sample(names, 2)
        step, floor = rng.randrange(1, world.sizes[one]), rng.randrange(1, world.sizes[other])
        for number in range(world.sizes[one]):
            bound = f">=1.{floor}" if number >= step else rng.choice(["", f"<1.{floor}"])
            world.requires.setdefault((one, number), []).append(f"{other}{bound}")
    inner = [(name, n) for name in names for n in range(1, world.sizes[name] - 1)]
    world.no_wheel = {pin for pin in inner if rng.random() < 0.1}
    unsure = {pin for pin in inner if rng.random() < 0.05}
    faults = [
        {
            name: rng.randrange(1, world.sizes[name])
            for name in rng.sample(names, rng.choice([1, 1, 2]))
        }
        for _ in range(rng.randint(1, 3))
    ]
    same_words = rng.random() < 0.3
    shows, noise = rng.choice([(0.5, 0), (0.9, 0.05), (1, 0.2)]) if flaky else (1, 0)

    def oracle(at):
        if unsure & at.items():
            return unjudged()
        for number, fault in enumerate(faults):
            if all(at[name] >= first for name, first in fault.items()) and rng.random() < shows:
                return fails("fault" if same_words else f"fault {number}")
        return fails("noise") if rng.random() < noise else passes()

    world.oracle = oracle
    return world, good, bad, faults


def misleading(seed):
    def find_clues(good, bad, failure):
        rng = random.Random(seed)
        return Clues({name: rng.random() for name in good}, {name: v(1) for name in good})

    return find_clues


@pytest.mark.parametrize(("flaky", "seeds"), [(False, 400), (True, 60)])
def test_no_innocent_package_is_blamed(flaky, seeds):
    answered = 0
    for seed in range(seeds):
        world, good, bad, faults = generated(seed, flaky)
        hunted = hunt(world, good, bad, misleading(seed) if seed % 2 else no_clues)
        for name, (last_good, first_bad) in boundaries(hunted).items():
            assert any(last_good < fault.get(name, -1) <= first_bad for fault in faults), seed
        if hunted.status is Status.FOUND:
            answered += 1
            at = {name: version.minor for name, version in hunted.pins.items()}
            assert not any(all(at[n] >= first for n, first in f.items()) for f in faults), seed
            assert world.consistent(hunted.pins), seed
    assert answered > seeds * (0.6 if flaky else 0.9)


def simple(oracle, **sizes):
    world = World(sizes, oracle)
    return world, {name: v(0) for name in sizes}, {n: v(size - 1) for n, size in sizes.items()}


def test_the_lock_keeps_every_harmless_upgrade():
    hunted = hunt(*simple(lambda at: fails("x") if at["b"] > 3 else passes(), a=5, b=9, c=4))
    assert boundaries(hunted) == {"b": (3, 4)}
    assert hunted.pins == pins(a=4, b=3, c=3)


def test_two_that_break_only_together_name_each_other_and_one_is_held_back():
    hunted = hunt(
        *simple(lambda at: fails("x") if at["a"] > 1 and at["c"] > 2 else passes(), a=5, b=3, c=5)
    )
    assert boundaries(hunted) == {"a": (1, 2), "c": (2, 3)}
    assert {c.name: c.only_with for c in hunted.culprits} == {"a": ("c",), "c": ("a",)}
    assert hunted.pins in (pins(a=1, b=2, c=4), pins(a=4, b=2, c=2))


def test_a_package_that_drags_the_culprit_along_is_not_framed():
    world, good, bad = simple(lambda at: fails("x") if at["z"] > 2 else passes(), a=6, z=6)
    world.requires = {("a", n): [f"z==1.{n}"] for n in range(6)}
    (culprit,) = hunt(world, good, bad).culprits
    assert (culprit.name, culprit.first_bad, culprit.moves_with) == ("z", v(3), ("a",))


def test_releases_that_cannot_be_installed_are_listed_as_skipped():
    world, good, bad = simple(lambda at: fails("x") if at["a"] > 3 else passes(), a=8)
    world.no_wheel = {("a", 3), ("a", 4)}
    (culprit,) = hunt(world, good, bad).culprits
    assert (culprit.last_good, culprit.first_bad, culprit.skipped) == (v(2), v(5), (v(3), v(4)))


def test_another_failure_is_never_counted_as_good():
    def oracle(at):
        return fails("x") if at["a"] > 5 else fails("other") if at["a"] > 2 else passes()

    assert hunt(*simple(oracle, a=9)).pins == pins(a=2)


def test_a_downgrade_can_be_the_culprit():
    world, bad, good = simple(lambda at: fails("x") if at["a"] < 3 else passes(), a=7, b=3)
    hunted = hunt(world, good, bad)
    assert (boundaries(hunted), hunted.pins) == ({"a": (3, 2)}, pins(a=3, b=0))


def test_a_vanished_dependency_is_blamed_on_what_stopped_requiring_it():
    world = World({"a": 5, "z": 1}, lambda at: passes() if "z" in at else fails("no z"))
    world.requires = {("a", n): ["z"] for n in range(3)}
    good, bad = pins(a=0, z=0), pins(a=4)
    culprit = with_fix(world, good, bad, [])
    assert (culprit.name, culprit.first_bad) == ("a", v(3))
    assert culprit.vanished == pins(z=0)


def test_the_fix_is_the_first_upgrade_that_passes_and_does_not_cap_the_culprit():
    world = World(
        {"a": 20, "z": 4}, lambda at: fails("x") if at["z"] > 1 and at["a"] < 9 else passes()
    )
    world.requires = {("a", n): ["z<1.2" if 3 <= n < 9 else "z"] for n in range(20)}
    good, bad = pins(a=0, z=0), pins(a=0, z=3)
    assert with_fix(world, good, bad, ["a"]).fixed_in == ("a", v(9))


def test_wrong_ends_have_a_status_of_their_own():
    world, good, bad = simple(lambda at: fails("x") if at["a"] else passes(), a=3)
    assert hunt(world, bad, good).status is Status.GOOD_FAILS
    assert hunt(*simple(lambda at: fails("x"), a=3)).status is Status.GOOD_FAILS
    assert hunt(*simple(lambda at: passes(), a=3)).status is Status.BAD_PASSES
    assert hunt(*simple(lambda at: unjudged(), a=3)).status is Status.INCONCLUSIVE


def test_a_coin_toss_blames_nobody():
    """Its good end fails four runs in a row once in 16, and is then said to fail."""
    statuses = []
    for seed in range(200):
        rng = random.Random(seed)
        hunted = hunt(*simple(lambda at, r=rng: r.choice([passes(), fails("x")]), a=6, b=6))
        assert not hunted.culprits, seed
        statuses.append(hunted.status)
    assert set(statuses) == {Status.INCONCLUSIVE, Status.GOOD_FAILS}
    assert statuses.count(Status.GOOD_FAILS) < 200 / 8


def test_a_time_out_fails_only_when_the_bad_end_hangs():
    hang = Outcome("p", Verdict.UNJUDGED, error="hangs", signature="timed out", timed_out=True)
    assert boundaries(hunt(*simple(lambda at: hang if at["a"] > 2 else passes(), a=6))) == {
        "a": (2, 3)
    }

    def slow_once(at):
        return replace(hang) if at["a"] == 3 else fails("x") if at["a"] > 3 else passes()

    (culprit,) = hunt(*simple(slow_once, a=6)).culprits
    assert (culprit.first_bad, culprit.skipped) == (v(4), (v(3),))


def test_a_right_clue_finds_the_boundary_in_four_environments():
    world, good, bad = simple(lambda at: fails("x") if at["m"] > 20 else passes(), a=9, m=40, z=9)
    at_proof = []
    Hunt(
        *parts(world, good, bad),
        good,
        bad,
        lambda *_: Clues({"m": 1}, {"m": v(21)}),
        lambda: at_proof.append(len(set(map(freeze, world.trials)))),
    ).run()
    assert at_proof == [4]


def test_a_silent_command_does_not_frame_a_pin_that_must_move_in_step():
    def oracle(at):
        return fails("exit status 1") if at["z"] > 2 or at["a"] != at["z"] else passes()

    world, good, bad = simple(oracle, a=6, z=6)
    world.requires = {("a", n): [f"z==1.{n}"] for n in range(6)}
    hunted = hunt(world, good, bad)
    assert not any(culprit.apart for culprit in hunted.culprits)
    assert "the fault may lie in any of them" in hunted.notes[0]


def test_pins_that_fail_alike_when_out_of_step_keep_their_upgrade():
    def oracle(at):
        return fails("returned N") if at["a"] != at["b"] or at["z"] else passes()

    hunted = hunt(*simple(oracle, a=2, b=2, z=2))
    assert (boundaries(hunted), hunted.pins) == ({"z": (0, 1)}, pins(a=1, b=1, z=0))


def test_a_boundary_that_holds_only_in_a_mix_is_moved_to_where_the_bad_end_has_it():
    def oracle(at):
        return fails("x") if at["a"] > 5 or (at["a"] and not at["b"]) else passes()

    hunted = hunt(*simple(oracle, a=9, b=2))
    assert (boundaries(hunted), hunted.pins) == ({"a": (5, 6)}, pins(a=5, b=1))


def test_a_message_that_forced_pins_share_with_the_fault_frames_nobody():
    world, good, bad = simple(
        lambda at: fails("x") if at["z"] > 2 or at["a"] != at["z"] else passes(), a=6, z=6
    )
    world.requires = {("a", n): [f"z==1.{n}"] for n in range(6)}
    (culprit,) = hunt(world, good, bad).culprits
    assert not culprit.apart


def test_the_boundary_is_where_releases_stop_passing_and_a_later_error_is_noted():
    def oracle(at):
        return fails("KeyError") if at["a"] > 5 else fails("TypeError") if at["a"] > 2 else passes()

    hunted = hunt(*simple(oracle, a=8))
    (culprit,) = hunted.culprits
    assert (culprit.first_bad, culprit.skipped, culprit.failure.error) == (v(3), (), "TypeError")
    assert hunted.notes == ("a 1.6 fails in another way: KeyError",)


def test_a_fix_names_the_other_pins_that_it_needs():
    world = World(
        {"a": 2, "top": 2, "z": 2}, lambda at: fails("x") if at["z"] > at["a"] else passes()
    )
    world.requires = {("top", n): [f"a==1.{n}"] for n in range(2)}
    culprit = with_fix(world, pins(a=0, top=0, z=0), pins(a=0, top=0, z=1), ["a"])
    assert (culprit.fixed_in, culprit.fixed_with) == (("a", v(1)), pins(top=1))


def test_a_cap_names_the_other_pins_that_it_needs():
    world, good, bad = simple(lambda at: fails("x") if at["z"] > 2 else passes(), a=6, b=3, z=6)
    world.requires = {("a", n): [f"z==1.{n}"] for n in range(6)}
    (culprit,) = hunt(world, good, bad).culprits
    assert (culprit.cap, culprit.capped_with) == (v(2), pins(a=2))


@pytest.mark.parametrize("works", [{2, 3}, {2, 3, 4, 5}])
def test_a_fix_says_whether_the_newest_release_breaks_it_again(works):
    world = World(
        {"a": 6, "z": 2}, lambda at: passes() if not at["z"] or at["a"] in works else fails("x")
    )
    culprit = with_fix(world, pins(a=0, z=0), pins(a=0, z=1), ["a"])
    assert (culprit.fixed_in, culprit.breaks_again) == (("a", v(2)), 5 not in works)


def test_a_caller_that_never_fixed_it_costs_two_trials_however_many_releases_it_has():
    world = World({"app": 60, "lib": 3}, lambda at: fails("gone") if at["lib"] else passes())
    assert with_fix(world, pins(app=0, lib=0), pins(app=0, lib=2), ["app"]).fixed_in is None
    assert {environment["app"].minor for environment in world.trials} == {0, 1, 59}


@pytest.mark.parametrize(
    ("hinted", "most"), [((70,), 2), ((70, 90), 2), ((30, 70), 3), ((90,), 16), ((30,), 15)]
)
def test_hints_shorten_the_search_for_a_fix_and_do_not_choose_it(hinted, most):
    world = World(
        {"app": 100, "lib": 2}, lambda at: fails("x") if at["lib"] and at["app"] < 70 else passes()
    )
    hints = [("app", v(number)) for number in hinted]
    culprit = with_fix(world, pins(app=0, lib=0), pins(app=0, lib=1), ["app"], hints)
    assert culprit.fixed_in == ("app", v(70))
    assert len({at["app"].minor for at in world.trials} - {0, 99}) <= most


def test_a_fix_is_still_found_below_a_newest_release_that_fails_in_another_way():
    def oracle(at):
        if at["app"] > 50:
            return fails("another fault")
        return fails("gone") if at["lib"] and at["app"] < 20 else passes()

    culprit = with_fix(
        World({"app": 60, "lib": 3}, oracle), pins(app=0, lib=0), pins(app=0, lib=2), ["app"]
    )
    assert (culprit.fixed_in, culprit.breaks_again) == (("app", v(20)), True)


@pytest.mark.parametrize("needed", ["d5", None])
def test_many_vanished_packages_are_tried_singly_only_if_they_help_together(needed):
    gone = dict.fromkeys((f"d{number}" for number in range(9)), 0)
    world = World({"lib": 2} | dict.fromkeys(gone, 1), requires={("lib", 0): list(gone)})
    world.oracle = lambda at: fails("gone") if at["lib"] and needed not in at else passes()
    culprit = with_fix(world, pins(lib=0, **gone), pins(lib=1), [])
    assert list(culprit.vanished) == ([needed] if needed else [])
    assert any(len(environment) == 2 for environment in world.trials) is bool(needed)
