"""Environments between two ends: some pins moved, and as little else as their requirements allow.

- A package that both ends hold stays installed. One that only one end holds comes and goes with
  whatever requires it. If nothing does, it is *standalone*: adding or removing it is a move.
- A *companion* is a package that a move forces to change. It keeps its pin if it can, or else
  takes an end's, or else the release nearest in time. A resolver would choose the newest, and
  bring in faults that neither end has.
- A requirement that an end itself breaks is waived: people do run such environments.
- A learned tie (see `ties`) counts as a requirement, unless no mix would then be left.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, TypeAlias

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import AbstractProvider, BaseReporter, Resolver
from resolvelib.resolvers import ResolutionError, ResolutionTooDeep

from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins, Release
from knowngood.search.protocols import CatalogView, is_offered, release_of
from knowngood.search.ties import FindMismatch, NewTie, Tie, tie_from

Moves: TypeAlias = Mapping[str, Version | None]
"""The version to give each package. None removes it."""
_Key: TypeAlias = tuple[str, str]
"""A package, and one of its extras or ''."""

Solver: TypeAlias = Callable[[Pins, Sequence[str], Pins], Pins | None]
"""Given exact pins, other packages to keep, and the versions to prefer: a whole environment."""

_MOST_ALTERNATIVES = 40
_SPARE_ROUNDS = 150
_MOST_TIES = 40


@dataclass(frozen=True, slots=True)
class _Constraint:
    key: _Key
    allowed: SpecifierSet | None = None
    exactly: Version | None = None

    def allows(self, version: Version) -> bool:
        if self.exactly is not None:
            return version == self.exactly
        return self.allowed is None or self.allowed.contains(version, prereleases=True)


@dataclass(frozen=True, slots=True)
class _Candidate:
    key: _Key
    version: Version


class Mixer:
    def __init__(
        self,
        catalog: CatalogView,
        good: Pins,
        bad: Pins,
        asked: Iterable[Requirement] = (),
        solver: Solver = lambda exact, kept, prefer: None,
        find_mismatch: FindMismatch = lambda pins, failure: None,
    ) -> None:
        """`asked` is what the user installed, where that is known. Only its extras matter.

        `solver` takes over when resolvelib runs out of rounds, as when many pins must go back.
        """
        self._solver, self._find_mismatch = solver, find_mismatch
        self._ties: list[Tie] = []
        self.catalog, self._good, self._bad = catalog, good, bad
        self._extras = [(r.name, extra) for r in asked for extra in sorted(r.extras)]
        self._waived: set[tuple[str, str]] = set()
        self._waived = {pair for end in (good, bad) for pair in self.unmet(end)}
        self._shared = good.keys() & bad.keys()
        self._standalone = self._find_standalone(good) | self._find_standalone(bad)

    def changed(self, before: Pins, after: Pins) -> list[str]:
        """The packages that can be moved by themselves, and that differ."""
        movable = self._shared | self._standalone
        return sorted(name for name in movable if before.get(name) != after.get(name))

    def mix(self, base: Pins, moves: Moves) -> Pins | None:
        """`base` with `moves` made. None if no versions of the companions allow that."""
        if (pins := self._mix(base, moves)) is None and self._ties:
            untied = copy(self)
            untied._ties = []
            return untied._mix(base, moves)
        return pins

    def learn(self, pins: Pins, failure: Outcome) -> None:
        """Raise `NewTie` if this mix failed because its compiled modules don't fit each other."""
        if len(self._ties) < _MOST_TIES and (found := self._find_mismatch(pins, failure)):
            name, providers = found
            ends = self._good, self._bad
            ties = (tie_from(self.catalog, ends, pins, name, provider) for provider in providers)
            if new := [tie for tie in ties if tie and tie not in self._ties]:
                self._ties += new
                raise NewTie

    def _mix(self, base: Pins, moves: Moves) -> Pins | None:
        moved = {name: v for name, v in {**base, **moves}.items() if v is not None}
        roots = [n for n in moved if n in self._shared or n in self._standalone or n in moves]
        if not self.unmet(moved, roots):
            return {name: moved[name] for name in sorted(self._reachable(moved, roots))}
        needs = [_Constraint((name, ""), exactly=moves.get(name)) for name in roots]
        needs += [_Constraint(key) for key in self._extras if key[0] in roots]
        provider = _Provider(
            self._dependencies, lambda name: self._versions_to_try(name, base, moves), base
        )
        try:
            rounds = 2 * len(moved) + _SPARE_ROUNDS
            chosen = Resolver(provider, BaseReporter()).resolve(needs, rounds).mapping
        except ResolutionTooDeep:
            exact = {name: version for name, version in moves.items() if version}
            pins = self._solver(exact, [name for name in roots if name not in exact], base)
            return pins if pins and not any(n in pins for n in moves.keys() - exact) else None
        except ResolutionError:
            return None
        return {name: chosen[name, extra].version for name, extra in sorted(chosen) if not extra}

    def force(self, base: Pins, other: Pins, name: str) -> Pins:
        """`base` with one package as `other` has it, whatever the metadata says."""
        pins = {**other, **base, name: other[name]}
        staying = [n for n in base if n in other or n in self._standalone]
        return {n: pins[n] for n in sorted(self._reachable(pins, staying))}

    def raise_companions(self, pins: Pins, held: Iterable[str]) -> Pins:
        """Bring each companion that a cap pulled back as near to the bad end as is allowed."""
        for name in sorted(pins.keys() & self._bad.keys() - set(held)):
            if pins[name] >= self._bad[name]:
                continue
            newer = (
                {**pins, name: release.version}
                for release in reversed(self.catalog.releases(name))
                if pins[name] < release.version <= self._bad[name] and is_offered(release)
            )
            pins = next((p for p in islice(newer, _MOST_ALTERNATIVES) if not self.unmet(p)), pins)
        return pins

    def unmet(self, pins: Pins, roots: Iterable[str] | None = None) -> set[tuple[str, str]]:
        """Each (package, requirement's name) that `pins` doesn't satisfy."""
        return {
            (parent, need.key[0])
            for parent, need in self._edges(pins, pins if roots is None else roots)
            if need.key[0] not in pins or not need.allows(pins[need.key[0]])
        }

    def _dependencies(self, choice: _Candidate) -> Iterator[_Constraint]:
        name, extra = choice.key
        if extra:
            yield _Constraint((name, ""), exactly=choice.version)
        for requirement in self.catalog.requirements(name, choice.version, extra):
            if (name, requirement.name) not in self._waived:
                for wanted in ("", *sorted(requirement.extras)):
                    yield _Constraint((requirement.name, wanted), requirement.specifier)
        for tie in self._ties:
            if tie.name == name and tie.releases.contains(choice.version, prereleases=True):
                yield _Constraint((tie.provider, ""), tie.needs)

    def _edges(self, pins: Pins, roots: Iterable[str]) -> Iterator[tuple[str, _Constraint]]:
        """Each requirement that is reachable from `roots`, and the package that declares it."""
        names = set(roots)
        waiting = [(name, "") for name in names] + [k for k in self._extras if k[0] in names]
        seen = set(waiting)
        while waiting:
            key = waiting.pop()
            for need in self._dependencies(_Candidate(key, pins[key[0]])):
                yield key[0], need
                if need.key not in seen and need.key[0] in pins:
                    seen.add(need.key)
                    waiting.append(need.key)

    def _reachable(self, pins: Pins, roots: Sequence[str]) -> set[str]:
        return {*roots, *(need.key[0] for _, need in self._edges(pins, roots))} & pins.keys()

    def _find_standalone(self, end: Pins) -> set[str]:
        required = {need.key[0] for name, need in self._edges(end, end) if name != need.key[0]}
        standalone = end.keys() - self._shared - required
        # What is still out of reach is required only within a cycle.
        return standalone | (end.keys() - self._reachable(end, [*self._shared, *standalone]))

    def _versions_to_try(self, name: str, base: Pins, moves: Moves) -> Iterator[Version]:
        if name in moves:
            yield from filter(None, [moves[name]])
            return
        ends = [pins[name] for pins in (base, self._bad, self._good) if name in pins]
        yield from dict.fromkeys(ends)
        day = max(filter(None, (self._day(n, v) for n, v in moves.items() if v)), default=None)

        def distance(release: Release) -> tuple[bool, float]:
            outside = bool(ends) and not min(ends) <= release.version <= max(ends)
            if day is None or release.uploaded is None:
                return outside, 0
            return outside, abs((release.uploaded - day).total_seconds())

        newest_first = reversed(self.catalog.releases(name))
        others = [r for r in newest_first if r.version not in ends and is_offered(r)]
        yield from (release.version for release in sorted(others, key=distance))

    def _day(self, name: str, version: Version) -> datetime | None:
        release = release_of(self.catalog, name, version)
        return release.uploaded if release else None


class _Provider(AbstractProvider[_Constraint, _Candidate, _Key]):
    def __init__(
        self,
        needs: Callable[[_Candidate], Iterator[_Constraint]],
        choices: Callable[[str], Iterator[Version]],
        base: Pins,
    ) -> None:
        self._dependencies, self._versions_to_try, self._base = needs, choices, base

    def identify(self, requirement_or_candidate: _Constraint | _Candidate) -> _Key:
        return requirement_or_candidate.key

    def get_preference(
        self,
        identifier: _Key,
        resolutions: Mapping[_Key, _Candidate],
        candidates: Mapping[_Key, Iterator[_Candidate]],
        *args: Any,
        **kwargs: Any,
    ) -> tuple[bool, _Key]:
        """What has to move goes first, so that the rest can make room for it."""
        first = next(candidates[identifier], None)
        return first is not None and first.version == self._base.get(identifier[0]), identifier

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[_Constraint]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        needs, refused = list(requirements[identifier]), set(incompatibilities[identifier])

        def matches() -> Iterator[_Candidate]:
            allowed = (
                v for v in self._versions_to_try(identifier[0]) if all(n.allows(v) for n in needs)
            )
            choices = (_Candidate(identifier, v) for v in islice(allowed, _MOST_ALTERNATIVES))
            return (choice for choice in choices if choice not in refused)

        return matches

    def is_satisfied_by(self, requirement: _Constraint, candidate: _Candidate) -> bool:
        return requirement.allows(candidate.version)

    def get_dependencies(self, candidate: _Candidate) -> Iterable[_Constraint]:
        return self._dependencies(candidate)
