"""`knowngood bisect --good --bad`, from end to end."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from support.wheels import build_wheel

CHECK = ("--", "python", "check.py")


@pytest.fixture
def broken(kg, index):
    """lib 2.0 drops a private name that app uses until 1.2. `other` changes harmlessly."""
    for version, day in ("1.0", "2024-01-01"), ("1.1", "2024-02-01"), ("2.0", "2024-06-01"):
        code = "_hidden = public = 1" if version < "2" else "public = 1"
        index.add("lib", version, {"lib.py": code}, uploaded=day)
        index.add("other", version, uploaded=day)
    index.add("lib", "2.1", {"lib.py": "public = 1"}, uploaded="2024-06-10")
    links = {"Source": "https://github.com/example/app"}
    for version, name in ("1.0", "_hidden"), ("1.1", "_hidden"), ("1.2", "public"):
        code = {"app.py": f"from lib import {name}"}
        index.add("app", version, code, ["lib"], uploaded="2024-01-01", urls=links)
    kg.write("check.py", "import app\n")
    kg.write("good.txt", "app==1.0\nlib==1.0\nother==1.0\n")
    kg.write("bad.txt", "app==1.0\nlib==2.1\nother==2.0\n")


def boundary(ran):
    assert ran.status == 0, ran
    (culprit,) = ran.result["culprits"]
    return culprit["name"], culprit["last_good"], culprit["first_bad"]


def test_it_gives_the_culprit_both_ways_out_and_a_repro_that_runs(kg, broken, tmp_path):
    ran = kg("bisect", "--good", "good.txt", "--bad", "bad.txt", "--json", *CHECK)

    assert boundary(ran) == ("lib", "1.1", "2.0")
    result = json.loads(ran.out)
    assert result["pins"] == {"app": "1.0", "lib": "1.1", "other": "2.0"}
    assert result["trials"]["to_culprit"] == 4
    (culprit,) = result["culprits"]
    assert culprit["fixed_in"] == {"name": "app", "version": "1.2", "with": {}}
    report = ran.read(culprit["report"])
    assert "For [example/app]" in report
    assert "private" in report
    assert "lib<2.0" in report
    script = ran.read(culprit["repro"])
    assert "other==" not in script
    (empty := tmp_path / "empty").mkdir()
    (empty / "repro.py").write_text(script)
    env = kg.env | {"UV_CACHE_DIR": str(kg.cache / "uv")}
    repro = subprocess.run(
        [find_uv_bin(), "run", "repro.py"], cwd=empty, env=env, capture_output=True, text=True
    )
    assert repro.returncode == 1
    assert "cannot import name '_hidden'" in repro.stderr


def test_a_date_before_a_dependency_had_a_wheel_gets_a_stated_stand_in(kg, broken, index):
    index.add("fast", "1.0", sdist_only=True)
    index.add("fast", "2.0", uploaded="2024-06-20")
    kg.write("requirements.in", "app==1.0\nfast\n")
    ends = ("--good", "2024-01-15", "--bad", "2024-07-01", "-r", "requirements.in")
    ran = kg("bisect", *ends, *CHECK)
    assert boundary(ran) == ("lib", "1.1", "2.0")
    assert "On 2024-01-15, not everything had a wheel" in ran.out
    assert "at that end, the later fast 2.0 stood in." in ran.out


@pytest.mark.parametrize("bad", ["2024-07-01", "lib==2.0"])
def test_constraints_bind_what_the_requirements_do_not_name(kg, broken, index, bad):
    index.add("top", "1.0", requires=["other"], uploaded="2024-01-01")
    kg.write("requirements.in", "app==1.0\ntop\n-c limits.txt\n")
    kg.write("limits.txt", "other<1.1\n" + ("lib<2\n" if "==" in bad else ""))
    ran = kg("bisect", "--good", "2024-03-01", "--bad", bad, "-r", "requirements.in", *CHECK)
    assert boundary(ran) == ("lib", "1.1", "2.0")
    assert ran.result["pins"]["other"] == "1.0"


def test_one_pin_as_an_end(kg, broken):
    ends = ("--good", "lib==1.0", "--bad", "bad.txt")
    assert boundary(kg("bisect", *ends, *CHECK)) == ("lib", "1.1", "2.0")


def test_with_no_good_end_an_old_pin_that_was_kept_is_not_blamed(kg, broken, index):
    """Left free, an earlier day would take app 1.2 and pass. `tool` is newer than the break."""
    index.add("tool", "1.0", uploaded="2024-12-01")
    kg.write("bad.txt", "app==1.0\nlib==2.1\ntool==1.0\n")
    assert boundary(kg("bisect", "--bad", "bad.txt", *CHECK)) == ("lib", "1.1", "2.0")


def test_an_sdist_is_built_if_allowed_and_a_repro_that_cannot_run_is_not_given(kg, broken, index):
    wheel = build_wheel(kg.folder, "old", "0.6", {"old.py": ""})
    project = {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
        "b.py": f"import shutil\ndef build_wheel(to, *_, **__):\n"
        f"    shutil.copy('{wheel.name}', to)\n    return '{wheel.name}'",
        wheel.name: wheel.read_bytes(),
    }
    index.add("old", "0.6", project, sdist_only=True)
    kg.write("data.txt", "")
    kg.write("check.py", "open('data.txt'); import old, app")
    kg.write("good.txt", "app==1.1\nlib==1.1\nold==0.6\n")
    kg.write("bad.txt", "app==1.1\nlib==2.0\nold==0.6\n")
    ran = kg("bisect", "--good", "good.txt", "--bad", "bad.txt", "--build", "old", *CHECK)
    assert boundary(ran) == ("lib", "1.1", "2.0")
    assert ran.result["culprits"][0]["repro"] is None
    assert "There is no `repro.py`" in ran.read("reports/lib/report.md")


def test_ends_that_were_not_rebuilt_as_listed_get_advice_and_no_home_path(kg, broken, index):
    index.add("old", "0.6", sdist_only=True)
    listed = kg.folder / kg.write("bad.txt", "lib==2.1\nold==0.6\n-e ./gone\n")
    ran = kg("bisect", "--good", listed, "--bad", listed, "--", "pytest", HOME=str(kg.folder))
    for words in "the same pins", "--build-missing -- ", "given with -r", "~/bad.txt":
        assert words in ran.out
    assert str(kg.folder) not in ran.read("result.json")


def test_pins_that_no_source_has_get_a_stated_stand_in_or_omission(kg, broken, index):
    index.add("plugin", "1.0", requires=["internal-tool"])
    kg.write("project/pyproject.toml", '[project]\nname = "mine"')
    kg.write("project/src/mine.py", "import plugin, app")
    kg.write("check.py", "import mine")
    common = "app==1.0\nplugin==1.0\ninternal-tool==3.1\n-e ./project\n"
    kg.write("good.txt", f"{common}lib==1.0\n")
    kg.write("bad.txt", f"{common}lib==2.1b3\n")
    ran = kg("bisect", "--good", "good.txt", "--bad", "bad.txt", *CHECK)
    assert boundary(ran) == ("lib", "1.1", "2.0")
    notes = "\n".join(ran.result["notes"])
    assert "lib 2.1b3 is not in the index; 2.1 stood in." in notes
    assert "internal-tool 3.1 is in no source, and was left out." in notes
    assert "mine is installed from its folder" in notes
    assert "It was run on both sides" in ran.read("reports/lib/report.md")


@pytest.mark.parametrize(
    ("good", "bad", "check", "status", "exit_status"),
    [
        ("bad.txt", "good.txt", "import app", "good_fails", 1),
        ("good.txt", "bad.txt", "", "bad_passes", 1),
        ("good.txt", "bad.txt", "raise SystemExit(125)", "inconclusive", 4),
    ],
)
def test_wrong_ends_blame_nobody(kg, broken, good, bad, check, status, exit_status):
    kg.write("check.py", check)
    ran = kg("bisect", "--good", good, "--bad", bad, *CHECK)
    assert (ran.status, ran.result["status"], ran.result["culprits"]) == (exit_status, status, [])
    assert not (ran.folder / "constraints.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--good", "good.txt", "--bad", "bad.txt"), "nothing to run"),
        (("--good", "good.txt", "--bad", "2024-07-01", *CHECK), "Add -r FILE"),
        (("--good", "lib==0.5", "--bad", "bad.txt", *CHECK), "No source has lib==0.5"),
    ],
)
def test_bad_input_gets_one_message(kg, broken, arguments, words):
    ran = kg("bisect", *arguments)
    assert (ran.status, ran.err.count("error:")) == (2, 1), ran
    assert words in ran.err


@pytest.mark.parametrize("check", ["import plugin", "import app"])
def test_a_pin_that_was_left_out_is_not_blamed_nor_called_harmless(kg, broken, index, check):
    index.add("plugin", "1.0")
    index.add("plugin", "2.0", sdist_only=True)
    kg.write("check.py", check)
    kg.write("good.txt", "app==1.0\nlib==1.0\nplugin==1.0\n")
    kg.write("bad.txt", "app==1.0\nlib==1.1\nplugin==2.0\n")
    ran = kg("bisect", "--good", "good.txt", "--bad", "bad.txt", *CHECK)
    assert (ran.status, ran.result["culprits"]) == (4, []), ran
    assert "plugin" in ran.result["headline"] and "--build-missing -- " in ran.out
