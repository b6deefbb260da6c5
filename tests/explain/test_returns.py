"""A function returns more values than its caller unpacks, or fewer."""

import pytest

from support.explained import pins, publish

TWO, THREE = "def split_rows(x): return x, 1", "def split_rows(x): return x, 1, 2"


@pytest.mark.parametrize(
    ("names", "installed", "wanted"),
    [("a, b", "2.1", ["core<2.0"]), ("a, b, c", "1.0", ["core>=2.0"]), ("a, b, c, d", "2.1", [])],
)
def test_a_package_s_call_is_followed_through_its_imports(world, names, installed, wanted):
    publish(world, "core", TWO, THREE)
    world.add("plug", "1.0", f"import core\n{names} = core.split_rows(len([]))")
    assert pins(world, world.crash("import plug", f"core=={installed}", "plug==1.0")) == wanted


@pytest.mark.parametrize(
    ("said", "wanted"),
    [("peft 2.1:", ["peft<2.0"]), ("peft 2.1.post3:", ["peft<2.0"]), ("peft 1.1:", []), ("", [])],
)
def test_the_user_s_call_needs_a_named_release_that_would_fail(world, said, wanted):
    publish(world, "peft", TWO, THREE)
    log = world.crash("from peft import split_rows\na, b = split_rows(0)", "peft==2.1")
    assert pins(world, f"{said}\n{log}") == wanted


def test_unpacking_a_part_of_the_result_blames_no_one(world):
    publish(world, "core", TWO, THREE)
    world.add("plug", "1.0", "import core\na, b = core.split_rows('xyz')[0]")
    assert pins(world, world.crash("import plug", "core==2.1", "plug==1.0")) == []
