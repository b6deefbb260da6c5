"""Going back in time: what a day offered, and how far back to look for a good end.

A command passes only in a window of time. Before it, the requirements can't be installed, or it
fails for another reason. Doubling can step over the window, so where two neighbouring looks ended
differently, the days between them are searched too.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import pairwise

from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.search.world import Catalog

_FIRST_STEP, _FURTHEST = 7, 3700
_MOST_CLOSER_LOOKS = 24


def versions_on(catalog: Catalog, names: Iterable[str], day: datetime) -> Pins:
    """Each one's newest release on `day`, or if that has no wheel, the next that has.

    On a Python that is younger than the day, only compiled packages then have to be younger too.
    """
    versions = {}
    for name in names:
        finals = [r for r in catalog.releases(name) if not (r.yanked or r.version.is_prerelease)]
        if then := [r.version for r in finals if (r.uploaded or day) <= day]:
            offered = [r.version for r in finals if r.wheel]
            versions[name] = next((v for v in offered if v >= then[-1]), then[-1])
    return versions


def days_back(failure: Outcome, look: Callable[[int], Outcome | None]) -> int | None:
    """How many days ago it passed. `look` gives None where nothing can be installed."""
    signatures: dict[int, str | None] = {0: failure.signature}

    def passes(days: int) -> bool:
        outcome = look(days)
        signatures[days] = outcome.signature if outcome else None
        return bool(outcome and outcome.passed)

    days = _FIRST_STEP
    while days < _FURTHEST:
        if passes(days):
            return days
        days *= 2
    for _ in range(_MOST_CLOSER_LOOKS):
        gaps = [
            (near, far)
            for near, far in pairwise(sorted(signatures))
            if signatures[near] != signatures[far] and far - near > 1
        ]
        if not gaps:
            break
        days = sum(max(gaps, key=lambda gap: gap[1] - gap[0])) // 2
        if passes(days):
            return days
    return None
