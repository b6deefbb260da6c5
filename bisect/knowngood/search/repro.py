"""The fewest pins, or parts of a trigger, with which a repro still shows its failure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from knowngood.model.pins import Pins

T = TypeVar("T")

CHEAP_SECONDS = 10
"""A slower probe keeps the first set of pins that works."""
SHRINKING_SECONDS = 30
"""No further try to drop pins starts this long after the first repro did."""
_MOST_TRIES = 16


@dataclass(frozen=True, slots=True)
class ReproPins:
    names: tuple[str, ...]
    forced: bool = False
    """Whether they override what packages declare, as they must if the environment breaks that."""


def fewest_pins(
    core: Sequence[str],
    fails: Pins,
    passes: Pins,
    used: Sequence[str],
    roots: Callable[[Pins], Sequence[str]],
    resolve: Callable[[Sequence[str]], Pins | None],
    reproduces: Callable[[ReproPins], bool],
    may_shrink: Callable[[], bool],
    ran: Sequence[str] = (),
) -> ReproPins:
    """If no set reproduces it, the largest.

    `core` always stays, `used` is what the probe imports, and `roots` gives the packages that no
    other requires. Those that the failure `ran` through are not worth a try without them.
    `resolve` gives the environment that these names lead to, at their failing versions.
    `may_shrink` is asked before each try to drop pins from a set that works.
    """
    for candidate in _candidates(core, fails, passes, used, roots, resolve):
        if reproduces(candidate):
            return _shrunk(candidate, (*core, *ran), lambda less: may_shrink() and reproduces(less))
    return candidate


def _candidates(
    core: Sequence[str],
    fails: Pins,
    passes: Pins,
    used: Sequence[str],
    roots: Callable[[Pins], Sequence[str]],
    resolve: Callable[[Sequence[str]], Pins | None],
) -> Iterator[ReproPins]:
    """What the probe imports; then whatever else rebuilds the environment; then all of it."""
    names = list(dict.fromkeys([*used, *core]))
    whole = resolve(names)
    for name in [n for n in reversed(names) if n not in core]:
        if whole and resolve(fewer := [n for n in names if n != name]) == whole:
            names = fewer
    yield ReproPins(tuple(names))
    names = list(dict.fromkeys([*names, *roots(fails)]))
    for _ in range(3):
        resolved = resolve(names) or {}
        names += [n for n in fails if resolved.get(n) != fails[n] and n not in names]
    yield ReproPins(tuple(names))
    yield ReproPins(tuple(dict.fromkeys([*names, *fails, *passes])), forced=True)


def _shrunk(
    pins: ReproPins, core: Sequence[str], reproduces: Callable[[ReproPins], bool]
) -> ReproPins:
    def having(spare: Sequence[str]) -> ReproPins:
        return replace(pins, names=tuple(n for n in pins.names if n in core or n in spare))

    spare = [name for name in pins.names if name not in core]
    return having(fewest(spare, lambda rest: reproduces(having(rest)))[0])


def fewest(items: Sequence[T], enough: Callable[[Sequence[T]], bool]) -> tuple[tuple[T, ...], bool]:
    """Drop ever smaller slices, for as long as the rest is enough. The first slice is all of them.

    Also whether each item that stays was tried: the tries are limited.
    """
    kept, size = tuple(items), len(items)
    refused: set[tuple[T, ...]] = set()
    tries = 0
    while size:
        start = 0
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if rest not in refused:
                if tries == _MOST_TRIES:
                    return kept, False
                tries += 1
                if enough(rest):
                    kept = rest
                    continue
            refused.add(rest)
            start += size
        size = 0 if size == 1 else min((size + 1) // 2, len(kept))
    return kept, True
