"""What a search may ask of the world around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins, Release


class Catalog(Protocol):
    def releases(self, name: str) -> Sequence[Release]:
        """Oldest first. Empty for a package that no source has."""

    def requirements(self, name: str, version: Version, extra: str = "") -> Sequence[Requirement]:
        """What a release declares for the target, with normalised names and overrides applied."""


class Trial(Protocol):
    def __call__(self, pins: Pins, attempt: int = 0) -> Outcome:
        """Run in exactly this environment. Each `attempt` is a run of its own."""


@dataclass(frozen=True, slots=True)
class Clues:
    """Free hints. They order the trials, and never decide a verdict."""

    scores: Mapping[str, float] = field(default_factory=dict)
    first_bad: Mapping[str, Version] = field(default_factory=dict)
    """Where wheel contents suggest that a package's boundary lies."""

    def rank(self, names: Sequence[str]) -> list[str]:
        return sorted(names, key=lambda name: (-self.scores.get(name, 0), name))


class Detective(Protocol):
    def __call__(self, good: Pins, bad: Pins, failure: Outcome) -> Clues: ...


def no_clues(good: Pins, bad: Pins, failure: Outcome) -> Clues:
    return Clues()


def release_of(catalog: Catalog, name: str, version: Version) -> Release | None:
    return next((r for r in catalog.releases(name) if r.version == version), None)
