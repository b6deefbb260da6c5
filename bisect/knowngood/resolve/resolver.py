"""From requirements to pins. uv chooses the versions; the catalog says which file each one is."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeAlias, TypedDict

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.host.uv import BlockedWheel, NoSolution, Uv
from knowngood.index.listings import local_path
from knowngood.index.threads import Memo, each
from knowngood.index.web import is_loopback
from knowngood.model.dates import earliest, is_final
from knowngood.model.outcome import Evidence, Refutation
from knowngood.model.pins import Pins, exact_versions, spell
from knowngood.model.progress import Progress
from knowngood.model.sources import Sources
from knowngood.resolve.built_pins import with_built_wheels
from knowngood.resolve.candidates import base_conflict
from knowngood.resolve.catalog import Catalog
from knowngood.resolve.missing import note_needed, outline_folders

Remember: TypeAlias = Callable[[Sequence[object], float, Callable[[], Any]], Any]
"""Given a key, an age in seconds and a function: its result, from a cache that outlives the run."""

_HOUR = 3600
_MOST_CORRECTIONS = 30


class ResolvedPackage(TypedDict):
    version: str
    hashes: list[str | None]
    """Of the wheels that uv would accept."""
    url: str | None
    """Where it is required by its address."""
    undated: bool
    """Some of its files have no upload time, so uv applied no cutoff to it."""


class Resolver:
    """Safe to share between threads."""

    def __init__(self, catalog: Catalog, uv: Uv, remember: Remember, progress: Progress) -> None:
        self.catalog, self._uv, self._remember, self._progress = catalog, uv, remember, progress
        self._answers: Memo[dict[str, ResolvedPackage] | str] = Memo()
        self._blocked: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        """For the end of an answer."""
        return [f"{pin} was passed over: its source refuses its wheel." for pin in self._blocked]

    def as_if_building(self) -> "Resolver":
        """To learn what `--build-missing` would need. A resolver itself builds nothing."""
        twin = copy.copy(self)
        twin.catalog = self.catalog.as_if_building()
        return twin

    def resolve(
        self,
        pins: Pins,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[Requirement] = (),
    ) -> Pins | Refutation:
        """`pins` with all their dependencies and the base, as of `day` if one is given."""
        catalog, base = self.catalog, self.catalog.base
        every = {**{n: v for n, v in base.pins.items() if n in catalog.asked}, **pins}
        catalog.prefetch(pins.items())
        if catalog.blocked.keys() & pins.items():  # No conflict: its trial can't be judged.
            return {**pins, **base.pins}
        lines = [catalog.line(name, every) for name in every]
        near = {n: Version(v.base_version) for n, v in base.unavailable.items() if v}
        try:
            found = self.resolve_requirements(lines, pins, day, {**near, **(prefer or {})}, caps)
        except BlockedWheel as needed:
            return {**pins, **base.pins, needed.name: needed.version}
        except NoSolution as conflict:
            summary = f"its dependencies conflict{' with the base' if base.pins else ''}"
            reason = f"uv finds no dependencies that fit {spell(pins)}: {conflict}"
            return Refutation(pins, Evidence.RESOLVED, "conflict", reason, summary)
        # The base's overrides hid these requirements from uv.
        if (base.overrides or base.unavailable) and (why := base_conflict(catalog, found)):
            return replace(why, pins=pins)
        return {**found, **base.pins}

    def resolve_requirements(
        self,
        requirements: Sequence[object],
        beside: Pins,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[object] = (),
        tools: bool = False,
    ) -> Pins:
        """Raises `NoSolution`. `beside` fills the sources' addresses.

        The `tools` of a build call for no further build.
        """
        catalog, prefer = self.catalog, prefer or {}
        if tools or not catalog.builds_missing:
            return self._resolve(requirements, beside, day, prefer, caps)
        note_needed(catalog, requirements, caps, day, prefer)
        while True:  # A conflict may lead uv to older releases, which have other dependencies.
            found = self._resolve(requirements, beside, day, prefer, caps)
            declared = [r for pin in found.items() for r in catalog.requirements(*pin)]
            if not note_needed(catalog, declared, caps, day, prefer):
                return found

    def _resolve(
        self,
        requirements: Sequence[object],
        beside: Pins,
        day: datetime | None,
        prefer: Pins,
        caps: Sequence[object],
    ) -> Pins:
        catalog, base = self.catalog, self.catalog.base.pins
        beside = {**base, **beside}
        sources = self._sources(beside, day)
        limits = [*map(str, caps), *(catalog.line(name, base, extras=False) for name in base)]
        sources, limits = _with_user_limits(sources, requirements, limits)
        requirements, limits, overrides = with_built_wheels(
            catalog, requirements, limits, {**prefer, **beside}, day
        )
        sources = replace(sources, overrides=(*sources.overrides, *overrides))
        for _ in range(_MOST_CORRECTIONS):
            chosen = self._compile_unblocked(requirements, sources, limits, prefer)
            found = {name: self._version(name, package) for name, package in chosen.items()}
            for name, package in chosen.items():
                # A dependency may be required by its address, which only resolving brings to light.
                if package["url"] and not catalog.is_direct(name, found[name]):
                    catalog.add_direct(catalog.index.file_at(package["url"]))
            as_listed = {n: p for n, p in chosen.items() if found[n] == Version(p["version"])}
            unfit = self._unfit(as_listed, beside)
            if not unfit:
                return found
            limits += unfit
        raise NoSolution(f"uv keeps choosing releases that can't be installed ({unfit[0]})")

    def _version(self, name: str, package: ResolvedPackage) -> Version:
        """A wheel from a commit goes by a version that names the commit."""
        if package["url"] and name in self.catalog.from_source:
            return self.catalog.index.file_at(package["url"]).version
        return Version(package["version"])

    def _compile_unblocked(
        self, requirements: Sequence[object], sources: Sources, limits: Sequence[str], prefer: Pins
    ) -> dict[str, ResolvedPackage]:
        """Without the releases whose wheels are refused. Where one is needed, its error stands."""
        blocked: list[BlockedWheel] = []
        while len(blocked) < _MOST_CORRECTIONS:
            without = [f"{wheel.name}!={wheel.version}" for wheel in blocked]
            try:
                return self.compile(requirements, sources, [*limits, *without], prefer)
            except BlockedWheel as wheel:
                blocked.append(wheel)
                self.catalog.blocked[wheel.name, wheel.version] = wheel.cause
                self._blocked[f"{wheel.name} {wheel.version}"] = None
            except NoSolution:
                if not blocked:
                    raise
                break
        raise blocked[0]

    def compile(
        self, requirements: Sequence[object], sources: Sources, limits: Sequence[str], prefer: Pins
    ) -> dict[str, ResolvedPackage]:
        """What uv chooses from exactly these sources. Raises `NoSolution`."""

        def run() -> dict[str, ResolvedPackage] | str:
            self._progress.step(f"Resolving {', '.join(map(str, requirements[:4]))}")
            try:
                listed, undated = self._uv.resolve(
                    requirements,
                    sources,
                    limits,
                    prefer.items(),
                    self.catalog.base.pins,
                    self.catalog.tied_releases(),
                )
            except NoSolution as conflict:
                return str(conflict)
            return {p["name"]: _package(p, p["name"] in undated) for p in listed}

        target = self.catalog.index.target
        question = ("resolve", [*map(str, requirements)], sources.key, limits, spell(prefer))
        key = (*question, str(target.python), target.platform)
        seconds = 0 if any("@" in str(r) for r in (*requirements, *limits)) else _max_age(sources)
        answer = self._answers.get(repr(question), lambda: self._remember(key, seconds, run))
        if isinstance(answer, str):
            raise NoSolution(answer)
        return answer

    def _sources(self, beside: Pins, day: datetime | None) -> Sources:
        """As uv is given them. It runs an sdist only where nothing else gives its requirements."""
        catalog, sources = self.catalog, self.catalog.index.sources.under(beside)
        links, sdists = [*sources.find_links, *outline_folders(catalog, day)], set()
        for name in sorted(sources.build - catalog.base.pins.keys()):
            if name not in beside:  # a dependency: uv can't be told to mix wheels and sdists
                releases = catalog.releases(name, beside)
                sdists |= {name} if releases and not releases[-1].wheel else set()
            elif (release := catalog.release(name, beside[name], beside)) and not release.wheel:
                if wheel := catalog.metadata_wheel(release):
                    links.append(wheel.url.rpartition("/")[0])
                else:
                    sdists.add(name)
        overridden = {canonicalize_name(r.name) for r in sources.overrides}
        of_base = [r for r in catalog.base.overrides if r.name not in overridden]
        return replace(
            sources,
            find_links=tuple(links),
            overrides=(*sources.overrides, *of_base),
            build=frozenset(sdists),
            as_of=earliest(day, sources.as_of),
        )

    def _unfit(self, chosen: dict[str, ResolvedPackage], beside: Pins) -> list[str]:
        """Limits that rule out those of uv's choices for which the catalog has no file.

        uv ignores an upper bound on Python, which pip enforces. It also sees every file of an
        undated package, and under some strategies a tied package's namesakes.
        """
        catalog = self.catalog

        def limit(name: str) -> str:
            version = Version(chosen[name]["version"])
            release = catalog.release(name, version, beside)
            if release and catalog.or_built(release).wheel:
                return ""
            tied = catalog.index.sources.rules.indexes_of(name)
            if not (release or tied or chosen[name]["undated"]):
                return ""
            releases = [catalog.or_built(r) for r in catalog.releases(name, beside)]
            usable = [r.version for r in releases if r.wheel]
            if usable and Version(version.public) > usable[-1]:
                return f"{name}<={usable[-1].public}"
            return f"{name}!={version}"

        return list(filter(None, each(limit, chosen)))


def _with_user_limits(
    sources: Sources, requirements: Sequence[object], limits: Sequence[str]
) -> tuple[Sources, list[str]]:
    """With the constraints of the user's uv settings. They give way to a version that is fixed,
    and so does an override: the run is there to try that version."""
    if not sources.rules.constraints:
        return sources, list(limits)
    given = (Requirement(str(line)) for line in (*requirements, *limits))
    fixed = {canonicalize_name(r.name): r for r in given if r.url or exact_versions(r)}
    binding = [r for r in sources.rules.constraints if canonicalize_name(r.name) not in fixed]
    overrides = [
        fixed.get(canonicalize_name(r.name), r) if r in sources.rules.constraints else r
        for r in sources.overrides
    ]
    return replace(sources, overrides=tuple(overrides)), [*limits, *map(str, binding)]


def _package(listed: dict[str, Any], undated: bool) -> ResolvedPackage:
    archive = listed.get("archive", {})
    files = [archive] if archive else listed.get("wheels", [])
    return {
        "version": listed["version"],
        "hashes": [file.get("hashes", {}).get("sha256") for file in files],
        "url": archive.get("url") or archive.get("path"),
        "undated": undated,
    }


def _max_age(sources: Sources) -> float:
    """For how many seconds a resolution may be reused."""
    tied = (index for _, index in sources.rules.tied)
    addresses = filter(None, (*sources.every_index, *sources.find_links, *tied))
    if any(local_path(address) or is_loopback(address) for address in addresses):
        return 0
    return 7 * 24 * _HOUR if is_final(sources.as_of, time.time()) else 3 * _HOUR
