"""Requirements: one as typed, a requirements file, or a pyproject.toml's dependencies."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from knowngood.host.projects import local_project, project_name
from knowngood.inputs.tables import Table, bad_line, quote
from knowngood.inputs.text import read_text
from knowngood.model.errors import BadInput

_COMMENT = re.compile(r"(?:^|\s)#.*")
_LINE_OPTION = re.compile(r"\s--(?:hash|config-settings|global-option)[=\s]\s*\S+")
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[=\s]*(\S.*)")
_EDITABLE = re.compile(r"(?:-e|--editable)[=\s]*(\S.*)")
_PLACE = re.compile(r"(\S+?)(\[[\w\s,.-]*\])?(\s*;.*)?")
_DEEPEST = 50
_Lines = tuple[list[Requirement], list[Requirement]]
"""A file's requirements, and its constraints."""
ADDRESS = re.compile(r"[a-z][a-z0-9+]{1,15}://|file:", re.IGNORECASE)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines with their numbers, joined where one ends in a backslash."""
    first = 0
    held: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if held and not line:
            continue
        first = first if held else number
        # A Windows path in pasted text ends in a backslash too, and must not swallow the next pin.
        if line.endswith("\\") and not line.startswith("#") and line.count("\\") == 1:
            held.append(line[:-1])
            continue
        yield first, " ".join([*held, line]).strip()
        held = []
    if held:
        yield first, " ".join(held).strip()


def without_comment(line: str) -> str:
    """A requirement's line without its comment and hashes."""
    return _LINE_OPTION.sub("", _COMMENT.sub("", line)).strip()


def named_file(address: str) -> tuple[str, Version] | None:
    """The name and version that a wheel's or sdist's address spells out."""
    filename = unquote(re.split(r"[/\\]", re.split(r"[?#]", address)[0])[-1])
    parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
    try:
        return parse(filename)[:2]
    except ValueError:
        return None


def absolute(address: str, folder: Path) -> str:
    """An address as it is, or a path as a `file:` address."""
    if ADDRESS.match(address):
        return address
    return (folder / Path(address).expanduser()).resolve().as_uri()


def parse_requirement(text: str, folder: Path) -> Requirement:
    """PEP 508, or the address or path of a wheel or project. Raises ValueError with the reason."""
    text = _with_name(text.strip(), folder)
    wheel = re.fullmatch(r"(.+\.whl(?:[?#][^\s\[]*)?)(\[[^\]]*\])?(\s*;.*)?", text)
    if wheel and not re.match(r"[\w.-]+\s*(\[[^\]]*\])?\s*@", text):
        named = named_file(wheel[1])
        if not named:
            raise ValueError("that is not a wheel's file name")
        text = f"{named[0]}{wheel[2] or ''} @ {absolute(wheel[1], folder)} {wheel[3] or ''}"
    try:
        requirement = Requirement(text.strip())
        requirement.specifier.is_unsatisfiable()  # packaging parses its versions only on use.
        if requirement.url:
            requirement.url = absolute(requirement.url, folder)
    except (ValueError, RuntimeError) as error:
        why = str(error).split("\n")[0]
        raise ValueError(why[:1].lower() + why[1:]) from None
    return requirement


def _with_name(text: str, folder: Path) -> str:
    """A project's folder or git address as `name @ address`. Anything else stays as it is."""
    if not (place := _PLACE.fullmatch(text)) or re.match(r"[\w.-]+@", text):
        return text
    address, extras, marker = place[1], place[2] or "", place[3] or ""
    if address.startswith("git+"):
        egg = re.search(r"[#&]egg=([\w.-]+)(\[[^\]]*\])?", address)
        repository = re.split("[?#]", address)[0].split("://")[-1].partition("/")[2]
        name = egg[1] if egg else Path(repository.partition("@")[0]).name.removesuffix(".git")
        return f"{name}{extras or (egg and egg[2]) or ''} @ {address} {marker}"
    if address.startswith((".", "file:")) or ("/" in address and "://" not in address):
        # pip starts from the current folder, which is not always the file's.
        if project := local_project(address, folder) or local_project(address):
            return f"{project_name(project)}{extras} @ {project.as_uri()} {marker}"
        if not re.search(r"\.whl\b", address):
            raise ValueError("there is no pyproject.toml or setup.py in that folder")
    return text


@dataclass(frozen=True, slots=True)
class Requirements:
    asked: tuple[Requirement, ...] = ()
    """What a file asks to install, followed by its `-c` constraints on those packages."""
    limits: tuple[Requirement, ...] = ()
    """All of its `-c` constraints. They bind, but install nothing."""


def read_requirements(path: Path | str) -> Requirements:
    found, limits = _read(Path(path))
    if not found:
        raise BadInput(
            f"{path} names no requirement.", "List the packages to install, one on each line."
        )
    names = {_key(requirement) for requirement in found}
    asked = (*found, *(limit for limit in limits if _key(limit) in names))
    return Requirements(asked, tuple(limits))


def requirements_in(
    read: Callable[[str], str], name: str, folder: Path, prefix: str
) -> list[Requirement]:
    """Of a file in a revision, with those that it includes. `read` takes a path from `folder`."""
    found, waiting = [], [name]
    for file in waiting:
        for number, line in logical_lines(read(file)):
            line = without_comment(line)
            if include := _INCLUDE.fullmatch(line):
                other = os.path.normpath(Path(file).parent / include[2].strip("\"'"))
                waiting += [other] * (other not in waiting)
            elif line:
                found += _on_line(Path(prefix + file), number, line, (folder / file).parent)
    return found


def _read(path: Path) -> _Lines:
    if path.suffix == ".toml":
        return list(_from_pyproject(path)), []
    return _from_lines(path, (), {})


def _from_pyproject(path: Path) -> Iterator[Requirement]:
    project = Table.parse(read_text(path), str(path)).table("project")
    if "dependencies" not in project.values:
        raise project.error(
            "dynamic",
            "there is no `dependencies` list under [project].",
            "Give a requirements file instead.",
        )
    for text in project.texts("dependencies"):
        try:
            yield parse_requirement(text, path.parent)
        except ValueError as error:
            line = next((n for n, s in enumerate(project.lines, 1) if text in s), None)
            raise _unreadable(path, line, text, error) from None


def _from_lines(path: Path, parents: tuple[Path, ...], read: dict[Path, _Lines]) -> _Lines:
    """`read` holds the files that were included before: each is read once."""
    limits: list[Requirement] = []
    found: list[Requirement] = []
    for number, line in logical_lines(read_text(path).replace("\u00a0", " ")):
        line = without_comment(line)
        if include := _INCLUDE.fullmatch(line):
            other = path.parent / include[2].strip("\"'")
            if not os.path.isfile(other):
                raise bad_line(
                    str(path), number, f"{quote(include[2])} is not a file.", "Check the path."
                )
            if other.resolve() in (*parents, path.resolve()):
                raise bad_line(str(path), number, f"{other} includes itself.", "Drop that line.")
            if len(parents) == _DEEPEST:
                cause = f"files include each other over {_DEEPEST} deep."
                raise bad_line(str(path), number, cause, "Put their lines in fewer files.")
            if (place := other.parent.resolve() / other.name) not in read:
                read[place] = _from_lines(other, (*parents, path.resolve()), read)
            into = found if include[1] in ("-r", "--requirement") else limits
            more, further = read[place]
            into += more
            limits += further
        elif line and not line.startswith("```"):
            found += _on_line(path, number, line, path.parent)
    return list(dict.fromkeys(found)), list(dict.fromkeys(limits))


def _on_line(path: Path, number: int, line: str, folder: Path) -> list[Requirement]:
    """Empty for an option that changes nothing."""
    if editable := _EDITABLE.fullmatch(line):
        line = editable[1].strip("\"'")
        line = line if re.match(r"[./]|.*:", line) else f"./{line}"
    elif line.startswith("-"):
        _check_option(path, number, line)
        return []
    try:
        return [parse_requirement(expand_folders(line, folder), folder)]
    except ValueError as error:
        raise _unreadable(path, number, line, error) from None


def expand_folders(text: str, own: Path | None = None) -> str:
    """A lock names a local wheel from `${PWD}` or `${HOME}`, which pip and uv fill in.

    An image's lock is installed from its `own` folder, wherever it is read from.
    """
    if own and (wheel := re.search(r"file://\$\{PWD\}/(\S+)", text)):
        beside = own / unquote(wheel[1])
        text = text.replace(wheel[0], beside.resolve().as_uri()) if beside.is_file() else text
    for name, folder in ("PWD", Path.cwd), ("HOME", Path.home):
        if (start := f"file://${{{name}}}") in text:
            text = text.replace(start, folder().as_uri().rstrip("/"))
    return text


def _key(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _check_option(path: Path, number: int, line: str) -> None:
    """Options that would change what is installed are refused, not passed over."""
    if line.startswith(("--require-hashes", "--only-binary", "--prefer-binary", "--trusted-host")):
        return
    step = "Remove that line."
    if line.startswith(("-i", "--index-url", "--extra-index-url", "-f", "--find-links")):
        step = "Remove that line, and give the source with --index or --find-links."
    raise bad_line(str(path), number, f"{quote(line)} can't be followed.", step)


def _unreadable(path: Path, line: int | None, text: str, error: ValueError) -> BadInput:
    return bad_line(
        str(path),
        line,
        f"{quote(text)} is not a requirement: {error}.",
        "Write it as name, name>=1.0 or name==1.0.",
    )
