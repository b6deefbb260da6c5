"""Which packages a binary-compatibility error is about."""

import re

from knowngood.explain.clues import contents_of
from knowngood.failures.binaries import mismatch_in
from knowngood.model.log import module_of
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.resolve.catalog import Catalog


def find_mismatch(catalog: Catalog, pins: Pins, failure: Outcome) -> tuple[str, list[str]] | None:
    """The package whose module didn't load, and those that it may be built against: the one that
    the error names, or else those of its requirements that hold compiled code."""
    if (found := mismatch_in(failure.output)) is None:
        return None
    (line, files), contents = found, contents_of(catalog, pins)
    words = re.findall(r"[a-z_][\w.]*", re.sub(r"\S*/\S*", "", line).lower())
    named, loading = contents.owners(words), contents.owners(map(module_of, files))
    if not loading:
        return None
    name = loading[0]
    required = [r.name for r in catalog.requirements(name, pins[name]) if r.name in contents.wheels]
    compiled = [other for other in required if contents.wheels[other].shared_objects]
    return name, [other for other in named if other != name] or compiled
