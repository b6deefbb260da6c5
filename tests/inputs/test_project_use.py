"""A checkout that a hunt merely runs in is installed only if the command may use it."""

from pathlib import Path

import pytest

from knowngood.host.run_tools import Invocation
from knowngood.inputs.projects import read_wanted
from support.projects import make_project


@pytest.mark.parametrize(
    ("command", "installed"),
    [
        (["python", "-c", "import flask"], False),
        (["python", "check.py"], False),
        (["python", "-c", "import core"], True),
        (["python", "-c", "import importlib.metadata as m; m.version('my-app')"], True),
        (["python", "bin/indirect.py"], True),
        (["python", "bin/starts.py"], True),
        (["python", "-m", "pytest"], True),
        (["sh", "test.sh"], True),
    ],
)
def test_an_unnamed_project(tmp_path, monkeypatch, command, installed):
    files = {
        "src/core/__init__.py": "",
        "requirements.in": "flask",
        "check.py": "import flask  # a check",
        "bin/indirect.py": "import helper",
        "bin/helper.py": "from core import x",
        "bin/starts.py": "import subprocess",
    }
    monkeypatch.chdir(make_project(tmp_path, "my-app", files))
    wanted = read_wanted(Path("requirements.in"), (), Invocation(command))
    assert bool(wanted.projects) == installed
