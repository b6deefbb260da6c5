"""What to install for one entry of a package list, whose own release may not be available."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.host.projects import import_folder, local_project
from knowngood.index.listings import local_path
from knowngood.model.errors import KnowngoodError
from knowngood.model.pins import ListedPin, Release
from knowngood.resolve.catalog import Catalog


@dataclass(frozen=True, slots=True)
class Choice:
    version: Version | None
    """None where the package is left out."""
    note: str = ""
    """What the user should know about that."""
    no_wheel: bool = False
    """The listed release exists, but has no wheel for the target."""


def choose(catalog: Catalog, pin: ListedPin) -> Choice:
    name, version = pin.name, pin.version
    if name in catalog.own:
        return Choice(None)
    if built := catalog.index.built.get(pin.location or ""):
        return Choice(built.version)
    if unbuilt := catalog.unbuilt.get(pin.location or ""):
        if unbuilt.differs or version is None:
            return Choice(None, f"{name} was left out, since it can't be built: {unbuilt.why}.")
        # Both ends name the same source, so a release may stand in without hiding a change.
        release = _from_index(catalog, pin)
        return replace(release, note=f"{name} can't be built: {unbuilt.why}. {release.note}")
    return _from_index(catalog, pin)


def _from_index(catalog: Catalog, pin: ListedPin) -> Choice:
    name, version = pin.name, pin.version
    if wheel_address(pin):
        with contextlib.suppress(KnowngoodError):
            return Choice(catalog.index.file_at(pin.location or "").version)
    if version is None:
        return _left_out(f"{name} is listed by its address alone")
    if pin.location == ".":  # A stranger's package may have the project's name and version.
        return _left_out(f"{name} is the project itself, whose folder isn't here")
    releases = [catalog.or_built(release) for release in catalog.releases(name)]
    own = next((r for r in releases if r.version == version), None)
    if pin.location and not (own or version.local or version.is_devrelease):
        return _left_out(f"{name} {version} was not installed from an index")
    if own and own.wheel:
        if pin.location:
            return Choice(version, f"{name} was not installed from an index; {version} stood in.")
        return Choice(version, f"{name} {version} is yanked, and was used anyway." * own.yanked)
    if not releases:
        return _left_out(f"{name} {version} is in no source")
    why = (own.unfit.rstrip(".") or "has no wheel") if own else "is not in the index"
    if near := _nearest(version, releases):
        return Choice(near, f"{name} {version} {why}; {near} stood in.", own is not None)
    return _left_out(f"{name} {version} {why}", own is not None)


def _left_out(why: str, no_wheel: bool = False) -> Choice:
    return Choice(None, f"{why}, and was left out.", no_wheel)


def _nearest(version: Version, releases: Sequence[Release]) -> Version | None:
    """Only within its major version: a private package may share its name with a stranger's."""
    offered = [r.version for r in releases if r.wheel and r.version.major == version.major]
    finals = [v for v in offered if not v.is_prerelease]
    predates_all = all(version < r.version for r in releases)
    if predates_all and version.base_version not in map(str, finals):
        return None
    series = [v for v in finals if v.release[:2] == version.release[:2]]
    choices = (
        [v for v in offered if v == Version(version.public)],
        [v for v in series if v > version][:1],
        [v for v in finals if v < version][-1:],
        finals[:1],
    )
    return next((choice[0] for choice in choices if choice), None)


def source_folder(pin: ListedPin) -> Path | None:
    """What to put on the import path for an editable install, or for the project that we are in."""
    folder = local_project(pin.location or "")
    return import_folder(folder) if folder and (pin.editable or folder == Path.cwd()) else None


def wheel_address(pin: ListedPin) -> str:
    """The URL or path of the wheel that it was installed from, or an empty string."""
    address = (pin.location or "").partition("#")[0]
    return address if address.endswith(".whl") else ""


def direct_requirements(pins: Iterable[ListedPin]) -> list[Requirement]:
    """`name @ URL`, for each entry that was installed from a wheel's URL or path."""
    found = []
    for pin in filter(wheel_address, pins):
        path = local_path(wheel_address(pin))
        url = path.as_uri() if path else (pin.location or "").replace(" ", "%20")
        found.append(Requirement(f"{pin.name} @ {url}"))
    return found
