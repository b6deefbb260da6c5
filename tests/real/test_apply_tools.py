"""`--apply` through real Poetry and pip-tools, which come from the default index."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.updates import HUNT, locked, publish, update

POETRY = """\
[tool.poetry]
package-mode = false

[tool.poetry.dependencies]
python = "^3.11"

[tool.poetry.group.dev.dependencies]
app = "*"
{more}
[[tool.poetry.source]]
name = "local"
url = "{url}"
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    for words in (
        ("venv", "-p", sys.executable),
        ("pip", "install", "-p", ".venv", "poetry", "pip-tools"),
    ):
        subprocess.run([find_uv_bin(), "-q", *words], cwd=folder, check=True)
    return folder / ".venv/bin"


@pytest.fixture
def run(kg, index, tools):
    publish(index)
    kg.env |= {"PATH": f"{tools}:{kg.env['PATH']}", "PIP_INDEX_URL": index.url}
    kg.env |= {"XDG_CACHE_HOME": str(kg.cache / "tools"), "POETRY_KEYRING_ENABLED": "false"}
    return lambda *words: subprocess.run(words, cwd=kg.folder, env=kg.env, check=True)


@pytest.mark.parametrize("declared", ["", 'lib = { version = "^3.0", extras = ["fast"] }'])
def test_poetry(kg, index, run, declared):
    def project(more):
        return {"pyproject.toml": POETRY.format(more=more, url=index.url)}

    def lock(flag, *_):
        run("poetry", "update" if flag == "-U" else "lock", *["--lock"] * (flag == "-U"))

    update(kg, "poetry.lock", project('lib = "1.0"\nother = "1.0"'), project(declared), lock)
    ran = kg("bisect", "--good", "good/poetry.lock", "--bad", "poetry.lock", "--apply", *HUNT)
    assert ran.status == 0, ran
    assert locked(kg, "poetry.lock") == {"app": "1.0", "lib": "2.0", "other": "2.0"}
    written = (kg.folder / "pyproject.toml").read_text().partition("group.dev")[2]
    assert (declared.replace("^3.0", "<=2.0") or 'lib = "<=2.0"') in written
    run("poetry", "check", "--lock")


def test_pip_tools(kg, run):
    wanted = {"requirements.in": "app\n"}
    flags = "pip-compile", "--quiet", "--generate-hashes", "--no-emit-index-url"
    update(kg, "requirements.txt", wanted, wanted, lambda *more: run(*flags, *more))
    ends = "--good", "good/requirements.txt", "--bad", "requirements.txt"
    ran = kg("bisect", *ends, "--apply", *HUNT)
    assert ran.status == 0, ran
    assert locked(kg, "requirements.txt") == {"app": "1.0", "lib": "2.0", "other": "2.0"}
    assert (kg.folder / "requirements.txt").read_text().count("--hash") == 3
