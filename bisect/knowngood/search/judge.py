"""Whether a pinned proposal can be ruled out without a trial.

resolvelib is given one candidate per package, so it judges and never chooses: left to choose, it
can miss the newest answer. Requirements come in three kinds that it treats alike: declared by a
wheel, discovered by the screen, and learned earlier in the run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from packaging.requirements import Requirement
from packaging.version import Version
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, Resolver

from knowngood.model.outcome import Evidence, Refutation
from knowngood.model.pins import Pins, PinSet, freeze
from knowngood.search.world import Catalog

_Pin: TypeAlias = tuple[str, Version]


@dataclass(frozen=True, slots=True)
class _Need:
    """`name` must have a version that `allows` accepts, or else `otherwise()` is the cause."""

    name: str
    allows: Callable[[Version], bool] = lambda version: True
    otherwise: Callable[[], Refutation] | None = None


class _Proposal(AbstractProvider[_Need, _Pin, str]):
    def __init__(self, pins: Pins, needs: Callable[[str], Iterable[_Need]]) -> None:
        self._pins, self._needs = pins, needs

    def identify(self, requirement_or_candidate: _Need | _Pin) -> str:
        item = requirement_or_candidate
        return item.name if isinstance(item, _Need) else item[0]

    def get_preference(self, identifier: str, *args: Any, **kwargs: Any) -> int:
        return list(self._pins).index(identifier)

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[_Need]],
        incompatibilities: Mapping[str, Iterator[_Pin]],
    ) -> list[_Pin]:
        pin = (identifier, self._pins[identifier])
        fits = all(need.allows(pin[1]) for need in requirements[identifier])
        return [pin] if fits and pin not in incompatibilities[identifier] else []

    def is_satisfied_by(self, requirement: _Need, candidate: _Pin) -> bool:
        return requirement.allows(candidate[1])

    def get_dependencies(self, candidate: _Pin) -> Iterable[_Need]:
        return self._needs(candidate[0])


class Judge:
    def __init__(
        self,
        catalog: Catalog,
        wanted: Mapping[str, Requirement],
        screen: Callable[[Pins], Refutation | None],
    ) -> None:
        self._catalog, self._wanted, self._screen = catalog, wanted, screen
        self._learned: defaultdict[_Pin, list[Refutation]] = defaultdict(list)
        self._answers: dict[PinSet, Refutation | None] = {}

    def learn(self, refutation: Refutation) -> None:
        self._learned[next(iter(refutation.pins.items()))].append(refutation)
        self._answers = {pins: why for pins, why in self._answers.items() if why}

    def refute(self, pins: Pins) -> Refutation | None:
        """Why nothing that holds `pins` can work, if that is known."""
        key = freeze(pins)
        if key not in self._answers:
            # The screen reads wheels, so it is asked only about what metadata lets through.
            why = self._resolve(pins, [])
            if why is None and (discovered := self._screen(pins)):
                why = self._resolve(pins, [discovered]) or discovered
            self._answers[key] = why
        return self._answers[key]

    def _resolve(self, pins: Pins, discovered: Sequence[Refutation]) -> Refutation | None:
        def needs(name: str) -> Iterator[_Need]:
            yield from self._declared(name, pins)
            for why in (*discovered, *self._learned.get((name, pins[name]), ())):
                if name in why.pins and why.pins.items() <= pins.items():
                    yield _exclusion(why)

        try:
            Resolver(_Proposal(pins, needs), BaseReporter()).resolve(map(_Need, pins))
        except ResolutionImpossible as impossible:
            causes: list[_Need] = [cause.requirement for cause in impossible.causes]
            return next(n.otherwise() for n in causes if n.otherwise and not n.allows(pins[n.name]))
        return None

    def _declared(self, name: str, pins: Pins) -> Iterator[_Need]:
        extras = self._wanted[name].extras if name in self._wanted else ()
        for extra in ("", *sorted(extras)):
            for requirement in self._catalog.requirements(name, pins[name], extra):
                if requirement.name in pins and requirement.name != name:
                    yield _declaration(name, requirement, pins)


def _declaration(owner: str, requirement: Requirement, pins: Pins) -> _Need:
    def conflict() -> Refutation:
        other = requirement.name
        said = f"{owner} {pins[owner]} requires {other}{requirement.specifier}"
        both = {name: pins[name] for name in pins if name in (owner, other)}
        return Refutation(both, Evidence.RESOLVED, "conflict", f"{said}.", said)

    return _Need(
        requirement.name,
        lambda version: requirement.specifier.contains(version, prereleases=True),
        conflict,
    )


def _exclusion(why: Refutation) -> _Need:
    """A refutation as a requirement: beside its other pins, its last must be another version."""
    name, refuted = list(why.pins.items())[-1]
    return _Need(name, lambda version: version != refuted, lambda: why)
