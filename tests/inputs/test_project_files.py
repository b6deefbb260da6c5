"""A lock is read as its project installs it: with its default groups, and on its Python."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from knowngood.inputs.ends import read_ends
from knowngood.inputs.limits import read_limits
from knowngood.inputs.lists import parse_list, read_list
from knowngood.inputs.project_files import python_for
from knowngood.model.errors import BadInput
from knowngood.model.pins import ProjectPythons

OWN, NEXT, LATER = (f"3.{sys.version_info.minor + step}" for step in range(3))
CONFLICTS = """
[project]
name = "my-service"
version = "0"
requires-python = ">=3.11"
dependencies = ["app"]
optional-dependencies = {cpu = ["core==1"], gpu = ["core==2"]}

[dependency-groups]
dev = ["lib==1"]
next = ["lib==2"]

[tool.uv]
conflicts = [[{group = "dev"}, {group = "next"}], [{extra = "cpu"}, {extra = "gpu"}]]
"""


@pytest.mark.parametrize("groups", ["", 'default-groups = ["next"]', "default-groups = []"])
def test_a_lock_with_conflicts_reads_as_uv_exports_it(kg, index, groups):
    index.add("app", "1", requires=["lib", "core"])
    for name in "lib", "core":
        index.add(name, "1")
        index.add(name, "2")
    kg.write("pyproject.toml", CONFLICTS + groups)
    export = [find_uv_bin(), "export", "--no-cache", "--python", sys.executable]
    exported = subprocess.check_output(export, cwd=kg.folder, env=kg.env, text=True)
    assert read_list(kg.folder / "uv.lock").pins == parse_list(exported, "the export").pins


@pytest.mark.parametrize(
    ("projects", "python"),
    [
        ([], None),
        ([(">=3.8", None)], None),
        ([(f">={NEXT}.2", None), (">=3.8", OWN)], NEXT),
        ([(">=3.8", LATER)], LATER),
        ([(">=3.8,<3.10", None)], "3.9"),
        ([("not a range", None)], None),
    ],
)
def test_the_python_that_every_project_allows(projects, python):
    assert python_for([ProjectPythons(*project) for project in projects]) == python


def test_projects_that_share_no_python_are_refused():
    with pytest.raises(BadInput, match=r"No Python fits <3\.10 and >=3\.12"):
        python_for([ProjectPythons("<3.10"), ProjectPythons(">=3.12")])


def test_a_hunt_and_a_check_take_the_locks_python(tmp_path):
    marker = f"python_version >= '{NEXT}'"
    packages = f'[[packages]]\nname = "new"\nversion = "1"\nmarker = "{marker}"\n'
    packages += '[[packages]]\nname = "lib"\nversion = "1"\n'
    (lock := tmp_path / "pylock.toml").write_text(f'requires-python = ">={NEXT}"\n{packages}')
    _, bad, python, _ = read_ends(None, str(lock), None)
    assert python == NEXT and [pin.name for pin in bad.pins] == ["new", "lib"]
    (tmp_path / ".python-version").write_text(f"# ours\ncpython@{LATER}.1\n")
    limits = read_limits(lock)
    assert limits.python == LATER and list(limits.exact) == ["new", "lib"]
    assert read_ends(None, str(lock), OWN)[2] == OWN
