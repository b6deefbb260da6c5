"""Short names for environments, for the progress display."""

from collections.abc import Callable, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.model.pins import Pins, spell
from knowngood.model.wording import first_few

_MOST_PINS = 3


def stack_label(names: Sequence[str], first_seen: dict[str, Pins], pins: Pins) -> str:
    """The stack's pins, and what differs from the first environment that had the same.

    The first that differs from it widely gets a name too, since a hunt goes on to vary both.
    """
    label = spell({name: pins[name] for name in names if name in pins})
    first = first_seen.setdefault(label, pins)
    moved = _moved(pins, first)
    if len(moved) > _MOST_PINS:
        older = sum(version < first.get(name, version) for name, version in moved.items())
        other = f"{label}, with {'older' if 2 * older > len(moved) else 'newer'} dependencies"
        if len(nearer := _moved(pins, first_seen.setdefault(other, pins))) < len(moved):
            label, moved = other, nearer
    shown = first_few([f"{name} {version}" for name, version in moved.items()], _MOST_PINS)
    return ", ".join(filter(None, (label, shown)))


def hunt_label(
    pins: Pins, good: Pins, bad: Pins, requirements: Callable[[str, Version], Sequence[Requirement]]
) -> str:
    """The nearer end, and what differs from it."""
    name, end = min(("good", good), ("bad", bad), key=lambda pair: len(_moved(pins, pair[1])))
    moved = _moved(pins, end)
    if not moved:
        gone = ", ".join(sorted(end.keys() - pins.keys()))
        return f"the {name} end{f' without {gone}' if gone else ''}"
    # The pin that was moved on purpose comes first: it is at neither end's version, or none of the
    # others requires it.
    required = {needed.name for pin in moved.items() for needed in requirements(*pin)}
    order = sorted(moved, key=lambda n: (moved[n] in (good.get(n), bad.get(n)), n in required))
    shown = [f"{name} {moved[name]}" for name in order]
    return f"the {name} end with {first_few(shown, _MOST_PINS)}"


def _moved(pins: Pins, start: Pins) -> Pins:
    return {name: version for name, version in pins.items() if start.get(name) != version}
