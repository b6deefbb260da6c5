"""Print a hunt's way out in the project's own terms, and with `--apply` write it."""

import contextlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from knowngood.commands.ends import HuntSetup
from knowngood.commands.session import Session
from knowngood.host import process
from knowngood.host.files import write_whole
from knowngood.inputs.project_lock import read_project_lock
from knowngood.inputs.states import read_state, saved_text
from knowngood.inputs.text import read_text
from knowngood.model.culprit import PYTHON
from knowngood.model.errors import BadInput, KnowngoodError
from knowngood.model.pins import PackageList, Pins, differing
from knowngood.model.project_lock import ProjectLock, Tool
from knowngood.model.result import Change, Result, Status
from knowngood.outputs.markdown import excerpt
from knowngood.outputs.project_fix import Edit, Fix, Move, bot_rules, fix_for, fix_markdown
from knowngood.outputs.run_folder import shown
from knowngood.resolve.states import State


class _NotApplied(Exception):
    """The message says why."""


def project_lock(bad: State, apply: bool) -> ProjectLock | None:
    """The lock that the bad end came from. Before the hunt, so that `--apply` is refused early."""
    path = bad.lock if isinstance(bad, PackageList) else None
    project = read_project_lock(path) if path and path.is_file() else None
    if not apply:
        return project
    if project is None:
        raise BadInput(
            "--apply needs a bad end that is a uv.lock, a poetry.lock or a requirements file.",
            "Give that file, or a revision that has it, as --bad.",
        )
    assert isinstance(bad, PackageList)
    name = shown(project.path)
    if bad.revision and saved_text(f"{bad.revision}:./{name}") != read_text(project.path):
        raise BadInput(
            f"--apply would change {name}, which is not as {bad.revision} has it.",
            f"Check that revision out, or give --bad {name}.",
        )
    if project.tool is Tool.HAND and "--hash" in read_text(project.path):
        raise BadInput(
            f"{name} has hashes, and doesn't say which command wrote them.",
            "Drop --apply, and run the tool that made it with the cap that the hunt prints.",
        )
    return project


def offer_fix(setup: HuntSetup, project: ProjectLock | None, result: Result, apply: bool) -> Result:
    """A hunt's result, with the fix among its next steps."""
    if result.status is not Status.FOUND:
        return result
    steps, outcome = list[str](), ""
    if project and (wanted := _moves(setup, result)):
        fix = fix_for(project, wanted)
        steps, outcome = list(fix.lines()), f"To fix {shown(project.path)} (or add --apply):"
        if apply:
            result, outcome = _applied(setup, project, fix, result)
    elif apply:
        headline = f"{result.headline}. Nothing was applied: no change of a pin fixes it"
        result = replace(result, status=Status.FAIL, headline=headline)
    setup.session.folder.write("fix.md", excerpt(fix_markdown(result.culprits, steps, outcome)))
    lines = [outcome, *(f"  {step}" for step in steps)] if steps else []
    for bot, (place, rule) in bot_rules(result.culprits).items():
        if project and bot in project.bots:
            lines += [f"Add to {place}:", *(f"  {line}" for line in rule.splitlines())]
    return replace(result, next_steps=(*lines, *[""] * bool(lines), *result.next_steps))


def _moves(setup: HuntSetup, result: Result) -> list[Move]:
    """None where the answer needs another interpreter, which no lock can give."""
    if any(culprit.name == PYTHON for culprit in result.culprits):
        return []
    bad = setup.bad()
    changed = [pin for pin in result.pins.items() if bad.get(pin[0], pin[1]) != pin[1]]
    wheels = {name: setup.session.catalog.wheel(name, version) for name, version in changed}
    commits = {name: w.origin for name, w in wheels.items() if w and w.origin.startswith("git+")}
    return [Move(name, bad[name], version, commits.get(name, "")) for name, version in changed]


def _applied(
    setup: HuntSetup, project: ProjectLock, fix: Fix, result: Result
) -> tuple[Result, str]:
    """With the sentence that introduces the fix's steps."""
    name, bad = shown(project.path), setup.bad()
    setup.session.progress.step(f"Applying the fix to {name}")
    files = {project.path, project.folder / "pyproject.toml", *(edit.path for edit in fix.edits)}
    try:
        with _restored_on_error(files):
            for edit in fix.edits:
                _make(edit)
            for command in fix.commands:
                _run(setup.session, project, command)
            pins = _verified(setup, project, result.pins)
    except (_NotApplied, KnowngoodError, OSError) as why:
        headline = f"{result.headline}. The fix could not be applied, so {name} is unchanged"
        notes = str(why), *result.notes
        return replace(result, status=Status.FAIL, headline=headline, notes=notes), "It tried:"
    changes = tuple(Change(n, bad.get(n), pins.get(n)) for n in differing(bad, pins))
    moved = ", ".join(f"{c.name} {c.before or 'none'} -> {c.after or 'none'}" for c in changes)
    return replace(result, changes=changes), f"Fixed {name} ({moved}) with:"


def _verified(setup: HuntSetup, project: ProjectLock, answer: Pins) -> Pins:
    """The pins that the tool wrote. It may choose other ones than the hunt tried."""
    session = setup.session
    pins = setup.bad(read_state(str(project.path), session.target.markers))
    if pins != answer and not session.lab.trial(pins, label="the new lock").passed:
        names = ", ".join(differing(pins, answer))
        raise _NotApplied(f"The new lock differs from the hunt's in {names}, and doesn't pass.")
    return pins


def _run(session: Session, project: ProjectLock, command: Sequence[str]) -> None:
    """The user's own program, with their settings. uv fetches one that isn't installed."""
    program, uv = command[0], find_uv_bin()
    python = str(session.machine.uv.python.path)
    fetched = [uv, "tool", "run", "--python", python, "--from", project.package, program]
    start = [program] if shutil.which(program) else [uv] if program == "uv" else fetched
    # Under either of these, uv would refuse to write the lock, or skip it in silence.
    env = {n: v for n, v in os.environ.items() if n not in ("UV_FROZEN", "UV_LOCKED")}
    timeout = session.options.timeout
    ended = process.run([*start, *command[1:]], env, project.folder, timeout, session.cancel)
    if ended.status:
        said = "it timed out" if ended.timed_out else " ".join(excerpt(ended.output).split())
        raise _NotApplied(f"{shlex.join(command)} failed: {said[-600:]}")


@contextlib.contextmanager
def _restored_on_error(paths: Iterable[Path]) -> Iterator[None]:
    saved = {path: path.read_bytes() for path in paths if path.is_file()}
    try:
        yield
    except BaseException:
        for path, content in saved.items():
            if not path.is_file() or path.read_bytes() != content:
                write_whole(path.resolve(), content)
        raise


def _make(edit: Edit) -> None:
    """The file keeps its encoding and its line ends."""
    data = edit.path.read_bytes()
    text = data.decode(encoding := json.detect_encoding(data), "surrogateescape")
    if edit.old:
        whole = rf"(?<![^\n]){re.escape(edit.old)}(?![\w.\[-])"
        pattern = re.escape(edit.old) if edit.old[0] in "\"'" else whole
        text = re.sub(pattern, lambda _: edit.new, text)
    else:
        end = "\r\n" if "\r\n" in text else "\n"
        text = f"{text.rstrip()}{end}{edit.new}{end}"
    write_whole(edit.path.resolve(), text.encode(encoding, "surrogateescape"))
