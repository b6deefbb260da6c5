"""The environment in which a commit is tried: the failing one, with that commit's wheel."""

from collections.abc import Callable
from dataclasses import replace

from packaging.requirements import Requirement

from knowngood.host.uv import NoSolution, Uninstallable
from knowngood.model.culprit import Culprit
from knowngood.model.environment import Environment
from knowngood.model.pins import File, Pins
from knowngood.model.requirements import applying, overrides_for
from knowngood.resolve.resolver import Resolver


def with_commit(
    resolver: Resolver, environment: Callable[[Pins], Environment], culprit: Culprit, wheel: File
) -> Environment:
    """Other pins change only where the commit requires it. Raises `Uninstallable`."""
    wanted = _requirements(resolver, culprit, wheel)
    pins, queue = dict(culprit.fails), list(wanted)
    for r in queue:
        if not _met(r, pins) and _met(r, culprit.passes):
            pins[r.name] = culprit.passes[r.name]
            needs = resolver.catalog.requirements(r.name, pins[r.name])
            queue += [need for need in needs if need.name != culprit.name]
    if not all(_met(r, pins) for r in wanted):
        try:
            day = resolver.catalog.last_upload(culprit.fails)
            pins |= resolver.resolve_requirements(wanted, pins, day, pins)
        except NoSolution as why:
            raise Uninstallable(f"its requirements can't be met: {why}") from None
    around = environment({**pins, culprit.name: culprit.first_bad})
    files = tuple(wheel if file.name == wheel.name else file for file in around.files)
    builds = tuple(build for build in around.builds if build.wheel.name != wheel.name)
    return replace(around, files=files, builds=builds)


def _requirements(resolver: Resolver, culprit: Culprit, wheel: File) -> list[Requirement]:
    """With the extras that are in use, and less what the failing environment ignores too."""
    catalog, name = resolver.catalog, culprit.name
    index, asked = catalog.index, catalog.asked.get(name)
    others = (r for pin in culprit.fails.items() for r in catalog.requirements(*pin))
    extras = {"", *(e for r in (asked, *others) if r and r.name == name for e in r.extras)}
    overrides = overrides_for(index.sources.overrides, index.target)
    declared = index.metadata(wheel).requires
    released = catalog.requirements(name, culprit.first_bad)
    ignored = {name, *(r.name for r in released if not _met(r, culprit.fails))}
    every = (r for e in sorted(extras) for r in applying(declared, index.target, e, overrides))
    return [_without_marker(r) for r in every if r.name not in ignored]


def _without_marker(requirement: Requirement) -> Requirement:
    plain = Requirement(str(requirement))
    plain.marker = None
    return plain


def _met(requirement: Requirement, pins: Pins) -> bool:
    version = pins.get(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)
