"""The parts of a finding: its fix, the lines that it rests on, and a command to confirm it."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from knowngood.failures.needs import Need
from knowngood.model.log import Crash, Frame, module_of
from knowngood.model.pins import Release
from knowngood.model.result import Finding
from knowngood.model.target import Target


def finding(
    blamed: Iterable[str | None],
    cause: str,
    requirement: str | None = None,
    *,
    fix: str = "",
    owner: str | None = None,
    confirmed: bool = False,
    confirm: str = "",
) -> Finding:
    """By default the fix installs `requirement`, and `pip show` confirms the cause."""
    names = tuple(dict.fromkeys(filter(None, blamed)))
    return Finding(
        packages=names,
        owner=owner,
        confidence="confirmed" if confirmed else "likely",
        cause=cause,
        fix=fix or pip_install(requirement or ""),
        requirements=(requirement,) if requirement else (),
        confirm=confirm or pip_show(*names),
    )


def quoting(found: Finding, crash: Crash, *frames: Frame | None) -> Finding:
    """With the lines of the log that it rests on."""
    shown = (line for frame in frames if frame for line in frame.shown)
    return replace(found, lines=(*shown, crash.error))


def pip_install(requirement: str) -> str:
    return f"pip install {shlex.quote(requirement)}"


def pip_show(*names: str) -> str:
    return f"python -m pip show {' '.join(names)}"


def print_file(module: str) -> str:
    return f"python -c 'import {module} as m; print(m.__file__)'"


def failed_import(crash: Crash) -> str | None:
    """The outermost installed module that was being imported."""
    members = (f.member for f in crash.frames if f.member and f.function == "<module>")
    module = next((module_of(m) for m in members if not m.endswith("__main__.py")), "")
    return module if all(part.isidentifier() for part in module.split(".")) else None


def replay(crash: Crash, commands: Sequence[str]) -> str | None:
    """A command that meets the error again: the import that failed, or else what the log ran."""
    frames = [frame for frame in crash.frames if not frame.standard]
    if module := failed_import(crash):
        return f"python -c 'import {module}'"
    # Any other command may do something that shouldn't be repeated, such as an upload.
    if ran := [c for c in commands if re.fullmatch(r"(?:python[\d.]*|pytest) [\w ./=:-]+", c)]:
        return ran[-1]
    script = frames and not frames[0].member and frames[0].function == "<module>"
    script = script and not frames[0].path.endswith("__init__.py")
    return (
        f"python {shlex.quote(frames[0].path)}"
        if script and frames[0].path.endswith(".py")
        else None
    )


def bisect_command(
    target: Target, good: Release, bad: Release, code: str = "", command: str | None = None
) -> str:
    """Confirms a boundary by `code`, or else by a command that needs the user's packages."""
    ends = f"--good {good.name}=={good.version} --bad {bad.name}=={bad.version}"
    start = f"knowngood bisect --python {target.minor_python} {ends}"
    if code:
        return f"{start} -- python -c '{code}'"
    return f"{start} -r requirements.txt -- {command or 'YOUR_COMMAND'}"


def code_for(need: Need, place: str) -> str:
    """A line that fails where the need isn't met. `place` is its class's or function's path."""
    if need.kind == "module":
        return f"import {need.name}"
    if need.module:
        return f"from {need.holder} import {need.name}"
    module, _, name = place.rpartition(".")
    start = f"from {module} import {name}"
    if need.kind == "attribute":  # Any other may exist only on an instance.
        return f"{start}; {name}.{need.name}" if need.mangled else ""
    if need.kind == "abstract":
        return f'{start}; assert "{need.name}" not in getattr({name}, "__abstractmethods__", ())'
    callee = f"signature({name}.{need.function})" if need.holder else f"signature({name})"
    check = {
        "keyword": f"{callee}.bind_partial({need.name}=0)",
        "positional": f"{callee}.bind_partial(*range({need.name}))",
        "required": f'p = {callee}.parameters.get("{need.name}"); '
        "assert not p or p.default is not p.empty",
    }
    return f"from inspect import signature; {start}; {check[need.kind]}"
