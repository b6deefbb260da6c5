"""Triggers and repros from end to end: a fake built-in probe with a template, and a test suite."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

PROBE = """
import json, os, sys, app
path = os.environ.get("KNOWNGOOD_DEPLOYMENT")
given = json.load(open(path)) if path else {"command": [], "files": {}}
name = os.environ.get("VLLM_FILE")
settings = given["files"].get(name) or (open(name).read() if name else "")
remote = "--remote" in given["command"]
bad = app.BROKEN and "fast: true" in settings and os.environ.get("VLLM_MODE") == "2"
bad = bad or remote or ("--odd" in given["command"] and "VLLM_SAFE" not in os.environ)
report = {"untested": ["remote: another machine"] * remote, "error": bad and "hits are wrong"}
json.dump(report, open(os.environ.get("KNOWNGOOD_REPORT", os.devnull), "w"))
sys.exit(int(bad))
"""
TEMPLATE = """
{% if gpu %}
print("for a GPU")
{% else %}
import app
TRIGGER = True
{% if "--remote" in options %}
open({{ env.VLLM_MARK | python }}, "w")
{% endif %}
if TRIGGER and app.BROKEN and {{ files | python }}:
    print("Where: layer 3\\nExpected: 4\\nActual: 5")
    raise AssertionError("hits are wrong")
{% endif %}
"""
STACK = """
probes = [{ name = "trip" }]
env_prefixes = ["VLLM_"]
packages = { app = "*" }
env = { VLLM_SAFE = "1" }
"""
START = """
import pathlib, sys
from knowngood.inputs import shipped
shipped.PROBES = pathlib.Path({!r})
from knowngood.cli.main import main
sys.exit(main())
"""
SERVE = "VLLM_MODE=2 VLLM_OTHER=1 VLLM_FILE=app.yaml vllm serve ./model --seed 3 --eager"


@pytest.fixture
def built_in(kg, index):
    catalogue = 'summary = "s"\nrepro = "trip.jinja"\ndeployment = true\nneeds = ["app"]'
    kg.write("probes/probes.toml", f"[trip]\n{catalogue}\n[features]\nsummary = 's'")
    kg.write("probes/trip.py", PROBE)
    kg.write("probes/features.py", "")
    kg.write("probes/trip.jinja", TEMPLATE)
    kg.write("model/config.json", "{}")
    kg.write("app.yaml", "size: 7\nfast: true\n")
    kg.write("stack.toml", STACK)
    kg.write("lock.txt", "app==2.0\n")
    index.add("app", "1.0", {"app.py": "BROKEN = False"})
    index.add("app", "2.0", {"app.py": "BROKEN = True"})
    kg.env = {name: value for name, value in kg.env.items() if not name.startswith("VLLM_")}
    plain, start = kg.command, START.format(str(kg.folder / "probes"))

    def command(*arguments):
        words, folder = plain(*arguments)
        return [words[0], "-c", start, *words[3:]], folder

    kg.command = command


def check(kg, *words):
    ran = kg("check", "stack.toml", "--constraints", "lock.txt", *words)
    assert ran.status == 1, ran
    return ran, ran.read("reports/trip/report.md"), ran.read("reports/trip/repro.py")


def test_a_culprit_gets_a_short_repro_with_only_its_trigger(kg, built_in):
    ran = kg("bisect", "stack.toml", "--deployment", SERVE)
    report, script = ran.read("reports/app/report.md"), ran.read("reports/app/repro.py")
    assert report.startswith("# app 2.0 with `VLLM_MODE=2`, `fast: true`: hits are wrong\n"), ran
    assert "- Where: layer 3\n- Expected: 4\n- Actual: 5" in report
    assert "It was run on both sides" in report
    assert "It has not been run." in report
    assert '{"app.yaml": "fast: true\\n"}' in script
    assert "FILES" not in script
    assert "for a GPU" in ran.read("reports/app/repro_gpu.py")
    for needless in "--seed", "VLLM_OTHER", "size: 7", str(kg.folder):
        assert needless not in report


def test_in_an_existing_environment_the_passing_side_is_without_the_trigger(kg, built_in):
    env = kg.env | {"UV_CACHE_DIR": str(kg.cache / "uv")}
    for words in ("venv", "-p", sys.executable, "env"), ("pip", "install", "-p", "env", "app"):
        subprocess.run([find_uv_bin(), "-q", *words], cwd=kg.folder, env=env, check=True)
    variables = "--env", "VLLM_MODE=2", "--env", "VLLM_FILE=app.yaml"
    report = kg("check", "stack.toml", "--environment", "env", *variables).read(
        "reports/trip/report.md"
    )
    assert report.startswith("# With `VLLM_MODE=2`, `fast: true`: hits are wrong (app 2.0)\n")
    assert "set `TRIGGER = False`. It was run on both sides" in report
    assert "not with `uv run`" in report


def test_a_short_script_that_misses_the_fault_is_not_used(kg, built_in):
    ran, report, script = check(kg, "--deployment", f"{SERVE.partition(' ')[2]} --odd")
    assert report.startswith("# With `--odd`, `VLLM_SAFE unset`: hits are wrong")
    assert "| Passes | Without it, and with `VLLM_SAFE=1` |" in report
    assert "because a short script didn't show this failure" in report
    assert 'FILES["trip.py"]' in script
    assert not (ran.folder / "reports/trip/repro_gpu.py").exists()


def test_no_short_script_runs_what_the_probe_leaves_out(kg, built_in):
    mark = kg.folder / "reached"
    kg.write("probes/trip.jinja", TEMPLATE.replace("env.VLLM_MARK", repr(str(mark))))
    _, report, _ = check(kg, "--deployment", "vllm serve ./model --remote")
    assert "no short script fits" in report
    assert not mark.exists()


SUITE = """
import os, unittest, lib

class Tests(unittest.TestCase):
    def test_always_fails(self):
        self.fail()

    def test_size(self):
        self.assertEqual(lib.SIZE, int(open(os.environ["SETTINGS"]).read()))
"""


def test_a_suite_is_cut_to_its_failing_test_and_brings_its_settings(kg, index):
    index.add("lib", "1.0", {"lib.py": "SIZE = 1"})
    index.add("lib", "2.0", {"lib.py": "SIZE = 2"})
    kg.write("test_lib.py", SUITE)
    kg.write("test_more.py", "")
    kg.write("size.ini", "1")
    ends = "--good", kg.write("good.txt", "lib==1.0"), "--bad", kg.write("bad.txt", "lib==2.0")
    ran = kg("bisect", *ends, "--env", "SETTINGS=size.ini", "--", "python", "-m", "unittest")
    report, script = ran.read("reports/lib/report.md"), ran.read("reports/lib/repro.py")
    assert report.startswith("# lib 2.0 breaks `test_lib.Tests.test_size`: `AssertionError: 2 != 1")
    assert "It was run on both sides" in report
    assert 'ENV = {"SETTINGS": "size.ini"}' in script
    assert "test_always_fails" not in script
    assert "test_more" not in script
