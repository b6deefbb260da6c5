"""Stack files, and `--with`."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.inputs import shipped
from knowngood.inputs.requirements import ADDRESS, absolute, named_file, parse_requirement
from knowngood.inputs.stack_probes import parse_probes
from knowngood.inputs.tables import Table, quote, suggest
from knowngood.inputs.text import read_text
from knowngood.model.deployment import DeploymentSource
from knowngood.model.errors import BadInput
from knowngood.model.requirements import normalised
from knowngood.model.sources import Sources, placeholders
from knowngood.model.stack import Stack

MAX_BYTES = 2**20
_PACKAGE_KEY = re.compile(r"([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)\s*(?:\[([\w\s,.-]*)\])?", re.ASCII)
_PACKAGE_LIST = re.compile(r".*\.(?:txt|in|lock)|pyproject\.toml|pylock\.(?:.+\.)?toml")
_PACKAGES_KEY = re.compile(r"""^[ \t]*\[?[ \t]*["']?packages\b""", re.MULTILINE)


def read_stack(name_or_path: str | None) -> Stack:
    name = shipped.default_stack() if name_or_path is None else name_or_path
    if re.fullmatch(r"[\w-]{1,99}", name) and not (name_or_path and Path(name).is_file()):
        if name not in shipped.stacks():
            raise BadInput(
                f"{name} is neither a file nor a shipped stack.",
                f"{suggest(name, shipped.stacks())} For other packages, write a stack file.",
            )
        path = shipped.CONSTRAINTS / f"{name}.toml"
    else:
        path = Path(name)
    if os.path.isdir(path):
        raise BadInput(
            f"{name} is a folder, not a stack file.",
            "To probe an environment, use `check --environment DIR`. "
            "To find what broke a project, use `bisect --bad DIR -- COMMAND`.",
        )
    # A project's lock can be larger than any stack file.
    listing = _PACKAGE_LIST.fullmatch(path.name)
    if listing and not _PACKAGES_KEY.search(read_text(path)):
        raise BadInput(
            f"{name} is not a stack file: it has no [packages] table.",
            "To run a command on a package list, use `check --constraints FILE -- COMMAND`. "
            "To find what broke it, use `bisect --bad FILE -- COMMAND`, "
            "or `--bad DATE -r FILE` if it pins no versions.",
        )
    return parse_stack(read_text(path, MAX_BYTES), name, path.absolute().parent)


def stack_table(text: str, name: str) -> Table:
    return Table.parse(_unfenced(text), name)


def parse_stack(text: str, name: str, folder: Path) -> Stack:
    top = stack_table(text, name)
    top.only(
        *("python", "packages", "target", "sources", "env", "probes"),
        *("title", "if_held_back", "notes", "deployments", "env_prefixes"),
    )
    target = top.table("target")
    target.only("cuda", "driver", "gpu", "platform")
    packages = _packages(top.table("packages"), folder)
    if not packages:
        raise top.error(
            "packages", "the stack has no packages.", 'List them under [packages], as name = "*".'
        )
    gpus = tuple(gpu.strip() for gpu in target.texts("gpu"))
    for gpu in gpus:
        if not re.fullmatch(r"\d+\.\d", gpu):
            raise target.error(
                "gpu", f"{quote(gpu)} is not a compute capability.", 'Write it as "8.9".'
            )
    probes = parse_probes(top, folder)
    return Stack(
        name=name,
        packages=packages,
        probes=tuple(probe for probe in probes if not probe.upgrade),
        upgrade_probes=tuple(probe for probe in probes if probe.upgrade),
        python=_number(top, "python", r"3\.\d+(\.\d+)?", "3.12"),
        env=_variables(top.table("env")),
        folder=folder,
        sources=_sources(top.table("sources"), folder, packages),
        cuda=_number(target, "cuda", r"\d+(\.\d+){0,2}", "12.9"),
        driver=_number(target, "driver", r"\d+(\.\d+){0,2}", "570.195.03"),
        gpus=gpus,
        platform=target.text("platform"),
        title=top.text("title") or "",
        if_held_back=top.text("if_held_back") or "",
        notes=top.texts("notes"),
        deployments=tuple(_deployment(table, folder) for table in top.tables("deployments")),
        env_prefixes=_prefixes(top),
    )


def _deployment(table: Table, folder: Path) -> DeploymentSource:
    table.only("command", "file", "env")
    words, file = table.texts("command"), table.text("file")
    if bool(words) == bool(file):
        raise table.error("deployments", "a deployment needs a command or a file.", "Give one.")
    what = file or (words[0] if len(words) == 1 else shlex.join(words))
    return DeploymentSource(what, folder, _variables(table.table("env")))


def _prefixes(top: Table) -> tuple[str, ...]:
    for prefix in top.texts("env_prefixes"):
        if not re.fullmatch(r"[A-Za-z_]\w*", prefix, re.ASCII):
            raise top.error(
                "env_prefixes", f"no variable starts with {quote(prefix)}.", 'Write it as "APP_".'
            )
    return top.texts("env_prefixes")


def _unfenced(text: str) -> str:
    """Blank the code fence that it was copied with, so that line numbers stay true."""
    lines = text.split("\n")
    filled = [index for index, line in enumerate(lines) if line.strip()]
    for index in filled[:1] + filled[-1:]:
        if re.fullmatch(r"```\w*", lines[index].strip()):
            lines[index] = ""
    return "\n".join(lines)


def _number(table: Table, key: str, pattern: str, example: str) -> str | None:
    text = table.text(key)
    if text is not None and not re.fullmatch(pattern, text.strip(), re.ASCII):
        raise table.error(
            key, f"{key} is {quote(text)}, which is not a version.", f'Write it as "{example}".'
        )
    return text and text.strip()


def _packages(table: Table, folder: Path) -> dict[str, Requirement]:
    packages: dict[str, Requirement] = {}
    for key in table.values:
        requirement = normalised(_package(table, key, folder))
        if (name := requirement.name) in packages:
            raise table.error(key, f"{name} is listed twice.", "Keep one entry.")
        packages[name] = requirement
    return packages


def _package(table: Table, key: str, folder: Path) -> Requirement:
    named = _PACKAGE_KEY.fullmatch(key.strip())
    if not named:
        raise table.error(key, f"{quote(key)} is not a package name.", 'Write name = ">=1.0".')
    if named[1] == "python":
        raise table.error(key, "python is not a package.", "Move that line above [packages].")
    extras = [extra for extra in (named[2] or "").split(",") if extra.strip()]
    if isinstance(table.values[key], dict):
        details = table.table(key)
        try:
            details.only("version", "extras", "url", "path")
        except BadInput as error:
            hint = f'{error.next_step} A name with a dot in it needs quotes: "{key}.name" = "*".'
            raise BadInput(error.cause, hint) from None
        given = [field for field in ("version", "url", "path") if field in details.values]
        if len(given) > 1:
            raise table.error(key, f"{key} has both {given[0]} and {given[1]}.", "Keep one.")
        extras += details.texts("extras")
        wanted = (details.text(given[0]) or "").strip() if given else ""
        is_address = given in (["url"], ["path"])
    else:
        wanted = (table.text(key) or "").strip()
        is_address = bool(ADDRESS.match(wanted)) or wanted.endswith(".whl")
    try:
        rest = f" @ {absolute(wanted, folder)}" if is_address else _range(wanted)
        requirement = parse_requirement(f"{named[1]}[{','.join(extras)}]{rest}", folder)
    except (ValueError, RuntimeError):
        raise table.error(
            key,
            f"{key} = {quote(wanted)} is not a version range, or its extras can't be read.",
            'Write it as "*", "1.2.3" or ">=1.2,<2".',
        ) from None
    if problem := _problem(requirement):
        raise table.error(key, *problem)
    return requirement


def _range(text: str) -> str:
    if text in ("", "*"):
        return ""
    if re.match(r"v?\d", text):
        return f"=={text}"
    if text[0] not in "<>=!~":
        raise ValueError(text)
    return text


def _problem(requirement: Requirement) -> tuple[str, str] | None:
    """What is wrong with a stack's package, and the next step."""
    name = canonicalize_name(requirement.name)
    if requirement.marker:
        return f"{name} has a marker, but a stack is for one target.", "Remove the marker."
    if requirement.specifier.is_unsatisfiable():
        return f"no version of {name} can be {requirement.specifier}.", "Widen the range."
    named = named_file(requirement.url or "")
    if named and named[0] != name:
        return f"the file given for {name} holds {named[0]}.", "Check the address."
    return None


def _variables(table: Table) -> dict[str, str]:
    variables = {}
    for key, value in table.values.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII):
            raise table.error(key, f"{quote(key)} is not a variable's name.", "Correct it.")
        variables[key] = str(value).lower() if isinstance(value, int) else table.text(key) or ""
    return variables


def _sources(table: Table, folder: Path, packages: Collection[str]) -> Sources:
    table.only("index", "find-links", "override", "build")

    def addresses(key: str) -> tuple[str, ...]:
        for name in (name for text in table.texts(key) for name in placeholders(text)):
            if name not in packages:
                raise table.error(
                    key,
                    f"an address holds the version of {name}, which is not in the stack.",
                    "Correct the name, or add it under [packages].",
                )
        # Not as `file:` addresses, in which the braces of `{name}` would be escaped.
        return tuple(
            text if ADDRESS.match(text) else str(folder / os.path.expanduser(text))
            for text in table.texts(key)
        )

    overrides = []
    for text in table.texts("override"):
        try:
            overrides.append(parse_requirement(text, folder))
        except ValueError as error:
            raise table.error(
                "override", f"{quote(text)} is not a requirement: {error}.", "Write name==1.0."
            ) from None
    return Sources(
        indexes=addresses("index"),
        find_links=addresses("find-links"),
        overrides=tuple(overrides),
        build=frozenset(canonicalize_name(name) for name in table.texts("build")),
    )


def narrow(stack: Stack, requirements: Sequence[str]) -> Stack:
    """The stack under `--with`: each requirement narrows a package, or adds one last."""
    packages = dict(stack.packages)
    for text in requirements:
        flag = f"--with {quote(text)}"
        try:
            wanted = normalised(parse_requirement(text, Path.cwd()))
        except ValueError as error:
            raise BadInput(
                f"{flag} is not a requirement: {error}.",
                "Write it as name==1.0, 'name>=1.0', 'name @ URL' or a wheel's path.",
            ) from None
        if problem := _problem(wanted):
            raise BadInput(f"{flag}: {problem[0]}", problem[1])
        if held := packages.get(wanted.name):
            _merge(wanted, held, flag)
        packages[wanted.name] = wanted
    return replace(stack, packages=packages)


def _merge(wanted: Requirement, held: Requirement, flag: str) -> None:
    """An address stands for one file, so it takes the place of a range."""
    wanted.extras |= held.extras
    if wanted.url:
        return
    if held.url:
        named = named_file(held.url)
        fits = not wanted.specifier or (named and wanted.specifier.contains(named[1], True))
        wanted.url, wanted.specifier = held.url, held.specifier
    else:
        wanted.specifier &= held.specifier
        fits = not wanted.specifier.is_unsatisfiable()
    if not fits:
        raise BadInput(
            f"{flag} leaves no version of {held.name}: the stack asks for {quote(str(held))}.",
            "Ask for a version in that range, or widen it in a stack file of your own.",
        )
