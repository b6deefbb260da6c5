"""The hunt: from a good and a bad environment to the culprits, and the newest one that passes.

Check both ends. Then, while the bad end still fails: find a culprit (`blame`), and cap it. Last,
prove the blame in the bad end itself (`caps`), and rerun both sides of every boundary.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Verdict
from knowngood.model.pins import Pins
from knowngood.model.result import Status
from knowngood.model.trail import Trail
from knowngood.search.blame import Blame, Stuck, SuspectNotes
from knowngood.search.caps import Capper, Caps
from knowngood.search.mix import Mixer
from knowngood.search.protocols import FindClues, no_clues
from knowngood.search.ties import NewTie
from knowngood.search.verdicts import Flaky, Verdicts

BOTH_PASS = "The bad end passes, and so does the good end."
_GOOD_END_RERUNS = 3
"""Before the good end is said to fail. One that fails one run in five gets there once in 625."""


@dataclass(frozen=True, slots=True)
class HuntAnswer:
    status: Status
    culprits: tuple[Culprit, ...] = ()
    pins: Pins | None = None
    """The bad state with only the culprits held back. It passed."""
    why: str = ""
    """Without an answer: the reason."""
    notes: tuple[str, ...] = ()
    short_cut: Verdicts | None = field(default=None, compare=False)
    """Quicker for environments that mostly fail. What passes there has passed in full."""


@dataclass(frozen=True, slots=True)
class Hunt:
    mixer: Mixer
    verdicts: Verdicts
    good: Pins
    bad: Pins
    find_clues: FindClues = no_clues
    proved: Callable[[], None] = lambda: None
    """Called each time that a boundary has just been proved."""
    trail: Trail = field(default_factory=Trail)
    confirms: bool = True
    """False where only an environment that passes is wanted, and nothing will be blamed."""

    def run(self) -> HuntAnswer:
        while True:
            try:
                return wrong_ends(self.verdicts, self.good, self.bad) or self._answer()
            except NewTie:
                continue  # The trials so far are remembered.
            except Flaky as flaky:
                if counts := self.verdicts.adapt(self.good, self.bad):
                    why = f"The command is too flaky to blame a release: {flaky}; {counts}."
                    return HuntAnswer(Status.INCONCLUSIVE, why=why)

    def _answer(self) -> HuntAnswer:
        """Signatures only guide: where following them leads nowhere, any failure counts."""
        tried: list[Pins] = []
        for by_signature in True, False:
            try:
                return self._all_culprits(by_signature, tried)
            except Stuck as stuck:
                why = f"The hunt can't go on: {stuck}."
        for pins in tried:
            self.verdicts.confirm_boundary(self.good, pins)
        return HuntAnswer(Status.INCONCLUSIVE, why=why)

    def _all_culprits(self, by_signature: bool, tried: list[Pins]) -> HuntAnswer:
        """Each failing state that is hunted is added to `tried`."""
        good_ends = [self.good]
        while True:
            capper = Capper(self.mixer, self.verdicts, good_ends[-1], self.bad)
            learned, culprits = SuspectNotes(), dict[str, Culprit]()
            self.trail.restart()
            caps: Caps = {}
            state, seen = self.bad, [self.bad]
            while not (failure := self.verdicts.judge(state)).passed:
                self.mixer.learn(state, failure)
                tried.append(state)
                found = Blame(
                    self.mixer,
                    self.verdicts,
                    capper.good,
                    failure,
                    self.find_clues(capper.good, state, failure),
                    self.proved,
                    learned,
                    by_signature,
                    self.trail,
                ).culprits(state)
                culprits |= {culprit.name: culprit for culprit in found}
                self.trail.found(list(culprits.values()))
                caps, state = capper.add(found, caps, seen)
                seen.append(state)
            caps, state = capper.fewest(caps, state)
            better = capper.past_boundaries(culprits, caps)
            if better is None and not self.confirms:
                return HuntAnswer(Status.FOUND, tuple(culprits.values()), state)
            if better is None:
                return self._confirmed(capper.needed(culprits, caps), state, learned)
            if better in good_ends:
                raise Stuck("the boundaries that mixes of the ends show don't hold in the bad end")
            good_ends.append(better)

    def _confirmed(self, culprits: list[Culprit], lock: Pins, learned: SuspectNotes) -> HuntAnswer:
        self.trail.prove(culprits)
        for culprit in culprits:
            alone = culprit.apart and not (culprit.presence or culprit.only_with)
            locked = alone and lock.get(culprit.name) == culprit.last_good
            self.verdicts.confirm_boundary(culprit.passes, culprit.fails, locked)
            if culprit.name in learned.isolated:
                self.verdicts.confirm_boundary(*learned.isolated[culprit.name])
        self.verdicts.confirm_answer(self.good, lock)
        self.trail.confirmed = True
        notes = [note for culprit in culprits for note in learned.notes.get(culprit.name, ())]
        if self.verdicts.flaky:
            ends = {"the good end": self.good, "the bad end": self.bad, "the lock": lock}
            records = (f"{name} {self.verdicts.failure_count(pins)}" for name, pins in ends.items())
            notes.append(f"The command is flaky: {'; '.join(records)}.")
        return HuntAnswer(Status.FOUND, tuple(culprits), lock, notes=(*notes, *self.verdicts.notes))


def wrong_ends(verdicts: Verdicts, good_end: Pins, bad_end: Pins) -> HuntAnswer | None:
    """The answer where the good end doesn't pass, or the bad end doesn't fail."""
    good, bad = verdicts.judge(good_end), verdicts.judge(bad_end)
    if bad.timed_out and good.passed:
        verdicts.count_timeouts_as_failures()
        bad = verdicts.judge(bad_end)
    for end, outcome in ("good", good), ("bad", bad):
        if outcome.verdict is Verdict.UNJUDGED:
            why = f"The {end} end can't be judged: {outcome.error}"
            return HuntAnswer(Status.INCONCLUSIVE, why=why)
    if not good.passed:
        verdicts.confirm_failure(good_end, _GOOD_END_RERUNS)
        why = f"The good end fails: {good.error}"
        alike = bad.signature == good.signature
        fails = "So does the bad end." if alike else f"The bad end fails differently: {bad.error}"
        hint = "The bad end passes: are the two swapped?" if bad.passed else fails
        return HuntAnswer(Status.GOOD_FAILS, why=why, notes=(hint,))
    if bad.passed:
        verdicts.rerun(bad_end)
        verdicts.confirm_pass(bad_end)
        return HuntAnswer(Status.BAD_PASSES, why=BOTH_PASS, notes=tuple(verdicts.notes))
    return None
