"""Projects and repositories that build with no tool from an index."""

import json
import subprocess
from pathlib import Path

BACKEND = """\
import pathlib, tomllib, wheels

project = tomllib.load(open("pyproject.toml", "rb"))["project"]

def pack(folder, files):
    needs = project.get("dependencies") or pathlib.Path("needs.txt").read_text().splitlines()
    for extra, more in project.get("optional-dependencies", {}).items():
        needs += [f'{line}; extra == "{extra}"' for line in more]
    tag = pathlib.Path("tag").read_text() if pathlib.Path("tag").exists() else "py3-none-any"
    name, version, scripts = project["name"], project["version"], project.get("scripts")
    pathlib.Path("litter.egg-info").mkdir()
    return wheels.build_wheel(folder, name, version, files, needs, scripts=scripts, tag=tag).name

def build_wheel(folder, *args, **kwargs):
    return pack(folder, {str(p)[4:]: p.read_text() for p in pathlib.Path("src").rglob("*.py")})

def build_editable(folder, *args, **kwargs):
    for package in pathlib.Path("src").glob("*/__init__.py"):
        package.with_name("_made.py").write_text("BY = 'the build'")
    return pack(folder, {project["name"] + ".pth": str(pathlib.Path("src").resolve())})
"""


def make_project(folder, name, files, needs=(), tables="", tools=(), dynamic=False):
    stated = 'dynamic = ["dependencies"]' if dynamic else f"dependencies = {json.dumps(needs)}"
    settings = (
        f'[project]\nname = "{name}"\nversion = "0.3.0"\nrequires-python = ">=3.11"\n{stated}\n'
        f'[build-system]\nrequires = {json.dumps(tools)}\nbuild-backend = "backend"\n'
        f'backend-path = ["tools"]\n{tables}'
    )
    support = {
        "pyproject.toml": settings,
        "needs.txt": "\n".join(needs),
        "tools/backend.py": BACKEND,
        "tools/wheels.py": Path(__file__).with_name("wheels.py").read_text(),
        ".gitignore": "run-*\n__pycache__\n",
    }
    for path, text in (support | files).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def git(folder, *arguments):
    author = "-c", "user.name=Test", "-c", "user.email=test@example.test"
    command = ["git", *author, "-C", str(folder), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    """Everything in it. Returns the hash."""
    git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "--no-gpg-sign", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")
