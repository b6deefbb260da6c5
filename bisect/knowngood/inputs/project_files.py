"""What the files beside a lock say: its project's settings, and the Python that it runs on."""

import contextlib
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from knowngood.host.platforms import bare_target
from knowngood.inputs.poetry import specifier
from knowngood.inputs.text import read_text
from knowngood.model.errors import BadInput
from knowngood.model.pins import ProjectPythons
from knowngood.model.toml import load_toml

_VERSION = re.compile(r"^\s*(?:c?python[-@]?)?(3\.\d+)", re.MULTILINE)
_PYTHON_REQUIRES = re.compile(r"""python_requires *= *(?:["']([^"'\n]*)|([<>=~!].*))""")
_MINORS = range(6, 30)


@dataclass(frozen=True, slots=True)
class ProjectFiles:
    folder: Path
    read: Callable[[str], str]
    """The text of a file, by its path from `folder`. Empty where there is none."""

    @classmethod
    def on_disk(cls, folder: Path) -> "ProjectFiles":
        def read(name: str) -> str:
            try:
                return read_text(folder / name) if (folder / name).is_file() else ""
            except (BadInput, OSError):
                return ""

        return cls(folder, read)

    def pyproject(self, folder: str = ".") -> dict[str, Any]:
        try:
            return load_toml(self.read(f"{folder}/pyproject.toml"))
        except ValueError:
            return {}

    def preferred_python(self) -> str | None:
        found = _VERSION.search(self.read(".python-version"))
        return found[1] if found else None

    def pythons(self) -> ProjectPythons:
        settings = self.pyproject()
        stated = _PYTHON_REQUIRES.search(self.read("setup.cfg") + self.read("setup.py"))
        required = stated[1] or stated[2] if stated else ""
        with contextlib.suppress(LookupError, TypeError):
            required = specifier(settings["tool"]["poetry"]["dependencies"]["python"])
        with contextlib.suppress(LookupError, TypeError):
            required = settings["project"]["requires-python"]
        return ProjectPythons(str(required), self.preferred_python())


def python_for(projects: Sequence[ProjectPythons]) -> str | None:
    """The first preferred Python that all allow, or else the allowed one that is nearest to ours.

    None where they leave our own as good as any.
    """

    def allowed(python: str) -> bool:
        return all(_allows(project.required, python) for project in projects)

    preferred = [project.preferred for project in projects if project.preferred]
    own = sys.version_info.minor
    nearest = [f"3.{minor}" for minor in sorted(_MINORS, key=lambda minor: abs(minor - own))]
    chosen = next(filter(allowed, [*preferred, *nearest]), None)
    if chosen is None:
        ranges = " and ".join(dict.fromkeys(p.required for p in projects if p.required))
        raise BadInput(f"No Python fits {ranges}.", "Choose one with --python.")
    return chosen if preferred or chosen != nearest[0] else None


def markers_of(python: str | None) -> Mapping[str, str] | None:
    """For reading a list. None, which means our own, where `python` is no version."""
    known = python and re.fullmatch(r"3\.\d+(\.\d+)?", python)
    return bare_target(Version(python)).markers if python and known else None


def _allows(required: str, python: str) -> bool:
    """Whether some patch release of it fits. A range that can't be read allows all."""
    try:
        return any(SpecifierSet(required).filter(f"{python}.{patch}" for patch in range(40)))
    except InvalidSpecifier:
        return True
