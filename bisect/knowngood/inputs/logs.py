"""Read any mix of logs, package lists and `collect_env` output in one pass."""

import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from io import BufferedReader
from typing import cast

from packaging.version import Version

from knowngood.failures.blocks import BLOCK, blocks
from knowngood.failures.facts import ListedVersions, commands_in, facts_of, mentions_in, patterns
from knowngood.failures.records import LogRecords
from knowngood.failures.scanner import PatternScanner
from knowngood.failures.tracebacks import MOST_CRASHES, Tracebacks
from knowngood.inputs.lists import is_document, parse_list
from knowngood.model.errors import BadInput
from knowngood.model.known_issue import KnownIssue
from knowngood.model.log import Log, PackageHints

STANDARD_INPUT = "-"


def read_logs(paths: Sequence[str], issues: Sequence[KnownIssue], hints: PackageHints) -> Log:
    reader = LogReader(issues, hints)
    for path in dict.fromkeys(paths):
        reader.read(_blocks_of(path), path)
    if reader.empty:
        names = ", ".join("standard input" if p == STANDARD_INPUT else p for p in paths)
        raise BadInput(
            f"There is no text in {names}.",
            "A crash is usually on standard error: save it with 2>&1, or kubectl logs --previous.",
        )
    return reader.log()


def _blocks_of(path: str) -> Iterator[str]:
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as file:
            yield from blocks(cast(BufferedReader, file))
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder.", f"Name the files in it: {path}/*") from None
    except (EOFError, zlib.error):
        raise BadInput(
            f"{path} is a damaged gzip file.", "Unpack what you can with zcat."
        ) from None
    except OSError as error:
        raise BadInput(
            f"Could not read {path}: {error.strerror or error}.",
            "Give the path of a log, or - for standard input.",
        ) from None


class LogReader:
    def __init__(self, issues: Sequence[KnownIssue], hints: PackageHints) -> None:
        self._hints = hints
        self._variables = sorted({name for issue in issues for name in issue.unset})
        wanted = [pattern for issue in issues for pattern in issue.patterns]
        self._scanner = PatternScanner([*wanted, *patterns(hints, self._variables)])
        self._tracebacks, self._records, self._listed = Tracebacks(), LogRecords(), ListedVersions()
        self._commands: list[str] = []
        self._mentioned: dict[str, set[Version]] = {}
        self.empty = True

    def read(self, text: Iterator[str], origin: str) -> None:
        for number, block in enumerate(text):
            self.empty &= not block or block.isspace()
            if number == 0 and len(block) < BLOCK // 2 and self._read_list(block, origin):
                continue
            if number == 0:
                self._commands += commands_in(block)
                for word, version in mentions_in(block):
                    self._mentioned.setdefault(word, set()).add(version)
            self._scanner.feed(block, origin)
            self._tracebacks.feed(block)
            self._records.feed(block)
            self._listed.feed(block)
        self._tracebacks.end_of_input()

    def _read_list(self, text: str, origin: str) -> bool:
        """Take the pins of a file that is a package list. True if it can hold nothing else."""
        document = is_document(text)
        if not document and 'File "' in text:
            return False
        try:
            pins = parse_list(text, origin).pins
        except BadInput:
            return False
        lines = [line for line in text.split("\n") if line.strip() and "#" not in line[:8]]
        if document or 2 * len(pins) >= len(lines):
            for pin in pins:
                self._listed.add(pin.name, str(pin.version))
        return document and bool(pins)

    def log(self) -> Log:
        seen, crashes = self._scanner.seen, self._tracebacks.crashes
        listed = len(self._listed.versions) > 4
        self._listed.confirm_plugins(crashes)
        facts = facts_of(seen, self._listed.versions, crashes, self._hints, self._variables)
        notes = []
        if self._tracebacks.overflowed:
            notes.append(
                f"Of more than {MOST_CRASHES} different errors, the first and last were kept."
            )
        records, commands = self._records.records, tuple(self._commands)
        mentioned = {word: tuple(sorted(found)) for word, found in self._mentioned.items()}
        return Log(crashes, records, seen, facts, listed, tuple(notes), commands, mentioned)
