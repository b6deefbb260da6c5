"""A Python project's folder on this machine, as a list's editable entry names it."""

import contextlib
import os
import re
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from knowngood.model.toml import load_toml

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def local_project(location: str, base: Path = Path()) -> Path | None:
    """The folder that `location` names, if it holds a project."""
    text = re.sub(r"\[[^/]*\]$", "", location.partition("#")[0])
    if text.startswith("file:"):
        text = unquote(re.sub(r"^file:(?://)?", "", text))
    holds = (os.path.isfile(base / text / name) for name in PROJECT_FILES[:2])
    return Path(os.path.abspath(base / text)) if text and any(holds) else None


def import_folder(project: Path) -> Path:
    """A `src` without Python in it holds a compiled module's sources."""
    return project / "src" if any((project / "src").rglob("*.py")) else project


def project_name(project: Path) -> str:
    """As its pyproject.toml gives it, or else its folder's."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        name = load_toml((project / "pyproject.toml").read_text("utf-8"))["project"]["name"]
        return canonicalize_name(name, validate=True)
    return "-".join(re.findall("[a-z0-9]+", project.name.lower())) or "project"
