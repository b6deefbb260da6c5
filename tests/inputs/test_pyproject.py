"""Groups, sources and run tools, as each tool spells them."""

import pytest
from packaging.specifiers import SpecifierSet

from knowngood.host.run_tools import read_invocation
from knowngood.inputs.poetry import specifier
from knowngood.inputs.pyproject import Pyproject
from knowngood.inputs.requirements import parse_requirement
from knowngood.model.errors import BadInput
from knowngood.model.origins import GitSource

SHA = "a" * 40
SETTINGS = """
[dependency-groups]
dev = [{include-group = "Base"}, "ruff"]
base = ["pytest>=8"]
docs = ["sphinx"]
[tool.poetry.group.lint.dependencies]
mypy = {version = "^1.2", python = ">=3.9", extras = ["faster"]}
[tool.poetry.group.rare]
optional = true
dependencies = {rare = "*"}
[tool.uv.sources]
lib = {git = "git@example.test:me/lib.git", tag = "v1", subdirectory = "py"}
[tool.pdm.scripts]
unit = {cmd = "pytest {args:tests}"}
all = {composite = ["unit -x", "ruff check"]}
[tool.hatch.envs.test.scripts]
cov = "pytest --cov {args}"
"""


@pytest.mark.parametrize(
    ("poetry", "standard"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^0", ">=0,<1"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("1.2.*", "==1.2.*"),
        (">= 1.2 < 1.5", ">=1.2,<1.5"),
        ("^1 || ^2", ">=1,<3"),
        ("*", ""),
    ],
)
def test_poetrys_ranges(poetry, standard):
    assert SpecifierSet(specifier(poetry)) == SpecifierSet(standard)


def test_default_groups_and_sources(tmp_path):
    settings = Pyproject(tmp_path, SETTINGS)
    assert [str(r) for r in settings.groups(settings.default_groups())] == [
        "pytest>=8",
        "ruff",
        'mypy[faster]<2,>=1.2; python_version >= "3.9"',
    ]
    sourced = settings.with_source(parse_requirement("lib[x]>=1", tmp_path), None)
    assert str(sourced) == "lib[x] @ git+ssh://git@example.test/me/lib.git@v1#subdirectory=py"


def test_a_group_that_includes_itself_is_bad_input(tmp_path):
    settings = Pyproject(tmp_path, '[dependency-groups]\ndev = [{include-group = "dev"}]')
    with pytest.raises(BadInput, match="includes itself"):
        settings.groups(["dev"])


@pytest.mark.parametrize(
    ("given", "public"),
    [
        (f"git+https://x.test/a?subdirectory=p%2Fq&rev=v1#{SHA}", f"@{SHA}#subdirectory=p/q"),
        ("git+https://ann:pw@x.test/a@fix/it#egg=a", "git+https://x.test/a@fix/it"),
        ("git+git@x.test:me/a.git@v1", "git+ssh://git@x.test/me/a.git@v1"),
        ("git+ssh://git@x.test/a.git", "git+ssh://git@x.test/a.git@HEAD"),
    ],
)
def test_git_addresses(given, public):
    assert GitSource.parse(given).address.endswith(public)


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("uv -q run --python 3.12 --no-sync pytest -p x", ["pytest", "-p", "x"]),
        ("uv run -m pytest", ["python", "-m", "pytest"]),
        ("uv run -- check.py", ["python", "check.py"]),
        ("poetry run pytest", ["pytest"]),
        ("pdm run unit", ["pytest", "tests"]),
        ("pdm run all", ["sh", "-c", "pytest -x && ruff check"]),
        ("hatch run test:cov -q", ["pytest", "--cov", "-q"]),
        ("uv pip list", ["uv", "pip", "list"]),
        ("make run test", ["make", "run", "test"]),
    ],
)
def test_what_a_run_tool_starts(tmp_path, typed, run):
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    assert read_invocation(typed.split(), tmp_path).command == run
