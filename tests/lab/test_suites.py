"""The hooks into real pytest and unittest, without an environment of their own."""

import os
import subprocess
import sys

import pytest

from knowngood.lab import suites, traces
from knowngood.model.cases import CRASHED, EXCUSED, MIXED
from knowngood.model.suite import SuitePlan

PYTHON = os.environ.get("KNOWNGOOD_SUITE_PYTHON", sys.executable)
"""To try the hooks on another Python and its pytest."""
PLAIN = """\
def test_a(): pass
def test_b(): assert 1 == 2, "not two"
def test_c(): pass
"""
CLASSES = """\
import unittest
class T(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): self.fail("not two")
    def test_c(self):
        for i in 1, 2:
            with self.subTest(i=i): self.assertEqual(i, 1)
class U(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no server")
    def test_d(self): pass
"""


@pytest.fixture
def run(tmp_path, tmp_path_factory, own_bytecode):
    def run(command, only=(), plan=None, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        scratch = tmp_path_factory.mktemp("scratch")
        env = traces.variables(scratch, {}) | {
            "PATH": os.path.dirname(PYTHON) + os.pathsep + os.defpath,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPYCACHEPREFIX": str(own_bytecode),
        }
        suites.write_plan(scratch / "trace", plan or SuitePlan(), only)
        ended = subprocess.run(command, shell=True, cwd=tmp_path, env=env)
        return ended.returncode, suites.with_tests({}, scratch / "trace").get("cases")

    return run


def test_tests_become_cases_and_no_cache_is_left(run, tmp_path):
    status, cases = run("pytest --lf", test_x=PLAIN)
    assert status == 1
    assert cases.pop("test_x.py::test_b").startswith("AssertionError: not two")
    assert cases == {"test_x.py::test_a": None, "test_x.py::test_c": None}
    assert not (tmp_path / ".pytest_cache").exists()


@pytest.mark.parametrize("flags", ["-x", "-p xdist.plugin -n 1"])
def test_excused_failures_stop_nothing_and_hide_no_later_step(run, flags):
    plan = SuitePlan(excused=("test_x.py::test_b", "test_y.py"))
    status, cases = run(f"pytest {flags} && exit 7", plan=plan, test_x=PLAIN, test_y="import gone")
    assert status == 7
    assert cases["test_x.py::test_c"] is None
    assert cases["test_y.py"] == f"{EXCUSED}ModuleNotFoundError: No module named 'gone'"


def test_only_the_wanted_tests_run_even_if_one_pytest_has_none(run):
    command, only = "pytest test_y.py && pytest test_x.py", ["test_x.py::test_c"]
    ran = run(command, only, test_x=PLAIN, test_y="raise SystemError('it was imported')")
    assert ran == (0, {"test_x.py::test_c": None})


def test_a_crash_is_the_failure_of_the_test_that_ran(run):
    crashes = "import os\ndef test_a(): pass\ndef test_b(): os._exit(3)"
    assert run("pytest", test_x=crashes) == (
        3,
        {"test_x.py::test_a": None, "test_x.py::test_b": CRASHED},
    )


def test_a_runner_that_a_test_starts_is_left_alone(run):
    outer = """\
import subprocess, unittest
class T(unittest.TestCase):
    def test_inner_fails(self):
        assert subprocess.call(["python", "-m", "unittest", "inner"]) == 1
"""
    ran = run("python -m unittest", plan=SuitePlan(excuse_all=True), test_x=outer, inner=CLASSES)
    assert ran == (0, {"test_x.T.test_inner_fails": None})


def test_unittest_names_subtests_classes_and_modules_that_fail(run, tmp_path):
    (tmp_path / "tests").mkdir()
    files = {"tests/test_x": CLASSES, "tests/test_y": "import gone"}
    command = "python -m unittest -f tests.test_x tests.test_y"
    status, cases = run(command, plan=SuitePlan(excuse_all=True), **files)
    assert (status, cases.pop("tests.test_x.T.test_a")) == (0, None)
    assert {name: error.removeprefix(EXCUSED) for name, error in cases.items()} == {
        "tests.test_x.T.test_b": "AssertionError: not two",
        "tests.test_x.T.test_c (i=2)": "AssertionError: 2 != 1",
        "tests.test_x.U": "OSError: no server",
        "tests.test_y": "ModuleNotFoundError: No module named 'gone'",
    }
    assert run(command, plan=SuitePlan(excused=tuple(cases)))[0] == 0
    assert run(command, plan=SuitePlan(excused=tuple(cases)[1:]))[0] == 1
    assert run(command, ["tests.test_x.T.test_a"]) == (0, {"tests.test_x.T.test_a": None})


def test_a_test_that_passes_in_one_run_and_fails_in_another_is_marked(run):
    code = "import os, unittest\nclass T(unittest.TestCase):\n def test(self): os.environ['DB']"
    _, cases = run("DB=1 python -m unittest; python -m unittest", test_x=code)
    assert cases == {"test_x.T.test": f"{MIXED}KeyError: 'DB'"}
