"""The boundary search: where along a row of candidates does an answer change?

It works on positions, so the candidates can be releases, days, commits or suspects. `gallop`
finds a gap that holds a change, and `midpoints` halves such gaps. The searches here differ only
in what they may assume:

- `first_change`: the answer changes once, probably near the start.
- `survey`: it may change many times, and several positions can be asked at once.
- `Bisection`: both ends are known, some candidates can't be judged, and some steps are likelier.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import accumulate, groupby, pairwise
from typing import Generic, TypeVar

from knowngood.model.outcome import Outcome, Verdict

T = TypeVar("T")


def gallop(start: int, stop: int | None = None) -> Iterator[int]:
    """Positions past `start`, in strides of 1, 2, 4... The last is `stop - 1`."""
    position, stride = start, 1
    while stop is None or position < stop - 1:
        position += stride
        stride *= 2
        yield position if stop is None else min(position, stop - 1)


def midpoints(answers: Mapping[int, object]) -> list[int]:
    """Where to ask next: the middle of each gap whose two ends disagree, widest gap first."""
    gaps = [
        (low, high)
        for low, high in pairwise(sorted(answers))
        if high - low > 1 and answers[low] != answers[high]
    ]
    gaps.sort(key=lambda gap: gap[0] - gap[1])
    return [(low + high) // 2 for low, high in gaps]


def gallop_anew(start: int, landing: Callable[[int], int | None]) -> Iterator[int]:
    """As `gallop`, until `landing` has an answer for a position: that one or a later one.

    It takes that position's place, and the strides start again from it.
    """
    for position in gallop(start):
        if (instead := landing(position)) is not None:
            yield instead
            yield from gallop(instead)
        yield position


def first_change(
    start: int,
    same: Callable[[int], bool],
    stop: int | None = None,
    strides: Iterable[int] | None = None,
) -> int:
    """The first position past `start` at which `same` is false, or `stop` if there is none.

    `strides` gives the positions to ask until one is, in place of a plain gallop.
    """
    answers = {start: True}
    for position in strides or gallop(start, stop):
        answers[position] = same(position)
        if not answers[position]:
            break
    while middle := midpoints(answers):
        answers[middle[0]] = same(middle[0])
    return 1 + max(position for position in answers if answers[position])


def survey(
    count: int, ask: Callable[[list[int]], list[T]], first: Iterable[int], most: int = 200
) -> list[T]:
    """An answer for each position, without asking them all. `first` and both ends are asked.

    Every boundary between two of those that disagree is exact. Between two that agree, the rest
    are taken to agree too.
    """
    known: dict[int, T] = {}
    wanted = sorted({0, count - 1, *first}) if count else []
    while wanted:
        known.update(zip(wanted, ask(wanted), strict=True))
        wanted = sorted(midpoints(known)) if len(known) < most else []
    answers: list[T] = []
    for position in range(count):
        answers.append(known[position] if position in known else answers[-1])
    return answers


def spread(count: int, samples: int) -> set[int]:
    """Evenly spaced positions, both ends included."""
    if count <= samples:
        return set(range(count))
    return {round(n * (count - 1) / (samples - 1)) for n in range(samples)}


def runs(flags: Sequence[bool]) -> list[range]:
    """The stretches of positions that are true."""
    groups = (list(g) for flag, g in groupby(range(len(flags)), flags.__getitem__) if flag)
    return [range(group[0], group[-1] + 1) for group in groups]


class Side(Enum):
    """Which side of the boundary a candidate is on."""

    GOOD = auto()
    BAD = auto()
    OTHER = auto()
    """It fails, but not in the way that is being bisected. Never counted as good."""
    SKIP = auto()
    """It can't be installed or judged."""

    @classmethod
    def of(cls, outcome: Outcome) -> "Side":
        """Where any failure counts."""
        return {Verdict.PASS: cls.GOOD, Verdict.FAIL: cls.BAD}.get(outcome.verdict, cls.SKIP)


class Bisection(Generic[T]):
    """`candidates` run from the good end to the bad end, which is known to be bad.

    `weights` says, for each pair of neighbours, how likely it is to be the boundary. A gap is
    halved by weight. Without them, all are alike.
    """

    def __init__(
        self, candidates: Sequence[T], test: Callable[[T], Side], weights: Sequence[float] = ()
    ) -> None:
        self._candidates, self._test = candidates, test
        self._sides = {len(candidates) - 1: Side.BAD}
        self._weight_before = [0.0, *accumulate(weights or [1.0] * len(candidates))]

    def boundary(self) -> tuple[T | None, T]:
        """The last good candidate (None if none is), and the first after it that fails at all."""
        while (position := self._next()) is not None:
            self.test(position)
        low, high = self._bounds()
        if self._sides[low] is not Side.GOOD:
            return None, self._candidates[high]
        failing = min(i for i, side in self._sides.items() if i > low and side is not Side.SKIP)
        return self._candidates[low], self._candidates[failing]

    def first_like_bad_end(self) -> T:
        """The first candidate past the boundary that was seen to fail as the bad end does."""
        return self._candidates[self._bounds()[1]]

    def test(self, position: int) -> Side:
        """A good candidate past the boundary moves it: call `boundary` again."""
        self._sides[position] = self._test(self._candidates[position])
        return self._sides[position]

    def untested_past_boundary(self) -> list[int]:
        later = range(self._bounds()[0] + 1, len(self._candidates))
        return [position for position in later if position not in self._sides]

    def _bounds(self) -> tuple[int, int]:
        low = max((i for i, side in self._sides.items() if side is Side.GOOD), default=0)
        return low, min(i for i, side in self._sides.items() if side is Side.BAD and i >= low)

    def _next(self) -> int | None:
        """Other failures split the gap: the parts after and before them are searched in turn."""
        low, high = self._bounds()
        others = [i for i, side in self._sides.items() if side is Side.OTHER and low < i < high]
        for start, end in [(max(others), high), (low, min(others))] if others else [(low, high)]:
            middle = (self._weight_before[start] + self._weight_before[end]) / 2
            if untested := [i for i in range(end - 1, start, -1) if i not in self._sides]:
                return min(untested, key=lambda i: abs(self._weight_before[i] - middle))
        return None if low in self._sides else low
