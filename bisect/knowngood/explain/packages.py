"""The packages behind one log: which holds a module, and which releases may be installed."""

import difflib
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import compress
from typing import TypeVar
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.explain.dating import Location, locations_in, misfit
from knowngood.explain.findings import bisect_command, replay
from knowngood.explain.lookup import definitions
from knowngood.explain.ranges import sample
from knowngood.index.client import Index
from knowngood.index.threads import each
from knowngood.model.errors import ToolError, UnknownPackage
from knowngood.model.log import Crash, Frame, Log, PackageHints, module_of, top_module
from knowngood.model.pins import Release
from knowngood.model.progress import Progress
from knowngood.model.requirements import under_any_extra
from knowngood.outputs.report_audience import project_address
from knowngood.search.boundary import spread, survey
from knowngood.wheels.outline import is_standard
from knowngood.wheels.sdist import Sdist
from knowngood.wheels.wheel import Wheel, Wheels

T = TypeVar("T")

_READ_ALL = 100
"""Up to this many releases, every one is compared with the log."""
_CPU_SECONDS = 25
"""Not wall time, so that a busy machine gives the same answer as an idle one."""
_MOST_LOCATIONS = 12
_MOST_PARTS = 4
_SCANNED_AT_ONCE = 5
"""The source of a large package takes tens of megabytes while it is searched."""
_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?", re.ASCII)
_FORGES = ("github.com", "gitlab.com", "codeberg.org", "bitbucket.org")


class OutOfTime(ToolError):
    """What was read so far is kept."""


@dataclass(frozen=True, slots=True)
class Installed:
    """What the input shows of one package."""

    name: str
    releases: tuple[Release, ...] = ()
    """It is one of these. Empty where nothing shows, or where it is no released wheel."""
    stated: tuple[Version, ...] = ()
    """As the input spells it, unless its frames say otherwise."""

    @property
    def versions(self) -> tuple[Version, ...]:
        return self.stated or tuple(release.version for release in self.releases)

    def __str__(self) -> str:
        versions = self.versions
        if len(versions) > 2:
            return f"{self.name} (a release from {versions[0]} to {versions[-1]})"
        return f"{self.name} {' or '.join(map(str, versions))}".strip()


class Packages:
    def __init__(self, index: Index, log: Log, hints: PackageHints, progress: Progress) -> None:
        self.index, self.log, self.hints = index, log, hints
        self.stated = log.facts.versions
        self.frames = [frame for crash in log.crashes for frame in reversed(crash.frames)]
        """Those of each crash in turn, the deepest first."""
        self.dated: dict[str, Installed] = {}
        """The packages whose version the line numbers show, and the input doesn't."""
        self.undated: set[str] = set()
        """Those whose line numbers fit no release."""
        self.notes: list[str] = []
        self._wheels, self._progress = Wheels(index), progress
        self._deadline = time.process_time() + _CPU_SECONDS
        self._installed: dict[str, Installed] = {}
        self._sdists: dict[Release, Sdist] = {}
        self._distributions: dict[tuple[str, ...], str | None] = {}

    # Their releases

    def published(self, name: str) -> Sequence[Release]:
        """With a wheel or without."""
        try:
            return self.index.releases(name)
        except UnknownPackage:
            return ()

    def releases(self, name: str) -> list[Release]:
        """Those that can be read, ascending. A pre-release counts only where the input names it."""
        every = [r for r in self.published(name) if r.wheel or r in self._sdists]
        stated = self.stated.get(name, ())
        return [r for r in every if not r.version.is_prerelease or r.version in stated] or every

    def wheel(self, release: Release) -> Wheel:
        return self._wheels.get(release.wheel) if release.wheel else self._sdists[release]

    def add_sdists(self, name: str) -> bool:
        """From now on, read its releases that have only an sdist too. False if that adds none.

        Each must be fetched whole, so they wait until the wheels have given no answer.
        """
        new = {
            release: Sdist(self._wheels, release.sdist)
            for release in self.published(name)
            if release.sdist and release.unfit.endswith("only an sdist")
            if release.sdist.filename.endswith(".tar.gz") and release not in self._sdists
        }
        self._sdists |= new
        if new:
            self._installed.pop(name, None)
        return bool(new)

    def survey(
        self,
        releases: Sequence[Release],
        ask: Callable[[Wheel], T],
        samples: int,
        also: Iterable[Release | None] = (),
    ) -> dict[Release, T]:
        """An answer for each release. It reads the samples, `also`, and where answers change."""
        if releases:
            self._progress.step(f"Reading the wheels of {releases[0].name}")

        def at(positions: list[int]) -> list[T]:
            self._check_time()
            return each(lambda n: ask(self.wheel(releases[n])), positions)

        first = spread(len(releases), samples) | {releases.index(r) for r in also if r}
        return dict(zip(releases, survey(len(releases), at, first), strict=True))

    def _check_time(self) -> None:
        if time.process_time() > self._deadline:
            raise OutOfTime("Reading wheels took too long.", "Run this again to go on.")

    def where(
        self,
        releases: Sequence[Release],
        test: Callable[[Wheel], object],
        samples: int,
        also: Iterable[Release | None] = (),
    ) -> list[Release]:
        """The releases that pass a test, by a survey."""
        answers = self.survey(releases, lambda wheel: bool(test(wheel)), samples, also)
        return [release for release in releases if answers[release]]

    def requirements(self, release: Release) -> list[Requirement]:
        """What a release declares for this Python, its extras' too."""
        return under_any_extra(self.wheel(release).metadata.requires, self.index.target)

    def declared(self, release: Release, name: str) -> SpecifierSet | None:
        """What a release always asks of another package. None where it doesn't require it."""
        asked = self.wheel(release).requires().get(name)
        return SpecifierSet(",".join(str(r.specifier) for r in asked)) if asked else None

    def project(self, name: str) -> str:
        """Its repository, such as `LMCache/LMCache`, or else its name."""
        links = [project_address(self.wheel(r).metadata) for r in self.releases(name)[-1:]]
        address = urlsplit(next(filter(None, links), ""))
        return (address.netloc in _FORGES and address.path.strip("/")) or name

    def confirm(self, crash: Crash, good: Release, bad: Release) -> str:
        """The hunt that shows whether a crash comes and goes between two releases."""
        command = replay(crash, self.log.commands)
        return bisect_command(self.index.target, good, bad, command=command)

    # Which distribution holds a module

    def member(self, frame: Frame) -> str | None:
        """A frame's file as a wheel would name it. That of a known project may be in a checkout."""
        if frame.member or frame.standard:
            return frame.member
        tops = "|".join(name.replace("-", "_") for name in self.hints.popular)
        if not (found := re.fullmatch(rf"(?:.*/)?(({tops})/.+\.py)", frame.path)):
            return None
        if found[2] in self.hints.versions:
            return found[1]
        # The user may have named a folder after it.
        wheels = map(self.wheel, reversed(sample(self.releases(canonicalize_name(found[2])), 4)))
        return found[1] if any(wheel.files_of(module_of(found[1])) for wheel in wheels) else None

    def in_frames(self, crash: Crash) -> list[str]:
        """The packages that a traceback runs through, the deepest first."""
        return list(dict.fromkeys(filter(None, map(self.package_of, reversed(crash.frames)))))

    def popular(self) -> list[str]:
        """The well-known packages that may be installed."""
        return [n for n in self.hints.popular if n in self.stated or not self.log.complete]

    def named(self) -> list[str]:
        """The well-known packages whose version the input gives or mentions."""
        return [n for n in self.hints.popular if n in self.stated or n in self.log.mentioned]

    def defining(self, name: str, *, rare: bool) -> list[str]:
        """The well-known packages whose newest release has a class, function or `.method`. The
        search for a rare name ends where it is first seen."""

        def defines(package: str) -> bool:
            return any(definitions(self.wheel(r), name) for r in self.releases(package)[-1:])

        def search() -> list[str]:
            self._progress.step(f"Looking for {name.lstrip('.')} in well-known packages")
            found: list[str] = []
            for start in range(0, len(names), _SCANNED_AT_ONCE):
                self._check_time()
                some = names[start : start + _SCANNED_AT_ONCE]
                found += compress(some, each(defines, some))
                if found and rare:
                    break
            return found

        # Kept for the month, because only opening so many lists of releases takes seconds.
        names, index = self.popular(), self.index
        where = f"{index.searched} {index.sources.as_of} {index.target.minor_python}"
        return list(index.store.get(f"defining {name} {names} {where} {date.today():%Y%m}", search))

    def package_of(self, frame: Frame) -> str | None:
        member = self.member(frame)
        return self.distribution(module_of(member)) if member else None

    def distribution(self, module: str, declared: Sequence[str] = ()) -> str | None:
        """The one whose wheels hold the most of a module's name."""
        if is_standard(module):
            return None
        parts = module.split(".")
        top, plain, mentioned = parts[0], _letters(parts[0]), (*self.stated, *declared)
        # Only a namespace needs more than the top of the name.
        namespace = top in self.hints.namespaces
        key = (module if namespace else top, *declared)
        if key not in self._distributions:
            names = ["-".join(parts[:n]) for n in (4, 3, 2) if namespace and n <= len(parts)]
            names += self.hints.modules.get(top) or [top]
            names += [name for name in mentioned if plain and plain in _letters(name)][:4]
            names = [canonicalize_name(name) for name in names if _NAME.fullmatch(name)]
            names = sorted(dict.fromkeys(names), key=lambda name: name not in mentioned)
            best = self._best(names, key[0]) or self._by_similar_name(top)
            self._distributions[key] = best or self._best(self._parts_of(names[:1]), key[0])
        name = self._distributions[key]
        return self._sharing(name, ".".join(parts[:2])) if name and not namespace else name

    def _sharing(self, name: str, module: str) -> str:
        """A project may spread one top-level module over several distributions."""
        key = (name, "shares", module)
        if "." in module and key not in self._distributions:
            stated = [r for r in self.releases(name) if r.version in self.stated.get(name, ())]
            wheel = self.wheel((stated or self.releases(name))[-1])
            shared = top_module(module) not in wheel.tops and not wheel.files_of(module)
            others = self._parts_of([name]) if shared else []
            best = self._best(others, module)
            held = best and any(
                self.wheel(r).depth(module) == 2 for r in sample(self.releases(best), 3)
            )
            self._distributions[key] = best if held else name
        return self._distributions.get(key) or name

    def _parts_of(self, names: Sequence[str]) -> list[str]:
        """What a metapackage brings: its requirements whose names start with its own."""
        newest = (release for name in names for release in self.releases(name)[-1:])
        parts = (
            r.name
            for one in newest
            for r in self.requirements(one)
            if r.name.startswith(f"{one.name}-")
        )
        return sorted(dict.fromkeys(parts), key=lambda name: name not in self.stated)[:_MOST_PARTS]

    def _best(self, names: Sequence[str], module: str) -> str | None:
        best, most = None, 0
        for name in names:
            depths = (self.wheel(r).depth(module) for r in reversed(sample(self.releases(name), 3)))
            if (depth := next(filter(None, depths), 0)) > most:
                best, most = name, depth
            if most == module.count(".") + 1:
                break
        return best

    def _by_similar_name(self, top: str) -> str | None:
        """For a module seen installed: the closest listed names, then `python-X` and `pyX`."""
        if not _NAME.fullmatch(top) or all(top_module(f.member or "") != top for f in self.frames):
            return None
        listed = difflib.get_close_matches(top.lower(), self.stated, 5, 0.4)
        return self._best([*listed, *(canonicalize_name(p + top) for p in ("python-", "py"))], top)

    # Which release is installed

    def installed(self, name: str) -> Installed:
        if name not in self._installed:
            self._installed[name] = self._identify(name)
        return self._installed[name]

    def likely(self, name: str) -> tuple[Release, ...]:
        """The releases that may be installed, or else the only one that the input mentions."""
        installed, mentioned = self.installed(name), self.mentioned(name)
        if installed.releases or not installed.stated:
            return installed.releases or (mentioned if len(mentioned) == 1 else ())
        return tuple(r for r in self.releases(name) if r.version <= installed.stated[-1])[-1:]

    def mentioned(self, name: str) -> tuple[Release, ...]:
        """Where the index lacks the post-release that is named, another of it stands in."""
        said, releases = self.log.mentioned.get(name, ()), self.releases(name)
        bases = {version.base_version for version in said}
        alike = tuple(release for release in releases if release.version.base_version in bases)
        return tuple(release for release in releases if release.version in said) or alike[-1:]

    def exact_release(self, name: str) -> tuple[Release | None, str]:
        """The one release of a package that the input shows, or else that another package in it
        pins. In that case, with the words that say so."""
        own = self.installed(name)
        if own.versions:
            return own.releases[0] if len(own.releases) == 1 else None, ""
        known = (other for other in self.hints.versions if other in self.stated)
        others = dict.fromkeys((*known, *filter(None, map(self.package_of, self.frames))))
        for other in map(self.installed, list(others)[:4]):
            asked = {self.declared(release, name) for release in sample(other.releases, 2)}
            if len(asked) == 1 and (specifier := asked.pop()):
                allowed = [r for r in self.releases(name) if r.version in specifier]
                if len(allowed) == 1:
                    return allowed[0], f" (as {other} requires)"
        return None, ""

    def _identify(self, name: str) -> Installed:
        """By the stated version if the log's line numbers agree, and otherwise by those."""
        stated, releases = self.stated.get(name, ()), self.releases(name)
        named = [r for r in releases if any(r.version.public == v.public for v in stated)]
        locations = self._locations(name)
        if not locations or (stated and not named):
            return Installed(name, tuple(named), stated)
        if fitting := [r for r in named if not misfit(self.wheel(r), locations)]:
            kept = tuple(v for v in stated if v.public in {r.version.public for r in fitting})
            return Installed(name, tuple(fitting), kept)
        samples = _READ_ALL if len(releases) <= _READ_ALL else 40
        misfits = self.survey(releases, lambda wheel: misfit(wheel, locations), samples)
        if all(misfits.values()):  # One release may fit between two that miss alike.
            most = max((miss[0] for miss in misfits.values() if miss), default=0)
            close = [release for release, miss in misfits.items() if miss and miss[0] == most]
            also = sample(close, _READ_ALL)
            misfits = self.survey(releases, lambda wheel: misfit(wheel, locations), samples, also)
        found = Installed(name, tuple(release for release in releases if not misfits[release]))
        if not found.releases:
            self.undated.add(name)
            self.notes.append(f"The line numbers of {name} fit none of its released wheels.")
            return Installed(name, (), stated)
        if stated:
            self.notes.append(
                f"The input gives {Installed(name, (), stated)}, but its line numbers are those of "
                f"{found}, which is used here."
            )
        self.dated[name] = found
        return found

    def _locations(self, name: str) -> list[Location]:
        def may_hold(member: str) -> bool:
            """Without asking the index about every other package in the log."""
            top = top_module(member)
            alike = _letters(top) in _letters(name) or name in self.hints.modules.get(top, ())
            alike = alike or self._distributions.get((top,)) == name
            return alike and self.distribution(module_of(member)) == name

        every = locations_in([(self.member(f), f) for f in self.frames], self.log.records)
        return [location for location in every if may_hold(location.member)][:_MOST_LOCATIONS]


def _letters(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
