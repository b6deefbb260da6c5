"""Run a hunt whose command may hold pytest or unittest tests."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from knowngood.commands.session import Session
from knowngood.model.cases import spell_cases
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins
from knowngood.model.stack import Probe
from knowngood.model.suite import SuitePlan
from knowngood.model.wording import counted
from knowngood.outputs.labels import hunt_label
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.suites import excuses, given_up, hunt_regressed


def with_tests_named(probe: Probe) -> Probe:
    return replace(probe, suite=SuitePlan()) if probe.command and not probe.metric else probe


def run_with_tests(session: Session, search: Hunt) -> HuntAnswer:
    """As `search.run()`, which must not have judged anything yet."""
    lab, good, bad = session.lab, search.good, search.bad

    def trial(
        pins: Pins, probe: str | None = None, attempt: int = 0, cases: Sequence[str] = ()
    ) -> Outcome:
        label = hunt_label(pins, good, bad, session.catalog.requirements)
        return lab.trial(pins, probe, attempt, label, cases)

    def announce(names: Sequence[str]) -> None:
        some = f"Running only the tests that regressed: {spell_cases(names, 2)}"
        session.progress.say(some if names else "Those tests aren't enough. Running them all.")

    for probe in session.stack.probes:
        lab.replace_probe(probe)  # A search that starts again forgets what it excused.
    notes = excuse_failures(session, good, lambda: trial(bad), trial(good))
    if len(lab.probes) == 1 and lab.probes[0].suite:
        answer = hunt_regressed(search, trial, lab.probes[0].name, announce)
    else:
        answer = search.run()
    if notes and answer.pins is not None and (lost := given_up(trial(bad), trial(answer.pins))):
        said = f"The lock fails {counted(len(lost), 'excused test')} that the bad end passes"
        notes.append(f"{said}: {spell_cases(lost)}.")
    return replace(answer, notes=(*notes, *answer.notes))


def excuse_failures(
    session: Session, good: Pins, run_bad: Callable[[], Outcome], at_good: Outcome
) -> list[str]:
    """Excuse the tests that fail at the good end, if others regressed. Returns a note on them."""
    lab = session.lab
    probe = session.probe(at_good.probe)

    def run_good(plan: SuitePlan, attempt: int) -> Outcome:
        survey = replace(probe, suite=plan, label=f"{probe.name} with every test excused")
        return lab.survey(good, survey, attempt)

    if not (probe.suite and at_good.runner) or run_bad().passed:
        return []
    if (plan := excuses(at_good, run_good)) is None:
        return []
    names = (*plan.excused, *plan.skipped)
    tests = counted(len(names), "test")
    lab.replace_probe(replace(probe, suite=plan, label=f"{probe.name} with {tests} excused"))
    if not lab.trial(good).passed or not _regressed(run_bad()):
        lab.replace_probe(probe)
        return []
    return [f"Excused {tests} that failed at the good end already: {spell_cases(names)}."]


def _regressed(outcome: Outcome) -> bool:
    return outcome.verdict is Verdict.FAIL or outcome.timed_out
