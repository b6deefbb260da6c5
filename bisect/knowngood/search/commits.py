"""Bisect a repository's history, from the merge base of two releases to the bad one.

One line of parents and children is bisected at a time. Where it ends at a merge, the search goes
on in the branch that was merged. A commit is singled out only if it fails and its parent passes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias

from knowngood.search.boundary import Side, midpoints

Test: TypeAlias = Callable[[str], Side]
"""It is asked about one commit more than once, so it should remember."""

_MOST_SKIPPED = 24
"""On one line."""


class HistoryView(Protocol):
    def parents(self, commit: str) -> Sequence[str]: ...

    def merge_base(self, one: str, other: str) -> str | None: ...

    def line(self, start: str, end: str) -> Sequence[str]:
        """From `start` to its descendant `end`, each commit a parent of the next."""

    def between(self, start: str, end: str) -> Sequence[str]:
        """All that `end` has and `start` lacks, parents first."""


@dataclass(frozen=True, slots=True)
class CommitBoundary:
    passes: str | None
    """None where no commit on the way passed."""
    fails: str
    suspects: Sequence[str]
    """The first bad commit is one of these. The last is `fails`."""


def first_bad_commit(history: HistoryView, base: str, bad: str, test: Test) -> CommitBoundary:
    """`bad` is known to fail, and `base` is an ancestor of it."""
    return _search(history, history.line(base, bad), test)


def _search(history: HistoryView, line: Sequence[str], test: Test) -> CommitBoundary:
    low, high = _bisect(line, test)
    if low is None:
        return CommitBoundary(None, line[high], history.between(line[0], line[high]))
    passes, fails = line[low], line[high]
    if high - low > 1:
        return CommitBoundary(passes, fails, history.between(passes, fails))
    for parent in history.parents(fails):
        if test(parent) is Side.GOOD:
            continue
        fork = history.merge_base(passes, parent)
        if fork and test(fork) is Side.BAD:
            continue  # The fault is older than the branch, and the merge brought it back.
        merged = history.between(passes, fails)
        if fork and (inner := _in_branch(history, fork, parent, fails, test)).passes:
            return replace(inner, suspects=[c for c in inner.suspects if c in merged])
        return CommitBoundary(passes, fails, merged)
    return CommitBoundary(passes, fails, [fails])


def _in_branch(history: HistoryView, fork: str, tip: str, merge: str, test: Test) -> CommitBoundary:
    line = history.line(fork, tip)
    return _search(history, line if test(tip) is Side.BAD else [*line, merge], test)


def _bisect(line: Sequence[str], test: Test) -> tuple[int | None, int]:
    """The positions of the last commit that passes, and of the first after it that fails.

    A stretch that can't be judged is often long, so its edges are bisected too. Only then are
    commits inside it tried.
    """
    sides = {0: test(line[0]), len(line) - 1: Side.BAD}
    while True:
        high = min(position for position, side in sides.items() if side is Side.BAD)
        low = max((p for p, side in sides.items() if side is Side.GOOD), default=None)
        inside = {p: side for p, side in sides.items() if (low or 0) <= p <= high}
        skipped = sum(side in (Side.SKIP, Side.OTHER) for side in inside.values())
        positions = midpoints(inside)
        if not positions and skipped < _MOST_SKIPPED:
            positions = midpoints({position: position for position in inside})
        if not positions:
            return low, high
        sides[positions[0]] = test(line[positions[0]])
