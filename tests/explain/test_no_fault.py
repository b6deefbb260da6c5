"""Errors that the machine, Python or the user's own files cause."""

import pytest


@pytest.mark.parametrize(
    "line",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB",
        "OSError: [Errno 98] Address already in use",
        "ValueError: No available memory for the cache blocks.",
        "    Reason:       OOMKilled",
        "python: error while loading shared libraries: libGL.so.1: cannot open shared object file",
        "./a: /lib/libc.so.6: version `GLIBC_2.38' not found (required by ./a)",
    ],
)
def test_it_says_at_once_that_no_pin_is_at_fault(world, line):
    found = world.finding(f"{line}\n")
    assert (found["packages"], found["requirements"]) == ([], [])
    assert world.index.requests == []


def test_a_shortage_that_the_program_got_past_is_no_finding(world):
    assert world.explain("WARNING RuntimeError: CUDA out of memory, retrying\n")["findings"] == []


def test_a_script_that_imports_itself(world):
    assert world.finding(world.crash("import app\napp.run()"))["fix"] == "Rename your app.py."


def test_a_mistake_in_the_user_s_own_module_is_not_called_shadowing(world):
    (world.folder / "utils.py").write_text("")
    assert world.explain(world.crash("from utils import run"))["findings"] == []


@pytest.mark.parametrize(
    ("python", "module", "requirements"),
    [
        ("3.12", "distutils", [["setuptools"]]),
        ("3.13", "imghdr", [["standard-imghdr"]]),
        ("3.12", "imp", [[]]),
        ("3.10", "distutils", []),
        ("3.12", "tkinter", []),
    ],
)
def test_a_module_that_python_removed(world, python, module, requirements):
    log = f"Python version: {python}.1\nModuleNotFoundError: No module named '{module}'\n"
    assert [found["requirements"] for found in world.explain(log)["findings"]] == requirements


def test_where_it_cannot_tell_it_gives_the_hunt_that_replays_the_import(world):
    world.add("plug", "1.0", "1 / 0")
    log = world.crash("import plug", "plug==1.0").replace("line 1", "line 9")  # No release fits.
    screen = " ".join(world.explain(log)["screen"].split())
    assert "knowngood bisect --python 3.12 --bad freeze.txt -- python -c 'import plug'" in screen


def test_a_later_release_that_only_dropped_the_function_is_no_fix(world):
    world.add("core", "1.0", "quote = 1")
    world.add("core", "2.0", "")
    world.add("plug", "1.0", "def run():\n    from core import quote", ["core"])
    world.add("plug", "1.1", "import core", ["core"])
    found = world.finding(world.crash("import plug\nplug.run()", "core==2.0", "plug==1.0"))
    assert "upgrade plug" not in found["fix"]


@pytest.mark.parametrize(
    ("module", "path"),
    [
        ("inspect", r"C:\Apps\Foundation.Python.3.11_x64\Lib\inspect.py"),
        ("core", "/var/task/core.py"),
    ],
)
def test_a_module_in_an_unusual_folder_is_not_called_the_user_s(world, module, path):
    world.add("core", "1.0", {"core.py": ""})
    log = f"ImportError: cannot import name 'run' from '{module}' ({path})\n"
    assert world.explain(log, "core==1.0\n")["findings"] == []


def test_a_removed_module_that_was_found_is_not_said_to_be_gone(world):
    log = "AttributeError: module 'distutils' has no attribute 'version'\n"
    assert world.explain(log)["findings"] == []
