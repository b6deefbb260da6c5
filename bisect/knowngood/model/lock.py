"""A lock: the files that were tried, and the terms on which they passed."""

from collections.abc import Mapping
from dataclasses import dataclass

from knowngood.model.outcome import Evidence, Outcome
from knowngood.model.pins import File
from knowngood.model.sources import Sources
from knowngood.model.target import Target


@dataclass(frozen=True, slots=True)
class Lock:
    title: str
    files: tuple[File, ...]
    target: Target
    sources: Sources
    evidence: Evidence
    outcomes: tuple[Outcome, ...]
    env: Mapping[str, str]
    passed: tuple[str, ...]
    """The names of the variables whose values are not written down."""
    requested: tuple[str, ...] = ()
    """What to install beside `-c`. Empty where only `--no-deps -r` gives the same files."""
    shadowed: frozenset[str] = frozenset()
    """Pins that need `===`, because `==` would take a local version such as 1.0+cu128."""
    reasons: Mapping[str, str] | None = None
    """Why a package is held back."""
    notes: tuple[str, ...] = ()
