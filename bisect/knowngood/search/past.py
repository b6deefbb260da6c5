"""Going back in time: what a day offered, and how far back to look for a good end.

A command passes only in a window of time. Before it, the requirements can't be installed, or it
fails for another reason. Doubling can step over the window, so where two neighbouring looks ended
differently, the days between them are searched too.
"""

from collections.abc import Callable, Iterable, Mapping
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
    failures: dict[int, Outcome | None] = {0: failure}
    days = _FIRST_STEP
    while days < _FURTHEST:
        failures[days] = outcome = look(days)
        if outcome and outcome.passed:
            return days
        days *= 2
    return window(failures, look, _MOST_CLOSER_LOOKS)


def window(
    failures: Mapping[int, Outcome | None], look: Callable[[int], Outcome | None], most: int
) -> int | None:
    """A day that passes, between neighbouring days that ended differently. Widest gap first."""
    signatures = {day: outcome and outcome.signature for day, outcome in failures.items()}
    for _ in range(most):
        gaps = [
            (one, other)
            for one, other in pairwise(sorted(signatures))
            if signatures[one] != signatures[other] and other - one > 1
        ]
        if not gaps:
            break
        day = sum(max(gaps, key=lambda gap: gap[1] - gap[0])) // 2
        if (outcome := look(day)) and outcome.passed:
            return day
        signatures[day] = outcome and outcome.signature
    return None
