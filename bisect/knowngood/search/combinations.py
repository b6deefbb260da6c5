"""The combinations of a stack's releases, and which of them can be ruled out without a trial.

They form a tree, walked depth first: most important package first, newest release first. A
*prefix* pins the first few packages, and its *completions* pin them all. A prefix is ruled out by
a missing wheel, a declared requirement, an earlier failure to resolve, or a static check.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, time

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.model.outcome import Evidence, Refutation
from knowngood.model.pins import Pins, PinSet, Release, freeze
from knowngood.search.protocols import CatalogView

_LARGE = 100 << 20


class Combinations:
    def __init__(
        self,
        releases: Mapping[str, Sequence[Release]],
        catalog: CatalogView,
        asked: Iterable[Requirement] = (),
        static_check: Callable[[Pins], Refutation | None] = lambda pins: None,
    ) -> None:
        """`releases` holds each package's releases in range. `asked` gives their extras."""
        self.names = tuple(releases)
        self.catalog, self.asked, self._static_check = catalog, tuple(asked), static_check
        self._extras = {str(canonicalize_name(r.name)): sorted(r.extras) for r in self.asked}
        self._releases = {
            name: {r.version: r for r in sorted(in_range, key=lambda r: r.version, reverse=True)}
            for name, in_range in releases.items()
        }
        self._learned: defaultdict[tuple[str, Version], list[Refutation]] = defaultdict(list)
        self._answers: dict[PinSet, Refutation | None] = {}

    def versions(self, name: str) -> list[Version]:
        """Newest first."""
        return list(self._releases[name])

    def uploaded(self, name: str, version: Version) -> datetime | None:
        return self._releases[name][version].uploaded

    def release_date(self, pins: Pins) -> datetime | None:
        """The end of the day on which the last of the pins came out."""
        last = max(filter(None, (self.uploaded(*pin) for pin in pins.items())), default=None)
        return last and datetime.combine(last.astimezone(UTC).date(), time(23, 59, 59), UTC)

    def versions_as_of(self, name: str, day: datetime | None) -> list[Version]:
        """Those that were out by `day`, newest first, and then the later ones, oldest first."""
        versions = self.versions(name)
        out = [v for v in versions if day is None or (self.uploaded(name, v) or day) <= day]
        return out + [v for v in reversed(versions) if v not in out]

    def large_pins(self, pins: Pins) -> Pins:
        """Those that cost minutes and gigabytes to change, with the libraries that they bring."""
        wheels = {name: self._releases[name][version].wheel for name, version in pins.items()}
        return {n: pins[n] for n, wheel in wheels.items() if wheel and (wheel.size or 0) > _LARGE}

    def order(self, pins: Pins) -> tuple[Version, ...]:
        """A sort key: newer combinations sort higher."""
        return tuple(pins[name] for name in self.names if name in pins)

    def prefix(self, pins: Pins, length: int | None = None) -> Pins:
        """The first `length` of the stack's packages, or all, as an environment pins them."""
        return {name: pins[name] for name in self.names[:length]}

    def steps(self, prefix: Pins) -> Iterator[Pins]:
        """`prefix` with each release of the next package, newest first."""
        name = self.names[len(prefix)]
        return ({**prefix, name: version} for version in self._releases[name])

    def completions(
        self, prefix: Pins, versions: Callable[[str], Sequence[Version]] | None = None
    ) -> Iterator[Pins]:
        """Those that are not ruled out. `versions` gives each package's releases another order."""
        if prefix and self.refute(prefix):
            return
        if len(prefix) == len(self.names):
            yield prefix
            return
        name = self.names[len(prefix)]
        for version in (versions or self.versions)(name):
            yield from self.completions({**prefix, name: version}, versions)
            if prefix and self.refute(prefix):  # The caller may have called `learn` meanwhile.
                return

    def survives(self, prefix: Pins) -> bool:
        """Whether it has a completion that is not ruled out."""
        return next(self.completions(prefix), None) is not None

    def learn(self, refutation: Refutation) -> None:
        """Rule out every combination that holds the refutation's pins."""
        self._learned[next(iter(refutation.pins.items()))].append(refutation)
        self._answers = {pins: why for pins, why in self._answers.items() if why}

    def refute(self, pins: Pins) -> Refutation | None:
        """Why nothing that holds `pins` can work, if that is known."""
        if why := next(self._missing_wheels(pins), None):
            return why
        key = freeze(pins)
        if key not in self._answers:
            # The static check reads wheels, so it is asked only about what metadata lets through.
            self._answers[key] = next(self._conflicts(pins), None) or self._static_check(pins)
        return self._answers[key]

    def why_not(self, prefix: Pins) -> Refutation:
        """One reason for a prefix that doesn't survive, gathered from all its completions."""
        if own := self.refute(prefix):
            return own
        name = self.names[len(prefix)]
        causes = [self.why_not(step) for step in self.steps(prefix)]
        # What a static check found says more than a declared conflict with a far-off release.
        telling = [why for why in causes if why.evidence is not Evidence.RESOLVED] or causes
        commonest = Counter(why.summary for why in telling).most_common(1)[0][0]
        example = next(why for why in telling if why.summary == commonest)
        reasons = dict.fromkeys([telling[0].reason, example.reason])
        return Refutation(
            prefix,
            example.evidence,
            example.kind,
            f"No {name} release fits ({len(causes)} ruled out). {' '.join(reasons)}",
            f"no {name} fits: {commonest}",
            example.rebuild,
        )

    def _missing_wheels(self, pins: Pins) -> Iterator[Refutation]:
        for name, version in pins.items():
            release = self._releases[name][version]
            if release.wheel is None:
                unfit = release.unfit or "has no wheel for the target"
                reason = f"{name} {version} {unfit.rstrip('.')}."
                rebuild = name if release.sdist else None
                yield Refutation(
                    {name: version}, Evidence.RESOLVED, "wheel", reason, unfit, rebuild
                )

    def _conflicts(self, pins: Pins) -> Iterator[Refutation]:
        """For each pin in turn: its requirements that `pins` break, then what was learned."""
        for name, version in pins.items():
            for extra in ("", *self._extras.get(name, ())):
                for needed in self.catalog.requirements(name, version, extra):
                    if needed.name == name or needed.name not in pins:
                        continue
                    if not needed.specifier.contains(pins[needed.name], prereleases=True):
                        said = f"{name} {version} requires {needed.name}{needed.specifier}"
                        both = {n: pins[n] for n in pins if n in (name, needed.name)}
                        yield Refutation(both, Evidence.RESOLVED, "conflict", f"{said}.", said)
            learned = self._learned.get((name, version), ())
            yield from (why for why in learned if why.pins.items() <= pins.items())
