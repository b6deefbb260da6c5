"""A user's own lock, and the tool that keeps it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from packaging.specifiers import SpecifierSet


class Tool(StrEnum):
    UV = "uv"
    POETRY = "poetry"
    COMPILER = "compiler"
    """pip-compile, or uv pip compile."""
    HAND = "hand"
    """A requirements file that people edit."""


@dataclass(frozen=True, slots=True)
class Declaration:
    """Where the project asks for a package. Its text there is `before + written + after`."""

    path: Path
    name: str
    specifier: SpecifierSet
    before: str
    written: str
    """The range or the address."""
    after: str = ""


@dataclass(frozen=True, slots=True)
class ProjectLock:
    tool: Tool
    path: Path
    folder: Path
    """Where the tool runs."""
    declarations: tuple[Declaration, ...] = ()
    command: tuple[str, ...] = ()
    """What writes the lock again and keeps its pins."""
    package: str = ""
    """The requirement that gives the command's program, where it isn't installed."""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Poetry's groups that need each package."""
    bots: tuple[str, ...] = ()
    """`dependabot` and `renovate`, if the repository is set up for them."""
    places: Mapping[str, Sequence[tuple[str, ...]]] = field(default_factory=dict)
    """For each package, the flags of `uv add` for each member, group and extra that asks for it."""
    listed: frozenset[str] = frozenset()
    """The packages that a requirements file has a line for."""
