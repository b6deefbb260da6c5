"""`knowngood matrix`: check every pair of a stack's first two packages, and run the rest."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from knowngood.commands import dry_run
from knowngood.commands.coverage import coverage_of, survey_in
from knowngood.commands.finish import finish
from knowngood.commands.matrix_runs import CellRunner
from knowngood.commands.matrix_static import static_cells
from knowngood.commands.options import Options
from knowngood.commands.session import Session, open_session
from knowngood.commands.sources import source_notes
from knowngood.commands.stacks import combinations_of
from knowngood.host.platforms import runs_here
from knowngood.model.errors import BadInput
from knowngood.model.lock import portable
from knowngood.model.matrix import Cell, Matrix
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.progress import Progress
from knowngood.model.redact import redact
from knowngood.model.result import Result
from knowngood.model.stack import Stack, routine_probes
from knowngood.model.wording import counted, spell_time
from knowngood.outputs.matrix import features_heading
from knowngood.outputs.matrix_result import matrix_result, scope, write_matrix
from knowngood.outputs.shell import assignments, join, knowngood_command
from knowngood.search.combinations import Combinations
from knowngood.search.schedule import Position, Schedule


@dataclass(frozen=True, slots=True)
class MatrixOptions:
    budget: float | None
    """Minutes after which no cell is started. None: static checks only."""
    arguments: tuple[str, ...] = ()
    """The command-line arguments that say which stack it is, as they were given."""


def make_matrix(
    stack: Stack, request: MatrixOptions, options: Options, progress: Progress
) -> Result:
    _validate(stack, request, options)
    stack = replace(stack, probes=routine_probes(stack.probes))
    with open_session("matrix", stack, options, _HideCached(progress)) as session:
        idle = None if request.budget is None else session.lacks_probes("add --static")
        if refused := session.lacks_gpu() or idle:
            return finish(session, refused)
        screen = session.rebuilds.screen
        combinations = combinations_of(session)
        rows = static_cells(session, screen, combinations)
        matrix, steps = _describe(session, request, combinations.names, rows), []
        if request.budget is not None:
            runner = CellRunner(session, combinations)
            save = partial(write_matrix, session.folder, matrix)
            steps = _run(session, combinations, runner, rows, request.budget, save)
        notes = []
        if (newest := matrix.newest_pass) and not options.dry_run:
            survey = survey_in(session, newest.environment, run=bool(request.budget))
            matrix = replace(matrix, coverage=coverage_of(session, newest.outcomes, survey))
            notes = [f"{features_heading(matrix)}, are above."] * bool(matrix.coverage.features)
        result = replace(
            matrix_result(matrix, options.require_gpu, options.dry_run, options.require_complete),
            trials=session.lab.tally,
            notes=(*notes, *matrix.terms, *source_notes(session.index)),
            next_steps=(write_matrix(session.folder, matrix), *steps),
        )
        return finish(session, result)


def _validate(stack: Stack, request: MatrixOptions, options: Options) -> None:
    if len(stack.packages) < 2:
        raise BadInput(
            f"A matrix needs two packages, and {stack.name} has one.",
            "Add another to [packages], or with --with NAME.",
        )
    if request.budget is None and options.require_gpu:
        raise BadInput("--static runs nothing, so it can't meet --require gpu.", "Drop one.")
    if request.budget is None and options.require_complete:
        raise BadInput("--static runs nothing, so it can't meet --require complete.", "Drop one.")
    if request.budget is not None and not stack.probes:
        raise BadInput(
            f"{stack.name} has no probes, so nothing could show that a pair works.",
            "Add a [[probes]] table with a name and a command, or add --static.",
        )
    platform = options.platform or stack.platform
    if request.budget is not None and platform and not runs_here(platform):
        raise BadInput(
            f"Wheels for {platform} don't run on this host.",
            "Add --static, or make the matrix on a host of that platform.",
        )


def _run(
    session: Session,
    combinations: Combinations,
    runner: CellRunner,
    rows: list[list[Cell]],
    budget: float,
    save: Callable[[], object],
) -> list[str]:
    """Fills in `rows`, and returns what is left to say."""
    groups = {
        (r, c): runner.group(cell)
        for r, row in enumerate(rows)
        for c, cell in enumerate(row)
        if cell.verdict is Verdict.UNTESTED
    }
    schedule = Schedule(combinations.versions(combinations.names[0]), groups)

    def record(at: Position, cell: Cell) -> None:
        rows[at[0]][at[1]] = cell
        schedule.record(at, cell.verdict if cell.environment else None)

    session.progress.step("Reading the ledger")
    for r, c in groups:
        if known := runner.recall(rows[r][c]):
            record((r, c), known)
    if not (pending := schedule.pending):
        return []
    count = len({groups[at] for at in pending})
    intent = (
        f"{len(pending)} of the {len(groups)} cells that pass the static checks are still to be "
        f"run, in {counted(count, 'group')}. None is started after {budget:g} minutes."
    )
    if session.options.dry_run:
        first = [rows[r][c] for r, c in schedule.leads or pending[:1]]
        return [intent, *dry_run.of_cells(session, combinations, first)]
    if budget:
        session.progress.say(intent)
    lab, end = session.lab, time.monotonic() + 60 * budget
    guess = sum(probe.seconds for probe in lab.probes)
    for batch in schedule.batches(lambda: end - time.monotonic(), guess, lab.settings.jobs):
        cells = lab.side_by_side(runner.run, [rows[r][c] for r, c in batch])
        for at, cell in zip(batch, cells, strict=True):
            record(at, cell)
        save()
    return ["To run more cells, repeat the command: it resumes."] if schedule.pending else []


def _describe(
    session: Session, request: MatrixOptions, names: Sequence[str], rows: list[list[Cell]]
) -> Matrix:
    stack, passed = session.stack, session.lab.settings.passed
    env = {name: value for name, value in session.variables.items() if name in stack.env}
    variables = join(redact(word, passed) for word in assignments(env))
    probes = () if request.budget is None else session.lab.probes
    terms = tuple(scope(stack, session.target, probes, session.no_gpu, variables))
    title = redact(stack.title) or portable(stack.name)
    return Matrix((names[0], names[1]), rows, title, terms, _command(session, request), variables)


def _command(session: Session, request: MatrixOptions) -> str:
    """The command that makes this matrix again."""
    options = session.options
    flags: dict[str, Iterable[object]] = {
        "--python": [session.target.minor_python] if options.python else [],
        "--cuda": [options.cuda],
        "--driver": [options.driver],
        "--gpu": options.gpus,
        "--platform": [options.platform],
        "--index": options.indexes,
        "--find-links": options.find_links,
        "--override": options.overrides,
        "--build": sorted(options.build),
        "--as-of": [options.as_of and spell_time(options.as_of)],
        **options.choice_flags,
        "--env": assignments(options.env),
        "--pass-env": options.pass_env,
    }
    arguments = ["matrix", *request.arguments, *(["--static"] if request.budget is None else [])]
    arguments += ["--build-missing"] * options.build_missing
    return knowngood_command(arguments, flags, session.lab.settings.passed).replace(
        "T23:59:59Z", ""
    )


class _HideCached(Progress):
    """A resumed matrix reads hundreds of trials from the ledger. The heatmap shows them."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown

    def step(self, text: str) -> None:
        self._shown.step(text)

    def say(self, text: str) -> None:
        self._shown.say(text)

    def trial(self, label: str, outcome: Outcome, cached: bool) -> None:
        if not cached:
            self._shown.trial(label, outcome, cached)
