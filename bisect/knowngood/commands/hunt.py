"""`knowngood bisect --good STATE --bad STATE`: the culprits, the ways out, and a lock."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from knowngood.commands import dry_run
from knowngood.commands.apply import offer_fix, project_lock
from knowngood.commands.clues import find_clues
from knowngood.commands.ends import HuntSetup, agree_on_builds, listed_in
from knowngood.commands.finish import deliver, finish, keeping
from knowngood.commands.fixes import with_fix
from knowngood.commands.locks import make_lock
from knowngood.commands.metric import measures_of
from knowngood.commands.mixing import mixer_between
from knowngood.commands.options import Options
from knowngood.commands.session import Session, open_session
from knowngood.commands.sources import source_notes
from knowngood.commands.stacks import restarting_if_stale
from knowngood.commands.suites import run_with_tests, with_tests_named
from knowngood.commands.unfinished import forget_runs, resumable, telling
from knowngood.inputs.ends import read_ends
from knowngood.inputs.projects import read_wanted, unwrapped
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins
from knowngood.model.progress import Progress
from knowngood.model.result import Result, Status
from knowngood.model.stack import Probe, Stack
from knowngood.outputs.hunt import advice, no_good_day, not_as_listed, what_broke
from knowngood.outputs.labels import hunt_label
from knowngood.outputs.lock_files import check_destination
from knowngood.resolve.listed import direct_requirements
from knowngood.resolve.states import Ends
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.metric import hunt_metric
from knowngood.search.past import days_back
from knowngood.search.stand_ins import answer_rests_on
from knowngood.search.verdicts import Verdicts


@dataclass(frozen=True, slots=True)
class HuntOptions:
    good: str | None
    bad: str
    probes: tuple[Probe, ...]
    requirements: Path | None = None
    lock: Path | None = None
    apply: bool = False


def hunt(request: HuntOptions, options: Options, progress: Progress) -> Result:
    check_destination(request.lock)
    good, bad, python = read_ends(request.good, request.bad, options.python, request.requirements)
    project = project_lock(bad, request.apply)
    probes, invocation = unwrapped(request.probes)
    wanted = read_wanted(request.requirements, (bad, good), invocation)
    listed = [*listed_in(bad), *listed_in(good)]
    probes = tuple(resumable(with_tests_named(probe)) for probe in probes)
    stack = Stack("the hunt", {}, probes, python=python, folder=Path.cwd())
    needs = [name for probe in request.probes for name in probe.needs]
    with open_session(
        "hunt",
        stack,
        options,
        progress,
        direct=direct_requirements(listed),
        listed=listed,
        wanted=wanted,
    ) as session:
        ends_with = partial(
            Ends, asked=session.own.asked, limits=session.own.limits, needs=needs, progress=progress
        )
        setup = HuntSetup(session, ends_with, good, bad)
        agree_on_builds(setup, setup)
        run = partial(_run, setup, request.lock)
        result = session.lacks_gpu() or restarting_if_stale(session.lab, run)
        result = offer_fix(setup, project, result, request.apply)
        forget_runs(session)
        return finish(session, replace(result, trials=session.lab.tally))


def _run(setup: HuntSetup, lock: Path | None) -> Result:
    session, good, bad = setup.session, None, setup.bad()
    if setup.good_state is None:
        bad = setup.with_tools(setup.bad, "the bad end", good=False)
    else:
        session.lab.expect(bad)
        good = setup.with_tools(partial(setup.good, bad), "the good end")
        bad = setup.bad() if setup.tools else bad
    if session.options.dry_run:
        return dry_run.of_hunt(session, good, bad)
    notes = ["The two ends hold the same pins."] if good == bad else []
    if good is None:
        if isinstance(earlier := _step_back(setup, bad, notes), Result):
            return earlier
        good = earlier
    search = _prepare(session, setup.ends, good, bad)
    with telling(search.trail, session.progress):
        measured = session.lab.probes[0].metric
        answer = hunt_metric(search) if measured else run_with_tests(session, search)
        culprits = tuple(with_fix(session, search, answer, culprit) for culprit in answer.culprits)
        answer = replace(answer, culprits=culprits)
        listed = listed_in(setup.good_state), listed_in(setup.bad_state)
        if names := answer_rests_on(search, answer, *listed):
            answer = HuntAnswer(Status.INCONCLUSIVE, why=not_as_listed(names, answer.why))
        notes += [*answer.notes, *setup.notes, *source_notes(session.index)]
        return _conclude(setup, search, replace(answer, notes=tuple(notes)), lock)


def _conclude(setup: HuntSetup, search: Hunt, answer: HuntAnswer, lock: Path | None) -> Result:
    """Draft the reports, and write the lock if there is one. `lock` is where else it goes."""
    session, culprits = setup.session, answer.culprits
    result = Result(
        answer.status,
        answer.why,
        featured=tuple(culprit.name for culprit in culprits),
        culprits=culprits,
        notes=tuple(dict.fromkeys(answer.notes)),
        next_steps=(f"Each trial's log is in {session.folder.shown('trials')}",),
    )
    if answer.pins is None:
        steps = _advice(setup, session.lab.trial(search.good))
        return replace(result, next_steps=(*steps, *result.next_steps))
    # With one probe, the search's verdict stands: a flaky command's first run may have failed.
    single = len(session.lab.probes) == 1
    outcomes = [search.verdicts.judge(answer.pins)] if single else session.lab.outcomes(answer.pins)
    title = "The bad end, with its culprits held back"
    result = replace(result, headline=what_broke(culprits), pins=answer.pins)
    with keeping(session, result):
        made = make_lock(session, title, answer.pins, outcomes, culprits, setup.notes)
        return deliver(session, result, made, lock, report_notes=setup.notes[:8])


def _advice(setup: HuntSetup, outcome: Outcome) -> list[str]:
    command = setup.command({"--build-missing": None}) if setup.unbuilt else ""
    return list(advice([*(setup.ends.without_wheel | dict(setup.unbuilt))], command, outcome))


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


def _prepare(session: Session, ends: Ends, good: Pins, bad: Pins) -> Hunt:
    lab, catalog = session.lab, session.catalog

    def trial(pins: Pins, probe: str | None = None, attempt: int = 0) -> Outcome:
        return lab.trial(pins, probe, attempt, hunt_label(pins, good, bad, catalog.requirements))

    catalog.prefetch([*good.items(), *bad.items()])
    lab.expect(good)
    lab.expect(bad)
    mixer = mixer_between(session, ends.catalog, good, bad)
    commands = [probe.name for probe in lab.probes if probe.command]
    verdicts = measures_of(session, trial, good) or Verdicts(trial, commands, afresh=True)
    return Hunt(mixer, verdicts, good, bad, partial(find_clues, session), lab.proved)
