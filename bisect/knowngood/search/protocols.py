"""What a search may ask of its caller."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, TypeAlias

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.model.outcome import Outcome, Refutation
from knowngood.model.pins import Pins, Release


class CatalogView(Protocol):
    def releases(self, name: str) -> Sequence[Release]:
        """Oldest first. Empty for a package that no source has."""

    def requirements(self, name: str, version: Version, extra: str = "") -> Sequence[Requirement]:
        """What a release declares for the target, with normalised names and overrides applied."""


class Resolve(Protocol):
    def __call__(
        self,
        pins: Pins,
        /,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[Requirement] = (),
    ) -> Pins | Refutation:
        """The whole environment around some of the stack's pins, or why there is none."""


class Trial(Protocol):
    def __call__(self, pins: Pins, /, probe: str | None = None, attempt: int = 0) -> Outcome:
        """Run one probe in exactly this environment, or all up to the first that doesn't pass.

        Each `attempt` is a run of its own.
        """


class Expect(Protocol):
    def __call__(
        self, pins: Pins, /, probe: str | None = None, attempt: int = 0
    ) -> Callable[[], None]:
        """This trial is likely to be asked for after the next, and may run beside it.

        Returns what to call once it is no longer likely.
        """


@dataclass(frozen=True, slots=True)
class Clues:
    """Hints that cost no trial. They order the trials, and never decide a verdict."""

    scores: Mapping[str, float] = field(default_factory=dict)
    first_bad: Mapping[str, Version] = field(default_factory=dict)
    """Where wheel contents suggest that a package's boundary lies."""

    def rank(self, names: Sequence[str]) -> list[str]:
        return sorted(names, key=lambda name: (-self.scores.get(name, 0), name))


FindClues: TypeAlias = Callable[[Pins, Pins, Outcome], Clues]
"""Given a passing environment, a failing one, and its failure."""


def no_clues(good: Pins, bad: Pins, failure: Outcome) -> Clues:
    return Clues()


def suspecting(find_clues: FindClues, first_bad: Pins) -> FindClues:
    """With the boundaries that were found elsewhere put first."""

    def find(good: Pins, bad: Pins, failure: Outcome) -> Clues:
        clues = find_clues(good, bad, failure)
        top = max(clues.scores.values(), default=0) + 1
        likely = {n: v for n, v in first_bad.items() if n in good and good[n] < v <= bad.get(n, v)}
        return Clues({**clues.scores, **dict.fromkeys(likely, top)}, {**clues.first_bad, **likely})

    return find


def release_of(catalog: CatalogView, name: str, version: Version) -> Release | None:
    return next((r for r in catalog.releases(name) if r.version == version), None)


def is_offered(release: Release) -> bool:
    """Whether an installer would choose it unasked: a final release with a wheel, not yanked."""
    return bool(release.wheel) and not release.yanked and not release.version.is_prerelease
