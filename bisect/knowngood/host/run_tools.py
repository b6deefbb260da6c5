"""`uv run`, `poetry run` and the like, without their own environments.

In a trial, each of `TOOLS` is this file, run as a script: it starts what the tool would have
started, in the trial's environment. It may import only the standard library.
"""

import os
import shlex
import shutil
import signal
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TOOLS = ("uv", "poetry", "pdm", "hatch", "pipenv", "rye")
_INSTALLS = ("sync", "install", "lock")
"""In a trial there is nothing left for these to do."""
_WITH_A_VALUE = """
--allow-insecure-host --cache-dir --color --config --config-file --config-setting
--config-settings-package --data-dir --default-index --directory --env --env-file --exclude-newer
--exclude-newer-package --extra --extra-index-url --find-links --fork-strategy --group --index
--index-strategy --index-url --keyring-provider --link-mode --no-binary-package
--no-build-isolation-package --no-build-package --no-editable-package --no-extra --no-group
--no-sources-package --only-group --package --prerelease --project --pyproject --python
--python-platform --refresh-package --reinstall-package --resolution --skip --upgrade-group
--upgrade-package --venv --with --with-editable --with-requirements -C -P -e -f -i -p -w
"""


@dataclass
class Invocation:
    """What a command runs, and what it asks its tool to install first."""

    command: list[str]
    extras: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    added: list[str] = field(default_factory=list)
    folder: str = "."
    env: dict[str, str] = field(default_factory=dict)
    env_files: list[str] = field(default_factory=list)

    @property
    def is_plain(self) -> bool:
        """Whether `command` alone does the same."""
        return self.folder == "." and not (self.env or self.env_files)


def read_invocation(words: Sequence[str], folder: Path) -> Invocation:
    """A command that is no tool's `run` comes back as it is."""
    tool = os.path.basename(words[0]) if words else ""
    before, rest = _options(words[1:])
    if tool == "hatch" and rest[:1] == ["test"]:
        return Invocation(["pytest", *rest[1:]], groups={"hatch-test"})
    after, command = _options(rest[1:])
    if tool not in TOOLS or rest[:1] != ["run"] or not command:
        return Invocation(list(words))
    options = [*before, *after]

    def values(*names: str) -> list[str]:
        return [value for name, value in options if name in names]

    moved = values("--directory", *(["-C"] if tool == "poetry" else []))
    found = Invocation(
        command,
        {*values("--extra"), *("*" for _ in values("--all-extras"))},
        {*values("--group", "--only-group"), *("*" for _ in values("--all-groups"))},
        values("--with", "-w"),
        moved[-1] if moved else ".",
        env_files=values("--env-file"),
    )
    if tool == "uv" and values("-m", "--module"):
        found.command = ["python", "-m", *command]
    elif command[0].endswith(".py") or values("--script") or (tool == "uv" and values("-s")):
        found.command = ["python", *command]
    elif tool != "uv":
        _expand_script(tool, found, folder / found.folder, [*values("-e", "--env"), "default"][0])
    return found


def _options(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Those that come first, and the other words."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        name, equals, value = rest.pop(0).partition("=")
        if name == "--":
            break
        if not equals and rest and name in _WITH_A_VALUE.split():
            value = rest.pop(0)
        options.append((name, value))
    return options, rest


def _expand_script(tool: str, found: Invocation, folder: Path, environment: str) -> None:
    """PDM, Hatch, Pipenv and Rye let a project give a command line a name."""
    name, *arguments = found.command
    if tool == "hatch":
        prefix, _, name = name.rpartition(":")
        environment, found.command = prefix or environment, [name, *arguments]
        found.groups.add(environment)
        scripts: dict[str, Any] = {}
        for one in "default", environment:
            table = _table(folder, "pyproject.toml", "tool", "hatch", "envs", one)
            table = {**table, **_table(folder, "hatch.toml", "envs", one)}
            scripts |= table.get("scripts", {})
            found.env |= {key: str(value) for key, value in table.get("env-vars", {}).items()}
    elif tool == "pipenv":
        scripts = _table(folder, "Pipfile", "scripts")
    else:
        scripts = (
            _table(folder, "pyproject.toml", "tool", tool, "scripts") if tool != "poetry" else {}
        )
    if name in scripts:
        line = _script_line(tool, scripts, name, shlex.join(arguments), found)
        simple = not set(line) & set("&|;<>$`*?=(\n")
        found.command = shlex.split(line) if simple else ["sh", "-c", line]


def _script_line(
    tool: str, scripts: dict[str, Any], name: str, arguments: str, found: Invocation
) -> str:
    """As one line for a shell. A script's steps may name other scripts."""
    script, others = scripts[name], {key: value for key, value in scripts.items() if key != name}
    if isinstance(script, dict):
        found.env |= {key: str(value) for key, value in script.get("env", {}).items()}
        if "call" in script:
            module, _, function = script["call"].partition(":")
            call = function if "(" in function else f"{function}()"
            code = f"import sys, {module}; sys.exit({module}.{call})"
            return f"python -c {shlex.quote(code)} {arguments}"
        command = script.get("cmd") or script.get("shell")
        command = shlex.join(command) if isinstance(command, list) else command
        script = command or script.get("composite") or script.get("chain") or []
    elif isinstance(script, list) and tool != "hatch":
        script = shlex.join(script)
    steps = [script] if isinstance(script, str) else script
    placed = any("{args" in step for step in steps)
    lines = []
    for step in steps:
        step = _with_arguments(step, arguments) if placed else f"{step} {arguments}".strip()
        first, _, rest = step.partition(" ")
        lines.append(_script_line(tool, others, first, rest, found) if first in others else step)
    return " && ".join(lines)


def _with_arguments(step: str, arguments: str) -> str:
    """Fill `{args}`, and `{args:DEFAULT}`."""
    before, found, rest = step.partition("{args")
    default, _, after = rest.partition("}")
    return f"{before}{arguments or default[1:]}{after}" if found else step


def _table(folder: Path, file: str, *keys: str) -> dict[str, Any]:
    """From the nearest such file, in `folder` or above."""
    places = (place / file for place in (folder.absolute(), *folder.absolute().parents))
    try:
        value = tomllib.loads(next(p for p in places if p.is_file()).read_text("utf-8-sig"))
        for key in keys:
            value = value[key]
    except (StopIteration, OSError, ValueError, KeyError, TypeError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _variables_in(file: str) -> dict[str, str]:
    lines = (shlex.split(line, comments=True) for line in Path(file).read_text().splitlines())
    pairs = (word.partition("=") for words in lines for word in words)
    return {name: value for name, equals, value in pairs if equals}


def _main(real: str, words: list[str]) -> int:
    """`real` is the tool itself, where it may be used for its other commands."""
    found = read_invocation(words, Path())
    if found.command == words:
        if set(_options(words[1:])[1][:1]) & set(_INSTALLS):
            return 0
        if words[:3] == ["poetry", "env", "info"] and words[3:] in (["-p"], ["--path"]):
            print(os.environ["VIRTUAL_ENV"])
            return 0
        if not real:
            print(f"Only `{words[0]} run` works in the environment under test", file=sys.stderr)
            return 125
        found.command[0] = real
    os.chdir(found.folder)
    loaded = {name: v for file in found.env_files for name, v in _variables_in(file).items()}
    if not (program := shutil.which(found.command[0])):
        print(f"{found.command[0]} is not in the environment, or on PATH", file=sys.stderr)
        return 125
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and so would its heir.
        signal.signal(number, signal.SIG_DFL)
    return os.execve(program, found.command, {**loaded, **os.environ, **found.env})


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], sys.argv[2:]))
