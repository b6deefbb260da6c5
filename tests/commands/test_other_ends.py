"""Ends that aren't as claimed, and the interpreter as a suspect, from end to end."""

import subprocess
import sys

import pytest

from knowngood.host.cache import Cache
from knowngood.host.pythons import installed_python
from support.printed import run_printed

CHECK = ("--", "python", "check.py")
NEW = f"3.{sys.version_info.minor}"
OLD = f"3.{sys.version_info.minor - 1}"


@pytest.fixture
def broken(kg, index):
    for version, day in ("1.0", "2024-01-01"), ("2.0", "2024-06-01"), ("2.1", "2024-08-01"):
        index.add("lib", version, {"lib.py": "old = 1" * (version < "2")}, uploaded=day)
    kg.write("check.py", "from lib import old\n")
    kg.write("in.txt", "lib\n")


@pytest.fixture
def two_pythons(tmp_path):
    if not installed_python(OLD, Cache(tmp_path)):
        pytest.skip(f"Python {OLD} is not installed")


def boundaries(ran):
    return [(c["name"], c["last_good"], c["first_bad"]) for c in ran.result["culprits"]]


def test_a_good_date_that_is_too_late_gets_an_earlier_one(kg, broken):
    ran = kg("bisect", "--good", "2024-06-10", "--bad", "2024-09-01", "-r", "in.txt", *CHECK)
    assert ran.result["status"] == "good_fails", ran
    assert ran.result["trials"]["run"] <= 7
    assert boundaries(run_printed(kg, ran)) == [("lib", "1.0", "2.0")]


def test_the_pins_in_git_are_offered(kg, broken):
    kg.write("in.txt", "lib==1.0\n")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for words in ["init", "-q"], ["add", "in.txt"], ["commit", "-qm", "Pin"]:
        subprocess.run([*git, *words], cwd=kg.folder, check=True)
    kg.write("in.txt", "lib\n")
    ran = kg("bisect", "--good=2024-06-10", "--bad", "2024-09-01", "-r", "in.txt", *CHECK)
    assert ran.result["status"] == "good_fails", ran
    assert ":in.txt --bad 2024-09-01 -r in.txt -- python check.py\n" in ran.out


def test_a_bad_date_that_is_too_early_gets_a_later_one(kg, broken):
    ran = kg("bisect", "--good", "2024-02-01", "--bad", "2024-03-01", "-r", "in.txt", *CHECK)
    assert ran.result["status"] == "bad_passes", ran
    assert ran.result["trials"]["run"] <= 4
    assert "It fails with today's requirements (ImportError" in ran.out


def test_a_test_runner_that_the_requirements_lack_is_added(kg, broken, index):
    index.add("nose2", "1.0", {"nose2.py": "import check"})
    ends = ("--good", "2024-02-01", "--bad", "2024-09-01", "-r", "in.txt")
    ran = kg("bisect", *ends, "--", "python", "-m", "nose2")
    assert boundaries(ran) == [("lib", "1.0", "2.0")], ran
    assert "The command needs nose2" in ran.out


def test_the_interpreter_is_offered_and_then_blamed_beside_a_package(kg, broken, two_pythons):
    kg.write("check.py", f"import sys\nfrom lib import old\nassert sys.version[:4] == '{OLD}'\n")
    first = kg("bisect", "--good", "2024-02-01", "--bad", "2024-09-01", "-r", "in.txt", *CHECK)
    assert first.result["status"] == "good_fails", first

    ran = run_printed(kg, first)
    assert boundaries(ran) == [("lib", "1.0", "2.0"), ("python", OLD, NEW)], ran
    assert ran.result["pins"] == {"lib": "1.0"}
    assert f"# python: {OLD}\n" in ran.read("constraints.txt")
    assert f"pass on Python {OLD}, and fail on Python {NEW}" in ran.read(
        ran.result["culprits"][1]["report"]
    )


def test_a_release_that_needs_the_new_python_is_blamed_alone(kg, index, two_pythons):
    index.add("lib", "1.0", {"lib.py": "old = 1"})
    index.add("lib", "2.0", {"lib.py": ""}, uploaded="2024-06-01", requires_python=f">={NEW}")
    kg.write("check.py", "from lib import old\n")
    kg.write("in.txt", "lib\n")
    ends = ("--good", "2024-02-01", "--bad", "2024-09-01", "-r", "in.txt")
    ran = kg("bisect", *ends, "--good-python", OLD, *CHECK)
    assert boundaries(ran) == [("lib", "1.0", "2.0")], ran
    assert f"# python: {NEW}\n" in ran.read("constraints.txt")


def test_a_short_list_is_told_what_it_lacks_and_that_the_ends_fail_differently(kg, broken, index):
    index.add("app", "1.0", {"app.py": "import helper"}, requires=["helper"])
    index.add("helper", "1.0", {"helper.py": ""})
    kg.write("check.py", "import app\nfrom lib import old\n")
    kg.write("good.txt", "app==1.0\nlib==1.0\n")
    kg.write("bad.txt", "app==1.0\nhelper==1.0\nlib==2.0\n")
    ran = kg("bisect", "--good", "good.txt", "--bad", "bad.txt", *CHECK)
    assert ran.result["status"] == "good_fails", ran
    assert "The bad end fails differently: ImportError" in ran.out
    assert "One list lacks helper, which its packages require" in ran.out


def test_a_command_in_quotes_is_told_so(kg, broken):
    ran = kg("bisect", "--good", "lib==1.0", "--bad", "lib==2.0", "--", "python check.py")
    assert ran.status == 4 and "Give each word on its own" in ran.out, ran
