"""Hand uv the wheels that were built, wherever a requirement means their source."""

from collections.abc import Sequence
from datetime import datetime

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.model.pins import File, Pins, exact_versions
from knowngood.model.requirements import with_extras
from knowngood.resolve.catalog import Catalog


def with_built_wheels(
    catalog: Catalog,
    requirements: Sequence[object],
    limits: Sequence[str],
    prefer: Pins,
    day: datetime | None,
) -> tuple[Sequence[object], list[str], list[Requirement]]:
    """The requirements, the limits, and overrides. uv then never fetches or builds a source."""
    overrides = [Requirement(f"{name}; python_version < '0'") for name in sorted(catalog.own)]
    built = catalog.index.built
    if not built:
        return requirements, list(limits), overrides
    chosen: dict[str, File | None] = {}

    def translated(line: object) -> object:
        wanted = Requirement(str(line))
        name = canonicalize_name(wanted.name)
        if name not in catalog.from_source or not (wanted.url or exact_versions(wanted)):
            return line
        exact = (catalog.wheel(name, version) for version in exact_versions(wanted))
        then = built.get(f"{wanted.url} on {day}")
        wheel = (then or built.get(wanted.url)) if wanted.url else next(exact, None)
        if not (wheel and wheel.origin):
            if wanted.url or not catalog.from_source[name]:
                chosen.setdefault(name, None)  # the index's
            return line
        chosen.setdefault(name, wheel)
        return f"{with_extras(name, wanted.extras)} @ {wheel.url}"

    asked, bounds = [*map(translated, requirements)], [str(translated(line)) for line in limits]
    for name, only in catalog.from_source.items():
        last = catalog.releases(name)[-1].wheel if only else None
        chosen.setdefault(name, catalog.wheel(name, prefer[name]) if name in prefer else last)
    wheels = {name: wheel for name, wheel in chosen.items() if wheel and wheel.origin}
    bounds += [f"{name} @ {wheel.url}" for name, wheel in wheels.items()]
    for declared in (r for w in wheels.values() for r in catalog.index.metadata(w).requires):
        if declared.url and (wheel := wheels.get(canonicalize_name(declared.name))):
            named = with_extras(wheel.name, declared.extras)
            overrides.append(Requirement(f"{named} @ {wheel.url}"))
    return asked, bounds, overrides
