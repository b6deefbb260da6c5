"""STATEs, environments and requirements files."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from uv import find_uv_bin

from knowngood.inputs.requirements import read_requirements
from knowngood.inputs.states import read_state
from knowngood.model.errors import BadInput
from support.damage import damaged
from support.wheels import build_wheel


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def versions(found):
    return {pin.name: str(pin.version) for pin in found.pins}


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2025-04-14", (23, 59, 59)),
        ("2025-04-14T09:30:00Z", (9, 30, 0)),
        ("2025-04-14 09:30", (9, 30, 0)),
        ("2025-04-14T11:30:00+02:00", (9, 30, 0)),
    ],
)
def test_dates(text, moment):
    assert read_state(text) == datetime(2025, 4, 14, *moment, tzinfo=UTC)


def test_one_pin():
    assert str(read_state("lib[x]==1.0+cu129")) == "lib[x]==1.0+cu129"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("04/05/2025", "year, month, day"),
        ("2025-02-30", "not a date"),
        ("lib>=1", "one exact version"),
        ("lib==1.*", "one exact version"),
        ("missing.txt", "not a file"),
        ("", "not a file"),
        (".", "not a Python environment"),
    ],
)
def test_not_a_state(text, cause):
    with pytest.raises(BadInput, match=cause):
        read_state(text)


def test_a_file_comes_before_a_date(tmp_path):
    (tmp_path / "2025-04-14").write_text("lib==1\n")
    assert versions(read_state("2025-04-14")) == {"lib": "1"}


def test_a_pipe_can_be_read_twice():
    reader, writer = os.pipe()
    os.write(writer, b"lib==1\n")
    os.close(writer)
    assert [versions(read_state(f"/dev/fd/{reader}")) for _ in range(2)] == [{"lib": "1"}] * 2
    os.close(reader)


def test_a_file_in_git(tmp_path, monkeypatch):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@t.test", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "-q"], check=True)
    (tmp_path / "sub").mkdir()
    for version in "12":
        (tmp_path / "sub/pins.txt").write_text(f"lib=={version}\n", encoding="utf-16")
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", version], check=True)
    assert versions(read_state("HEAD~1:sub/pins.txt")) == {"lib": "1"}
    for text in ("HEAD:absent.txt", "nowhere:sub/pins.txt", "HEAD:sub"):
        with pytest.raises(BadInput, match="git"):
            read_state(text)
    monkeypatch.chdir("sub")
    assert versions(read_state("HEAD:pins.txt")) == {"lib": "2"}


def test_a_real_environment(tmp_path):
    build_wheel(tmp_path, "Left_Pad", "1.2", {"left_pad.py": ""})
    direct = build_wheel(tmp_path / "dist", "direct", "3", {"direct.py": ""})
    uv = [find_uv_bin(), "-q", "--offline", "--no-config", "--no-cache"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "env"], check=True)
    install = ["pip", "install", "--python", "env/bin/python", "--no-index", "-f", "."]
    subprocess.run([*uv, *install, "left-pad", direct], check=True)
    found = read_state("env")
    assert versions(found) == {"direct": "3", "left-pad": "1.2"}
    assert [pin.location for pin in found.pins] == [direct.as_uri(), None]
    assert found.python == f"3.{sys.version_info.minor}"


def test_editable_installs_and_leftovers(tmp_path):
    for record in ("app-1.dist-info", "~orch-2.dist-info"):
        folder = tmp_path / "env/lib/python3.9/site-packages" / record
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text("Name: app\nVersion: 1\n")
        origin = {"url": "file:///src/my%20app", "dir_info": {"editable": True}}
        (folder / "direct_url.json").write_text(json.dumps(origin))
    found = read_state("env")
    assert [(pin.location, pin.editable) for pin in found.pins] == [("/src/my app", True)]
    assert (found.python, "~orch" in found.notes[0]) == ("3.9", True)


REQUIREMENTS = """\
# Mine
-r base.txt
-c limits.txt
app[x]>=1 ; python_version >= "3.9"  # why
pinned==2 \\
    --hash=sha256:aa
dist/local-1-py3-none-any.whl
"""


@pytest.fixture
def requirements(tmp_path):
    (tmp_path / "base.txt").write_text("base\n")
    (tmp_path / "limits.txt").write_text("base<3\nindirect<2\n")
    (tmp_path / "r.txt").write_text(REQUIREMENTS)
    return tmp_path / "r.txt"


def test_requirements(requirements):
    assert [str(r) for r in read_requirements(requirements).asked] == [
        "base",
        'app[x]>=1; python_version >= "3.9"',
        "pinned==2",
        f"local @ {requirements.parent.as_uri()}/dist/local-1-py3-none-any.whl",
        "base<3",
    ]
    assert [str(r) for r in read_requirements(requirements).limits] == ["base<3", "indirect<2"]


def test_requirements_of_a_project(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\ndependencies = ["app>=1"]\n')
    assert [str(r) for r in read_requirements("pyproject.toml").asked] == ["app>=1"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-r r.txt", "includes itself"),
        ("-r absent.txt", "not a file"),
        ("-i https://x.test", "--index"),
        ("-e .", "pyproject.toml"),
        ("app=1", "not a requirement"),
    ],
)
def test_requirements_that_cannot_be_followed(requirements, line, cause):
    requirements.write_text(f"app\n{line}\n")
    with pytest.raises(BadInput, match=f"line 2: .*{cause}"):
        read_requirements(requirements)


def test_damaged_requirements(requirements):
    for data in damaged(REQUIREMENTS.encode()):
        requirements.write_bytes(data)
        try:
            assert read_requirements(requirements).asked
        except BadInput as error:
            assert re.search(r"line \d|names no requirement", error.cause), data
