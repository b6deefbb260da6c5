"""What a pyproject.toml says that its wheel doesn't: groups, workspace members and sources."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.host.projects import project_name
from knowngood.inputs.poetry import poetry_requirements
from knowngood.inputs.requirements import absolute, parse_requirement
from knowngood.inputs.tables import Table, bad_line, quote
from knowngood.inputs.text import read_text
from knowngood.inputs.uv_files import pyproject, tool_uv
from knowngood.model.errors import BadInput
from knowngood.model.origins import GitSource

TEST_NAMES = frozenset({"test", "tests", "testing"})
ALL = "*"
"""Stands for every extra, or every group."""


class Pyproject:
    def __init__(self, folder: Path, text: str | None = None) -> None:
        """`text` is the file as some revision has it. A folder without one reads as empty."""
        self.folder, self._path = folder, folder / "pyproject.toml"
        if text is None:
            text = read_text(self._path) if self._path.is_file() else ""
        self._text, self._top = text, Table.parse(text, str(self._path))

    @property
    def is_package(self) -> bool:
        """Whether its own tool would install it, rather than only its dependencies."""
        stated = self._get("tool.uv.package", self._get("tool.poetry.package-mode"))
        stated = self._get("tool.pdm.distribution") if stated is None else stated
        if stated is not None:
            return bool(stated)
        setup = (self.folder / name for name in ("setup.py", "setup.cfg"))
        declared = self._get("build-system") or self._get("tool.poetry")
        return bool(declared) or any(map(_describes_a_package, setup))

    @property
    def name(self) -> str | None:
        name = self._get("project.name") or self._get("tool.poetry.name")
        return canonicalize_name(name) if isinstance(name, str) else None

    def extras(self) -> list[str]:
        return list(self._table("project.optional-dependencies"))

    def dependencies(self, extras: Iterable[str] = ()) -> list[Requirement] | None:
        """None where only its build backend knows them."""
        project = self._top.table("project")
        if "dependencies" in project.values:
            found = self._parsed(project.texts("dependencies"))
        elif self._table("tool.poetry.dependencies"):
            found = self._poetry("tool.poetry.dependencies")
        elif "dependencies" in self._get("project.dynamic", ()) or not self._top.values:
            return None
        else:
            found = []
        optional = project.table("optional-dependencies")
        wanted = set(map(canonicalize_name, extras))
        chosen = (extra for extra in optional.values if canonicalize_name(extra) in wanted)
        return [*found, *self._parsed(text for extra in chosen for text in optional.texts(extra))]

    def default_groups(self) -> set[str]:
        """What its own tool installs unasked, and those that are named for tests."""
        stated = self._get("tool.uv.default-groups", ["dev"])
        poetry = self._table("tool.poetry.group")
        return {
            *([ALL] if stated == "all" else map(canonicalize_name, stated)),
            *(
                canonicalize_name(n)
                for n in poetry
                if not self._table_in(poetry, n).get("optional")
            ),
            *map(canonicalize_name, self._table("tool.pdm.dev-dependencies")),
            *TEST_NAMES,
        }

    def groups(self, names: Iterable[str]) -> list[Requirement]:
        """The requirements of those of `names` that it has, in any tool's spelling."""
        wanted = set(names)

        def chosen(table: str) -> list[str]:
            return [n for n in self._table(table) if {canonicalize_name(n), ALL} & wanted]

        texts = [text for name in chosen("dependency-groups") for text in self._group(name, ())]
        pdm = self._table("tool.pdm.dev-dependencies")
        texts += [text for name in chosen("tool.pdm.dev-dependencies") for text in pdm[name]]
        poetry = [f"tool.poetry.group.{name}.dependencies" for name in chosen("tool.poetry.group")]
        if wanted & {"dev", ALL}:
            texts += self._get("tool.uv.dev-dependencies", ())
            texts += self._get("tool.hatch.envs.default.dependencies", ())
            poetry.append("tool.poetry.dev-dependencies")
        for name in chosen("tool.hatch.envs"):
            texts += self._table_in(self._table("tool.hatch.envs"), name).get("dependencies", ())
        return [*self._parsed(texts), *(r for table in poetry for r in self._poetry(table))]

    def members(self) -> list[Path]:
        """The other projects of the uv workspace whose root it is."""

        def matches(key: str) -> set[Path]:
            patterns = (p for p in self._get(f"tool.uv.workspace.{key}", ()) if p.strip("./"))
            return {path for pattern in patterns for path in self.folder.glob(pattern)}

        folders = matches("members") - matches("exclude")
        return sorted(folder for folder in folders if (folder / "pyproject.toml").is_file())

    def with_source(self, wanted: Requirement, markers: Mapping[str, str] | None) -> Requirement:
        """With the address of the repository or folder that [tool.uv.sources] takes it from."""
        root, name = self._workspace(), canonicalize_name(wanted.name)
        for owner in self, root:
            stated = {canonicalize_name(n): s for n, s in owner._table("tool.uv.sources").items()}
            given = stated.get(name, [])
            for source in given if isinstance(given, list) else [given]:
                if "marker" in source and not Marker(source["marker"]).evaluate(markers):
                    continue
                if source.get("workspace"):
                    folders = (root.folder, *root.members())
                    address = next((f.as_uri() for f in folders if project_name(f) == name), "")
                else:
                    address = source_address(source, owner.folder)
                if not address or address.endswith(".whl"):  # uv's settings give those.
                    return wanted
                sourced = copy.copy(wanted)
                sourced.url, sourced.specifier = address, Requirement(name).specifier
                return sourced
        return wanted

    def _workspace(self) -> "Pyproject":
        for parent in () if self._get("tool.uv.workspace") else self.folder.parents:
            if "workspace" in (tool_uv(pyproject(parent)) or {}):
                root = Pyproject(parent)
                return root if self.folder in root.members() else self
        return self

    def _group(self, name: str, parents: tuple[str, ...]) -> Iterator[str]:
        groups = {canonicalize_name(n): g for n, g in self._table("dependency-groups").items()}
        if (name := canonicalize_name(name)) in parents or name not in groups:
            raise BadInput(
                f"{self._path}: the group {name} is missing, or includes itself.",
                "Correct [dependency-groups].",
            )
        for entry in groups[name]:
            if isinstance(entry, dict):
                yield from self._group(entry.get("include-group", ""), (*parents, name))
            else:
                yield entry

    def _poetry(self, table: str) -> list[Requirement]:
        def address(source: Mapping[str, Any]) -> str:
            return source_address(source, self.folder)

        return self._parsed(poetry_requirements(self._table(table), address))

    def _parsed(self, texts: Iterable[str]) -> list[Requirement]:
        found = []
        for text in map(str, texts):
            here = re.sub(r"file:///?\$\{PROJECT_ROOT\}|\{root:uri\}", self.folder.as_uri(), text)
            try:
                found.append(parse_requirement(here.removeprefix("-e "), self.folder))
            except ValueError as error:
                lines = enumerate(self._text.split("\n"), 1)
                raise bad_line(
                    str(self._path),
                    next((number for number, line in lines if text in line), None),
                    f"{quote(text)} is not a requirement: {error}.",
                    "Write it as name, name>=1.0 or name==1.0.",
                ) from None
        return found

    def _get(self, path: str, default: Any = None) -> Any:
        value: Any = self._top.values
        for key in path.split("."):
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return value

    def _table(self, path: str) -> dict[str, Any]:
        return value if isinstance(value := self._get(path), dict) else {}

    @staticmethod
    def _table_in(table: Mapping[str, Any], key: str) -> dict[str, Any]:
        return value if isinstance(value := table.get(key), dict) else {}


def source_address(source: Mapping[str, Any], folder: Path) -> str:
    """Of a table with `git`, `path` or `url`, as uv and Poetry write them. Empty for any other."""
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch") or "HEAD"
        url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", source["git"].removeprefix("git+"))
        inside = source.get("subdirectory", "")
        return GitSource(absolute(url, folder), revision, inside).requirement
    location = source.get("path") or source.get("url")
    return absolute(location, folder) if location else ""


def _describes_a_package(path: Path) -> bool:
    """A setup.cfg may hold only a linter's settings."""
    return path.is_file() and (path.suffix == ".py" or b"[metadata]" in path.read_bytes())
