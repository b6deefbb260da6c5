"""Errors that resemble a fault of some package's, and are not."""

import pytest

from support.explained import pins, publish


@pytest.mark.parametrize(
    ("requires", "released", "wanted"),
    [("core", "2024", ["core<2.0"]), ("core>=2.0", "2024", []), ("core", "2028", [])],
)
def test_an_attribute_that_was_gone_before_the_caller_s_time(world, requires, released, wanted):
    publish(world, "core", "class Reader:\n    inner = 1", "class Reader: ...")
    use = "from core import Reader\ndef run(): Reader().inner"
    world.add("plug", "1.0", use, [requires], uploaded=f"{released}-05-01")
    assert pins(world, world.crash("import plug\nplug.run()", "core==2.1", "plug==1.0")) == wanted


def test_an_argument_that_a_package_only_passed_on(world):
    files = {"core/__init__.py": "def run(m, **given): m.loss(**given)"}
    publish(world, "core", files, files | {"core/other.py": "item_count = 1"})
    code = "import core\nclass Mine:\n    def loss(self): ...\ncore.run(Mine(), item_count=1)"
    assert pins(world, world.crash(code, "core==2.1"), "core==2.1\n") == []


def test_a_model_s_code_that_misses_a_name_of_another_module(world):
    log = world.crash("import json\njson.lodas").replace("app.py", "transformers_modules/m/a.py")
    assert world.explain(log)["findings"] == []


def test_a_flag_that_came_and_went_again_gets_an_upper_bound(world):
    publish(world, "vllm", "", "p.add_argument('--new')")
    world.add("vllm", "3.0", "", uploaded="2026-06-01")
    log = "vllm: error: unrecognized arguments: --new\n"
    assert pins(world, log, "vllm==1.1\n") == ["vllm>=2.0,<3.0"]


@pytest.mark.parametrize(
    ("message", "installed"),
    [("The worker was removed in 2.0 seconds.", "2.1"), ("That API was removed in v2.0.", "1.1")],
)
def test_a_number_that_is_not_the_release_that_removed_it(world, message, installed):
    old = f"def f():\n    raise ValueError({message!r})"
    publish(world, "core", old, f"\n\n{old}")
    assert pins(world, world.crash("import core\ncore.f()", f"core=={installed}")) == []


def test_no_pin_is_cleared_while_the_wheels_are_unread(world, monkeypatch):
    message = "Unknown way: mxfp. Pass `slow_path=True`."
    publish(world, "core", f"def f():\n    raise ValueError({message!r})", "")
    log = world.crash("import core\ncore.f()", "core==1.1")
    assert world.finding(log)["packages"] == []
    monkeypatch.setattr("knowngood.explain.packages._CPU_SECONDS", -1)
    assert world.explain(log)["findings"] == []


@pytest.mark.parametrize(
    ("why", "damaged"), [("HeaderTooLarge", True), ("unknown variant `F8_E4M3`", False)]
)
def test_weights_that_an_old_reader_cannot_parse_are_not_called_damaged(world, why, damaged):
    log = f"SafetensorError: Error while deserializing header: {why}\n"
    assert len(world.explain(log)["findings"]) == damaged


@pytest.mark.parametrize("log", ["ValueError: : unknown 'mode'", "with torch \uff12.\uff16"])
def test_odd_text_is_no_finding(world, log):
    assert world.explain(log)["findings"] == []
