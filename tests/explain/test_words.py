"""Errors that name only a class, a flag or a value."""

import platform

import pytest

from knowngood.cli.main import main
from support.explained import pins, publish


def test_a_class_without_frames_is_looked_up_in_well_known_packages(world):
    start = "class Retry:\n    def __init__(self, "
    publish(world, "urllib3", start + "old_name=0): ...", start + "new_name=0): ...")
    error = "TypeError: Retry.__init__() got an unexpected keyword argument "
    assert pins(world, error + "'old_name'") == ["urllib3<2.0"]
    assert pins(world, error + "\n'old_name'") == ["urllib3<2.0"]
    assert pins(world, error + "'odd_name'") == []


def test_a_class_with_a_plain_name_may_be_the_user_s(world):
    publish(world, "click", "class Context:\n    def close(self): ...", "class Context: ...")
    assert pins(world, world.crash("class Context: ...\nContext().close()")) == []


def test_a_plain_method_that_a_class_only_inherited_blames_no_one(world):
    for version, base in (("1.0", "def generate(self): ..."), ("2.0", "pass")):
        model = "from peft.base import Base\nclass BareModel(Base): ..."
        world.add(
            "peft", version, {"peft/__init__.py": model, "peft/base.py": f"class Base:\n {base}"}
        )
    assert pins(world, "AttributeError: 'BareModel' object has no attribute 'generate'") == []


def test_a_symbol_of_a_named_library_points_to_another_copy(world):
    error = "ImportError: /opt/lib/libsparse.so.1: undefined symbol: link_2, version liblink.so.1"
    assert "liblink.so.1 that was loaded lacks link_2" in world.finding(error)["cause"]


def test_a_version_in_prose_shows_which_gap_it_fell_into(world):
    for version in ("1.0", "2.0", "3.0", "4.0", "5.0"):
        world.add("core", version, "quote = 1" * (version in ("2.0", "4.0")))
    error = "ImportError: cannot import name 'quote' from 'core'\n"
    assert pins(world, f"With core-1.0 I get:\n{error}") == ["core>=2.0,<3.0"]
    assert pins(world, f"core 2.0 worked for me.\n{error}") == pins(world, error)


@pytest.mark.parametrize(("value", "wanted"), [("mxfp", ["core>=2.0"]), ("mxpf", [])])
def test_a_value_that_only_later_releases_have(world, value, wanted):
    check = (
        "def use(way):\n    if way not in ways():\n        raise ValueError(f'Unknown way: {way}.')"
    )
    files = {"core/__init__.py": f"from core.a.b import ways\n{check}"}
    old, new = (files | {"core/a/b.py": f"ways = lambda: {w}"} for w in (["awq"], ["awq", "mxfp"]))
    publish(world, "core", old, new)
    assert pins(world, world.crash(f"import core\ncore.use({value!r})", "core==1.1")) == wanted


@pytest.mark.parametrize(
    ("flag", "wanted"), [("--new", ["vllm>=2.0"]), ("--old", ["vllm<2.0"]), ("--theirs", [])]
)
def test_a_flag_that_came_or_went(world, flag, wanted):
    new = "p.add_argument('--new')\nif '--theirs' in argv: ..."
    publish(world, "vllm", "p.add_argument('--old')", new)
    assert pins(world, f"vllm: error: unrecognized arguments: {flag} 3\n") == wanted


def test_an_attribute_that_the_user_s_class_was_to_inherit(world):
    run = "def run(model): model.step()\nclass Base:\n    "
    publish(world, "core", run + "def past_of_output(self): ...", run + "pass")
    code = "import core\nclass Mine(core.Base):\n    def step(self): self.{}()\ncore.run(Mine())"
    assert pins(world, world.crash(code.format("past_of_output"), "core==2.0")) == ["core<2.0"]
    assert pins(world, world.crash(code.format("past_of_input"), "core==2.0")) == []


def test_an_argument_that_a_package_began_to_pass_to_an_override(world):
    publish(world, "core", "def run(m): m.loss()", "def run(m): m.loss(item_count=1)")
    code = "import core\nclass Mine:\n    def loss(self): ...\ncore.run(Mine())"
    assert pins(world, world.crash(code, "core==2.1")) == ["core<2.0"]


@pytest.mark.parametrize(("released", "wanted"), [("02-10", ["fastapi<2.0"]), ("03-10", [])])
def test_a_private_class_that_is_newer_than_the_package_that_trips_on_it(world, released, wanted):
    publish(world, "fastapi", "routes = []", "class _LazyRoute: ...\nroutes = [_LazyRoute()]")
    use = "import fastapi\ndef paths(): return fastapi.routes[0].path"
    world.add("plug", "1.0", use, uploaded=f"2024-{released}")
    log = world.crash("import plug\nplug.paths()", "fastapi==2.1", "plug==1.0")
    assert pins(world, log) == wanted


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("`regex` is removed. Use `pattern`.", ["core<2.0"]),
        ("regex was deprecated in 1.1 and was removed in version 2.0.", ["core<2.0"]),
        ("In Core 2.0, we changed the default of regex.", ["core<2.0"]),
        ("regex is wrong, and will be removed in core 2.1.", []),
    ],
)
def test_a_message_that_says_what_was_removed(world, message, wanted):
    publish(world, "core", "def f(): ...", f"def f():\n    raise ValueError({message!r})")
    assert pins(world, world.crash("import core\ncore.f()", "core==2.1")) == wanted


def test_a_minimum_that_stands_apart_from_the_name(world):
    publish(world, "triton", "", "")
    error = "Exception: triton has version 1.0, which is below the minimum required version 2.0. "
    assert pins(world, error) == ["triton>=2.0"]


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ("The model has its own code. Pass `trust_code=True` to run it.", True),
        ("batch_size (2) is smaller than chunk_size (8).", True),
        ("A kernel failed. For debugging, set LAUNCH_BLOCKING=1.", False),
    ],
)
def test_a_check_that_names_the_setting_to_change(world, message, found):
    findings = world.explain(f"ValueError: {message}")["findings"]
    assert [one["packages"] for one in findings] == [[]] * found


def test_a_notebook_s_frames_give_away_the_release(world):
    publish(world, "core", "def go():\n    go_on()", "\n\ndef go():\n    go_on()")
    log = (
        "NameError      Traceback (most recent call last)\n"
        "[/usr/lib/python3.12/dist-packages/core/__init__.py](https://localhost:8080/#) in go()\n"
        "      3 def go():\n----> 4     go_on()\n\n"
        "TypeError: go_on() got an unexpected keyword argument 'a'\n"
    )
    assert "Its line numbers fit core 2.0 or 2.1." in world.explain(log)["notes"]


def test_code_that_came_with_a_model(world):
    log = world.crash("class Lm: ...\nLm().generate()")
    hosted = log.replace("app.py", "transformers_modules/lm/modeling.py")
    assert world.explain(log)["findings"] == []
    assert "transformers_version" in world.finding(hosted)["fix"]


def test_it_offers_the_hunt_that_replays_an_import_and_runs_it_on_a_yes(world, monkeypatch):
    publish(world, "core", "size = 1", "size = 0")
    world.add("plug", "1.0", "import core\n1 / core.size", ["core"], uploaded="2024-01-05")
    log = world.crash("import plug", "core==2.1", "plug==1.0")
    screen = " ".join(world.explain(log)["screen"].split())
    assert "Z -r run/bad.txt -- python -c 'import plug'" in screen
    assert (world.folder / "run/bad.txt").read_text() == "plug==1.0\n"

    asked = []
    monkeypatch.setattr("knowngood.cli.progress._Shown.confirm", lambda _, q: not asked.append(q))
    (world.folder / "log.txt").write_text(log)
    assert main(["explain", "log.txt", "--python", platform.python_version()]) == 0
    assert asked[0].endswith("Run it now?")
    assert "core 2.0" in world.capsys.readouterr().out
