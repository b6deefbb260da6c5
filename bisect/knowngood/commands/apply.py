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

from packaging.version import Version
from uv import find_uv_bin

from knowngood.commands.ends import HuntSetup
from knowngood.commands.metric import measures_of
from knowngood.commands.session import Session
from knowngood.host import process
from knowngood.host.files import write_whole
from knowngood.host.projects import local_project
from knowngood.inputs.project_lock import read_project_lock
from knowngood.inputs.pyproject import Pyproject
from knowngood.inputs.revisions import files_at
from knowngood.inputs.states import read_state
from knowngood.inputs.text import read_text
from knowngood.model.culprit import PYTHON
from knowngood.model.errors import BadInput, KnowngoodError
from knowngood.model.origins import GitSource
from knowngood.model.pins import ListedPin, PackageList, Pins, differing
from knowngood.model.project_lock import ProjectLock, Tool
from knowngood.model.redact import secrets_of
from knowngood.model.result import Change, Result, Status
from knowngood.outputs.markdown import excerpt
from knowngood.outputs.project_fix import Edit, Fix, Move, bot_rules, fix_markdown, fixes_for
from knowngood.outputs.result import redacted
from knowngood.outputs.run_folder import shown
from knowngood.resolve.states import State
from knowngood.search.measures import NoNumber


class _NotApplied(Exception):
    """The message says why."""


def project_locks(bad: State, apply: bool) -> list[ProjectLock]:
    """The files that the bad end came from. Before the hunt, so that `--apply` is refused early."""
    paths = bad.files or [bad.lock] if isinstance(bad, PackageList) else []
    read = (read_project_lock(path) for path in paths if path and path.is_file())
    locks = [lock for lock in read if lock]
    if apply and not locks:
        raise BadInput(
            "--apply needs a bad end that is a uv.lock, a poetry.lock or a requirements file.",
            "Give that file, or a revision that has it, as --bad.",
        )
    for lock in locks if apply else ():
        assert isinstance(bad, PackageList)
        _check_writable(lock, bad.revision)
    return locks


def _check_writable(lock: ProjectLock, revision: str) -> None:
    name, text = shown(lock.path), read_text(lock.path)
    if revision and files_at(revision, lock.path.parent).read(lock.path.name) != text:
        raise BadInput(
            f"--apply would change {name}, which is not as {revision} has it.",
            f"Check that revision out, or give --bad {name}.",
        )
    if lock.tool is Tool.HAND and "--hash" in text:
        raise BadInput(
            f"{name} has hashes, and doesn't say which command wrote them.",
            "Drop --apply, and run the tool that made it with the cap that the hunt prints.",
        )


def offer_fix(
    setup: HuntSetup, locks: Sequence[ProjectLock], result: Result, apply: bool
) -> Result:
    """A hunt's result, with the fix among its next steps."""
    if result.status is not Status.FOUND:
        return result
    steps, outcome = list[str](), ""
    if locks and (fixes := fixes_for(locks, _moves(setup, result))):
        steps = [line for fix in fixes for line in fix.lines()]
        outcome = f"To fix {_names(fixes)} (or add --apply):"
        if apply:
            result, outcome = _applied(setup, fixes, result)
    elif apply:
        headline = f"{result.headline}. Nothing was applied: no change of a pin fixes it"
        result = replace(result, status=Status.FAIL, headline=headline)
    settings = setup.session.lab.settings
    notes = redacted(result, secrets_of(settings.env, settings.passed)).notes
    comment = fix_markdown(result.culprits, steps, outcome, notes)
    setup.session.folder.write("fix.md", excerpt(comment))
    lines = [outcome, *(f"  {step}" for step in steps)] if steps else []
    for bot, (place, rule) in bot_rules(result.culprits).items():
        if locks and bot in locks[0].bots:
            lines += [f"Add to {place}:", *(f"  {line}" for line in rule.splitlines())]
    return replace(result, next_steps=(*lines, *[""] * bool(lines), *result.next_steps))


def _names(fixes: Sequence[Fix]) -> str:
    return " and ".join(shown(fix.project.path) for fix in fixes)


def _moves(setup: HuntSetup, result: Result) -> list[Move]:
    """None where the answer needs what no lock gives: another Python, or a folder's old code."""

    def origin(name: str, version: Version) -> str:
        wheel = setup.session.catalog.wheel(name, version)
        return wheel.origin if wheel else ""

    bad = setup.bad()
    changed = [pin for pin in result.pins.items() if bad.get(pin[0], pin[1]) != pin[1]]
    in_a_folder = any(local_project(origin(name, bad[name])) for name, _ in changed)
    if in_a_folder or any(culprit.name == PYTHON for culprit in result.culprits):
        return []
    commits = {pin[0]: origin(*pin) for pin in changed if origin(*pin).startswith("git+")}
    return [Move(name, bad[name], version, commits.get(name, "")) for name, version in changed]


def _applied(setup: HuntSetup, fixes: Sequence[Fix], result: Result) -> tuple[Result, str]:
    """With the sentence that introduces the fix's steps."""
    name, bad = _names(fixes), setup.bad()
    setup.session.progress.step(f"Applying the fix to {name}")
    try:
        with _restored_on_error(path for fix in fixes for path in _may_change(fix)):
            for edit in dict.fromkeys(edit for fix in fixes for edit in fix.edits):
                _make(edit)
            for fix in fixes:
                for command in fix.commands:
                    _run(setup.session, fix.project, command)
            pins = _verified(setup, result.pins)
    except (_NotApplied, KnowngoodError, OSError) as why:
        headline = f"{result.headline}. The fix could not be applied, so {name} is unchanged"
        notes = str(why), *result.notes
        return replace(result, status=Status.FAIL, headline=headline, notes=notes), "It tried:"
    changes = tuple(Change(n, bad.get(n), pins.get(n)) for n in differing(bad, pins))
    moved = ", ".join(f"{c.name} {c.before or 'none'} -> {c.after or 'none'}" for c in changes)
    return replace(result, changes=changes), f"Fixed {name} ({moved}) with:"


def _may_change(fix: Fix) -> list[Path]:
    project = fix.project
    members = Pyproject(project.folder).members() if project.tool is Tool.UV else []
    settings = (folder / "pyproject.toml" for folder in (project.folder, *members))
    return [project.path, *settings, *(edit.path for edit in fix.edits)]


def _verified(setup: HuntSetup, answer: Pins) -> Pins:
    """The pins that the tool wrote. It may choose other ones than the hunt tried."""
    pins = setup.bad(_read_back(setup))
    if pins != answer and not _is_as_good(setup.session, pins, answer):
        names = ", ".join(differing(pins, answer))
        raise _NotApplied(f"The new lock differs from the hunt's in {names}, and doesn't pass.")
    return pins


def _read_back(setup: HuntSetup) -> PackageList:
    """The bad end's files as they are now, with each commit spelled as when it was built."""
    session, before = setup.session, setup.bad_state
    assert isinstance(before, PackageList) and before.lock
    now = read_state(
        str(before.lock.parent if before.files else before.lock), session.target.markers
    )
    assert isinstance(now, PackageList)
    unchanged = {pin.location for pin in before.pins}
    built = {
        s.address: address for address in session.index.built if (s := GitSource.parse(address))
    }

    def as_built(pin: ListedPin) -> ListedPin:
        if pin.location in unchanged or not (source := GitSource.parse(pin.location or "")):
            return pin
        if source.address not in built:
            raise _NotApplied(f"The new lock has {source.address}, which the hunt didn't try.")
        return replace(pin, location=built[source.address])

    return replace(now, pins=tuple(map(as_built, now.pins)))


def _is_as_good(session: Session, pins: Pins, answer: Pins) -> bool:
    if not session.lab.trial(pins, label="the new lock").passed:
        return False
    measures = measures_of(session, session.lab.trial, answer)
    try:
        return not (measures and measures.compare_ends(pins))
    except NoNumber:
        return False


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
