"""The interpreter as a suspect: from a good end on one Python to a bad end on another.

Old pins often can't be installed on the new Python, nor new ones on the old, so the interpreter
can't be moved alone as a package can. Instead, a passing environment is *carried* from Python to
Python, keeping each version that can be installed there.

1. If the good end passes on the bad end's Python, only packages are at fault.
2. Otherwise it is carried as far as it passes. There its packages are brought as near to the bad
   end's as that Python allows, with the culprits held back, and step 2 is repeated.
3. Once it reaches the bad end's Python, only packages are at fault. If it stops short, the lock
   stays on that Python, and the next is blamed if the very same versions pass here and fail there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from knowngood.model.culprit import PYTHON, Culprit
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins
from knowngood.search.boundary import first_change


class Interpreters(Protocol):
    def judge(self, python: Version, pins: Pins) -> Outcome: ...

    def carry(self, pins: Pins, source: Version, target: Version) -> Pins | None:
        """The nearest environment that `target` can install."""

    def mend(self, python: Version, good: Pins, bad: Pins) -> Pins | None:
        """`bad` with its culprits held back, without the reruns that blame would need."""


@dataclass(frozen=True, slots=True)
class Crossing:
    """Two ends on one Python, between which only packages differ."""

    python: Version
    good: Pins
    bad: Pins
    """The bad end itself, or on another Python the nearest to it. There it may pass."""


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why an environment that passes can't go on to the next Python."""

    python: Version
    moved: Pins
    """The versions that have to change there."""
    failure: Outcome | None
    """None where nothing could be installed."""
    culprit: Culprit | None = None
    """The interpreter, where it is proved to be at fault."""


def cross(pythons: Sequence[Version], on: Interpreters, good: Pins, bad: Pins) -> Crossing:
    """`pythons` runs from the good end's to the bad end's."""
    here, last = 0, len(pythons) - 1

    def carried(pins: Pins, place: int) -> Pins | None:
        """If it passes there."""
        there = on.carry(pins, pythons[here], pythons[place])
        return there if there is not None and on.judge(pythons[place], there).passed else None

    def furthest(pins: Pins) -> int:
        """Sought backwards: the Python before the bad end's is the likeliest."""
        return last - first_change(0, lambda n: carried(pins, last - n) is None, last - here)

    while (arrived := carried(good, last)) is None:
        if (further := furthest(good)) != here and (moved := carried(good, further)) is not None:
            here, good = further, moved  # One hunt there does the work of one on each Python.
        python = pythons[here]
        nearest = on.carry(bad, pythons[last], python)
        if nearest is None or on.judge(python, nearest).verdict is Verdict.UNJUDGED:
            nearest = good
        mended = nearest if on.judge(python, nearest).passed else on.mend(python, good, nearest)
        if mended is None:
            return Crossing(python, good, nearest)
        if (arrived := carried(mended, last)) is not None:
            break
        if (further := furthest(mended)) == here or (moved := carried(mended, further)) is None:
            return Crossing(python, good, nearest)
        here, good = further, moved
    return Crossing(pythons[last], arrived, bad)


def obstacle(on: Interpreters, python: Version, after: Version, lock: Pins) -> Obstacle:
    """What stops `lock`, which passes on `python`, from passing on the Python `after` it."""
    there = on.carry(lock, python, after)
    if there is None:
        return Obstacle(after, {}, None)
    moved, failure = _moved(lock, there), on.judge(after, there)
    same = on.carry(there, after, python) if moved else lock
    if failure.verdict is not Verdict.FAIL or same is None or _moved(same, there):
        return Obstacle(after, moved, failure)
    if not on.judge(python, same).passed:
        return Obstacle(after, moved, failure)
    # Markers and `venv` give each Python some packages of its own.
    gone = {name: version for name, version in same.items() if name not in there}
    choices = [*({name: version} for name, version in gone.items()), gone] if gone else []
    mends = next((more for more in choices if on.judge(after, {**there, **more}).passed), {})
    culprit = Culprit(PYTHON, python, after, same, there, failure, vanished=mends)
    return Obstacle(after, moved, failure, culprit)


def _moved(before: Pins, after: Pins) -> Pins:
    return {
        name: version for name, version in after.items() if before.get(name, version) != version
    }
