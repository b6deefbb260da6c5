"""`knowngood check -- COMMAND`: the user's own command as the only probe."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.commands.options import Options
from knowngood.host.projects import local_project
from knowngood.inputs.limits import Limits
from knowngood.inputs.project_files import markers_of
from knowngood.inputs.projects import Wanted, unwrapped, wanted_by_lock
from knowngood.inputs.revisions import LOCKS
from knowngood.model.errors import BadInput
from knowngood.model.origins import is_source
from knowngood.model.requirements import with_extras
from knowngood.model.stack import Probe, Stack


def with_command(stack: Stack | None, command: Sequence[str], options: Options) -> Stack:
    """Without a stack, it is the lock or the environment that says what is installed."""
    if options.probes or options.deployments or options.features:
        raise BadInput(
            "A command after -- is the only probe, so --probe, --deployment and --feature "
            "have nothing to choose.",
            "Drop them, or put the command in a stack file.",
        )
    probes = (Probe("command", tuple(command), Path.cwd()),)
    if stack is None:
        return Stack("the command", {}, probes, folder=Path.cwd())
    return replace(stack, probes=probes, deployments=())


def default_lock(folder: Path) -> Path | None:
    """What a command is checked on where no environment is active."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return None if active else next((p for name in LOCKS if (p := folder / name).is_file()), None)


def for_lock(stack: Stack, limits: Limits) -> tuple[Stack, Limits, Wanted]:
    """What to build from a lock: the stack, the limits on it, and the user's own projects."""
    probes, invocation = unwrapped(stack.probes)
    stack = replace(stack, probes=probes)
    if not (invocation or limits.whole):  # Built-in probes need no other commit or folder built.
        kept = (
            r
            for r in limits.requirements
            if not is_source(r.url) or canonicalize_name(r.name) in stack.packages
        )
        limits = replace(limits, requirements=tuple(kept))
    if stack.packages:  # A stack file says all that its probes need.
        return stack, limits, wanted_by_lock(limits, None)
    markers = markers_of(limits.python)
    packages = {
        str(canonicalize_name(r.name)): Requirement(with_extras(r.name, r.extras))
        for r in limits.requirements
        if not local_project(r.url or "") and (not r.marker or r.marker.evaluate(markers))
    }
    return replace(stack, packages=packages), limits, wanted_by_lock(limits, invocation)
