"""What a command did decides whether its run counts, and for how long."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from knowngood.lab.bytecode import prefix_for
from knowngood.model.errors import BadInput
from knowngood.model.outcome import Verdict
from knowngood.model.stack import Probe
from support.labs import opened, pins, python, stored

LIB = pins(lib="1.0")
SITE = f".venv/lib/python{sysconfig.get_python_version()}/site-packages"


@pytest.fixture
def project(kg, index):
    """The trial's lib is broken. The one in the user's own .venv works."""
    index.add("lib", "1.0", {"lib/__init__.py": "ok = 0\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", kg.folder / ".venv"], check=True)
    kg.write(f"{SITE}/lib/__init__.py", "ok = 1\n")
    kg.write("check.py", "import lib; assert lib.ok\n")
    return kg


def shell(line, inputs=None):
    return Probe("probe", ("sh", "-c", line), inputs=inputs)


def test_every_way_out_of_the_trial_is_refused(project):
    project.write("isolated.sh", "env -i .venv/bin/python -I check.py\n")
    lines = (
        "timeout 60 $PWD/.v*/bin/python -B check.py",
        ". .venv/bin/activate; python -c pass; python -B check.py",
        f"PYTHONPATH={SITE} python -B check.py",
        "python -c \"import os; exit(os.system('.venv/bin/python -B check.py'))\"",
        "python -c pass; PYTHONPATH=src .venv/bin/python check.py",  # Last: its bytecode stays.
    )
    probes = [Probe("probe", ("sh", "isolated.sh")), *map(shell, lines)]
    with opened(project, probes[0]) as session:
        for probe in probes:
            with pytest.raises(BadInput, match=r"\.venv.*outside the environment"):
                session.lab.check(LIB, [probe])


def test_a_given_path_comes_after_the_trials_own(project):
    (project.folder / project.write("tools/helper", "#!/bin/sh\n")).chmod(0o755)
    path = f"{project.folder}/.venv/bin:tools:/usr/bin:/bin"
    with opened(project, shell("helper && python check.py"), env={"PATH": path}) as session:
        assert session.lab.trial(LIB).error == "AssertionError"


def test_another_python_may_help_and_the_tracer_stays_out_of_sight(project):
    project.write("src/sitecustomize.py", "own = 1\n")
    seen = "import os, sitecustomize as s; assert s.own and os.environ['PYTHONPATH'] == 'src'"
    probe = shell(f'.venv/bin/python -c "import json" && python -c "import lib; {seen}"')
    with opened(project, probe, env={"PYTHONPATH": "src"}) as session:
        outcome = session.lab.trial(LIB)
    assert outcome.passed and not outcome.output


def test_code_that_was_compiled_in_another_environment_is_no_escape(project):
    """pytest caches its plugins' bytecode, with the path of the first environment to run them."""
    probe = shell(f"python -c \"exec(compile('', '{SITE}/lib/__init__.py', 'exec'))\"")
    with opened(project, probe) as session:
        assert session.lab.trial(LIB).passed


def test_a_run_is_reused_only_while_all_that_it_read_is_unchanged(project):
    project.write("check.py", "import importlib; importlib.import_module('st' + 'eps')\n")
    steps = (
        "import configparser, glob\n"
        "open('../data.txt').read(), glob.glob('cases/*'), open('log.txt', 'a').write('ran')\n"
        "configparser.ConfigParser().read('optional.ini')\n"
    )
    for name, text in {"steps.py": steps, "../data.txt": "", "cases/a": ""}.items():
        project.write(name, text)
    probe = shell("PYTHONPATH=. python -E check.py", inputs=("check.py",))

    def runs():
        with opened(project, probe) as session:
            assert session.lab.trial(LIB).passed
            return session.lab.tally.run

    assert runs() == 1
    project.write("unrelated.py", "")
    assert runs() == 0
    for name in ("steps.py", "../data.txt", "cases/b", "optional.ini"):
        project.write(name, "# edited\n" + (steps if name == "steps.py" else ""))
        assert (name, runs()) == (name, 1)
    assert runs() == 0


def test_earlier_results_are_neither_inputs_nor_tests(kg, index):
    index.add("lib", "1.0")
    kg.write("tests/test_app.py", "def test_it(): pass\n")
    code = "import os; print(os.environ.get('PYTEST_ADDOPTS'))"
    probe = f'name = "p"\ncommand = ["python", "-c", "{code}"]\ninputs = ["**/*.py", "."]'
    kg.write("stack.toml", f'[packages]\nlib = "*"\n[[probes]]\n{probe}\n')
    first, second = (kg("bisect", "stack.toml") for _ in range(2))
    assert second.result["trials"]["run"] == 0, second
    assert sorted(os.listdir(second.folder / "image/stack")) == ["stack.toml", "tests"]

    (log,) = (kg("bisect", "stack.toml", "--fresh").folder / "trials").glob("001-*")
    shutil.rmtree(log.parent.parent / "image")  # which was written after the trial
    options = log.read_text().splitlines()[-1]
    assert first.folder.name in options
    env = kg.env | {"PYTEST_ADDOPTS": options.replace("~", os.path.expanduser("~"))}
    ended = subprocess.run([sys.executable, "-m", "pytest"], cwd=kg.folder, env=env)
    assert ended.returncode == 0
    assert subprocess.run([sys.executable, "-m", "pytest"], cwd=kg.folder).returncode == 0


def test_a_source_that_is_replaced_with_its_size_and_time_is_compiled_again(project, tmp_path):
    venv, site = project.folder / ".venv", project.folder / SITE

    def passes(text):
        os.utime(project.folder / project.write(f"{SITE}/lib/__init__.py", text), (0, 0))
        env = {"PYTHONPYCACHEPREFIX": str(prefix_for(venv, [site], tmp_path / "store"))}
        command = [venv / "bin/python", project.folder / "check.py"]
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    assert passes("ok = 1\n") and not passes("ok = 0\n")


def test_a_failure_that_may_rest_on_another_environments_file_is_not_judged(kg, index):
    for version in ("1.0", "1.1", "1.2"):
        index.add("lib", version, {"lib.py": f"form = {version == '1.1'}\n"})
    code = (
        "import lib, os\n"
        "if not os.path.exists('saved'):\n"
        "    with open('part', 'w') as part: part.write(str(lib.form))\n"
        "    os.replace('part', 'saved')\n"
        "assert open('saved').read() == str(lib.form)\n"
    )
    with opened(kg, python(code)) as session:
        first, again = (session.lab.trial(LIB, attempt=attempt) for attempt in (0, 1))
        failed, passed = (session.lab.trial(pins(lib=version)) for version in ("1.1", "1.2"))
    assert first.passed and again.passed and not again.notes
    assert failed.verdict is Verdict.UNJUDGED and "read saved" in failed.error
    assert passed.passed and "read saved" in passed.notes[0]
    assert (kg.folder / "saved").read_text() == "False"


def test_a_secret_in_a_cases_name_is_hidden_and_the_case_can_still_be_asked_for(kg, index):
    index.add("lib", "1.0")
    code = (
        "import json, os; env = os.environ\n"
        "cases = {f'get[{env[\"A\"]}]': None, f'get[{env[\"B\"]}]': 'no', 'put[1]': None}\n"
        "asked = json.load(open(env['KNOWNGOOD_CASES'])) if 'KNOWNGOOD_CASES' in env else cases\n"
        "report = {'cases': {name: cases[name] for name in asked}}\n"
        "with open(env['KNOWNGOOD_REPORT'], 'w') as file: json.dump(report, file)\n"
    )
    outer = {"A": "first-hunter2", "B": "second-hunter2", "C": "1"}
    with opened(kg, python(code), outer=outer, pass_env=tuple(outer)) as session:
        cases = session.lab.trial(LIB).cases
        lost = [name for name, error in cases.items() if error]
        assert session.lab.trial(LIB, "probe", cases=lost).lost == tuple(lost)
    assert len(cases) == 3 and len(lost) == 1 and "put[1]" in cases
    assert "hunter2" not in f"{cases} {stored(kg.cache)}"


def test_a_hunt_runs_again_without_a_result_that_another_trial_cached(kg, index):
    index.add("lib", "1.0", {"lib.py": "ok = 1\n"})
    index.add("lib", "1.1", {"lib.py": "ok = 0\n"})
    code = "if os.path.exists('ok'): exit(open('ok').read() != '1')\nassert lib.ok\n"
    kg.write("check.py", f"import lib, os\n{code}open('ok', 'w').write('1')\n")
    ran = kg("bisect", "--good", "lib==1.0", "--bad", "lib==1.1", "--", "python", "check.py")
    assert [culprit["first_bad"] for culprit in ran.result["culprits"]] == ["1.1"], ran


def test_a_pass_that_may_rest_on_a_leftover_is_on_the_last_screen(kg, index):
    """The command can't do without the file, once its folder is there."""
    index.add("lib", "1.0", {"lib.py": "ok = 1\n"})
    index.add("lib", "1.1", {"lib.py": "ok = 0\n"})
    save = "os.path.exists('d') or os.mkdir('d') or pathlib.Path('d/ok').write_text(str(lib.ok))"
    kg.write("check.py", f"import lib, os, pathlib\n{save}\nassert open('d/ok').read() == '1'\n")
    ran = kg("bisect", "--good", "lib==1.0", "--bad", "lib==1.1", "--", "python", "check.py")
    assert "passed after it read d/ok" in ran.out, ran


@pytest.mark.parametrize("line", ["PYTHONPATH=${PYTHONPATH:-src} python -c 'import own'", "make"])
def test_a_commands_default_for_pythonpath_still_applies(project, line):
    if line == "make" and not shutil.which("make"):
        pytest.skip("make is not installed")
    project.write("src/own.py", "")
    project.write("Makefile", "export PYTHONPATH ?= src\ntest:\n\tpython -c 'import own'\n")
    with opened(project, shell(line)) as session:
        assert session.lab.trial(LIB).passed
