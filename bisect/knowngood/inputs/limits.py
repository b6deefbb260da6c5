"""A constraints file: a whole lock, or some ranges."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.host.projects import local_project
from knowngood.inputs.lists import parse_list
from knowngood.inputs.project_files import ProjectFiles, markers_of, python_for
from knowngood.inputs.requirements import named_file, read_requirements
from knowngood.inputs.text import read_text
from knowngood.model.cases import requiring, written
from knowngood.model.errors import BadInput
from knowngood.model.lock_header import LockHeader
from knowngood.model.origins import GitSource
from knowngood.model.outcome import Outcome
from knowngood.model.pins import ListedPin, Pins, exact_versions
from knowngood.model.result import Change, Finding
from knowngood.model.target import Target
from knowngood.resolve.listed import direct_requirements, wheel_address


@dataclass(frozen=True, slots=True)
class Limits:
    origin: str
    requirements: tuple[Requirement, ...]
    python: str | None
    whole: bool
    """It is a full lock of ours, so it names everything in the environment."""
    cases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each probe, the named cases that passed when the lock was made."""
    listed: tuple[ListedPin, ...] = ()
    """Its pins, with what it says about their files."""

    def with_cases_required(self, outcome: Outcome) -> Outcome:
        stated = set(self.cases.get(outcome.probe, ()))
        return requiring(outcome, {name for name in outcome.cases if written(name) in stated})

    @property
    def exact(self) -> Pins:
        return {
            canonicalize_name(requirement.name): version
            for requirement in self.requirements
            for version in exact_versions(requirement)
        }

    def differences(self, installed: Pins, target: Target) -> list[Change]:
        changes = []
        for requirement in filter(target.wants, self.requirements):
            name = canonicalize_name(requirement.name)
            file = named_file(requirement.url or "")
            locked, have = file[1] if file else self.exact.get(name), installed.get(name)
            if have is None:
                differs = self.whole
            elif file or (self.whole and locked):
                differs = have != locked
            else:
                differs = not requirement.specifier.contains(have, prereleases=True)
            if differs:
                changes.append(Change(name, locked, have))
        return changes

    def warning(self, changes: Sequence[Change]) -> Finding:
        listed = ", ".join(
            f"{c.name} is {c.after or 'missing'}{f' (locked: {c.before})' if c.before else ''}"
            for c in changes[:8]
        )
        more = f", and {len(changes) - 8} more in result.json" if len(changes) > 8 else ""
        cause = f"It differs from {self.origin}: {listed}{more}."
        fix = "The probes judged what is installed. To match the lock, install it again."
        return Finding(tuple(c.name for c in changes), None, "likely", cause, fix)


def _source_of(pin: ListedPin, folder: Path) -> str:
    """The address of its commit, or of its folder where that is here."""
    if source := GitSource.parse(pin.location or ""):
        return source.requirement
    project = local_project(pin.location or "", folder)
    return project.as_uri() if project else ""


def read_limits(path: Path, chosen_python: str | None = None) -> Limits:
    text = read_text(path)
    header = LockHeader.parse(text)
    python = header.python
    pins: tuple[ListedPin, ...] = ()
    try:
        given = read_requirements(path)
        requirements = tuple(dict.fromkeys((*given.asked, *given.limits)))
        with contextlib.suppress(BadInput):  # It may hold ranges.
            pins = parse_list(text, str(path)).pins if "--hash" in text or "git+" in text else ()
    except BadInput as refusal:
        read = partial(parse_list, text, str(path), project=ProjectFiles.on_disk(path.parent))
        try:
            listed = read()  # as `pip list` prints it, or a lock file
        except BadInput:
            raise refusal from None
        python = chosen_python or python or listed.python or python_for([listed.pythons])
        pins = read(markers_of(python)).pins
        built = {p.name: address for p in pins if (address := _source_of(p, path.parent))}
        indexed = [p for p in pins if p.version and not wheel_address(p) and p.name not in built]
        requirements = (
            *(Requirement(f"{p.name}=={p.version}") for p in indexed),
            *(Requirement(f"{name} @ {address}") for name, address in built.items()),
            *direct_requirements(pins),
        )
    return Limits(str(path), requirements, python, header.is_full_lock, header.cases, pins)
