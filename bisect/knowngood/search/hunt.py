"""The hunt: from a good and a bad state to the culprits, and the newest state that passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins
from knowngood.model.result import Status
from knowngood.search.blame import Blame, Stuck
from knowngood.search.mix import Mixer
from knowngood.search.referee import Referee, Unsteady
from knowngood.search.world import Detective, no_clues

_Caps: TypeAlias = dict[str, Version | None]

_END_RERUNS = 11
"""Before an end is called wrong. A coin toss gets through these once in 2,048 hunts."""
_SLOW_END_RERUNS = 3
_SLOW_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Hunted:
    status: Status
    culprits: tuple[Culprit, ...] = ()
    pins: Pins | None = None
    """The bad state with only the culprits held back. It passed."""
    why: str = ""
    """Without an answer: the reason."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Hunt:
    mixer: Mixer
    referee: Referee
    good: Pins
    bad: Pins
    detective: Detective = no_clues
    proved: Callable[[], None] = lambda: None

    def run(self) -> Hunted:
        while True:
            try:
                return self._wrong_ends() or self._all_culprits()
            except Unsteady as unsteady:
                if hopeless := self.referee.doubt(self.good, self.bad):
                    why = f"The command is too flaky to blame a release: {unsteady}; {hopeless}."
                    return Hunted(Status.INCONCLUSIVE, why=why)

    def _wrong_ends(self) -> Hunted | None:
        good, bad = self.referee.judge(self.good), self.referee.judge(self.bad)
        if bad.timed_out and good.passed:
            self.referee.hangs_fail = True
            bad = self.referee.judge(self.bad)
        for end, outcome in ("good", good), ("bad", bad):
            if outcome.verdict is Verdict.UNJUDGED:
                why = f"The {end} end can't be judged: {outcome.error}"
                return Hunted(Status.INCONCLUSIVE, why=why)
        if not good.passed:
            self._insist(self.good, good)
            why = f"The good end fails: {good.error}"
            hint = (
                "The bad end passes: are the two swapped?" if bad.passed else "So does the bad end."
            )
            return Hunted(Status.GOOD_FAILS, why=why, notes=(hint,))
        if bad.passed:
            self._insist(self.bad, bad)
            return Hunted(Status.BAD_PASSES, why="The bad end passes, and so does the good end.")
        return None

    def _insist(self, end: Pins, outcome: Outcome) -> None:
        slow = outcome.seconds > _SLOW_SECONDS
        self.referee.hold(end, _SLOW_END_RERUNS if slow else _END_RERUNS)

    def _all_culprits(self) -> Hunted:
        culprits: dict[str, Culprit] = {}
        caps: _Caps = {}
        notes: list[str] = []
        witnesses: dict[str, tuple[Pins, Pins]] = {}
        state, seen = self.bad, [self.bad]
        try:
            while not (failure := self.referee.judge(state)).passed:
                clues = self.detective(self.good, state, failure)
                blame = Blame(
                    self.mixer,
                    self.referee,
                    self.good,
                    failure,
                    clues,
                    self.proved,
                    notes,
                    witnesses,
                )
                found = blame.culprits(state)
                culprits |= {culprit.name: culprit for culprit in found}
                caps, state = self._hold_back(found, caps, seen)
                seen.append(state)
        except Stuck as stuck:
            for pins in (self.good, *seen):
                self.referee.hold(pins)
            proved = self._confirmed(list(culprits.values()), witnesses)
            why = f"The hunt can't go on: {stuck}."
            return Hunted(Status.INCONCLUSIVE, proved, why=why, notes=tuple(notes))
        state = self._without_idle_caps(caps, state)
        kept = [
            replace(culprit, cap=caps.get(name))
            for name, culprit in culprits.items()
            if caps.keys() & {name, *culprit.only_with}
        ]
        self.referee.vouch(self.good, state)
        if self.referee.doubting:
            ends = {"the good end": self.good, "the bad end": self.bad, "the lock": state}
            records = (f"{name} {self.referee.record(pins)}" for name, pins in ends.items())
            notes.append(f"The command is flaky: {'; '.join(records)}.")
        return Hunted(Status.FOUND, self._confirmed(kept, witnesses), state, notes=tuple(notes))

    def _confirmed(
        self, culprits: Sequence[Culprit], witnesses: Mapping[str, tuple[Pins, Pins]]
    ) -> tuple[Culprit, ...]:
        for culprit in culprits:
            self.referee.confirm(culprit.passes, culprit.fails)
            if culprit.name in witnesses:
                self.referee.confirm(*witnesses[culprit.name])
        return tuple(culprits)

    def _hold_back(
        self, found: Sequence[Culprit], caps: _Caps, seen: Sequence[Pins]
    ) -> tuple[_Caps, Pins]:
        """One more cap, and the state that it gives, which is new and can be judged.

        Of culprits that break only together, one is enough. Where its last good release won't
        do beside the bad end's other pins, the good end's own may.
        """
        choices = [(c.name, self._cap(c)) for c in found]
        choices += [(c.name, self.good.get(c.name)) for c in found]
        for name, version in choices:
            more = {**caps, name: version}
            for state in (self._capped(more), self.mixer.mix(self.bad, more)):
                if state is None or state in seen:
                    continue
                if self.referee.judge(state).verdict is not Verdict.UNJUDGED:
                    return more, state
        raise Stuck(f"holding back {found[0].name} gives no new state that can be judged")

    def _cap(self, culprit: Culprit) -> Version | None:
        """The last good release, or the nearest before it that installers still offer."""
        if culprit.presence:
            return culprit.passes.get(culprit.name)
        start = self.good.get(culprit.name, culprit.last_good)
        low, high = sorted((start, culprit.last_good))
        offered = [
            r.version
            for r in self.mixer.catalog.releases(culprit.name)
            if low <= r.version <= high and r.wheel and not r.yanked
            if r.version == culprit.last_good or not r.version.is_prerelease
        ]
        return (max if start == low else min)(offered, default=culprit.last_good)

    def _capped(self, caps: _Caps) -> Pins | None:
        pins = self.mixer.mix(self.bad, caps)
        return None if pins is None else self.mixer.lift(pins, caps)

    def _without_idle_caps(self, caps: _Caps, state: Pins) -> Pins:
        """Drop from `caps` each one that the others make needless."""
        for name in list(caps):
            others = {n: v for n, v in caps.items() if n != name}
            if others and (pins := self._capped(others)) and self.referee.judge(pins).passed:
                del caps[name]
                state = pins
        return state
