"""What was read from a log."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version

USAGE_ERROR = "Usage error"
"""The kind of a crash in which a program refused its command line."""

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](.+)")
_STANDARD = re.compile(r"<.*>|.*[/\\](?:lib(?:64)?/python3\.\d+t?|Python3\d+[/\\]Lib)[/\\].*")
_LITERAL = re.compile(r"(?:[^\\.^$*+?{}\[\]|()]|\\\W)*(?![*?{])")


def member_of(path: str) -> str | None:
    """An installed file's name inside its wheel."""
    match = _INSTALLED.fullmatch(path)
    return match[1].replace("\\", "/") if match else None


def module_of(member: str) -> str:
    return member.partition(".")[0].removesuffix("/__init__").replace("/", ".")


def top_module(member: str) -> str:
    return re.split(r"[/.]", member)[0]


def opening_text(pattern: str) -> str:
    """The plain text that a pattern starts with. Looking for that first keeps a scan fast."""
    match = _LITERAL.match(pattern)
    return re.sub(r"\\(.)", r"\1", match[0]) if match else ""


@dataclass(frozen=True, slots=True)
class Frame:
    path: str
    line: int
    function: str = ""
    source: str = ""

    @property
    def member(self) -> str | None:
        return member_of(self.path)

    @property
    def standard(self) -> bool:
        """In the standard library, or in code that has no file."""
        return self.member is None and _STANDARD.fullmatch(self.path) is not None

    @property
    def shown(self) -> tuple[str, ...]:
        where = f", in {self.function}" if self.function else ""
        head = f'File "{self.member or self.path}", line {self.line}{where}'
        return (head, f"  {self.source}") if self.source else (head,)


@dataclass(frozen=True, slots=True)
class Crash:
    """One exception. A traceback that was cut off has frames and no kind."""

    kind: str
    message: str
    frames: tuple[Frame, ...] = ()
    handled: bool = False
    """The program went on: it logged this as a warning, or caught it and met something else."""
    more: str = field(default="", compare=False)
    """The few lines after it, on one line. They may be the rest of its message."""

    @property
    def error(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind


@dataclass(frozen=True, slots=True)
class LogRecord:
    """A log record that names the module and the line that wrote it."""

    module: str
    file: str
    line: int
    message: str

    @property
    def member(self) -> str:
        folder = self.module.replace(".", "/")
        return f"{folder}/{self.file}" if self.file == "__init__.py" else f"{folder}.py"


@dataclass(frozen=True, slots=True)
class LineMatch:
    """A line that matched a pattern."""

    line: str
    process: str = ""
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class EnvironmentFacts:
    """What is known of an environment. Whatever is missing or empty is unknown."""

    versions: Mapping[str, tuple[Version, ...]] = field(default_factory=dict)
    """By package: the versions that it may have."""
    env: Mapping[str, str] = field(default_factory=dict)
    python: Version | None = None
    cpu: str | None = None
    glibc: Version | None = None
    cuda: Version | None = None
    driver: Version | None = None
    gpus: tuple[str, ...] = ()
    """Compute capabilities."""
    devices: tuple[str, ...] = ()
    """The GPUs' names."""


@dataclass(frozen=True, slots=True)
class Log:
    crashes: tuple[Crash, ...] = ()
    records: tuple[LogRecord, ...] = ()
    seen: Mapping[str, tuple[LineMatch, ...]] = field(default_factory=dict)
    """By pattern."""
    facts: EnvironmentFacts = field(default_factory=EnvironmentFacts)
    listed: bool = False
    """The input held a package list."""
    notes: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    """Those that it shows after a shell's prompt."""
    mentioned: Mapping[str, tuple[Version, ...]] = field(default_factory=dict)
    """By word: the versions that follow it in prose. Any of them may be one that worked."""

    @property
    def complete(self) -> bool:
        """Its package list is a whole environment's. That of `collect_env` is a selection."""
        return len(self.facts.versions) > 8 and not self.facts.glibc


@dataclass(frozen=True, slots=True)
class PackageHints:
    """What particular packages print, and what they are called. It is data, not code."""

    versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By package: patterns whose one group is its version."""
    env: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By variable: patterns whose one group is its value."""
    implied: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By variable and pattern: the value that a matching line implies. It outranks `env`."""
    modules: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By top-level module: the distributions that hold it, where the names differ."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """By what messages call a project: its distribution."""
    popular: tuple[str, ...] = ()
    """The distributions that are searched where an error doesn't show whose it is."""
    namespaces: tuple[str, ...] = ()
    """The top-level modules that several distributions share."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """By the start of a shared library's name, or a symbol's: the distribution that holds it."""
    builds: Mapping[str, str] = field(default_factory=dict)
    """By a pattern for an error that means "built against another release": the requirement."""
    registries: Mapping[str, str] = field(default_factory=dict)
    """By a pattern for an error that refuses a key: the file whose table lacks it."""
    hosted: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By package: the `folder` of the code that it downloads and runs, a `fix` and a `confirm`."""
    rebuild: Mapping[str, str] = field(default_factory=dict)
    """By package: the variables without which its build fetches a binary."""
    no_fault: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Errors that no release causes, each with an `error` pattern, `cause`, `fix` and `confirm`.
    A `frame` pattern must match the path of one of its frames."""
    removed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By Python version and a pattern for the names that it removed: a backport, or nothing."""
    capabilities: Mapping[str, str] = field(default_factory=dict)
    """By a pattern for a GPU's name: its compute capability."""
