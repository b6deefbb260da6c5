"""Run a hunt between its two resolved ends, on one Python or from one to another."""

from dataclasses import dataclass, field, replace

from packaging.version import Version

from knowngood.commands.ends import HuntSetup
from knowngood.commands.fixes import with_fix
from knowngood.commands.other_ends import other_bad_end
from knowngood.commands.pythons import Pythons
from knowngood.commands.reports import draft_check_report
from knowngood.commands.suites import run_with_tests
from knowngood.commands.unfinished import telling
from knowngood.model.culprit import PYTHON, Culprit
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.model.result import Result, Status
from knowngood.model.trail import Trail
from knowngood.outputs.pythons import innocent, stays_on, unproved, why_it_stays
from knowngood.search.hunt import BOTH_PASS, HuntAnswer, wrong_ends
from knowngood.search.metric import hunt_metric
from knowngood.search.pythons import Obstacle, cross, obstacle
from knowngood.search.verdicts import PASS_RERUNS, Flaky

_LOCK_RERUN_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Hunted:
    setup: HuntSetup
    """The Python that the answer's pins are for."""
    answer: HuntAnswer
    """Its culprits are the packages."""
    outcome: Outcome | None = None
    """The search's verdict on the answer's pins."""
    trail: Trail = field(default_factory=Trail)
    steps: tuple[str, ...] = ()
    """Lines for the last screen."""
    obstacle: Obstacle | None = None
    """Why the answer is not on the bad end's Python."""

    @property
    def culprits(self) -> tuple[Culprit, ...]:
        python = self.obstacle and self.obstacle.culprit
        return (*self.answer.culprits, *([python] if python else []))


def hunt_between(pythons: Pythons) -> Hunted:
    good, bad = pythons.ends
    ends = (pythons.name(pythons.good), good), (pythons.name(pythons.bad), bad)
    steps: list[str] = []
    if not pythons.bad.session.lab.probes[0].metric and all(
        pythons.judge(python, pins, once=True).passed for python, pins in ends
    ):
        found, steps = other_bad_end(pythons)
        if found:  # Otherwise it may fail only at times, which takes many runs to rule out.
            return Hunted(
                pythons.bad, HuntAnswer(Status.BAD_PASSES, why=BOTH_PASS), steps=(*steps,)
            )
    try:
        hunted = (
            _on_one(pythons.bad, good, bad) if pythons.good is pythons.bad else _across(pythons)
        )
    except Flaky as flaky:
        why = f"The command is too flaky for a hunt across Pythons: {flaky}."
        step = "A hunt on one Python allows for that: drop --good-python."
        return Hunted(pythons.bad, HuntAnswer(Status.INCONCLUSIVE, why=why), steps=(step,))
    return replace(hunted, steps=(*steps,)) if hunted.answer.status is Status.BAD_PASSES else hunted


def with_python(pythons: Pythons, hunted: Hunted, result: Result) -> Result:
    """A delivered answer, with what it has to say of the interpreter."""
    if (stop := hunted.obstacle) is None:
        return result
    python, drafts = pythons.name(hunted.setup), dict(result.drafts)
    # The culprits that the next Python would move are those that hold it back.
    culprits = [
        replace(c, moves_with=(*c.moves_with, PYTHON)) if c.name in stop.moved else c
        for c in result.culprits
    ]
    steps = [*result.next_steps, stays_on(python)]
    if stop.culprit:
        session = pythons.on(stop.python).session
        culprits = [*result.culprits, stop.culprit]
        with session.optional("The report on the interpreter"):
            fails, failure = stop.culprit.fails, stop.culprit.failure
            drafts[PYTHON] = draft = draft_check_report(
                session, fails, failure, session.stack.env, passes_on=str(python)
            )
            steps.append(f"  for {draft.audience}: {session.folder.shown(draft.report)}")
    return replace(result, culprits=(*culprits,), drafts=drafts, next_steps=(*steps,))


def _on_one(setup: HuntSetup, good: Pins, bad: Pins) -> Hunted:
    session, search = setup.session, setup.search(good, bad)
    with telling(search.trail, session.progress):
        measured = session.lab.probes[0].metric
        answer = hunt_metric(search) if measured else run_with_tests(session, search)
        culprits = tuple(with_fix(session, search, answer, culprit) for culprit in answer.culprits)
        outcome = None if answer.pins is None else search.verdicts.judge(answer.pins)
    return Hunted(setup, replace(answer, culprits=culprits), outcome, search.trail)


def _across(pythons: Pythons) -> Hunted:
    (good, bad), ladder = pythons.ends, pythons.between()
    notes = pythons.excuse_failures(pythons.good, good)
    if wrong := wrong_ends(pythons.verdicts, _on(ladder[0], good), _on(ladder[-1], bad)):
        return Hunted(pythons.good if wrong.status is Status.GOOD_FAILS else pythons.bad, wrong)
    ends = cross(ladder, pythons, good, bad)
    setup = pythons.on(ends.python)
    if (outcome := pythons.judge(ends.python, ends.bad)).passed:
        hunted = Hunted(setup, HuntAnswer(Status.FOUND, pins=ends.bad), outcome)
    else:
        hunted = _on_one(setup, ends.good, ends.bad)
    if hunted.answer.status in (Status.GOOD_FAILS, Status.BAD_PASSES):
        raise Flaky(f"on Python {ends.python}, an environment passed once and failed once")
    if hunted.answer.pins is not None and setup is pythons.bad:
        notes.append(innocent(ladder[-1]))
    elif hunted.answer.pins is not None:
        after = ladder[ladder.index(ends.python) + 1]
        hunted = _held_back(pythons, hunted, hunted.answer.pins, after)
    notes += [*hunted.answer.notes, *(setup.session.lab.doubts * (setup is not pythons.bad))]
    return replace(hunted, answer=replace(hunted.answer, notes=(*notes,)))


def _held_back(pythons: Pythons, hunted: Hunted, lock: Pins, after: Version) -> Hunted:
    """The answer where the lock is for an earlier Python than the bad end's."""
    python, verdicts = pythons.name(hunted.setup), pythons.verdicts
    stop, answer = obstacle(pythons, python, after, lock), hunted.answer
    if not (stop.culprit or answer.culprits):
        why = unproved(python, after, stop.moved, stop.failure)
        return Hunted(hunted.setup, HuntAnswer(Status.INCONCLUSIVE, why=why))
    if culprit := stop.culprit:
        verdicts.confirm_boundary(_on(python, culprit.passes), _on(after, culprit.fails))
        if culprit.vanished:
            verdicts.confirm_fix(_on(after, {**culprit.fails, **culprit.vanished}))
        low, high = sorted((python.minor, after.minor))
        absent = tuple(Version(f"3.{minor}") for minor in range(low + 1, high))
        stop = replace(stop, culprit=replace(culprit, skipped=absent))
    for probe in () if answer.culprits else hunted.setup.session.lab.probes:
        most = PASS_RERUNS if probe.command else 1
        count = verdicts.passes_again(_on(python, lock), probe.name, most, _LOCK_RERUN_SECONDS)
        if count < most:
            said = f"The lock passed {count + 1} times. A rare fault could have been missed."
            answer = replace(answer, notes=(*answer.notes, said))
    held = bool(stop.culprit and answer.culprits)
    hunted.setup.note(why_it_stays(python, after, stop.moved, bool(stop.culprit), held))
    return replace(hunted, answer=answer, obstacle=stop)


def _on(python: Version, pins: Pins) -> Pins:
    return {**pins, PYTHON: python}
