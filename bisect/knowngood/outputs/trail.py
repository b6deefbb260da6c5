"""The wording of what a hunt knows before its end."""

from collections.abc import Iterator, Sequence

from knowngood.model.culprit import Culprit
from knowngood.model.trail import Trail
from knowngood.model.wording import first_few

_MOST_SUSPECTS = 12


def proof_line(culprits: Sequence[Culprit]) -> str:
    return (
        f"Found {_boundaries(culprits)}. The bad end passes without that; reruns will confirm it."
    )


def so_far(trail: Trail) -> Iterator[str]:
    if trail.confirmed:
        yield f"Proved, and confirmed by reruns: {_boundaries(trail.culprits)}."
    elif trail.proved:
        yield f"Proved, but not yet confirmed by reruns: {_boundaries(trail.culprits)}."
    elif trail.culprits:
        yield f"Breaks it, but not yet proved in the bad end: {_boundaries(trail.culprits)}."
    if trail.between:
        name, good, bad = trail.between
        yield f"Suspect: {name}, after {good} and up to {bad}."
    elif trail.suspects:
        yield f"Suspects left, likeliest first: {first_few(trail.suspects, _MOST_SUSPECTS)}."


def _boundaries(culprits: Sequence[Culprit]) -> str:
    return " and ".join(
        c.change if c.presence else f"{c.change} (last good: {c.last_good})" for c in culprits
    )
