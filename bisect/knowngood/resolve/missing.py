"""Which releases `--build-missing` would build, found without running any of their code.

uv is only ever shown wheels. Left to itself it would go back to the last release that has one,
however old, and take that release's dependants back too. So the requirements are followed here
first, and each release that pip would build is shown to uv as a wheel that holds only metadata.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.index.pages import ONLY_SDIST
from knowngood.index.threads import each
from knowngood.model.dates import published_by
from knowngood.model.pins import Pins, Release
from knowngood.resolve.catalog import Catalog, in_range

_LONGEST_SLIDE = timedelta(days=365)


def note_needed(
    catalog: Catalog,
    wanted: Iterable[object],
    limits: Iterable[object],
    day: datetime | None,
    prefer: Pins,
) -> bool:
    """Add what `wanted` leads to on `day` to `catalog.needed`. Returns whether any is new."""
    before, seen = len(catalog.needed), set[str]()
    caps: dict[str, list[Requirement]] = {}
    for limit in _parsed(catalog, limits):
        caps.setdefault(canonicalize_name(limit.name), []).append(limit)

    def follow(requirement: Requirement) -> list[Requirement]:
        release = _choice(catalog, requirement, caps, day, prefer)
        extras = ("", *requirement.extras) if release else ()
        pin = (release.name, release.version) if release else None
        return [r for extra in extras if pin for r in catalog.requirements(*pin, extra)]

    waiting = _parsed(catalog, wanted)
    while fresh := {str(r): r for r in waiting if str(r) not in seen and not r.url}:
        seen |= fresh.keys()
        waiting = [r for found in each(follow, fresh.values()) for r in found]
    return len(catalog.needed) > before


def outline_folders(catalog: Catalog, day: datetime | None) -> list[str]:
    """For uv's find-links, to which it applies no date."""
    releases = filter(None, (catalog.release(*pin) for pin in sorted(catalog.needed)))
    offered = (r for r in releases if published_by(day, r.uploaded))
    wheels = filter(None, map(catalog.metadata_wheel, offered))
    return [wheel.url.rpartition("/")[0] for wheel in wheels]


def without_wheel(catalog: Catalog, pins: Pins) -> Pins:
    """Those of `pins` that could only be built."""
    releases = filter(None, (catalog.release(*pin) for pin in pins.items()))
    return {r.name: r.version for r in releases if r.sdist and not r.wheel}


def slid_back(catalog: Catalog, wanted: Pins, got: Pins) -> Pins:
    """Those of `got` that are more than a year older than the release in `wanted`."""

    def is_far(name: str) -> bool:
        old, new = (catalog.release(name, pins[name]) for pins in (got, wanted))
        if not (old and old.uploaded and new and new.uploaded):
            return False
        return new.uploaded - old.uploaded > _LONGEST_SLIDE

    return {n: v for n, v in got.items() if n in wanted and v < wanted[n] and is_far(n)}


def _parsed(catalog: Catalog, lines: Iterable[object]) -> list[Requirement]:
    return list(filter(catalog.index.target.wants, (Requirement(str(line)) for line in lines)))


def _choice(
    catalog: Catalog,
    requirement: Requirement,
    caps: Mapping[str, Sequence[Requirement]],
    day: datetime | None,
    prefer: Pins,
) -> Release | None:
    """The release that pip would take for this requirement alone."""
    name = canonicalize_name(requirement.name)
    usable = [
        release
        for release in catalog.releases(name)
        if release.wheel or (release.sdist and (name, release.version) not in catalog.unbuildable)
        if all(c.specifier.contains(release.version, prereleases=True) for c in caps.get(name, ()))
    ]
    allowed = in_range(requirement, usable)
    then = [release for release in allowed if published_by(day, release.uploaded)]
    if not then:
        return None
    chosen = next((r for r in then if r.version == prefer.get(name)), then[-1])
    if chosen.wheel or name in catalog.index.sources.build:
        return chosen
    # Compiled code that is older than this Python rarely builds on it, and takes long to fail.
    # Where all the wheels are later ones, the first of them stands in, as without the flag.
    first = next((release for release in allowed if release.wheel), None)
    if first and first.version > chosen.version and chosen.unfit != ONLY_SDIST:
        return first
    # Nor is a long compilation worth it where a release of the same year has a wheel.
    last = next((release for release in reversed(then) if release.wheel), None)
    near = last and not slid_back(catalog, {name: chosen.version}, {name: last.version})
    if last and near and catalog.is_slow_to_build(chosen):
        catalog.spared[name, last.version] = chosen.version
        return last
    catalog.needed.add((name, chosen.version))
    return chosen
