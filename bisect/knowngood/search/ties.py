"""Ties: requirements that compiled packages don't declare, learned from mixes that can't load.

A tie says that some releases of a *module's* package need others of its *provider*, which it was
built against. Both ends meet every tie. Ties only choose the mixes: every verdict is still a run's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.search.protocols import CatalogView, release_of

FindMismatch: TypeAlias = Callable[[Pins, Outcome], tuple[str, Sequence[str]] | None]
"""The package whose compiled module didn't load, and those that it may be built against."""


class NewTie(Exception):
    """A tie was learned, so the mixes are now different ones."""


@dataclass(frozen=True, slots=True)
class Tie:
    name: str
    releases: SpecifierSet
    provider: str
    needs: SpecifierSet


def tie_from(
    catalog: CatalogView, ends: tuple[Pins, Pins], mix: Pins, name: str, provider: str
) -> Tie | None:
    """None unless the two move the same way between the ends, and are out of step in `mix`.

    Binary interfaces change with a series, so the tie covers the series of whichever is too new.
    """
    if any(package not in pins for package in (name, provider) for pins in (*ends, mix)):
        return None
    old, new = sorted(ends, key=lambda end: end[provider])
    if not (old[provider] < new[provider] and old[name] < new[name]):
        return None
    provider_ahead = mix[provider] > old[provider] and mix[name] < new[name]
    module_ahead = mix[name] > old[name] and mix[provider] < new[provider]
    if provider_ahead and not (module_ahead and _is_later(catalog, mix, name, provider)):
        first = _series(mix[provider], old[provider])
        return Tie(name, _range("<=", mix[name]), provider, _range("<", first))
    if module_ahead:
        first = _series(mix[name], old[name])
        return Tie(name, _range(">=", first), provider, _range(">", mix[provider]))
    return None


def _series(version: Version, after: Version) -> Version:
    """The start of its major or else its minor series, if that is past `after`."""
    starts = (Version(".".join(map(str, version.release[:length]))) for length in (1, 2))
    return next((start for start in starts if after < start <= version), version)


def _range(operator: str, version: Version) -> SpecifierSet:
    return SpecifierSet(operator + version.public)


def _is_later(catalog: CatalogView, pins: Pins, one: str, other: str) -> bool:
    first, second = (release_of(catalog, name, pins[name]) for name in (one, other))
    if not (first and second and first.uploaded and second.uploaded):
        return False
    return first.uploaded > second.uploaded
