"""Bisection over one package's releases, with gaps, other failures and flips."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import accumulate, pairwise

from packaging.version import Version

_SHARES = (0.6, 0.3, 0.1)
"""How likely a break is to come with a major, a minor or a patch release."""
_HINTED = 3.0
_WINDOW_CHECKS = 2


class Mark(Enum):
    GOOD = auto()
    BAD = auto()
    OTHER = auto()
    """It fails, but not in the way that we are hunting. Never counted as good."""
    GAP = auto()
    """It can't be installed or judged."""


class Bisection:
    """`versions` runs from the good end's to the bad end's, which is known to be bad."""

    def __init__(
        self, versions: Sequence[Version], look: Callable[[Version], Mark], hint: Version | None
    ) -> None:
        self._versions, self._look = versions, look
        self._marks = {len(versions) - 1: Mark.BAD}
        self._position = [0.0, *accumulate(_weights(versions, hint))]

    def boundary(self) -> tuple[Version | None, Version]:
        """The last good release (None if none is), and the first bad one after it."""
        while (index := self._next()) is not None:
            self._marks[index] = self._look(self._versions[index])
        low, high = self._bounds()
        good = self._marks.get(low) is Mark.GOOD
        return self._versions[low] if good else None, self._versions[high]

    def finds_window(self) -> bool:
        """Look past the boundary where a break is most often undone: at the ends of series."""
        versions = self._versions
        ends = [
            index
            for index in range(self._bounds()[0] + 1, len(versions) - 1)
            if index not in self._marks and _step(versions[index], versions[index + 1]) < 2
        ]
        for index in dict.fromkeys(ends[:1] + ends[len(ends) // 2 :][: _WINDOW_CHECKS - 1]):
            self._marks[index] = self._look(versions[index])
            if self._marks[index] is Mark.GOOD:
                return True
        return False

    def _bounds(self) -> tuple[int, int]:
        low = max((i for i, mark in self._marks.items() if mark is Mark.GOOD), default=0)
        return low, min(i for i, mark in self._marks.items() if mark is Mark.BAD and i >= low)

    def _next(self) -> int | None:
        low, high = self._bounds()
        others = [i for i, mark in self._marks.items() if mark is Mark.OTHER and low < i < high]
        for start, end in [(max(others), high), (low, min(others))] if others else [(low, high)]:
            middle = (self._position[start] + self._position[end]) / 2
            if unseen := [i for i in range(end - 1, start, -1) if i not in self._marks]:
                return min(unseen, key=lambda i: abs(self._position[i] - middle))
        return None if low in self._marks else low


def _step(one: Version, other: Version) -> int:
    """0 for a major step, 1 for a minor one, 2 for less."""
    return 0 if one.major != other.major else 1 if one.minor != other.minor else 2


def _weights(versions: Sequence[Version], hint: Version | None) -> list[float]:
    """For each pair of neighbours, how likely it is to be the boundary."""
    steps = [_step(*pair) for pair in pairwise(versions)]
    counts = Counter(steps)
    return [
        # The even share keeps the worst case near that of a plain bisection.
        _SHARES[step] / counts[step] + 0.1 / len(steps) + (_HINTED if version == hint else 0)
        for step, version in zip(steps, versions[1:], strict=True)
    ]
