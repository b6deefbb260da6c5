"""What can be installed: releases, their requirements, and whole environments around some pins."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.index.client import Index
from knowngood.index.listings import local_path
from knowngood.index.threads import Memo
from knowngood.index.web import is_loopback
from knowngood.lab.ledger import Ledger
from knowngood.lab.uv import NoSolution, Uninstallable, Uv
from knowngood.model.errors import UnknownPackage
from knowngood.model.outcome import Evidence, Refutation
from knowngood.model.pins import File, Pins, Release, spell
from knowngood.model.progress import Progress
from knowngood.model.sources import Sources

_HOUR = 3600
_MOST_CORRECTIONS = 30


class Supply:
    """uv chooses versions. Which file a pin means is always the index client's word."""

    def __init__(
        self,
        index: Index,
        uv: Uv,
        ledger: Ledger,
        progress: Progress,
        asked: Iterable[Requirement] = (),
    ) -> None:
        self.index, self._uv, self._ledger, self._progress = index, uv, ledger, progress
        self.asked = {str(canonicalize_name(r.name)): r for r in asked}
        """What the user installs by name, with its extras."""
        self._direct: dict[str, dict[Version, Release]] = {}
        self._requirements: Memo[Sequence[Requirement]] = Memo()
        self._resolved: Memo[Any] = Memo()
        self._overrides = {_named(r).name: _named(r) for r in index.sources.overrides}
        for requirement in (*self.asked.values(), *index.sources.overrides):
            if requirement.url:
                self.offer(index.file_at(requirement.url))

    def offer(self, wheel: File) -> None:
        """Let a wheel that no source lists stand for its version."""
        release = Release(wheel.name, wheel.version, wheel, uploaded=wheel.uploaded)
        self._direct.setdefault(wheel.name, {})[wheel.version] = release

    def releases(self, name: str, beside: Pins | None = None) -> Sequence[Release]:
        try:
            listed = (self.index.under(beside) if beside else self.index).releases(name)
        except UnknownPackage:
            listed = ()
        if name not in self._direct:
            return listed
        merged = {release.version: release for release in listed} | self._direct[name]
        return [merged[version] for version in sorted(merged)]

    def wheel(self, name: str, version: Version, beside: Pins | None = None) -> File | None:
        release = self._direct.get(name, {}).get(version)
        release = release or self.index.under({**(beside or {}), name: version}).release(
            name, version
        )
        return release.wheel if release else None

    def requirements(self, name: str, version: Version, extra: str = "") -> Sequence[Requirement]:
        def read() -> Sequence[Requirement]:
            wheel, wants = self.wheel(name, version), self.index.target.wants
            declared = self.index.metadata(wheel).requires if wheel else ()
            # Under an extra, only what the extra adds.
            added = [r for r in declared if wants(r, extra) and not (extra and wants(r))]
            return [self._overrides.get(r.name, r) for r in map(_named, added)]

        return self._requirements.get((name, version, extra), read)

    def prefetch(self, pins: Iterable[tuple[str, Version]]) -> None:
        self.index.each(lambda pin: self.requirements(*pin), pins)

    def files(self, pins: Pins) -> tuple[File, ...]:
        """Each with its hash. Raises `Uninstallable` where a pin has no wheel."""

        def file(name: str) -> File:
            if (wheel := self.wheel(name, pins[name], pins)) is None:
                raise Uninstallable(f"{name} {pins[name]} has no wheel for the target")
            return wheel if wheel.sha256 else replace(wheel, sha256=self.index.digest(wheel))

        return tuple(self.index.each(file, sorted(pins)))

    def close(
        self,
        pins: Pins,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[Requirement] = (),
    ) -> Pins | Refutation:
        """The whole environment around `pins`, as of `day` if one is given."""
        try:
            return self.resolve([self.line(n, pins) for n in pins], pins, day, prefer, caps)
        except NoSolution as conflict:
            summary = "its dependencies conflict"
            reason = f"uv finds no dependencies that fit {spell(pins)}: {conflict}"
            return Refutation(pins, Evidence.RESOLVED, "conflict", reason, summary)

    def resolve(
        self,
        requirements: Sequence[object],
        pins: Pins,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[object] = (),
    ) -> Pins:
        """Raises `NoSolution`. `pins` fills the sources' addresses."""
        sources = self.index.sources.under(pins)
        sources = replace(sources, as_of=min(filter(None, (day, sources.as_of)), default=None))
        limits = [*map(str, caps)]
        for _ in range(_MOST_CORRECTIONS):
            chosen = self.packages(requirements, sources, limits, prefer or {})
            found = {name: Version(package["version"]) for name, package in chosen.items()}
            for name, package in chosen.items():
                if package["url"] and found[name] not in self._direct.get(name, {}):
                    self.offer(self.index.file_at(package["url"]))
            # Where `as_of` was waived for undated files, uv also sees those that are too new.
            waived = [name for name, package in chosen.items() if package["undated"]]
            late = [name for name in waived if not self.wheel(name, found[name], pins)]
            if not late:
                return found
            limits += [f"{name}!={found[name]}" for name in late]
        raise NoSolution(f"no release of {', '.join(late)} is old enough")

    def packages(
        self, requirements: Sequence[object], sources: Sources, limits: Sequence[str], prefer: Pins
    ) -> dict[str, Any]:
        """uv's choice: by name, the `version`, the `hashes` of its wheels, and a direct `url`."""

        def compute() -> object:
            self._progress.step(f"Resolving {', '.join(map(str, requirements[:4]))}")
            try:
                listed, undated = self._uv.resolve(requirements, sources, limits, prefer.items())
            except NoSolution as conflict:
                return str(conflict)
            return {p["name"]: _package(p) | {"undated": p["name"] in undated} for p in listed}

        target = self.index.target
        parts = ("resolve", [*map(str, requirements)], repr(sources), limits, spell(prefer))
        parts_here = (*parts, str(target.python), target.platform)
        keep = _keeps(sources) if not any("@" in str(r) for r in requirements) else 0
        answer = self._resolved.get(
            repr(parts), lambda: self._ledger.memo(parts_here, keep, compute)
        )
        if isinstance(answer, str):
            raise NoSolution(answer)
        return dict(answer)

    def named(self, name: str) -> str:
        """With the extras that the user asked for."""
        extras = sorted(self.asked[name].extras) if name in self.asked else []
        return f"{name}[{','.join(extras)}]" if extras else name

    def line(self, name: str, pins: Pins, operator: str = "===") -> str:
        """One of `pins` as a requirement."""
        named, wheel = self.named(name), self.wheel(name, pins[name], pins)
        if wheel and wheel.direct:
            return f"{named} @ {wheel.url}"
        return f"{named}{operator}{pins[name]}"


def _named(requirement: Requirement) -> Requirement:
    if requirement.name == (name := canonicalize_name(requirement.name)):
        return requirement
    renamed = Requirement(str(requirement))
    renamed.name = name
    return renamed


def _package(listed: dict[str, Any]) -> dict[str, object]:
    archive = listed.get("archive", {})
    files = [archive] if archive else listed.get("wheels", [])
    return {
        "version": listed["version"],
        "hashes": [file.get("hashes", {}).get("sha256") for file in files],
        "url": archive.get("url") or archive.get("path"),
    }


def _keeps(sources: Sources) -> float:
    """For how many seconds a resolution stays true enough."""
    addresses = filter(None, (sources.default_index, *sources.indexes, *sources.find_links))
    if any(local_path(address) or is_loopback(address) for address in addresses):
        return 0
    settled = sources.as_of is not None and sources.as_of < datetime.now(UTC)
    return 7 * 24 * _HOUR if settled else 3 * _HOUR
