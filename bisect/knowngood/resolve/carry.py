"""An environment on another Python: the same versions, where that Python can install them."""

import contextlib
from collections.abc import Collection

from packaging.version import Version

from knowngood.host.uv import BlockedWheel, NoSolution
from knowngood.index.threads import each
from knowngood.model.pins import Pins
from knowngood.resolve.catalog import Catalog
from knowngood.resolve.resolver import Resolver


def carry(
    pins: Pins, source: Catalog, target: Resolver, newest: Pins, without: Collection[str] = ()
) -> Pins | None:
    """What only a marker required is dropped, and so is `without`, unless something requires it.

    Where a version has to change, nothing goes beyond `newest` unless it must.
    """
    catalog = target.catalog
    upwards = catalog.index.target.python > source.index.target.python
    found = each(lambda name: _nearest(catalog, name, pins[name], upwards), pins)
    near = {name: version for name, version in zip(pins, found, strict=True) if version}
    asked = {n: r for n, r in catalog.asked.items() if catalog.index.target.wants(r)}
    kept = [name for name in (*source.roots(pins), *asked) if name not in without]
    for name in kept:
        # Leaving it out would make the trial fail for a reason of our own.
        if name in asked and name in pins and name not in near:
            return None
    wanted: list[object] = [
        _line(catalog, name, near) for name in dict.fromkeys(kept) if name in near
    ]
    before = {n for n, r in source.asked.items() if source.index.target.wants(r)}
    wanted += [r for name, r in asked.items() if name not in before]
    days = catalog.last_upload(near), source.last_upload(pins)
    day = max(filter(None, days), default=None)
    looser = {name: max(version, newest.get(name, version)) for name, version in near.items()}
    for most, cutoff in (near, day), (looser, day), (looser, None), ({}, None):
        caps = [f"{name}<={version.public}" for name, version in most.items()]
        with contextlib.suppress(NoSolution, BlockedWheel):
            return target.resolve_requirements(wanted, {}, cutoff, near, caps)
    return None


def is_slow_to_build(catalog: Catalog, pins: Pins) -> bool:
    """Whether it needs a build that no end did, and that would take minutes and mostly fail."""
    releases = (catalog.release(*pin) for pin in pins.items() if pin not in catalog.built)
    unbuilt = (r for r in releases if r and not (r.wheel or r.name in catalog.index.sources.build))
    return any(map(catalog.is_slow_to_build, unbuilt))


def _line(catalog: Catalog, name: str, pins: Pins) -> str:
    wheel = catalog.wheel(name, pins[name], pins)
    return catalog.line(name, pins) if wheel and wheel.direct else catalog.named(name)


def _nearest(catalog: Catalog, name: str, version: Version, upwards: bool) -> Version | None:
    """The next in the direction that the Python moves, or else in the other."""
    releases = [catalog.or_built(release) for release in catalog.releases(name)]
    if any(release.wheel and release.version == version for release in releases):
        return version
    offered = [r.version for r in releases if r.wheel and not (r.yanked or r.version.is_prerelease)]
    later, earlier = [v for v in offered if v > version], [v for v in offered if v < version][::-1]
    return next(iter([*later, *earlier] if upwards else [*earlier, *later]), None)
