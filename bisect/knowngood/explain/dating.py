"""Tell a package's release from the line numbers in a log."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from knowngood.model.log import Frame, LogRecord
from knowngood.wheels.wheel import Wheel

_STRING = re.compile(r""""((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)\'""")
_STRINGS = re.compile(rf"(?:\s*[fr]?(?:{_STRING.pattern}))+")
_BLANK = re.compile(r"%[-+ #\d.]*[a-z%]|\{[^}]*\}+|\\.")
_UNNAMED = re.compile(r"^<(?!module>).*")
_LONGEST_CALL = 12
_LOGS = re.compile(r"\.(?:debug|info|warn|error|critical|exception|log)\w*\(")
_BLOCK = re.compile(r"( *)(?:async +)?(?:def|class) +(\w+)")


@dataclass(frozen=True, slots=True)
class Location:
    """A line of a file, from a frame or a log record. It has one of the last three at least."""

    member: str
    line: int
    source: str = ""
    function: str = ""
    message: str = ""


def locations_in(
    frames: Iterable[tuple[str | None, Frame]], records: Iterable[LogRecord]
) -> list[Location]:
    """The most telling first: one that doesn't fit spares reading the other files."""
    found = [
        Location(member, frame.line, frame.source, _UNNAMED.sub("", frame.function))
        for member, frame in frames
        if member and member.endswith(".py") and frame.line
    ]
    found.sort(key=lambda location: not location.source)
    found += [Location(record.member, record.line, message=record.message) for record in records]
    return list(dict.fromkeys(found))


def misfit(wheel: Wheel, locations: Sequence[Location]) -> tuple[int, str] | None:
    """None if every location fits. Otherwise how many fit before the first that doesn't, and where
    the file has that line. Between two releases that differ in this, a search may find a fit."""
    for number, location in enumerate(locations):
        if where := wheel.fact(f"misfit {location}", partial(_misplaced, wheel, location)):
            return number, where
    return None


def without_spaces(text: str) -> str:
    return "".join(text.split())


def _misplaced(wheel: Wheel, location: Location) -> str:
    lines = re.split(r"\r?\n", wheel.text(location.member) or "")
    if 0 < location.line <= len(lines) and _fits(lines, location):
        return ""
    text = without_spaces(location.source) or f"def{location.function}("
    others = [n for n, line in enumerate(lines, 1) if without_spaces(line).startswith(text)]
    if not others:
        return "absent"
    return (
        "later" if min(others, key=lambda n: abs(n - location.line)) > location.line else "earlier"
    )


def _fits(lines: list[str], location: Location) -> bool:
    line = lines[location.line - 1]
    if location.message:
        words = _logged(lines[location.line - 1 : location.line + _LONGEST_CALL])
        return bool(words) and all(word in location.message for word in words)
    if location.source:
        # Either may be longer: a paste cuts a line, or runs the next one into it.
        ours, theirs = without_spaces(line), without_spaces(location.source)
        shorter = min(len(ours), len(theirs))
        return ours == theirs or (shorter >= 12 and ours[:shorter] == theirs[:shorter])
    code = line.strip()
    return (
        bool(code)
        and code[0] != "#"
        and location.function in ("", _enclosing_block(lines, location.line))
    )


def _logged(lines: list[str]) -> list[str]:
    """The fixed parts of the message, where the first line starts a logging call."""
    call = _LOGS.search(lines[0])
    strings = call and _STRINGS.match("\n".join(lines), call.end())
    if not strings:
        return []
    text = "".join(double or single for double, single in _STRING.findall(strings[0]))
    last_line = text.rpartition("\\n")[2]
    return [part.strip() for part in _BLANK.split(last_line) if part.strip()]


def _enclosing_block(lines: list[str], number: int) -> str:
    """The function or class that holds a line."""
    depth = len(lines[number - 1]) - len(lines[number - 1].lstrip())
    for line in reversed(lines[: number - 1]):
        indent = len(line) - len(line.lstrip())
        if indent < depth and (block := _BLOCK.match(line)):
            return block[2]
        if line.strip() and indent < depth and line.lstrip()[0] not in "#)]\"'":
            depth = indent
    return "<module>"
