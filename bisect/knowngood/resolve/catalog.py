"""Which releases exist for a run, which file each one means, and what it requires."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import product

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.index.client import Index
from knowngood.index.pages import ONLY_SDIST, OTHER_TARGET
from knowngood.index.threads import Memo, each
from knowngood.index.web import Blocked
from knowngood.model.base import Base
from knowngood.model.errors import UnknownPackage
from knowngood.model.origins import is_source
from knowngood.model.pins import File, Pins, Release, exact_versions
from knowngood.model.requirements import added_by, overrides_for, with_extras
from knowngood.resolve.sdists import Sdists

_LARGE_SDIST = 2 << 20


@dataclass(frozen=True, slots=True)
class Unbuilt:
    why: str
    differs: bool
    """The other end has the package from somewhere else."""


class Catalog:
    """The index's releases, with direct wheels added and the base's packages fixed.

    A source's address may hold a package's version, as in `…/{vllm}/cu129`. Methods that take
    `beside` fill such addresses from it. Safe to share between threads.
    """

    def __init__(
        self,
        index: Index,
        sdists: Sdists,
        asked: Mapping[str, Requirement],
        direct: Iterable[File] = (),
        base: Base | None = None,
        own: frozenset[str] = frozenset(),
    ) -> None:
        self.own = own
        """The user's own projects. Every trial has them, so no requirement calls for a release."""
        self.from_source: dict[str, bool] = {}
        """Packages with a wheel from a commit or a folder, and whether no other counts."""
        self.unbuilt: dict[str, Unbuilt] = {}
        """By address, the commits and folders in a list that gave no wheel."""
        self.index, self.sdists, self.base = index, sdists, base or Base()
        self.asked = asked
        """What the user installs by name, with its extras."""
        self.blocked: dict[tuple[str, Version], str] = {}
        """The releases whose source refused their wheel, and how. They can't be tried."""
        self.builds_missing = index.sources.build_missing
        self.needed: set[tuple[str, Version]] = set()
        """Releases without a wheel that a requirement or a list calls for."""
        self.spared: dict[tuple[str, Version], Version] = {}
        """For a release that has a wheel: a slightly newer one that is slow to build."""
        self.built: dict[tuple[str, Version], File] = {}
        """The wheels that were built for those. Their requirements are the true ones."""
        self.unbuildable: dict[tuple[str, Version], str] = {}
        """Those that didn't build, and why. They are stepped over."""
        self._direct: dict[str, dict[Version, Release]] = {}
        self._templated: Memo[dict[Version, Release]] = Memo()
        self._requirements: Memo[Sequence[Requirement]] = Memo()
        self._overrides = {
            **overrides_for(index.sources.overrides, index.target),
            **dict.fromkeys(own, ()),
        }
        self._base_overrides = overrides_for(self.base.overrides, index.target)
        wheels = (r for r in asked.values() if not is_source(r.url))
        urls = [r.url for r in (*index.sources.overrides, *wheels) if r.url]
        for wheel in (*self.base.direct, *direct, *map(index.file_at, urls)):
            self.add_direct(wheel)

    def as_if_building(self) -> "Catalog":
        """As it would be with `--build-missing`. A catalog itself builds nothing."""
        twin = copy.copy(self)
        twin.builds_missing, twin.needed, twin._requirements = True, set(), Memo()
        return twin

    def add_direct(self, wheel: File) -> None:
        """Let a wheel given by its address stand for its version, unless one already does."""
        release = Release(wheel.name, wheel.version, wheel, uploaded=wheel.uploaded)
        self._direct.setdefault(wheel.name, {}).setdefault(wheel.version, release)

    def add_built(self, address: str, wheel: File, only: bool) -> None:
        """With `only`, an index's package of that name may be a stranger's, and is never tried."""
        self.index.built |= dict.fromkeys((address, wheel.origin, wheel.url), wheel)
        self.from_source[wheel.name] = only and self.from_source.get(wheel.name, True)
        self.add_direct(wheel)

    def is_direct(self, name: str, version: Version) -> bool:
        return version in self._direct.get(name, {})

    def releases(self, name: str, beside: Pins | None = None) -> Sequence[Release]:
        """Oldest first. Empty for a package that no source has."""
        if self.from_source.get(name):
            return [release for _, release in sorted(self._direct[name].items())]
        try:
            listed = (self.index.under(beside) if beside else self.index).releases(name)
        except UnknownPackage:
            listed = ()
        templated = {} if beside is not None else self.templated_releases(name)
        if not (templated or name in self._direct or name in self.base.pins):
            return listed
        merged = templated | {r.version: r for r in listed} | self._direct.get(name, {})
        return [merged[v] for v in sorted(merged) if self.base.pins.get(name, v) == v]

    def release(self, name: str, version: Version, beside: Pins | None = None) -> Release | None:
        index = self.index.under({**(beside or {}), name: version})
        release = self._direct.get(name, {}).get(version) or index.release(name, version)
        return release or (None if beside else self.templated_releases(name).get(version))

    def wheel(self, name: str, version: Version, beside: Pins | None = None) -> File | None:
        """The published one, even where a source build will take its place."""
        release = self.release(name, version, beside)
        return release.wheel if release else None

    def templated_releases(self, name: str) -> dict[Version, Release]:
        """A stack package's releases in range, under every way to fill in the addresses."""
        keys = [key for key in self.index.sources.templates if key not in self.base.pins]
        if not self.index.sources.templates or not {name, *keys} <= self.asked.keys():
            return {}

        def find() -> dict[Version, Release]:
            if name in keys:
                found = self._own_releases(name)
            else:
                fillings = product(*map(self.templated_releases, keys))
                views = [{**self.base.pins, **dict(zip(keys, f, strict=True))} for f in fillings]
                found = [r for seen in each(lambda v: self.releases(name, v), views) for r in seen]
            return {r.version: r for r in in_range(self.asked[name], found)}

        return self._templated.get(name, find)

    def _own_releases(self, name: str) -> list[Release]:
        """An address can't be listed until its version is known, so each known one is asked."""
        wanted, base = self.asked[name], self.base.pins
        known = [r.version for r in self.releases(name, base)]
        known = [v for v in known if wanted.specifier.contains(v, prereleases=True)]
        versions = sorted({Version(v.public) for v in (*known, *exact_versions(wanted))})

        def of(version: Version) -> list[Release]:
            releases = self.releases(name, {**base, name: version})
            return [release for release in releases if release.version.public == version.public]

        return [release for releases in each(of, versions) for release in releases]

    def tied_releases(self) -> dict[str, Sequence[Release]]:
        """Of each package that comes from an index of its own."""
        names = sorted({name for name, _ in self.index.sources.rules.tied})
        return dict(zip(names, each(self.releases, names), strict=True))

    def may_build(self, release: Release | None) -> bool:
        """Whether it has an sdist, and `--build` names it or `--build-missing` covers it.

        Unless it is needed, the latter leaves out a compiled release whose wheels are for other
        Pythons while its neighbours have one for ours: a bisection would compile them all.
        """
        if release is None or release.sdist is None or release.name in self.base.pins:
            return False
        name, sources = release.name, self.index.sources
        if name in sources.build:
            return True
        if not self.builds_missing or (name, release.version) in self.unbuildable:
            return False
        if release.wheel:
            return sources.rules.no_binary(name)
        if (name, release.version) in self.needed:
            return True
        if release.unfit == ONLY_SDIST:
            return not self.is_slow_to_build(release)
        return not any(other.wheel for other in self.releases(name))

    def is_slow_to_build(self, release: Release) -> bool:
        """A guess: its sdist is large, and some release has compiled wheels, for any target."""
        compiled = release.unfit != ONLY_SDIST or any(
            "-any." not in other.wheel.filename if other.wheel else OTHER_TARGET in other.unfit
            for other in self.releases(release.name)
        )
        return bool(compiled and release.sdist and self.index.size(release.sdist) > _LARGE_SDIST)

    def or_built(self, release: Release) -> Release:
        """For the searches, which skip a release with no wheel: its sdist counts if it may."""
        buildable = not release.wheel and self.may_build(release)
        return replace(release, wheel=release.sdist) if buildable else release

    def metadata_wheel(self, release: Release | None) -> File | None:
        """For a release that may be built: a wheel that holds only its sdist's metadata."""
        if not (release and release.sdist and self.may_build(release)):
            return None
        likely = release.name not in self.index.sources.build  # For those, uv runs the sdist.
        built = self.built.get((release.name, release.version))
        return built or self.sdists.metadata_wheel(release.sdist, likely)

    def requirements(self, name: str, version: Version, extra: str = "") -> Sequence[Requirement]:
        """What it declares for the target, with overrides applied; or what `extra` adds."""

        def read() -> Sequence[Requirement]:
            wheel = self.wheel(name, version) or self.metadata_wheel(self.release(name, version))
            try:
                declared = self.index.metadata(wheel).requires if wheel else ()
            except Blocked as error:
                declared, self.blocked[name, version] = (), error.cause
            of_base = self._base_overrides if name in self.base.versions else {}
            return added_by(declared, self.index.target, extra, {**of_base, **self._overrides})

        pin = name, version
        known = self.builds_missing, pin in self.needed, pin in self.built
        return self._requirements.get((name, version, extra, known), read)

    def prefetch(self, pins: Iterable[tuple[str, Version]]) -> None:
        each(lambda pin: self.requirements(*pin), pins)

    def roots(self, pins: Pins) -> list[str]:
        """The packages that no other requires."""
        self.prefetch(pins.items())
        required = {
            r.name for pin in pins.items() for r in self.requirements(*pin) if r.name != pin[0]
        }
        return [name for name in pins if name not in required]

    def last_upload(self, pins: Pins) -> datetime | None:
        """The first whole second by which all their wheels had been published."""
        wheels = each(lambda name: self.wheel(name, pins[name], pins), pins)
        last = max((wheel.uploaded for wheel in wheels if wheel and wheel.uploaded), default=None)
        return last and last.replace(microsecond=0) + timedelta(seconds=1)

    def named(self, name: str) -> str:
        """With the extras that the user asked for."""
        return with_extras(name, self.asked[name].extras) if name in self.asked else name

    def line(self, name: str, pins: Pins, operator: str = "===", extras: bool = True) -> str:
        """One of `pins` as a requirement."""
        named, wheel = self.named(name) if extras else name, self.wheel(name, pins[name], pins)
        if wheel and wheel.direct:
            return f"{named} @ {wheel.url}"
        return f"{named}{operator}{pins[name]}"


def in_range(
    wanted: Requirement, releases: Iterable[Release], prereleases: bool | None = None
) -> list[Release]:
    """As installers choose: yanked releases and pre-releases only where they are asked for."""
    offered = [release for release in releases if exact_versions(wanted) or not release.yanked]
    versions = set(wanted.specifier.filter((release.version for release in offered), prereleases))
    return [release for release in offered if release.version in versions]
