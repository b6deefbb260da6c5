"""How environments are named in the progress display."""

from knowngood.outputs.labels import hunt_label, stack_label
from support.worlds import World, pins


def test_environments_with_the_same_stack_pins_are_told_apart():
    seen = {}
    assert stack_label(["a"], seen, pins(a=1, x=1, y=1, z=1)) == "a 1.1"
    assert stack_label(["a"], seen, pins(a=1, x=0, y=1, z=1)) == "a 1.1, x 1.0"


def test_many_older_pins_get_a_name_and_later_trials_say_what_differs_from_them():
    seen, older = {}, "a 1.1, with older dependencies"
    stack_label(["a"], seen, pins(a=1, v=5, w=5, x=5, y=5, z=5))
    assert stack_label(["a"], seen, pins(a=1, v=0, w=0, x=0, y=0, z=0)) == older
    assert stack_label(["a"], seen, pins(a=1, v=0, w=0, x=3, y=0, z=0)) == f"{older}, x 1.3"


def test_a_hunt_names_the_nearer_end_and_the_moved_pin_before_its_companion():
    good, bad = pins(a=0, b=0, c=0, z=0), pins(a=5, b=5, c=5, z=5)
    requirements = World({}, requires={("z", 2): ["a"]}).requirements
    assert hunt_label(bad, good, bad, requirements) == "the bad end"
    mixed = pins(a=2, b=0, c=0, z=2)
    assert hunt_label(mixed, good, bad, requirements) == "the good end with z 1.2, a 1.2"
    bisected = pins(a=0, b=5, c=0, z=3)
    assert hunt_label(bisected, good, bad, requirements) == "the good end with z 1.3, b 1.5"
    assert hunt_label(pins(a=0, b=0, c=0), good, bad, requirements) == "the good end without z"
