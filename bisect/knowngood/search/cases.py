"""Keep the named cases that drift would lose.

A case is a *regression* if it fails now, and passes in the *baseline*: the same pins of the stack,
with the dependencies of the day on which its first package came out. The hunt finds the releases
that break such cases, running only those cases, and they are capped. Capping can break another
case or another probe, so the capped environment is tried in full, and the search goes round again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from packaging.requirements import Requirement

from knowngood.failures.signatures import signature_of
from knowngood.model.cases import failing, failing_note, passing, requiring, spell_cases
from knowngood.model.culprit import Culprit
from knowngood.model.dates import versions_on
from knowngood.model.outcome import Outcome, Refutation, Verdict
from knowngood.model.pins import Pins
from knowngood.model.result import Status
from knowngood.search.combinations import Combinations
from knowngood.search.environments import resolved
from knowngood.search.guide import NO_GUIDE, Guide
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.mix import Mixer
from knowngood.search.protocols import FindClues, Resolve, Trial, no_clues
from knowngood.search.stack import StackAnswer
from knowngood.search.verdicts import Flaky, Verdicts


class CaseTrial(Protocol):
    def __call__(
        self, pins: Pins, /, probe: str | None = None, attempt: int = 0, cases: Sequence[str] = ()
    ) -> Outcome:
        """As `Trial`. The probe is asked for just `cases`, if there are any."""


def trial_of_cases(run: CaseTrial, failure: Outcome, mixer: Mixer, alone: bool = True) -> Trial:
    """For any hunt: a trial that passes where all the cases that `failure` lost do.

    Among pins that break each other's requirements, a case can fail for that reason alone. There,
    only an error that `failure` had counts as the same failure.
    """
    names = failure.lost

    def errors(outcome: Outcome) -> set[tuple[str, str]]:
        return {(name, signature_of(str(outcome.cases[name]))) for name in outcome.lost}

    def trial(pins: Pins, /, probe: str | None = None, attempt: int = 0) -> Outcome:
        outcome = requiring(run(pins, failure.probe, attempt, names if alone else ()), names)
        if outcome.passed and (missing := [name for name in names if name not in outcome.cases]):
            why = f"it didn't report {spell_cases(missing)}"
            return replace(outcome, verdict=Verdict.UNJUDGED, error=why, signature="unreported")
        if outcome.lost and not errors(outcome) & errors(failure) and mixer.unmet(pins):
            return replace(outcome, signature=signature_of(outcome.error))
        return outcome

    return trial


class CaseSearch:
    def __init__(
        self,
        combinations: Combinations,
        resolve: Resolve,
        trial: CaseTrial,
        probes: Sequence[str],
        commands: Sequence[str] = (),
        find_clues: FindClues = no_clues,
        proved: Callable[[], None] = lambda: None,
        guide: Guide = NO_GUIDE,
    ) -> None:
        """`probes` names those that may report cases. A trial of all probes may leave them out."""
        self._combinations, self._resolve, self._trial = combinations, resolve, trial
        self._probes, self._commands = probes, commands
        self._find_clues, self._proved, self._guide = find_clues, proved, guide
        self._then: dict[str, Outcome] = {}
        """In the baseline, for each probe that could run its cases there."""

    def run(self, answer: StackAnswer) -> StackAnswer:
        """The stack search's answer, changed so that it loses no case."""
        if (start := answer.environment) is None:
            return answer
        now = [self._trial(start, probe) for probe in self._probes]
        doubtful = any(failing(outcome) or outcome.verdict is Verdict.FAIL for outcome in now)
        if doubtful and (baseline := self._baseline(start, now)):
            answer = self._capped(answer, start, baseline)
        if (final := answer.environment) is None:
            return answer
        verdicts = Verdicts(self._trial, self._commands)
        try:
            if final != start:
                verdicts.confirm_pass(final)
        except Flaky as flaky:
            return _inconclusive(answer, f"A probe is flaky: in one environment {flaky}.")
        return replace(answer, notes=(*answer.notes, *verdicts.notes, *self._notes(final)))

    def likely_trials(self, start: Pins) -> Iterator[tuple[Pins, str | None]]:
        """The long ones that `run` is likely to ask for, if this is the stack search's answer."""
        for probe in self._probes:
            if probe in self._guide.probes:
                continue
            yield start, probe
            held = self._as_held_before(start, probe, ())
            if held and (baseline := self._as_on_release(start, 1)):
                yield from ((baseline, probe), (held, probe), (held, None))

    def outcomes(self, environment: Pins) -> tuple[Outcome, ...]:
        """One for each probe. One that can't run its cases counts as untested, not as failed."""
        ran = (self._every_case(environment, probe) for probe in self._probes)
        why = "it couldn't run its cases: "
        return tuple(
            o if o.passed else Outcome(o.probe, Verdict.UNTESTED, error=why + o.error) for o in ran
        )

    def _capped(self, answer: StackAnswer, start: Pins, baseline: Pins) -> StackAnswer:
        pins, seen, notes = self._combinations.prefix(start), [start], list(answer.notes)
        caps = {cap.name: cap for cap in answer.caps}
        culprits = {culprit.name: culprit for culprit in answer.culprits}
        while failure := self._failure(seen[-1]):
            # The baseline need not pass the other probes. `start` does.
            good = baseline if self._trial(baseline, failure.probe).passed else start
            nearer = self._as_held_before(seen[-1], failure.probe, [*caps.values()])
            if nearer and failure.lost and self._keeps_cases(nearer, failure):
                good = nearer
            hunted = self._hunt(failure, good, seen[-1])
            held = (c for c in hunted.culprits if c.cap and not c.presence)
            caps |= {c.name: c.as_cap(caps.get(c.name)) for c in held}
            capped = None
            if hunted.status is Status.FOUND:
                capped = resolved(self._resolve(pins, prefer=hunted.pins, caps=[*caps.values()]))
            if capped is None or capped in seen:
                return self._without_caps(answer, baseline, self._failure(start) or failure)
            culprits |= {culprit.name: culprit for culprit in hunted.culprits}
            notes += hunted.notes
            seen.append(capped)
        losers = [culprit for culprit in culprits.values() if culprit.failure.lost and culprit.cap]
        rejected = [why for c in losers for why in self._rejected(c, start, seen[-1], len(losers))]
        return replace(
            answer,
            environment=seen[-1],
            caps=tuple(caps.values()),
            culprits=tuple(culprits.values()),
            rejected=(*answer.rejected, *rejected),
            notes=tuple(notes),
        )

    def _as_held_before(self, now: Pins, probe: str, caps: Sequence[Requirement]) -> Pins | None:
        """`now` under the caps that an earlier lock needed, if they change it."""
        if not (earlier := self._guide.caps(probe, self._combinations.names)):
            return None
        pins = self._combinations.prefix(now)
        held = resolved(self._resolve(pins, prefer=now, caps=[*caps, *earlier]))
        return held if held != now else None

    def _keeps_cases(self, environment: Pins, failure: Outcome) -> bool:
        outcome = self._trial(environment, failure.probe, 0, failure.lost)
        return outcome.passed and set(passing(outcome)) >= set(failure.lost)

    def _baseline(self, start: Pins, now: Sequence[Outcome]) -> Pins | None:
        """Where the probes can't run as of the first package's day, the last one's is tried."""
        probes = [outcome.probe for outcome in now if outcome.cases or not outcome.passed]
        for length in dict.fromkeys((1, len(self._combinations.names))):
            if (baseline := self._as_on_release(start, length)) is not None:
                outcomes = (self._trial(baseline, probe) for probe in probes)
                self._then = {outcome.probe: outcome for outcome in outcomes if outcome.passed}
                if self._then:
                    return baseline
        return None

    def _as_on_release(self, start: Pins, length: int) -> Pins | None:
        """The stack's pins stay, though some may be younger than the first `length` of them."""
        combinations = self._combinations
        released = combinations.prefix(start, length)
        if (day := combinations.release_date(released)) is None:
            return None
        prefer = {
            **versions_on(combinations.catalog.releases, sorted(start), day),
            **(resolved(self._resolve(released, day)) or {}),
        }
        return resolved(self._resolve(combinations.prefix(start), prefer=prefer))

    def _failure(self, environment: Pins) -> Outcome | None:
        """Its regressions, or else a probe that doesn't pass there."""
        for probe, then in self._then.items():
            outcome = self._every_case(environment, probe)
            if (outcome := requiring(outcome, set(passing(then)))).verdict is Verdict.FAIL:
                return outcome
        return None if (outcome := self._trial(environment)).passed else outcome

    def _every_case(self, environment: Pins, probe: str) -> Outcome:
        """A probe may name its cases by what is installed. Those that it left out are asked for."""
        outcome = self._trial(environment, probe)
        if outcome.passed and (missing := self._unreported(outcome)):
            asked = self._trial(environment, probe, 0, missing)
            return replace(outcome, cases={**asked.cases, **outcome.cases})
        return outcome

    def _unreported(self, outcome: Outcome) -> list[str]:
        then = self._then.get(outcome.probe)
        return [name for name in (passing(then) if then else ()) if name not in outcome.cases]

    def _hunt(self, failure: Outcome, good: Pins, bad: Pins) -> HuntAnswer:
        mixer = self._mixer(good, bad)

        def hunt(trial: Trial) -> HuntAnswer:
            verdicts = Verdicts(trial, self._commands, failure.probe)
            return Hunt(mixer, verdicts, good, bad, self._find_clues, self._proved).run()

        if not failure.lost:
            return hunt(self._trial)
        hunted = hunt(trial_of_cases(self._trial, failure, mixer))
        if hunted.status in (Status.GOOD_FAILS, Status.BAD_PASSES):
            # A case may end differently after the others than alone.
            return hunt(trial_of_cases(self._trial, failure, mixer, alone=False))
        return hunted

    def _mixer(self, good: Pins, bad: Pins) -> Mixer:
        return Mixer(self._combinations.catalog, good, bad, self._combinations.asked)

    def _without_caps(self, answer: StackAnswer, baseline: Pins, lost: Outcome) -> StackAnswer:
        why = (
            f"Today's dependencies fail {lost.probe} ({lost.error}), and no cap was found that "
            "fixes that and passes every probe"
        )
        if not (other := self._trial(baseline)).passed:
            then = f"Those of the release date don't pass {other.probe}: {other.error}"
            return _inconclusive(answer, f"{why}. {then}")
        return replace(
            answer,
            environment=baseline,
            caps=(),
            culprits=tuple(c for c in answer.culprits if c.name in self._combinations.names),
            notes=(*answer.notes, f"{why}, so the lock keeps those of the release date."),
        )

    def _rejected(
        self, culprit: Culprit, start: Pins, final: Pins, culprits: int
    ) -> Iterator[Refutation]:
        """What its first bad release loses, and what its newest does: there may be more by then."""
        name, probe = culprit.name, culprit.failure.probe
        failures = {culprit.first_bad: culprit.failure}
        lost_today = requiring(self._trial(start, probe), set(passing(self._then[probe])))
        if name in start and start[name] > culprit.first_bad and lost_today.lost:
            if culprits == 1:
                failures[start[name]] = lost_today
            elif lifted := self._mixer(final, start).mix(final, {name: start[name]}):
                asked = self._trial(lifted, probe, 0, lost_today.lost)
                failures[start[name]] = requiring(asked, lost_today.lost)
        for version, failure in failures.items():
            if names := failure.lost:
                new = [n for n in names if n not in culprit.failure.lost]
                also = "also " * (0 < len(new) < len(names))
                summary = f"{probe} {also}fails for {spell_cases(new or names)}"
                reason = f"{probe} fails for {spell_cases(names, len(names))}."
                yield Refutation({name: version}, failure.evidence, "cases", reason, summary)

    def _notes(self, environment: Pins) -> Iterator[str]:
        for outcome in self.outcomes(environment):
            if outcome.passed and (missing := self._unreported(outcome)):
                yield f"{outcome.probe} no longer reports {spell_cases(missing)}."
            remark = "and none of them passed with the release date's dependencies"
            if outcome.probe not in self._then:
                remark = "and the release date's dependencies couldn't be tried"
            yield from failing_note(outcome, remark)


def _inconclusive(answer: StackAnswer, note: str) -> StackAnswer:
    notes = (*answer.notes, note)
    return replace(answer, status=Status.INCONCLUSIVE, environment=None, caps=(), notes=notes)
