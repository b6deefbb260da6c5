"""A hunt whose command runs tests, from end to end. unittest needs no package of its own."""

import contextlib
import subprocess

import pytest

from knowngood.lab.ledger import Ledger
from knowngood.model.progress import Progress

ENDS = ("bisect", "--good", "lib==1.0", "--bad", "lib==3.0", "--")
SUITE = """\
import os, unittest, lib
class T(unittest.TestCase):
    def test_always_fails(self): self.fail("no server")
    def test_crashes(self): os._exit(3)
    def test_regresses(self): self.assertLess(lib.MAJOR, 2)
    def test_steady(self): print("the steady test ran")
"""


@pytest.fixture(autouse=True)
def lib(index):
    for version in "1.0", "1.1", "2.0", "3.0":
        index.add("lib", version, {"lib.py": f"MAJOR = {version[0]}"})


def test_old_failures_are_excused_and_trials_run_what_regressed(kg):
    kg.write("test_it.py", SUITE)
    ran = kg(*ENDS, "sh", "-c", "python -m unittest -f test_it")

    assert ran.status == 0, ran
    (culprit,) = ran.result["culprits"]
    assert (culprit["first_bad"], culprit["cases"]) == ("2.0", ["test_it.T.test_regresses"])
    assert "Excused 2 tests that failed at the good end already" in ran.out
    assert "Found lib 2.0 (last good: 1.1)" in ran.err
    logs = [log.read_text() for log in sorted((ran.folder / "trials").iterdir())]
    assert "steady test" not in next(log for log in logs if "pins: lib==1.1" in log)
    assert ran.result["probes"][0]["cases"]["test_it.T.test_steady"] is None
    assert "2 tests excused" in ran.read("constraints.txt")


def test_an_excuse_covers_no_other_doctest_and_a_test_that_the_lock_gives_up_is_named(kg):
    kg.write(
        "mod.py",
        '"""\n>>> lib.MAJOR\n3\n"""\nimport doctest, lib\n'
        'def steady():\n    """\n    >>> 1\n    1\n    """\n'
        'def old():\n    """\n    >>> lib.MAJOR\n    1\n    """\n'
        "def load_tests(*_): return doctest.DocTestSuite(__name__)\n",
    )
    ran = kg(*ENDS, "python", "-m", "unittest", "mod")
    assert [(c["first_bad"], c["cases"]) for c in ran.result["culprits"]] == [("2.0", ["mod.old"])]
    said = "The lock fails 1 excused test that the bad end passes: mod."
    assert said in ran.out and said in ran.read("fix.md")


@pytest.mark.parametrize(
    "command",
    [
        "python -m unittest test_it && exit 1",
        "python -m unittest test_it.T.test_always_fails",
        "python -m unittest test_it.T.test_always_fails test_it.T.test_steady",
    ],
    ids=["a later step fails", "every test fails", "no test regresses"],
)
def test_a_good_end_that_really_fails_is_not_excused(kg, command):
    kg.write("test_it.py", SUITE)
    ran = kg(*ENDS, "sh", "-c", command)
    assert ran.result["status"] == "good_fails", ran
    assert "Excused" not in ran.out


def test_an_interrupted_hunt_says_what_it_knows_and_repeats_no_trial(kg, index, tmp_path):
    """The command stops knowngood in its fourth run."""
    for minor in range(2, 9):
        index.add("lib", f"1.{minor}", {"lib.py": f"MAJOR = {1 + (minor > 4)}"})
    log, pid = tmp_path / "log", tmp_path / "pid"
    script = f"""\
echo "$VIRTUAL_ENV"/lib/*/site-packages/lib-* | sed 's/.*lib-//' >> {log}
if test $(wc -l < {log}) = 4; then kill $(cat {pid}); sleep 60; fi
grep -q 1 "$VIRTUAL_ENV"/lib/*/site-packages/lib.py
"""
    hunt = (*ENDS, "sh", kg.write("check.sh", script))
    started = subprocess.Popen(
        kg.command(*hunt)[0], cwd=kg.folder, env=kg.env, stderr=subprocess.PIPE, text=True
    )
    pid.write_text(str(started.pid))
    said = started.communicate(timeout=300)[1]
    assert started.returncode == 130 and "\nSuspect: lib, after 1." in said, said

    ran = kg(*hunt)
    assert ran.result["culprits"][0]["first_bad"] == "1.5", ran
    versions = log.read_text().split()
    assert ran.result["trials"]["cached"] == 3 and versions[4] == versions[3]
    with contextlib.closing(Ledger(kg.cache / "ledger.sqlite", Progress())) as ledger:
        assert ledger.count() == 0
