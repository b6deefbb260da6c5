"""Which cells of a matrix to run, in what order, and in which environments."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, pairwise
from typing import TypeAlias

from packaging.version import Version

from knowngood.model.outcome import Outcome, Refutation, Verdict
from knowngood.model.pins import Pins
from knowngood.search.climb import Workshop
from knowngood.search.walk import Walk

Spot: TypeAlias = tuple[int, int]
"""Row and column. (0, 0) is the newest pair."""

_LEAD, _BETWEEN, _CORNER, _EDGE, _INSIDE = range(5)
_MOST_COMPLETIONS = 8
_DELAYS = tuple(timedelta(days) for days in (0, 7, 30, 90, 180, 365, 730, 1460))
"""On a release's own day, a dependency may not yet have had a wheel for the target."""


@dataclass(frozen=True, slots=True)
class Try:
    environment: Pins
    day: datetime | None
    """None for the newest dependencies."""
    outcome: Outcome
    older: str = ""
    """The package whose own, earlier day the dependencies were held to where they could be."""


def try_pair(walk: Walk, workshop: Workshop, pair: Pins) -> list[Try] | Refutation:
    """Up to the first environment that passes. Each is less touched by drift than the last.

    Empty where the pair resolves, but not beside the stack's other packages that were tried.
    """
    tries: list[Try] = []
    for environment, day, older in _settings(walk, workshop, pair):
        if isinstance(environment, Refutation):
            if day is None:
                return environment
        elif environment and all(environment != earlier.environment for earlier in tries):
            # What went wrong in the last one is likeliest to again.
            outcome = workshop.trial(environment, tries[-1].outcome.probe) if tries else None
            if outcome is None or outcome.passed:
                outcome = workshop.trial(environment)
            tries.append(Try(environment, day, outcome, older))
            if tries[-1].outcome.passed:
                break
    return tries


def newest_environment(walk: Walk, workshop: Workshop, pair: Pins) -> Pins | None:
    """The one that `try_pair` starts with."""
    environment = _close(walk, workshop, pair, None)[0]
    return None if isinstance(environment, Refutation) else environment


def _settings(
    walk: Walk, workshop: Workshop, pair: Pins
) -> Iterator[tuple[Pins | Refutation | None, datetime | None, str]]:
    yield *_close(walk, workshop, pair, None), ""
    if (day := walk.day(pair)) is None:
        return
    for delay in _DELAYS:
        environment, until = _close(walk, workshop, pair, day + delay)
        if environment and not isinstance(environment, Refutation):
            break
    else:
        return
    yield environment, until, ""
    # A dependency may have broken the older of the two before the newer came out.
    older = min(pair, key=lambda name: walk.uploaded(name, pair[name]) or day)
    then = walk.day({older: pair[older]}) or day
    for earlier in (then + step for step in _DELAYS if then + step < day + delay):
        if not isinstance(alone := workshop.close({older: pair[older]}, earlier), Refutation):
            yield *_close(walk, workshop, pair, day + delay, alone), older
            return


def _close(
    walk: Walk, workshop: Workshop, pair: Pins, day: datetime | None, prefer: Pins | None = None
) -> tuple[Pins | Refutation | None, datetime | None]:
    def order(name: str) -> list[Version]:
        versions = walk.versions(name)
        known = [v for v in versions if not day or (walk.uploaded(name, v) or day) <= day]
        known.sort(key=lambda version: version != (prefer or {}).get(name))
        return known + [version for version in reversed(versions) if version not in known]

    for pins in islice(walk.completions(pair, order), _MOST_COMPLETIONS):
        until = day and max(day, walk.day(pins) or day)
        if not isinstance(environment := workshop.close(pins, until, prefer), Refutation):
            return environment, until
        if isinstance(alone := workshop.close(pair, until), Refutation):
            return alone, until
    return None, day


class Schedule:
    """Boundaries first, one generation at a time.

    Each series of the rows (0.25.*) has a *lead*: its newest surviving cell. Leads come first,
    then cells halfway between a pass and a failure, then the corners and the edges of what
    survives. Other cells get only the time that the leads still to come won't need.
    """

    def __init__(self, rows: Sequence[Version], generations: Mapping[Spot, Hashable]) -> None:
        """`generations` has the surviving cells. Those of one generation share large wheels."""
        self._rows, self._generations = rows, dict(sorted(generations.items()))
        self._verdicts: dict[Spot, Verdict] = {}
        self._ranks = self._rank()

    @property
    def pending(self) -> list[Spot]:
        return [spot for spot in self._generations if spot not in self._verdicts]

    @property
    def leads(self) -> list[Spot]:
        """Those that are still to be run."""
        return [spot for spot in self.pending if self._ranks[spot] == _LEAD]

    def record(self, spot: Spot, verdict: Verdict | None) -> None:
        """None for a cell that turned out not to be installable."""
        if verdict is None:
            del self._generations[spot]
            self._ranks = self._rank()
        else:
            self._verdicts[spot] = verdict

    def turns(self, left: Callable[[], float], cost: float, width: int = 1) -> Iterator[list[Spot]]:
        """Up to `width` cells at a time. Record them before asking for more.

        `left` gives the seconds that remain, and `cost` is a first guess at a cell's.
        """
        while left() > 0 and self.pending:
            later = list(dict.fromkeys(self._generations[spot] for spot in self.pending))
            while later:
                generation, stop = later.pop(0), None
                while left() > 0 and (best := self._ordered(generation)[:width]):
                    if leads := [spot for spot in best if self._ranks[spot] == _LEAD]:
                        best = leads
                    else:
                        if stop is None:
                            stop = left() - self._share(generation, later, left(), cost)
                        if left() <= stop:
                            break
                    before = left()
                    yield best
                    cost = max(cost, (before - left()) / len(best))

    def _share(self, own: Hashable, later: Sequence[Hashable], left: float, cost: float) -> float:
        waiting = [self._generations[spot] for spot in self.pending]
        spare = left - cost * sum(self._generations[spot] in later for spot in self.leads)
        return spare * waiting.count(own) / sum(g == own or g in later for g in waiting)

    def _ordered(self, generation: Hashable) -> list[Spot]:
        between = set(self._between())
        return sorted(
            (spot for spot in self.pending if self._generations[spot] == generation),
            key=lambda spot: min(self._ranks[spot], _BETWEEN if spot in between else _INSIDE),
        )

    def _between(self) -> Iterator[Spot]:
        lines: defaultdict[tuple[int, int], list[Spot]] = defaultdict(list)
        for spot in self._generations:
            lines[0, spot[0]].append(spot)
            lines[1, spot[1]].append(spot)
        judged = (Verdict.PASS, Verdict.FAIL)
        for line in lines.values():
            marks = [(at, self._verdicts.get(spot)) for at, spot in enumerate(line)]
            for (low, one), (high, other) in pairwise(m for m in marks if m[1] in judged):
                gap = [spot for spot in line[low + 1 : high] if spot not in self._verdicts]
                if one is not other and gap:
                    yield gap[len(gap) // 2]

    def _rank(self) -> dict[Spot, int]:
        ranks, series = {}, set()
        for (row, column), generation in self._generations.items():
            sides = [(row - 1, column), (row + 1, column)], [(row, column - 1), (row, column + 1)]
            open_ways = sum(
                any(self._generations.get(spot, self) != generation for spot in side)
                for side in sides
            )
            own = self._rows[row].major, self._rows[row].minor
            ranks[row, column] = (_INSIDE, _EDGE, _CORNER)[open_ways] if own in series else _LEAD
            series.add(own)
        return ranks
