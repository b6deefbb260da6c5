"""The combinations of a stack, depth first: most important package first, newest first."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, time

from packaging.version import Version

from knowngood.model.outcome import Evidence, Refutation
from knowngood.model.pins import Pins, Release
from knowngood.search.judge import Judge


class Walk:
    def __init__(self, axes: Mapping[str, Sequence[Release]], judge: Judge) -> None:
        """`axes` holds each package's releases in range, in any order."""
        self.names = tuple(axes)
        self.judge = judge
        self._axes = {
            name: {r.version: r for r in sorted(releases, key=lambda r: r.version, reverse=True)}
            for name, releases in axes.items()
        }

    def versions(self, name: str) -> list[Version]:
        """Newest first."""
        return list(self._axes[name])

    def uploaded(self, name: str, version: Version) -> datetime | None:
        return self._axes[name][version].uploaded

    def day(self, pins: Pins) -> datetime | None:
        """The end of the day on which the last of the pins came out."""
        last = max(filter(None, (self.uploaded(*pin) for pin in pins.items())), default=None)
        return last and datetime.combine(last.astimezone(UTC).date(), time(23, 59, 59), UTC)

    def order(self, pins: Pins) -> tuple[Version, ...]:
        """Newer combinations sort higher."""
        return tuple(pins[name] for name in self.names if name in pins)

    def refute(self, pins: Pins) -> Refutation | None:
        for name, version in pins.items():
            release = self._axes[name][version]
            if release.wheel is None:
                unfit = release.unfit or "has no wheel for the target"
                reason = f"{name} {version} {unfit.rstrip('.')}."
                rebuild = name if release.sdist else None
                return Refutation(
                    {name: version}, Evidence.RESOLVED, "wheel", reason, unfit, rebuild
                )
        return self.judge.refute(pins)

    def completions(
        self, prefix: Pins, prefer: Callable[[str], Sequence[Version]] | None = None
    ) -> Iterator[Pins]:
        """Every whole combination that starts with `prefix` and that the judge lets through."""
        if prefix and self.refute(prefix):
            return
        if len(prefix) == len(self.names):
            yield prefix
            return
        name = self.names[len(prefix)]
        for version in (prefer or self.versions)(name):
            yield from self.completions({**prefix, name: version}, prefer)
            if prefix and self.refute(prefix):  # learned while the caller held a completion
                return

    def survives(self, prefix: Pins) -> bool:
        return next(self.completions(prefix), None) is not None

    def steps(self, prefix: Pins) -> Iterator[Pins]:
        """`prefix` with each release of the next package, newest first."""
        name = self.names[len(prefix)]
        return ({**prefix, name: version} for version in self._axes[name])

    def why_not(self, prefix: Pins) -> Refutation:
        """One reason for a prefix that doesn't survive, gathered from everything under it."""
        if own := self.refute(prefix):
            return own
        name = self.names[len(prefix)]
        causes = [self.why_not(step) for step in self.steps(prefix)]
        # What the screen found says more than a declared conflict with a far-off release.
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
