"""What a hunt's last screen says of the interpreter."""

from packaging.version import Version

from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.model.wording import first_few


def innocent(python: Version) -> str:
    return f"The interpreter need not be held back: the lock passes on Python {python}."


def stays_on(python: Version) -> str:
    return f"The lock is for Python {python}: install it in an environment of that Python."


def why_it_stays(
    python: Version, after: Version, moved: Pins, blamed: bool, beside_others: bool = False
) -> str:
    if blamed:
        held = " That was seen with the other culprits held back." * beside_others
        return f"The same releases pass on Python {python}, and fail on Python {after}.{held}"
    return (
        f"The lock is for Python {python}. It can't be had on Python {after}{_unless(moved)}, "
        "so the interpreter may have a fault of its own as well."
    )


def unproved(python: Version, after: Version, moved: Pins, failure: Outcome | None) -> str:
    said = f"Inconclusive: the bad end passes as Python {python} can install it"
    if failure is None:
        return f"{said}, and those packages can't be installed on Python {after}."
    changed = f", where it takes {_spelled(moved)}" if moved else ""
    return f"{said}, and not on Python {after}{changed}: {failure.error}"


def _unless(moved: Pins) -> str:
    return f", which takes {_spelled(moved)} and fails" if moved else ""


def _spelled(pins: Pins) -> str:
    return first_few([f"{name} {version}" for name, version in pins.items()], 4)
