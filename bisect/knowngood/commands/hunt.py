"""`knowngood bisect --good STATE --bad STATE`: the culprits, the ways out, and a lock."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from knowngood.commands import dry_run
from knowngood.commands.apply import offer_fix, project_locks
from knowngood.commands.crossing import Hunted, hunt_between, with_python
from knowngood.commands.ends import HuntSetup, agree_on_builds, listed_in
from knowngood.commands.finish import deliver, finish, keeping
from knowngood.commands.locks import make_lock
from knowngood.commands.options import Options
from knowngood.commands.other_ends import other_good_end
from knowngood.commands.pythons import Pythons, labelled
from knowngood.commands.session import open_session
from knowngood.commands.sources import source_notes
from knowngood.commands.suites import with_tests_named
from knowngood.commands.unfinished import forget_runs, resumable, telling
from knowngood.inputs.ends import read_ends
from knowngood.inputs.projects import read_wanted, unwrapped
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import PackageList, Pins
from knowngood.model.progress import Progress
from knowngood.model.result import Result, Status
from knowngood.model.stack import Probe, Stack
from knowngood.outputs.hunt import advice, no_good_day, not_as_listed, what_broke
from knowngood.outputs.lock_files import check_destination
from knowngood.resolve.listed import direct_requirements
from knowngood.resolve.states import Ends
from knowngood.search.hunt import HuntAnswer
from knowngood.search.past import days_back
from knowngood.search.stand_ins import answer_rests_on


@dataclass(frozen=True, slots=True)
class HuntOptions:
    good: str | None
    bad: str
    probes: tuple[Probe, ...]
    requirements: Path | None = None
    lock: Path | None = None
    good_python: str | None = None
    apply: bool = False


def hunt(request: HuntOptions, options: Options, progress: Progress) -> Result:
    check_destination(request.lock)
    good, bad, python, good_python = read_ends(
        request.good, request.bad, options.python, request.requirements, request.good_python
    )
    locks = project_locks(bad, request.apply)
    probes, invocation = unwrapped(request.probes)
    wanted = read_wanted(request.requirements, (bad, good), invocation)
    listed = [*listed_in(bad), *listed_in(good)]
    probes = tuple(resumable(with_tests_named(probe)) for probe in probes)
    stack = Stack("the hunt", {}, probes, python=python, folder=Path.cwd())
    needs = [name for probe in request.probes for name in probe.needs]
    direct = direct_requirements(listed)

    @contextlib.contextmanager
    def open_setup(options: Options, beside: HuntSetup | None = None) -> Iterator[HuntSetup]:
        first = beside.session if beside else None
        shown = labelled(progress, options.python if beside else None)
        with open_session(
            "hunt", stack, options, shown, None, direct, listed, wanted, beside=first
        ) as session:
            asked, limits = session.own.asked, session.own.limits
            ends_with = partial(Ends, asked=asked, limits=limits, needs=needs, progress=progress)
            yield HuntSetup(session, ends_with, good, bad)

    with open_setup(options) as setup, contextlib.ExitStack() as cleanup:
        pythons, session = Pythons(setup, open_setup, cleanup), setup.session
        if good_python:
            pythons.choose_good(good_python)
        agree_on_builds(pythons.good, pythons.bad)
        result = session.lacks_gpu() or pythons.restarting_if_stale(partial(_run, pythons, request))
        if pythons.answered is setup:
            result = offer_fix(setup, locks, result, request.apply)
        elif request.apply:
            step = "Nothing was applied, since the lock is for another Python than the project's."
            result = replace(result, next_steps=(*result.next_steps, step))
        forget_runs(session)
        return finish(session, replace(result, trials=pythons.tally))


def _run(pythons: Pythons, request: HuntOptions) -> Result:
    setup, first = pythons.bad, pythons.good
    session, good, bad = setup.session, None, setup.bad()
    if setup.good_state is None:
        bad = setup.with_tools(setup.bad, "the bad end", good=False)
    else:
        session.lab.expect(bad)
        good = first.with_tools(partial(first.good, bad), "the good end")
        setup.take_tools(first)
        bad = setup.bad() if setup.tools else bad
    if session.options.dry_run:
        return dry_run.of_hunt(session, good if first is setup else None, bad)
    notes = ["The two ends hold the same pins."] if good == bad else []
    if notes and isinstance(setup.bad_state, PackageList) and setup.bad_state.revision:
        notes.append("For changes that aren't committed, give --bad . instead of a revision.")
    if good is None:
        if isinstance(earlier := _step_back(setup, bad, notes), Result):
            return earlier
        good = earlier
    pythons.ends, of_ends = (good, bad), (*first.notes, *setup.notes)
    hunted = hunt_between(pythons)
    answer, steps = hunted.answer, list(hunted.steps)
    if answer.status is Status.GOOD_FAILS and request.good and not session.lab.probes[0].metric:
        failure = first.session.lab.trial(good)
        steps += other_good_end(pythons, (request.good, request.bad), request.requirements)
        steps += _advice(first, failure)
    elif answer.pins is None:
        steps += _advice(setup, first.session.lab.trial(good))
    listed = listed_in(setup.good_state), listed_in(setup.bad_state)
    if names := answer_rests_on(pythons.ends, answer, *listed):
        answer = HuntAnswer(Status.INCONCLUSIVE, why=not_as_listed(names, answer.why))
        steps = steps or _advice(setup, first.session.lab.trial(good))
    of_lock = () if answer.pins is None else hunted.setup.notes
    notes += [*answer.notes, *of_lock, *of_ends, *source_notes(session.index)]
    hunted = replace(hunted, answer=replace(answer, notes=tuple(notes)), steps=tuple(steps))
    with telling(hunted.trail, session.progress):
        return _conclude(pythons, hunted, request.lock)


def _conclude(pythons: Pythons, hunted: Hunted, lock: Path | None) -> Result:
    """Draft the reports, and write the lock if there is one. `lock` is where else it goes."""
    setup, answer = hunted.setup, hunted.answer
    session, culprits = setup.session, answer.culprits
    result = Result(
        answer.status,
        answer.why,
        featured=tuple(culprit.name for culprit in culprits),
        culprits=culprits,
        notes=tuple(dict.fromkeys(answer.notes)),
        next_steps=(*hunted.steps, f"Each trial's log is in {session.folder.shown('trials')}"),
    )
    if answer.pins is None or hunted.outcome is None:
        return result
    # With one probe, the search's verdict stands: a flaky command's first run may have failed.
    single = len(session.lab.probes) == 1
    outcomes = [hunted.outcome] if single else session.lab.outcomes(answer.pins)
    title, pythons.answered = "The bad end, with its culprits held back", setup
    result = replace(result, headline=what_broke(hunted.culprits), pins=answer.pins)
    with keeping(session, replace(result, culprits=hunted.culprits)):
        made = make_lock(session, title, answer.pins, outcomes, culprits, setup.notes)
        result = deliver(session, result, made, lock, report_notes=setup.notes[:8])
    return with_python(pythons, hunted, result)


def _advice(setup: HuntSetup, outcome: Outcome) -> list[str]:
    command = setup.command({"--build-missing": None}) if setup.unbuilt else ""
    without_wheel = [*(setup.ends.without_wheel | dict(setup.unbuilt))]
    return list(advice(without_wheel, command, [*setup.ends.left_out], outcome))


def _step_back(setup: HuntSetup, bad: Pins, notes: list[str]) -> Pins | Result:
    """Without --good: the same requirements on an earlier day that passes, or why none does."""
    session, ends = setup.session, setup.ends
    failure = session.lab.trial(bad, label="the bad end")
    if failure.passed or (failure.verdict is Verdict.UNJUDGED and not failure.timed_out):
        return bad  # The hunt says what is wrong with it.
    start, tried = ends.day(bad, setup.bad_state), dict[datetime, Pins]()

    def try_day(days: int) -> Outcome | None:
        if (pins := setup.earlier(bad, start - timedelta(days))) is None:
            return None
        tried[start - timedelta(days)] = pins
        return failure if pins == bad else session.lab.trial(pins, label="an earlier day")

    if (days := days_back(failure, try_day)) is None:
        steps = _advice(setup, failure)
        return Result(
            Status.NONE_GOOD,
            no_good_day(min(tried, default=None), failure),
            notes=setup.notes,
            next_steps=(*steps, "If you know a state that works, give it with --good."),
        )
    day = start - timedelta(days)
    notes.append(f"The good end is the same requirements as of {day:%Y-%m-%d}.")
    ends.note_later_releases(tried[day], day)
    return tried[day]
