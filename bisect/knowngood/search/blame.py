"""From a passing and a failing environment to the release that lies between them.

1. Find the fewest pins that bring the failure when they are moved from the good end to the bad.
2. Bisect the releases of each.
3. Moving a pin can force others to move with it: its *companions*. Where the two sides of a
   boundary differ in those too, try each alone, since one of them may be the real culprit.

Nothing is blamed without a trial on each side of its boundary. Signatures guide the search: a
mix that fails in another way is not taken for the failure that is hunted. But the boundary is where
releases stop passing, in whatever way they fail.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.dates import published_by
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins, differing
from knowngood.model.trail import Trail
from knowngood.search.boundary import Bisection, Side, first_change, gallop
from knowngood.search.mix import Mixer, Moves
from knowngood.search.protocols import Clues, release_of
from knowngood.search.releases import passes_again, weights
from knowngood.search.verdicts import Verdicts

_MOST_OTHER_SIGNATURES = 3
"""With more, the failure probably varies its message, and signatures are no guide."""
_GUIDED_STRIDES = 4
"""Past the first 15 suspects, clues say little, and halving the rest takes fewer trials."""


class Stuck(Exception):
    """The trials don't single out a release. The message says why."""


@dataclass(frozen=True, slots=True)
class SuspectNotes:
    """What is learned about suspects on the way, by name."""

    notes: dict[str, list[str]] = field(default_factory=dict)
    isolated: dict[str, tuple[Pins, Pins]] = field(default_factory=dict)
    """For a package that was tried apart from its companions: what passed, and what failed."""


@dataclass(frozen=True, slots=True)
class Blame:
    """The search for the cause of one failure."""

    mixer: Mixer
    verdicts: Verdicts
    good: Pins
    failure: Outcome
    clues: Clues
    proved: Callable[[], None]
    """Called each time that a boundary has just been proved."""
    learned: SuspectNotes = field(default_factory=SuspectNotes)
    by_signature: bool = True
    """False where any failure counts as the one that is hunted."""
    trail: Trail = field(default_factory=Trail)
    _other_signatures: set[str] = field(default_factory=set)

    def culprits(self, failing: Pins) -> list[Culprit]:
        """One culprit, or several that break only together."""
        while True:
            moves, smallest = self._fewest_moves(failing)
            causes = [n for n in moves if self._side(self._all_moves_but(moves, n)) is Side.GOOD]
            found: dict[str, Culprit] = {}
            for name in causes or list(moves)[:1]:
                result = self._bisect(name, self.good.get(name), smallest)
                if not isinstance(result, Culprit):
                    # It fails with this package at its good version: a companion is the cause.
                    remaining = self.mixer.changed(self.good, result)
                    if len(remaining) >= len(self.mixer.changed(self.good, failing)):
                        raise Stuck(f"the failure follows neither {name} nor what moves with it")
                    failing = result
                    break
                found[result.name] = result
            else:
                return [self._with_companions(c, list(found), moves) for c in found.values()]

    def isolate(self, name: str, passes: Pins, fails: Pins, most: int | None = None) -> str | None:
        """Which of the pins that differ causes the failure, if trials can tell.

        Each suspect, `name` first, is forced alone from one environment into the other.
        """
        others = [other for other in _other_versions(passes, fails) if other != name]
        self.learned.isolated.pop(name, None)
        if not others:
            return name
        suspects = [name, *self.clues.rank(others)][:most]
        signature = self.verdicts.judge(fails).signature
        # A bare exit status can't tell this failure from that of pins forced out of step.
        for suspect in () if signature.startswith("exit status") else suspects:
            if self._fails_with(signature, forced := self.mixer.force(passes, fails, suspect)):
                self.learned.isolated[suspect] = passes, forced
                return suspect
        for suspect in suspects:
            if self.verdicts.judge(forced := self.mixer.force(fails, passes, suspect)).passed:
                self.learned.isolated[suspect] = forced, fails
                return suspect
        return None

    def fails_out_of_step(self, name: str, passes: Pins, fails: Pins) -> bool:
        """Whether `isolate` chose `name` only because its pins fail alike whenever they're parted.

        That is so if forcing it in breaks a declared requirement, and taking it out doesn't help.
        """
        if name not in self.learned.isolated or not self.mixer.unmet(
            self.learned.isolated[name][1]
        ):
            return False
        signature = self.verdicts.judge(fails).signature
        return self._fails_with(signature, self.mixer.force(fails, passes, name))

    def describe(self, name: str, passes: Pins, fails: Pins) -> Culprit:
        """The culprit for a boundary of `name` that these two environments prove."""
        low, high = sorted((passes[name], fails[name]))
        between = self.mixer.catalog.releases(name)
        skipped = [r.version for r in between if low < r.version < high]
        return Culprit(
            name,
            passes[name],
            fails[name],
            passes,
            fails,
            self.verdicts.judge(fails),
            tuple(version for version in skipped if not version.is_prerelease),
            moves_with=tuple(differing(passes, fails, name)),
        )

    def _side(self, pins: Pins | None) -> Side:
        if pins is None or (outcome := self.verdicts.judge(pins)).verdict is Verdict.UNJUDGED:
            return Side.SKIP
        if outcome.passed:
            return Side.GOOD
        if outcome.signature != self.failure.signature:
            self.mixer.learn(pins, outcome)
        if not self.by_signature or outcome.signature == self.failure.signature:
            return Side.BAD
        self._other_signatures.add(outcome.signature)
        if len(self._other_signatures) > _MOST_OTHER_SIGNATURES:
            raise Stuck("the failures differ too much to be told apart")
        return Side.OTHER

    def _fails_with(self, signature: str, pins: Pins) -> bool:
        outcome = self.verdicts.judge(pins)
        return outcome.verdict is Verdict.FAIL and outcome.signature == signature

    def _all_moves_but(self, moves: Moves, name: str) -> Pins | None:
        return self.mixer.mix(self.good, {n: v for n, v in moves.items() if n != name})

    def _fewest_moves(self, failing: Pins) -> tuple[Moves, Pins]:
        """The fewest changes to the good end that bring the failure, and that environment."""
        suspects = self.clues.rank(self.mixer.changed(self.good, failing))
        self.trail.suspects, self.trail.between = tuple(suspects), None
        if not suspects:
            raise Stuck("no pin differs that could be moved by itself")
        if hint := self.clues.first_bad.get(suspects[0]):
            hinted = self.mixer.mix(self.good, {suspects[0]: hint})
            if hinted is not None and self._side(hinted) is Side.BAD:
                return {suspects[0]: hint}, hinted

        def moved(names: Sequence[str]) -> Pins | None:
            return self.mixer.mix(self.good, {name: failing.get(name) for name in names})

        def breaks(names: Sequence[str]) -> bool:
            if broken := self._side(moved(names)) is Side.BAD:
                self.trail.suspects = tuple(names)
            return broken

        # Find the shortest prefix of the suspects that breaks it. Its last one is needed: keep
        # that, and repeat with those before it.
        needed: list[str] = []
        while suspects and not (needed and breaks(needed)):
            count = first_change(
                0,
                lambda n: n < len(suspects) and not breaks([*needed, *suspects[:n]]),
                strides=[*islice(gallop(0), _GUIDED_STRIDES), len(suspects)],
            )
            needed.insert(0, suspects[count - 1])
            del suspects[count - 1 :]
        for name in list(needed):
            if len(needed) > 1 and breaks([n for n in needed if n != name]):
                needed.remove(name)
        smallest = moved(needed)
        if smallest is None or self._side(smallest) is not Side.BAD:
            raise Stuck("no mix of the two ends fails as the bad end does")
        return {name: failing.get(name) for name in needed}, smallest

    def _bisect(
        self, name: str, start: Version | None, failing: Pins, cleared: Sequence[str] = ()
    ) -> Culprit | Pins:
        """The culprit, or an environment that fails although `name` is at `start`.

        `failing` is the environment to vary. `cleared` names the packages already found innocent.
        """
        if start is None or name not in failing:
            return self._added_or_removed(name, start, failing)
        tried: dict[Version, Pins] = {failing[name]: failing}
        versions = self._between(name, start, failing[name])
        self.trail.between = name, start, failing[name]

        def test(version: Version) -> Side:
            side = Side.SKIP
            if version != start and not self._installable(name, version):
                return side
            # Beside the failing pins first, so that the two sides differ in this pin alone.
            for base in (failing, self.good):
                pins = self.mixer.mix(base, {name: version})
                if pins is None or (here := self._side(pins)) in (Side.SKIP, side):
                    continue
                tried[version], side = pins, here
                if side is not Side.OTHER:
                    break
            if self.trail.between:
                _, good, bad = self.trail.between
                if min(good, bad) < version < max(good, bad) and side in (Side.GOOD, Side.BAD):
                    ends = (version, bad) if side is Side.GOOD else (good, version)
                    self.trail.between = name, *ends
            return side

        bisection = Bisection(versions, test, weights(versions, self.clues.first_bad.get(name)))
        while True:
            last_good, first_bad = bisection.boundary()
            if last_good is None:
                if first_bad == start:
                    return tried[start]
                raise Stuck(f"no release of {name} passes beside the pins that fail")
            passes, fails = tried[last_good], tried[first_bad]
            guilty = self.isolate(name, passes, fails)
            if guilty is not None and guilty != name and guilty not in cleared:
                return self._bisect(guilty, passes[guilty], fails, [*cleared, name])
            self.proved()
            if not passes_again(bisection, versions):
                break
        notes = self.learned.notes[name] = []
        if (later := bisection.first_like_bad_end()) != first_bad:
            notes.append(f"{name} {later} fails in another way: {self.failure.error}")
        if guilty == name and self.fails_out_of_step(name, passes, fails):
            guilty = None
        if guilty != name:
            # Before saying that the pins can't be told apart, rule out a flaky run.
            for other in sorted(_other_versions(passes, fails)):
                self.verdicts.rerun(self.mixer.force(passes, fails, other))
            notes.append(
                f"{name} can't be tried apart from {', '.join(differing(passes, fails, name))}: "
                "the fault may lie in any of them."
            )
        culprit = replace(self.describe(name, passes, fails), apart=guilty == name)
        return self._added_dependency(name, passes, fails, cleared) or culprit

    def _added_dependency(
        self, name: str, passes: Pins, fails: Pins, cleared: Sequence[str]
    ) -> Culprit | None:
        """A release that adds a dependency is innocent if it works with an earlier one of it."""
        release = release_of(self.mixer.catalog, name, fails[name])
        day = release.uploaded if release else None
        for added in sorted(fails.keys() - passes.keys() - set(cleared)):
            earlier = [
                r.version
                for r in self.mixer.catalog.releases(added)
                if r.wheel and r.version < fails[added] and not r.version.is_prerelease
                if published_by(day, r.uploaded)
            ]
            for version in earlier[-1:]:
                pins = {**fails, added: version}
                if not self.mixer.unmet(pins) and self._side(pins) is Side.GOOD:
                    result = self._bisect(added, version, fails, [*cleared, name])
                    return result if isinstance(result, Culprit) else None
        return None

    def _added_or_removed(self, name: str, start: Version | None, failing: Pins) -> Culprit | Pins:
        """As `_bisect`, for a package that only one of the two ends holds."""
        passes = self.mixer.mix(failing, {name: start})
        side = self._side(passes)
        if passes is None or side in (Side.SKIP, Side.OTHER):
            raise Stuck(f"adding or removing {name} alone can't be judged")
        if side is Side.BAD:
            return passes
        self.proved()
        version, failure = start or failing[name], self.verdicts.judge(failing)
        presence = "removed" if start else "added"
        return Culprit(name, version, version, passes, failing, failure, presence=presence)

    def _installable(self, name: str, version: Version) -> bool:
        release = release_of(self.mixer.catalog, name, version)
        return release is not None and release.wheel is not None

    def _between(self, name: str, start: Version, end: Version) -> list[Version]:
        """From `start` to `end`. Pre-releases count only if an end is one of the same version."""
        previewed = {v.release for v in (start, end) if v.is_prerelease}
        inside = [
            r.version
            for r in self.mixer.catalog.releases(name)
            if min(start, end) < r.version < max(start, end)
            and (not r.version.is_prerelease or r.version.release in previewed)
        ]
        return [start, *sorted(inside, reverse=end < start), end]

    def _with_companions(self, culprit: Culprit, together: Sequence[str], moves: Moves) -> Culprit:
        """Note which pins move with the culprit, and which culprits it needs in order to break."""
        alone = self.mixer.mix(self.good, {culprit.name: culprit.fails.get(culprit.name)})
        dragged = differing(self.good, alone or culprit.fails, culprit.name)
        only_with = [name for name in together if name != culprit.name]
        companions = {*dragged, *culprit.moves_with, *moves} - set(together)
        return replace(culprit, moves_with=tuple(sorted(companions)), only_with=tuple(only_with))


def _other_versions(one: Pins, other: Pins) -> list[str]:
    """The packages that both hold, at different versions."""
    return [name for name in one if name in other and other[name] != one[name]]
