"""The `[[probes]]` tables of a stack file."""

import re
import shlex
import unicodedata
from dataclasses import replace
from pathlib import Path

from knowngood.inputs.probes import built_in
from knowngood.inputs.tables import Table, quote
from knowngood.model.errors import BadInput
from knowngood.model.stack import Probe


def parse_probes(top: Table, folder: Path) -> tuple[Probe, ...]:
    probes: dict[str, Probe] = {}
    for table in top.tables("probes"):
        probe = _probe(table, folder)
        if probes.setdefault(probe.name, probe) is not probe:
            raise table.error("name", f"two probes are called {probe.name}.", "Rename one.")
    return tuple(probes.values())


def _probe(table: Table, folder: Path) -> Probe:
    table.only("name", "command", "inputs", "loads", "imports", "upgrade")
    name = unicodedata.normalize("NFC", table.text("name") or "")
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise table.error(
            "name" if "name" in table.values else "probes",
            "a probe needs a name of letters, digits, `_` and `-`.",
            'Give it one, as in name = "smoke".',
        )
    upgrade = table.values.get("upgrade", False)
    if not isinstance(upgrade, bool) or (upgrade and "command" not in table.values):
        raise table.error(
            "upgrade", "this is a switch for a probe with a command.", "Write upgrade = true there."
        )
    if "command" in table.values:
        inputs = table.texts("inputs") if "inputs" in table.values else None
        probe = Probe(name, _command(table), folder, inputs, upgrade=upgrade)
    elif "inputs" in table.values:
        raise table.error("inputs", f"{name} has inputs but no command.", "Add its command.")
    else:
        try:
            probe = replace(built_in(name), folder=folder)
        except BadInput as error:
            raise table.error(
                "name",
                f"no built-in probe is called {name}.",
                f"{error.next_step} A probe of your own needs a command.",
            ) from None
    for module in table.texts("imports"):
        if not all(part.isidentifier() for part in module.split(".")):
            raise table.error(
                "imports", f"{quote(module)} is not a module.", "Write it as package.module."
            )
    return replace(probe, loads=table.texts("loads"), imports=table.texts("imports"))


def _command(table: Table) -> tuple[str, ...]:
    command = table.texts("command")
    if isinstance(table.values["command"], str):
        # No shell runs it, so `a && b` would pass on the strength of `a` alone.
        words = shlex.shlex(command[0], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        try:
            plain = not any(word and set(word) <= set("&|;<>") for word in words)
            command = tuple(shlex.split(command[0])) if plain else ()
        except ValueError:
            command = ()
    if not command or not command[0]:
        raise table.error(
            "command",
            "this is not a program and its arguments.",
            'Write it as ["python", "smoke.py"], or ["sh", "-c", "..."] for a shell.',
        )
    return command
