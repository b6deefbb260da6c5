"""`check --previous`: install the previous lock too, and hand it to the stack's upgrade probes."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from knowngood.commands.check_command import for_lock
from knowngood.commands.check_variables import CheckVariables
from knowngood.commands.options import Options
from knowngood.commands.session import Session, absolute_paths, open_session
from knowngood.host.uv import NoSolution, Uninstallable
from knowngood.inputs.limits import Limits, read_limits
from knowngood.inputs.states import saved_text
from knowngood.model.errors import BadInput
from knowngood.model.lock_header import LockHeader
from knowngood.model.pins import Pins, spell
from knowngood.model.progress import Progress
from knowngood.model.stack import Stack
from knowngood.model.upgrade import LockVariables, Sides
from knowngood.outputs.fragment import IN_IMAGE

PinsUnder = Callable[[Session, Limits], Pins]


def with_upgrade_probes(stack: Stack, options: Options) -> tuple[Stack, Options]:
    """They run whichever others `--probe` picks, and alone if it picks only them."""
    if not stack.upgrade_probes:
        raise BadInput(
            f"--previous needs an upgrade probe, and {stack.name} has none.",
            "Add one under [[probes]], with upgrade = true.",
        )
    for flag in [f for f, on in (("--ray", options.ray), ("--record", options.record)) if on]:
        raise BadInput(f"--previous can't be used with {flag}.", "Run two checks, one with each.")
    names = tuple(probe.name for probe in stack.upgrade_probes) if options.probes else ()
    stack = replace(stack, probes=(*stack.probes, *stack.upgrade_probes))
    return stack, replace(options, probes=(*options.probes, *names))


@contextlib.contextmanager
def beside_previous(
    stack: Stack,
    previous: str | None,
    new: Limits | None,
    variables: CheckVariables,
    options: Options,
    progress: Progress,
    pins_under: PinsUnder,
) -> Iterator[Stack]:
    """The stack, with its upgrade probes told of the old environment, which lasts until the end.

    `new` is the lock that the new environment is built from. The old lock has a session of its own,
    because its Python and its files may differ from the new one's even for the same version.
    """
    if previous is None:
        yield stack
        return
    with contextlib.ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        old = _read(previous, scratch, options)
        if options.dry_run:
            yield stack
            return
        alone = replace(stack, python=old.python or stack.python, probes=(), deployments=())
        alone, old, wanted = for_lock(alone, old)
        flags = replace(options, deployments=(), features=(), jobs=1, run_dir=scratch / "run")
        session = cleanup.enter_context(
            open_session(
                "check", alone, flags, progress, None, old.requirements, old.listed, wanted
            )
        )
        try:
            environment = session.environment(pins_under(session, old))
            environments = session.machine.environments
            lease = cleanup.enter_context(
                environments.lease(environment.files, environment.sources)
            )
        except (NoSolution, Uninstallable) as why:
            raise BadInput(
                f"--previous {previous} can't be installed: {why}",
                "Give the sources that it was made with.",
            ) from None
        sides = Sides(
            environment.files,
            session.lab.runner.host(stack.upgrade_probes[0])["python"],
            lease.environment.folder.parent,
            _variables_of(previous, variables, options),
            _variables_of(new.origin, variables, options) if new else LockVariables(),
        )
        probes = (replace(p, sides=sides) if p.upgrade else p for p in stack.probes)
        yield replace(stack, probes=tuple(probes))


def previous_notes(session: Session) -> list[str]:
    """What the old side came to, since its file may leave packages open."""
    files = [file for p in session.stack.probes if p.sides for file in p.sides.old_files]
    pins = {file.name: file.version for file in files if file.name in session.stack.packages}
    return [f"The upgrade was tried from {spell(pins)}."] if pins else []


def _read(previous: str, scratch: Path, options: Options) -> Limits:
    """A file on disk is read in place, since it may name others."""
    path = Path(os.path.expanduser(previous))
    if not path.exists() and (text := saved_text(previous)):
        path = scratch / Path(previous.partition(":")[2]).name
        path.write_text(text, "utf-8")
    return replace(read_limits(path, options.python), origin=previous)


def _variables_of(lock: str, variables: CheckVariables, options: Options) -> LockVariables:
    """A lock's own, in place of the stack's. A plain list of pins states none, and keeps those."""
    header = LockHeader.parse(saved_text(lock))
    if not (header.evidence or header.variables):
        return LockVariables()
    stated = {n: value for n, value in header.variables.items() if value and n not in options.env}
    stated = {name: _outside_image(value, lock) for name, value in stated.items()}
    return LockVariables(absolute_paths(stated, Path.cwd()), variables.supplied)


def _outside_image(value: str, lock: str) -> str:
    """An image's lock names a settings file as the image sees it. Its copy is beside the lock."""
    if not value.startswith(f"{IN_IMAGE}/settings/"):
        return value
    copy = Path(os.path.expanduser(lock)).absolute().parent / os.path.relpath(value, IN_IMAGE)
    if not copy.is_file():
        raise BadInput(
            f"{lock} names {value}, and no copy of that file is beside it.",
            "Give the constraints.txt in a whole `image` folder on disk.",
        )
    return str(copy)
