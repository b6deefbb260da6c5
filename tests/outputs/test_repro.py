"""Repro scripts, run by the real uv against a local index."""

import ast
import os
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from uv import find_uv_bin

from knowngood.inputs.probes import built_in, built_in_names, local_imports
from knowngood.inputs.repro_files import repro_files
from knowngood.model.sources import Sources
from knowngood.model.stack import Probe
from knowngood.outputs.repro import portable_command, repro_script, script_header
from support.server import LocalIndex

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SHOW = ("python", "-c", "import lib; print(lib.__version__)")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with LocalIndex(tmp_path_factory.mktemp("index")) as index:
        index.add("lib", "1.0", {"lib.py": "__version__ = '1.0'\ndef quote(): ...\n"})
        index.add("lib", "2.0", uploaded="2024-06-01")
        index.add("old-caller", "1.0", requires=["lib<2"])
        runner = "import runpy, sys\ndef main(): runpy.run_path(sys.argv[1])\n"
        index.add("runner", "1.0", {"runner.py": runner}, scripts={"runner": "runner:main"})
        yield index


@pytest.fixture
def run(index, tmp_path):
    def run(script, **env):
        folder = tmp_path / "empty"
        folder.mkdir(exist_ok=True)
        (folder / "repro.py").write_text(script, encoding="utf-8")
        done = subprocess.run(
            [find_uv_bin(), "run", "-q", "--python", sys.executable, "repro.py"],
            cwd=folder,
            env={
                "PATH": os.defpath,
                "HOME": str(tmp_path / "home"),
                "UV_CACHE_DIR": str(index.folder / "cache"),
                "UV_DEFAULT_INDEX": index.url,
                "UV_PYTHON_DOWNLOADS": "never",
                **env,
            },
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert os.listdir(folder) == ["repro.py"]
        return done

    return run


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def script_for(probe, *requirements, **options):
    shared = {name: options[name] for name in ("passed", "sources") if name in options}
    dated = {name: options.pop(name) for name in ("exclude_newer", "overrides") if name in options}
    header = script_header(requirements, PYTHON, **shared, **dated)
    return repro_script(probe, repro_files(probe), header, **options)


def header(script):
    block = script.split("\n# ///\n")[0].split("\n")[1:]
    return tomllib.loads("\n".join(line[2:] for line in block))


def test_fails_on_one_side_and_passes_on_the_other(run, tmp_path):
    own_header = "# /// script\n# dependencies = ['absent']\n# ///\n"
    write(tmp_path, {"check.py": own_header + "import aid", "aid.py": "from lib import quote"})
    probe = Probe("command", ("python", "check.py"), tmp_path)
    bad = run(script_for(probe, "lib==2.0"))
    assert bad.returncode == 1
    assert "ImportError: cannot import name 'quote' from 'lib'" in bad.stderr
    assert run(script_for(probe, "lib==1.0")).returncode == 0


def test_built_in_probe_starts_children_from_its_own_files(run, tmp_path):
    write(
        tmp_path,
        {
            "probe.py": "import subprocess, sys\nfrom _rig import child\n"
            "sys.exit(subprocess.call([sys.executable, '-m', child.__name__]))\n",
            "_rig/__init__.py": "",
            "_rig/child.py": "import lib, sys\nif __name__ == '__main__': sys.exit(125)\n",
        },
    )
    script = tmp_path / "probe.py"
    probe = Probe("probe", script=script, support=local_imports(script))
    assert run(script_for(probe, "lib==1.0")).returncode == 125


def test_its_own_entry_points_come_first_and_nothing_leaks_in(run, tmp_path):
    write(tmp_path, {"t.py": "import lib; lib.quote", "outer/lib.py": "raise SystemExit(9)"})
    write(tmp_path, {"outer/runner": "#!/bin/sh\nexit 8"})
    (tmp_path / "outer/runner").chmod(0o755)
    probe = Probe("command", ("runner", str(tmp_path / "t.py")), tmp_path / "elsewhere")
    script = script_for(probe, "lib==1.0", "runner==1.0")
    assert str(tmp_path) not in script
    done = run(script, PATH=f"{tmp_path}/outer:{os.defpath}", PYTHONPATH=f"{tmp_path}/outer")
    assert done.returncode == 0, done.stderr


def test_a_shell_script_can_be_the_program(run, tmp_path):
    write(tmp_path, {"go.sh": "#!/bin/sh\nexit 7\n"})
    probe = Probe("command", (str(tmp_path / "go.sh"),), tmp_path)
    assert run(script_for(probe)).returncode == 7


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (("python", "-c", "import os; os.kill(os.getpid(), 15)"), 143, "SIGTERM"),
        (("no-such-program",), 125, "can't be run"),
    ],
)
def test_deaths_are_named(run, command, status, said):
    done = run(script_for(Probe("command", command)))
    assert (done.returncode, said in done.stderr) == (status, True)


def test_a_hang_ends(run):
    probe = Probe("command", ("python", "-c", "import time; time.sleep(100)"))
    assert run(script_for(probe, timeout=0.1)).returncode == 124


def test_date_and_overrides_reach_uv(run):
    probe = Probe("command", SHOW)
    dated = script_for(probe, "lib", exclude_newer=datetime(2024, 3, 1, tzinfo=UTC))
    assert run(dated).stdout == "1.0\n"
    assert run(script_for(probe, "old-caller==1.0", overrides=["lib==2.0"])).stdout == "2.0\n"


def test_sources_reach_uv(run, tmp_path):
    with LocalIndex(tmp_path / "extra") as extra:
        extra.add("lib", "2.0+cu129")
        for sources in (Sources(indexes=(extra.url,)), Sources(find_links=(extra.links_url,))):
            script = script_for(Probe("command", SHOW), "lib==2.0+cu129", sources=sources)
            assert run(script).stdout == "2.0+cu129\n"


def test_a_wheel_at_home_is_found_without_its_path(run, tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    wheel = LocalIndex(home / "dist").add("lib", "3.0.dev1")
    sources = Sources(find_links=(str(home / "dist"),))
    script = script_for(Probe("command", SHOW), f"lib @ {wheel.as_uri()}", sources=sources)
    assert str(home) not in script
    assert "--find-links" in script
    assert run(script).stdout == "3.0.dev1\n"


def test_variables_are_set_or_passed_on(run):
    show = "import os; print(os.environ['SEED'], os.environ.get('TICKET'))"
    probe = Probe("command", ("python", "-c", show))
    script = script_for(probe, env={"SEED": "0"}, passed={"TICKET": "t1cket-value"})
    assert run(script, TICKET="other").stdout == "0 other\n"
    assert "TICKET was set" in run(script).stderr


def test_holds_no_secret(tmp_path):
    write(tmp_path, {"c.py": "get('https://ann:hunter2@example.test', 'passed-value', 1)"})
    script = script_for(
        Probe("command", ("python", "c.py", "--key=passed-value"), tmp_path),
        "lib @ https://ann:hunter2@example.test/lib-1-py3-none-any.whl?token=hunter2",
        env={"DB": "pg://ann:hunter2@db/x", "API_KEY": "hunter2", "DATA": "/home/ann/x", "N": "1"},
        passed={"TICKET": "passed-value", "DEVICES": "1"},
        sources=Sources(
            default_index="https://mirror.test/simple",
            indexes=("https://ann:hunter2@example.test/simple",),
            overrides=(Requirement("x @ file:///home/ann/x-1-py3-none-any.whl"),),
        ),
    )
    for secret in ("hunter2", "ann:", "/ann", "passed-value", "mirror.test"):
        assert secret not in script
    assert "'***', 1)" in script
    assert 'ENV = {"N": "1"}' in script
    assert header(script)["tool"]["uv"]["index"] == [{"url": "https://example.test/simple"}]


def carried_by(script):
    names = {"__name__": "repro"}
    exec(compile(script, "repro.py", "exec"), names)
    return {n: c if isinstance(c, bytes) else c.encode() for n, c in names["FILES"].items()}


PIECES = ["'", '"', "'''", '"""', "\\", "\n", "\r\n", "# /// script\n", "é", "\x0c", "\ufeff", "a"]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES)).map(lambda p: "".join(p).encode()) | st.binary())
@example(b"")
def test_any_file_is_carried_byte_for_byte(tmp_path_factory, data):
    probe = Probe("p", script=tmp_path_factory.getbasetemp() / "p.py")
    script = repro_script(probe, {"p.py": data}, script_header([], "3.9.18"))
    assert carried_by(script) == {"p.py": data}
    assert script.count("\n# ///") == 1
    assert header(script)["requires-python"] == "==3.9.*"


def test_code_is_carried_as_it_was_written():
    code = '"""Doc."""\nprint("a\\n")\n'
    assert code in repro_script(Probe("c", ("python", "c.py")), {"c.py": code.encode()}, "")


def test_every_built_in_probe_is_carried_whole():
    assert built_in_names()
    for name in built_in_names():
        files = repro_files(built_in(name))
        script = repro_script(built_in(name), files, "")
        ast.parse(script, feature_version=(3, 8))
        assert carried_by(script) == files
        assert "import knowngood" not in script
        assert "from knowngood" not in script


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["pytest", "/p/tests/t.py::test_a"], ["pytest", "tests/t.py::test_a"]),
        (["pytest", "/p/tests", "--basetemp=/tmp/x"], ["pytest", "tests", "--basetemp=/tmp/x"]),
        (["sh", "-c", "python ../q/c.py >/dev/null"], ["sh", "-c", "python c.py >/dev/null"]),
        (["python", "/a b/c.py"], ["python", "c.py"]),
    ],
)
def test_paths_follow_their_files(command, expected):
    probe = Probe("command", tuple(command), Path("/p"))
    assert portable_command(probe, ["tests/t.py", "c.py"]) == expected
