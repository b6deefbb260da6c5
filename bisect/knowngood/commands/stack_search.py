"""`knowngood bisect STACK`: the newest combination that works, and its lock."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from knowngood.commands import dry_run
from knowngood.commands.clues import find_clues
from knowngood.commands.cross_platform import CrossPlatform, open_cross_platform
from knowngood.commands.drift import with_upgrades
from knowngood.commands.finish import finish
from knowngood.commands.guides import guide_for
from knowngood.commands.options import Options
from knowngood.commands.session import Session, open_session
from knowngood.commands.sources import sources_of
from knowngood.commands.stack_answer import FinishedSearch, conclude
from knowngood.commands.stacks import combinations_of, restarting_if_stale
from knowngood.host.process import ChildEvent
from knowngood.inputs.base import read_base
from knowngood.inputs.previous import Previous, read_previous
from knowngood.lab.disk_budget import SEARCH_BUDGET
from knowngood.lab.lookahead import Lookahead
from knowngood.model.errors import BadInput
from knowngood.model.outcome import Outcome, Refutation
from knowngood.model.pins import Pins
from knowngood.model.progress import Progress
from knowngood.model.result import Result, Status
from knowngood.model.stack import Stack
from knowngood.outputs.labels import stack_label
from knowngood.outputs.lock_files import check_destination
from knowngood.search.cases import CaseSearch
from knowngood.search.combinations import Combinations
from knowngood.search.guide import Guide
from knowngood.search.protocols import suspecting
from knowngood.search.stack import StackAnswer, StackSearch, without_trials


@dataclass(frozen=True, slots=True)
class SearchOptions:
    """The flags of this search alone."""

    exhaustive: bool = False
    lock: Path | None = None
    base: str | None = None
    previous: str | None = None


def find_newest(
    stack: Stack, request: SearchOptions, options: Options, progress: Progress
) -> Result:
    check_destination(request.lock)
    if not stack.probes:
        raise BadInput(
            f"{stack.name} has no probes, so nothing could show that it works.",
            "Add a [[probes]] table with a name and a command.",
        )
    previous = None if request.previous is None else read_previous(request.previous)
    base = None if request.base is None else read_base(request.base, options.python)
    if base and base.listed.python:
        stack = replace(stack, python=base.listed.python)
    for note in sources_of(stack, options).notes:  # Now, in case the default index is out of reach.
        progress.say(note)
    with open_session("bisect", stack, options, progress, base) as session:
        if refused := session.lacks_gpu() or session.lacks_probes("add a probe that needs none"):
            return finish(session, refused)
        session.machine.environments.keep_within(SEARCH_BUDGET)
        screen, combinations = session.rebuilds.screen, combinations_of(session)
        progress.step("Reading wheels, without installing them")
        screen.prefetch({name: combinations.versions(name) for name in combinations.names})
        guide = guide_for(session, previous, request.lock)
        if options.dry_run:
            return finish(session, dry_run.of_search(session, combinations, guide))
        with open_cross_platform(session, stack, base) as cross_platform:
            lab = ((cross_platform and cross_platform.host) or session).lab
            run = partial(_search, session, combinations, request, previous, guide, cross_platform)
            answer, cases = restarting_if_stale(lab, run)
            search = FinishedSearch(session, combinations, answer, cases, previous, cross_platform)
            result = conclude(search, request.lock)
        return finish(session, replace(result, trials=lab.tally))


def _search(
    session: Session,
    combinations: Combinations,
    request: SearchOptions,
    previous: Previous | None,
    guide: Guide,
    cross_platform: CrossPlatform | None,
) -> tuple[StackAnswer, tuple[Outcome, ...]]:
    """The answer, and how the probes that may report named cases ended in its environment."""
    lab = ((cross_platform and cross_platform.host) or session).lab
    label = partial(stack_label, tuple(session.stack.packages), {})

    def resolve(
        pins: Pins,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[Requirement] = (),
    ) -> Pins | Refutation:
        """With --previous, that lock's versions take the place of today's."""
        locked = previous.pins if previous and not day else None
        return session.resolver.resolve(pins, day, prefer or locked, caps)

    def trial(
        pins: Pins, probe: str | None = None, attempt: int = 0, cases: Sequence[str] = ()
    ) -> Outcome:
        if cross_platform:
            return cross_platform.trial(pins, probe, attempt, label(pins), cases)
        return ahead.trial(pins, probe, attempt, cases)

    def on_best(environment: Pins) -> None:
        guesses.close()
        for likely in cases.likely_trials(environment) if expect else ():
            guesses.callback(ahead.expect(*likely))

    guesses = contextlib.ExitStack()
    clues = suspecting(partial(find_clues, session), guide.first_bad)
    commands = [probe.name for probe in lab.probes if probe.command]
    with_cases = [probe.name for probe in lab.probes if probe.command or probe.has_cases]
    cases = CaseSearch(combinations, resolve, trial, with_cases, commands, clues, lab.proved, guide)
    with contextlib.closing(Lookahead(lab, label, ChildEvent(session.cancel))) as ahead:
        # A command may share files with its other runs, and a GPU serves one probe at a time.
        spare = lab.settings.jobs > 1 and not (commands or cross_platform or lab.runner.has_gpu())
        expect = ahead.expect if spare else None
        answer = StackSearch(
            combinations, resolve, trial, commands, clues, lab.proved, guide, expect, on_best
        ).run(request.exhaustive)
        ran = lab.tally.run + lab.tally.cached
        if cross_platform and answer.status is Status.INCONCLUSIVE and not ran:
            return without_trials(combinations, resolve, answer), ()
        answer = cases.run(answer)
    if not cross_platform:
        answer = with_upgrades(session, combinations, answer, trial)
    return answer, cases.outcomes(answer.environment) if answer.environment else ()
