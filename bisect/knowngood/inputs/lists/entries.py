"""The pins that a reader has found so far, under the rules that every format shares."""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.inputs.project_files import ProjectFiles
from knowngood.inputs.requirements import absolute, named_file
from knowngood.inputs.tables import bad_line, quote
from knowngood.model.errors import BadInput
from knowngood.model.origins import public_address
from knowngood.model.pins import ListedPin, Locked, PackageList, ProjectPythons
from knowngood.model.redact import without_credentials
from knowngood.model.wording import first_few

OTHER_TARGET = "left out, as they are for another platform or Python"
_NAMES_IN_A_NOTE = 40


def sha256_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"sha256:([0-9a-f]{64})", text.lower()))


class Entries:
    def __init__(
        self, origin: str, markers: Mapping[str, str] | None, project: ProjectFiles | None = None
    ) -> None:
        self.origin, self.project = origin, project or ProjectFiles(Path(), lambda name: "")
        self.pythons = ProjectPythons()
        self.markers = dict(markers or {})
        self.python: str | None = None
        self.partial = False
        self.pins: dict[str, ListedPin] = {}
        self._lines: dict[str, int] = {}
        self._notes: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def error(self, line: int | None, cause: str, next_step: str) -> BadInput:
        return bad_line(self.origin, line, cause, next_step)

    def note(self, what: str, subject: str) -> None:
        """Tell the user. Subjects with the same `what` share one note."""
        self._notes[what][without_credentials(subject)] = None

    def has(self, name: str) -> bool:
        return canonicalize_name(name) in self.pins

    def set_python(self, python: str) -> None:
        if found := re.match(r"[23]\.\d{1,2}\b", python):
            self.python = self.python or found[0]

    def holds(self, marker: str | None, line: int, **chosen: str | Set[str]) -> bool:
        if not marker:
            return True
        try:
            return Marker(marker).evaluate({**self.markers, "extra": "", **chosen})
        except (ValueError, KeyError, RecursionError):
            raise self.error(
                line, f"the marker {quote(marker)} can't be read.", "Correct or remove it."
            ) from None

    def add(
        self,
        line: int,
        name: str,
        version: str | None,
        location: str | None = None,
        editable: bool = False,
        locked: Locked | None = None,
    ) -> None:
        try:
            name = canonicalize_name(name.strip(), validate=True)
        except ValueError:
            raise self.error(
                line, f"{quote(name)} is not a package name.", "Correct or remove that line."
            ) from None
        named = named_file(location) if location and version is None else None
        if version is None and not location:
            raise self.error(line, f"{name} has no version.", f"Pin it, as in {name}==1.0.")
        try:
            exact = Version(version) if version is not None else None
        except ValueError:
            raise self.error(
                line,
                f"{name}'s version, {quote(version or '')}, can't be read.",
                "Correct or remove that line.",
            ) from None
        if named and named[0] == name:
            exact = named[1]
        location = location and public_address(location)
        self._keep(line, ListedPin(name, exact, location, editable, locked or Locked()))

    def locked(self, package: Mapping[str, Any], index: str = "") -> Locked:
        """From a package's table in uv.lock, pylock.toml, poetry.lock or pdm.lock."""
        files = [*package.get("wheels", ()), *package.get("files", ()), package.get("sdist", {})]
        index = index and absolute(index, self.project.folder)
        hashes, wheels = set[str | None](), []
        for file in files:
            stated = sha256_in(file.get("hash", "")) or {file.get("hashes", {}).get("sha256")}
            hashes |= stated
            # uv.lock gives a path from its index, and pylock.toml from its own folder.
            address = file.get("url") or ("hashes" in file and file.get("path")) or ""
            if address.partition("?")[0].endswith(".whl"):
                wheels.append((absolute(address, self.project.folder), next(iter(stated))))
        return Locked(index, frozenset(filter(None, hashes)), tuple(wheels))

    def _keep(self, line: int, pin: ListedPin) -> None:
        held = self.pins.setdefault(pin.name, pin)
        first = self._lines.setdefault(pin.name, line)
        if held.version != pin.version or (not pin.version and held.location != pin.location):
            raise self.error(
                line,
                f"{pin.name} is {pin.version or pin.location} here, "
                f"but {held.version or held.location} on line {first}.",
                "Keep one. If the file holds two lists, save each in its own file.",
            )
        if pin.location:
            self.pins[pin.name] = pin

    def finish(self) -> PackageList:
        notes = []
        for what, found in self._notes.items():
            # A package of which another version was taken has not been left out.
            subjects = [s for s in found if what != OTHER_TARGET or not self.has(s)]
            if subjects:
                notes.append(f"{self.origin}: {what}: {first_few(subjects, _NAMES_IN_A_NOTE)}.")
        if not self.pins:
            raise BadInput(
                " ".join([f"{self.origin} holds no pins.", *notes]),
                "Give the output of pip freeze, pip list or conda list, or a lock file.",
            )
        return PackageList(
            tuple(self.pins.values()), self.python, self.partial, tuple(notes), self.pythons
        )
