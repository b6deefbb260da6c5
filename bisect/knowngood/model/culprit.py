"""A release that broke something, with the trials that prove it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.model.commit import Commit
from knowngood.model.metric import Step
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins

PYTHON = "python"
"""The name of the interpreter as a culprit. It is never among an environment's pins."""


@dataclass(frozen=True, slots=True)
class Culprit:
    name: str
    last_good: Version
    first_bad: Version
    passes: Pins
    """The whole environment on the good side of the boundary."""
    fails: Pins
    """The whole environment on the bad side."""
    failure: Outcome
    """What happened in `fails`."""
    skipped: tuple[Version, ...] = ()
    moves_with: tuple[str, ...] = ()
    only_with: tuple[str, ...] = ()
    apart: bool = True
    """False where the two sides differ in other pins too, and no trial could tell them from it."""
    vanished: Mapping[str, Version] = field(default_factory=dict)
    """Packages that it stopped requiring. A trial showed that adding them fixes the failure."""
    cap: Version | None = None
    """The newest release that is verified to work in place of the bad state's. None where the
    lock didn't need to hold this package back."""
    capped_with: Pins = field(default_factory=dict)
    """The bad state's other pins that have to change when it is held back."""
    fixed_in: tuple[str, Version] | None = None
    """The upgrade that is verified to fix it."""
    fixed_with: Pins = field(default_factory=dict)
    """The other pins that had to change for that upgrade."""
    breaks_again: bool = False
    """The newest release of that upgrade fails, so no open range will do."""
    presence: str = ""
    """`added` or `removed` where the package's being there broke it, rather than a release.
    `last_good` and `first_bad` are then both the version that came or went."""
    metric: Step | None = None
    """With `--metric`: the number on each side. The command then exits 0 on both."""
    commit: Commit | None = None
    """The first bad commit, where trials single one out."""
    commit_range: tuple[Commit, ...] = ()
    """Otherwise those that it may be, oldest first. The last one fails."""
    compare_urls: tuple[str, ...] = ()
    """The page that lists the commits between the two releases. Where the tags' names had to be
    guessed, one for each guess."""
    origins: Mapping[tuple[str, Version], str] = field(default_factory=dict)
    """The commit or folder behind each pin that was built from one, as an installer names it."""

    def as_cap(self, earlier: Requirement | None = None) -> Requirement:
        """Within an `earlier` cap, or a search could swing between too old and too new for ever."""
        assert self.cap
        downwards = self.first_bad < self.last_good
        cap = Requirement(f"{self.name}{'>=' if downwards else '<='}{self.cap.public}")
        if self.first_bad.local and self.first_bad in cap.specifier:
            cap.specifier &= f"!={self.first_bad}"
        if earlier:
            cap.specifier &= earlier.specifier
        return cap

    @property
    def change(self) -> str:
        """What broke it: `lib 2.0`, `installing lib 2.0` or `removing lib 1.9`."""
        verb = {"added": "installing ", "removed": "removing "}.get(self.presence, "")
        return f"{verb}{self.name} {self.first_bad}"
