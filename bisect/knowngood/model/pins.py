"""Pins, and the published files behind them. Package names are always normalised."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.model.origins import Project

Pins: TypeAlias = Mapping[str, Version]
PinSet: TypeAlias = frozenset[tuple[str, Version]]


def freeze(pins: Pins) -> PinSet:
    return frozenset(pins.items())


def exact_versions(wanted: Requirement) -> list[Version]:
    clauses = (c for c in wanted.specifier if c.operator in ("==", "===") and "*" not in c.version)
    return [Version(clause.version) for clause in clauses]


def differing(one: Pins, other: Pins, besides: str = "") -> list[str]:
    """The packages that only one holds, or that the two hold at different versions. Sorted."""
    return [n for n in sorted({*one, *other}) if n != besides and one.get(n) != other.get(n)]


def as_text(pins: Pins) -> dict[str, str]:
    return {name: str(version) for name, version in pins.items()}


def spell(pins: Pins) -> str:
    return ", ".join(f"{name} {version}" for name, version in pins.items())


@dataclass(frozen=True, slots=True)
class File:
    """One wheel or sdist. `url` is absolute (`file:` for a path) and holds no credentials."""

    name: str
    version: Version
    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    uploaded: datetime | None = None
    direct: bool = False
    """Asked for by its address, so no index is consulted to install it."""
    has_metadata: bool = field(default=False, compare=False, repr=False)
    """Its source serves its METADATA as a file beside it."""
    origin: str = ""
    """The commit, folder or archive that it was built from, as an installer names it."""


@dataclass(frozen=True, slots=True)
class Release:
    """One version of a package, as the target sees it."""

    name: str
    version: Version
    wheel: File | None
    """The wheel that an installer would pick for the target, if any fits."""
    sdist: File | None = None
    uploaded: datetime | None = None
    yanked: bool = False
    unfit: str = ""
    """Without a wheel: why, as the end of a sentence that starts with the release."""


@dataclass(frozen=True, slots=True)
class Metadata:
    """What a wheel declares. Markers are not yet evaluated."""

    requires: tuple[Requirement, ...] = ()
    urls: tuple[tuple[str, str], ...] = ()
    """The project's links as (label, address), the home page included."""


@dataclass(frozen=True, slots=True)
class Locked:
    """What a lock says about a pin's files. Any part may be missing."""

    index: str = ""
    hashes: frozenset[str] = frozenset()
    wheels: tuple[tuple[str, str | None], ...] = ()
    """The address and hash of each."""


@dataclass(frozen=True, slots=True)
class ListedPin:
    """One entry of a package list that somebody saved."""

    name: str
    version: Version | None
    """None where the entry gives only an address or a folder."""
    location: str | None = None
    """The address or folder of a direct, git or editable install, without credentials."""
    editable: bool = False
    locked: Locked = field(default=Locked(), compare=False)


@dataclass(frozen=True, slots=True)
class ProjectPythons:
    """The Pythons that a project runs on."""

    required: str = ""
    """Its requires-python."""
    preferred: str | None = None
    """`3.12`, from its .python-version."""


@dataclass(frozen=True, slots=True)
class PackageList:
    pins: tuple[ListedPin, ...]
    python: str | None = None
    """`3.12`, where the list says which Python it was made on."""
    partial: bool = False
    """The format shows only some of the environment, as `collect_env` does."""
    notes: tuple[str, ...] = ()
    """Everything that was left out or read in a way that the user might not expect."""
    pythons: ProjectPythons = ProjectPythons()
    lock: Path | None = None
    """The file that it was read from, at its place in the work tree."""
    files: tuple[Path, ...] = ()
    """Where a revision or a folder stands for its requirements files: each that was read."""
    revision: str = ""
    """Where that file was read from git."""
    unpinned: tuple[Requirement, ...] = ()
    """What the files of a revision ask for besides their pins."""
    projects: tuple[Project, ...] = ()
    """The folders that those files ask for, as with `-e .`."""
