"""`--previous`: the lock before this one, and what has changed since."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from knowngood.inputs.states import read_state, saved_text
from knowngood.model.errors import BadInput
from knowngood.model.lock_header import CapComment, LockHeader, cap_comments
from knowngood.model.outcome import Refutation
from knowngood.model.pins import PackageList, Pins, differing
from knowngood.model.result import Change, Result


@dataclass(frozen=True, slots=True)
class Previous:
    pins: Pins
    header: LockHeader = field(default_factory=LockHeader)
    cap_comments: Mapping[str, CapComment] = field(default_factory=dict)

    def changes(self, pins: Pins) -> tuple[Change, ...]:
        return tuple(Change(n, self.pins.get(n), pins.get(n)) for n in differing(self.pins, pins))

    def caps(self, pins: Pins) -> dict[str, tuple[str, str]]:
        """Its caps on the pins that are unchanged, each as a requirement and its reason.

        An unchanged pin is not tried at a newer release, so this run can't find its cap again.
        """
        caps = {}
        for name, comment in self.cap_comments.items():
            if (version := pins.get(name)) and version == self.pins.get(name):
                sign = ">=" if comment.first_bad < version else "<="
                caps[name] = f"{name}{sign}{version.public}", comment.text
        return caps

    def newly_rejected(self, result: Result, names: tuple[str, ...]) -> list[Refutation]:
        """One reason for each rejected release that is newer than the previous lock."""
        found: dict[tuple[str, Version], Refutation] = {}
        newest = self.header.newest
        for why in result.rejected:
            for name in (name for name in names if name in why.pins):
                known = [newest.get(name), self.pins.get(name), result.pins.get(name)]
                if all(why.pins[name] > version for version in known if version):
                    found.setdefault((name, why.pins[name]), why)
        return list({id(why): why for why in found.values()}.values())


def read_previous(text: str) -> Previous:
    state = read_state(text)
    if not isinstance(state, PackageList):
        raise BadInput(f"--previous {text} is not a lock.", "Give an earlier constraints.txt.")
    pins = {pin.name: pin.version for pin in state.pins if pin.version}
    written = saved_text(text)
    return Previous(pins, LockHeader.parse(written), cap_comments(written))
