"""From a hunt's STATE to pins that can be installed. Every stand-in and omission is noted."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeAlias

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.host.uv import NoSolution
from knowngood.index.threads import each
from knowngood.model.dates import dependencies_on, published_by, versions_on
from knowngood.model.errors import BadInput
from knowngood.model.pins import PackageList, Pins, Release, spell
from knowngood.model.progress import Progress
from knowngood.model.wording import first_few
from knowngood.resolve.catalog import Catalog
from knowngood.resolve.listed import choose
from knowngood.resolve.resolver import Resolver

State: TypeAlias = PackageList | datetime | Requirement


@dataclass(frozen=True, slots=True)
class CatalogWithSdists:
    """The hunt's view: where `--build` allows it, an sdist counts as its release's wheel."""

    catalog: Catalog

    def releases(self, name: str) -> Sequence[Release]:
        return [self.catalog.or_built(release) for release in self.catalog.releases(name)]

    def requirements(self, name: str, version: Version, extra: str = "") -> Sequence[Requirement]:
        return self.catalog.requirements(name, version, extra)


class Ends:
    """Resolves the good and the bad end of a hunt."""

    def __init__(
        self,
        resolver: Resolver,
        asked: Sequence[Requirement],
        limits: Sequence[Requirement],
        needs: Sequence[str],
        progress: Progress,
    ) -> None:
        """`asked` and `limits` are what `-r` gave, and `needs` is what the probes require."""
        self._resolve, self._catalog = resolver.resolve_requirements, resolver.catalog
        self._needs, self._progress = needs, progress
        self._asked = list(filter(self._catalog.index.target.wants, asked))
        self._limits = list(filter(self._catalog.index.target.wants, limits))
        self._notes: list[str] = []
        self.catalog = CatalogWithSdists(self._catalog)
        self.without_wheel: dict[str, None] = {}
        """Listed packages whose own release has no wheel for the target."""
        self.left_out: dict[str, None] = {}
        """What one list's packages require, and only the other list holds."""

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._notes))

    def bad(self, state: State, good: State | None) -> Pins:
        if isinstance(state, Requirement) and isinstance(good, PackageList):
            return self._moved(self.good(good, {}, state), state)
        return self._pins(state, good, {})

    def good(self, state: State, bad: Pins, other: State) -> Pins:
        if isinstance(state, Requirement) and isinstance(other, PackageList):
            return self._moved(bad, state)
        return self._pins(state, other, bad)

    def day(self, bad: Pins, state: State) -> datetime:
        """The bad end's date: the one that was given, or that of its newest wheel."""
        day = state if isinstance(state, datetime) else self._catalog.last_upload(bad)
        return min(filter(None, (day, datetime.now(UTC))))

    def earlier(self, bad: Pins, day: datetime) -> Pins | None:
        """The same requirements on that day, if they could be installed.

        Nothing is newer than at the bad end: an old pin that the user kept would get the blame.
        """
        wanted: Sequence[object] = self._asked or [
            name
            for name in self._catalog.roots(bad)
            if any(r.wheel and published_by(day, r.uploaded) for r in self.catalog.releases(name))
        ]
        with contextlib.suppress(NoSolution):
            return self._on_day(wanted, day, _at_most(bad)) if wanted else None
        return None

    def note_later_releases(self, pins: Pins, day: datetime) -> None:
        releases = filter(None, (self._catalog.release(*pin) for pin in pins.items()))
        if late := {r.name: r.version for r in releases if not published_by(day, r.uploaded)}:
            said = f"On {day:%Y-%m-%d}, not everything had a wheel for this Python and platform"
            self._notes.append(f"{said}; at that end, the later {spell(late)} stood in.")

    def _on_day(self, wanted: Sequence[object], day: datetime, caps: Sequence[str] = ()) -> Pins:
        """Where a release of that day has no wheel for the target, the next that has one."""
        caps = [*caps, *map(str, self._limits)]
        try:
            return self._resolve(wanted, {}, day, caps=caps)
        except NoSolution:
            names = {str(canonicalize_name(Requirement(str(line)).name)) for line in wanted}
            then = versions_on(self.catalog.releases, sorted(names), day)

            def resolve(cutoff: datetime | None, prefer: Pins) -> Pins | None:
                with contextlib.suppress(NoSolution):
                    return self._resolve(wanted, {}, cutoff, prefer, [*caps, *_at_most(then)])
                return None

            all_existed = then.keys() == names
            if all_existed and (dated := dependencies_on(day, resolve, self.catalog.releases)):
                return dated.pins
            raise

    def _pins(self, state: State, other: State | None, prefer: Pins) -> Pins:
        if isinstance(state, PackageList):
            return self._listed(state, other)
        if isinstance(state, datetime):
            return self._dated(state)
        name = canonicalize_name(state.name)
        self._require_release(state)
        # The pin takes the place of the file's own range, and keeps its extras.
        rest = [r for r in self._asked if canonicalize_name(r.name) != name]
        extras = {e for r in (state, *self._asked) if r not in rest for e in r.extras}
        pinned = f"{name}[{','.join(sorted(extras))}]{state.specifier}"
        caps = [r for r in self._limits if canonicalize_name(r.name) != name]
        try:
            return self._resolve([*rest, *self._needs, pinned], {}, None, prefer, caps)
        except NoSolution as why:
            raise _uninstallable(str(state), why) from None

    def _dated(self, day: datetime) -> Pins:
        if not self._asked:
            raise BadInput(
                "A date says when, but not what was installed.",
                "Add -r FILE, with at least one requirement to resolve on that day.",
            )
        try:
            pins = self._on_day(self._asked, day)
        except NoSolution as why:
            raise _uninstallable(f"The requirements on {day:%Y-%m-%d}", why) from None
        self.note_later_releases(pins, day)
        return pins

    def _require_release(self, pin: Requirement) -> None:
        name = canonicalize_name(pin.name)
        releases = self._catalog.releases(name) or self._catalog.index.releases(name)
        if not any(pin.specifier.contains(r.version, prereleases=True) for r in releases):
            newest = ", ".join(str(release.version) for release in releases[-3:])
            raise BadInput(f"No source has {pin}.", f"Check the version: the newest are {newest}.")

    def _moved(self, pins: Pins, pin: Requirement) -> Pins:
        """The other end's `pins` with one changed, and whatever has to change with it."""
        self._require_release(pin)
        others = [name for name in pins if name != canonicalize_name(pin.name)]
        try:
            return self._resolve([*others, pin], {}, None, pins)
        except NoSolution as why:
            raise _uninstallable(f"{pin}, beside the other end's pins,", why) from None

    def _listed(self, listed: PackageList, other: State | None) -> Pins:
        self._progress.step(f"Looking up {len(listed.pins)} pins")
        found = each(lambda pin: (pin.name, choose(self._catalog, pin)), listed.pins)
        pins = {name: choice.version for name, choice in found if choice.version}
        self._notes += [*listed.notes, *(choice.note for _, choice in found if choice.note)]
        self.without_wheel |= {name: None for name, choice in found if choice.no_wheel}
        if not pins:
            raise BadInput(
                f"None of the list's {len(listed.pins)} packages can be installed.",
                "Add their source with --index or --find-links, or check --python.",
            )
        self._catalog.prefetch(pins.items())
        named = {pin.name for pin in listed.pins}
        declared = [r for pin in pins.items() for r in self._catalog.requirements(*pin)]
        missing = [r for r in (*declared, *self._asked) if canonicalize_name(r.name) not in named]
        missing += listed.unpinned
        # What only the other end holds is a difference between the two, and no gap in the list.
        others = {pin.name for pin in other.pins} if isinstance(other, PackageList) else set()
        if not missing or (not listed.partial and {r.name for r in missing} <= others):
            self.left_out |= dict.fromkeys(r.name for r in missing)
            return pins
        added = {n: v for n, v in self._fill_gaps(missing, pins).items() if n not in named}
        if added:
            some = first_few([f"{name} {version}" for name, version in added.items()], 6)
            self._notes.append(f"A list lacks what its packages require; {some} stood in.")
        return {**pins, **added}

    def _fill_gaps(self, missing: Sequence[Requirement], pins: Pins) -> Pins:
        """Resolve `missing`: as of the list's date and beside its pins, as far as that works."""
        exact = [f"{name}=={version}" for name, version in pins.items()]
        day = self._catalog.last_upload(pins)
        for cutoff, caps in (day, exact), (None, exact), (day, []), (None, []):
            with contextlib.suppress(NoSolution):
                return self._resolve(missing, pins, cutoff, pins, caps)
        names = ", ".join(sorted({r.name for r in missing}))
        self._notes.append(f"A list lacks {names}, which its packages require; uv found none.")
        return {}


def _at_most(pins: Pins) -> list[str]:
    return [f"{name}<={version.public}" for name, version in pins.items()]


def _uninstallable(what: str, why: NoSolution) -> BadInput:
    return BadInput(
        f"{what} can't be installed from wheels: {why}",
        "Check the state and --python, allow a source build with --build NAME, "
        "or give a package list.",
    )
