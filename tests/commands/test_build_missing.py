"""Dependencies that have no wheel, from end to end."""

import contextlib
import json
import os
import pty
import subprocess

import pytest

from support.printed import run_printed

BACKEND = """
import os, pathlib, zipfile

def get_requires_for_build_wheel(config_settings=None):
    return {asks!r}

def build_wheel(folder, config_settings=None, metadata_directory=None):
    {before}
    with zipfile.ZipFile(os.path.join(folder, "{stem}-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("{name}.py", {code!r})
        wheel.writestr("{stem}.dist-info/METADATA", {metadata!r})
        wheel.writestr("{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        wheel.writestr("{stem}.dist-info/RECORD", "".join(f"{{n}},,\\n" for n in wheel.namelist()))
    return "{stem}-py3-none-any.whl"
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
HUNT = ("bisect", "--good", "2024-03-01", "--bad", "2024-07-01", "-r", "in.txt")
CHECK = ("--", "python", "-c", "import app")


def old_sdist(index, name, version, code="", requires=(), noted=True, asks=(), before="", **more):
    """As setuptools used to write them: PKG-INFO doesn't state the requirements."""
    head = f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n"
    metadata = head.replace("1.1", "2.1", 1) + "".join(f"Requires-Dist: {r}\n" for r in requires)
    stem = f"{name}-{version}"
    backend = BACKEND.format(
        asks=list(asks), before=before, stem=stem, name=name, code=code, metadata=metadata
    )
    files = {"PKG-INFO": head, "pyproject.toml": PROJECT, "backend.py": backend}
    files |= {f"{name}.egg-info/requires.txt": "\n".join(requires)} if noted else {}
    index.add(name, version, files, sdist_only=True, **more)


@pytest.fixture
def ancient(kg, index):
    """Only an app of years ago can be installed from wheels. lib 2.0 breaks today's."""
    index.add("lib", "1.0", {"lib.py": "old = 1"})
    index.add("lib", "2.0", {"lib.py": ""}, uploaded="2024-06-01")
    index.add("app", "0.1", {"app.py": ""}, uploaded="2017-01-01")
    index.add("app", "1.0", {"app.py": "import outer; from lib import old"}, ["outer", "lib"])
    index.add("tool", "1.0")
    index.add("hidden", "1.0")
    old_sdist(
        index, "outer", "1.0", "import inner", ["inner", "lib"], asks=["tool"], before="import tool"
    )
    old_sdist(index, "inner", "1.0", "import hidden", ["hidden"], noted=False)
    kg.write("in.txt", "app\n")


def test_all_are_named_at_once_and_the_printed_command_builds_each_once(kg, ancient):
    refused = kg(*HUNT, *CHECK)
    assert refused.status == 2, refused
    assert "inner, outer have no wheel" in refused.err
    assert not (kg.cache / "builds").exists()

    ran = run_printed(kg, refused)
    (culprit,) = ran.result["culprits"]
    assert (culprit["name"], culprit["first_bad"]) == ("lib", "2.0")
    assert ran.result["pins"] == dict.fromkeys(["app", "hidden", "inner", "lib", "outer"], "1.0")
    assert len(list(kg.cache.glob("builds/*/*.whl"))) == 2
    assert "tool==1.0" in ran.read("constraints.txt")


def test_a_terminal_is_asked_once(kg, ancient):
    words, folder = kg.command(*HUNT, "--", "false")
    ours, theirs = pty.openpty()
    env = kg.env | {"TERM": "xterm"}
    with subprocess.Popen(
        words, cwd=kg.folder, env=env, stdin=theirs, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        os.write(ours, b"y\n")
        screen = b""
        with contextlib.suppress(OSError):  # as the other side is closed
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert screen.count(b"[y/n]") == 1
    # Without the builds, it would stop before any trial.
    assert json.loads((folder / "result.json").read_text())["status"] == "good_fails", screen


def test_a_release_that_does_not_build_is_stepped_over_but_not_by_years(kg, index):
    index.add("app", "0.1", {"app.py": ""}, uploaded="2017-01-01")
    old_sdist(index, "app", "1.0", before="raise ValueError('no compiler')")
    kg.write("in.txt", "app\n")
    refused = kg(*HUNT, "--build-missing", *CHECK)
    assert refused.status == 2, refused
    assert "app 1.0, which doesn't build" in refused.err and "no compiler" in refused.err

    index.add("app", "0.9", {"app.py": "1 / 0"}, uploaded="2023-12-01")
    ran = kg(*HUNT, "--build-missing", *CHECK)
    assert "ZeroDivisionError" in ran.result["headline"], ran
    assert "app 1.0 doesn't build, and was stepped over" in ran.out


def test_what_the_settings_put_under_no_binary_is_built(kg, index):
    index.add("app", "1.0", {"app.py": ""})
    old_sdist(index, "app", "1.0", "raise ValueError('it was built')")
    kg.write("uv.toml", 'no-binary-package = ["app"]\n')
    kg.write("pins.txt", "app==1.0\n")
    ends = ("bisect", "--good", "pins.txt", "--bad", "pins.txt")
    assert "--build-missing" in kg(*ends, *CHECK).err
    assert "it was built" in kg(*ends, "--build-missing", *CHECK).result["headline"]
