"""What a log shows of its environment: versions, Python, CUDA, driver, GPU and variables."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from knowngood.failures.lines import split_prefix
from knowngood.model.known_issue import Seen
from knowngood.model.log import Crash, EnvironmentFacts, PackageHints, top_module

_PYTHON = (r"Python version\s*: (3\.\d+\.\d+)", r"platform linux -- Python (3\.\d+\.\d+)")
_PYTHON_PATH = re.compile(r"[/\\][Pp]ython(3)\.?(\d\d?)t?[/\\]")
_CPU = (r"Architecture:\s+(x86_64|aarch64)", r"Python platform\s*: \S*(x86_64|aarch64)")
_CPU_PATH = re.compile(r"\b(x86_64|aarch64)\b")
_GLIBC = (r"glibc-?(2\.\d+)",)
_CUDA = (r"CUDA used to build PyTorch\s*: (\d+\.\d+)", r"CUDA Version: (\d+\.\d+)")
_DRIVER = (r"Nvidia driver version\s*: (\d+\.[\d.]*\d)", r"Driver Version: (\d+\.[\d.]*\d)")
_DEVICE = (r"GPU \d+: ((?:NVIDIA|Tesla|Quadro)[\w -]{1,60}\w)",)
_CAPABILITY = (r"with CUDA capability sm_(\d{2,3})",)
_COMMAND = re.compile(r"^(?:\(\S{1,40}\) )?\S{0,80}\$ ([a-z][\w.-]{1,40} .{1,300})", re.MULTILINE)

_NAME = r"[A-Za-z0-9][\w.-]{0,100}"
_PIN = re.compile(rf"(?:\[pip3?\] |\s*[+~] )?({_NAME})==(\d[\w.+!]{{0,80}})")
_PIN_SIGN = re.compile(r"==\d")
_ROW = re.compile(rf"\s*({_NAME}) +(\d[\w.+!]{{0,80}})(?: .*)?")
_TABLE = re.compile(r"Package +Version.*\n.*----.*\n")
_INSTALLED = re.compile(r"Successfully installed (.{1,20000})")
_CONFLICT = re.compile(
    rf"({_NAME}) (\S{{1,80}}) (?:requires|has requirement) .*, but you have (\S+) (\S+)"
)
_PYTEST = re.compile(
    r"-- Python [\d.]{1,20}, (pytest-.{1,200})(?:\n.*){0,5}?\n.{0,200}?plugins: (.{1,2000})"
)
_MENTION = re.compile(
    r"(?<![\w./-])([A-Za-z][\w-]{1,40}?)[`*]{0,3}(?:\s?\**[Vv]ersion)?(?: is|:)?"
    r"(?: +| ?==? ?|-)`?v?(\d{1,4}(?:\.\d{1,4}){1,3}(?:\.?post\d)?)",
    re.ASCII,
)
_MOST_PACKAGES = 5000
_ASSIGNS = re.compile(r"(?:[+$] |export |env |ENV |\w+=\S* )*|.*(?: -e| --env)[ =]")


def patterns(hints: PackageHints, variables: Iterable[str]) -> Iterator[str]:
    yield from (*_PYTHON, *_CPU, *_GLIBC, *_CUDA, *_DRIVER, *_DEVICE, *_CAPABILITY)
    for group in (
        *hints.versions.values(),
        *hints.env.values(),
        *map(_assignment_patterns, variables),
    ):
        yield from group
    for values in hints.implied.values():
        yield from values


def commands_in(start: str) -> list[str]:
    """The last few that the start of a log shows after a shell's prompt."""
    return _COMMAND.findall(start[:100_000])[-3:]


def mentions_in(start: str) -> Iterator[tuple[str, Version]]:
    """Such as "with torch 2.6.0" or "- `transformers` version: 4.48.1", at the start of a log."""
    for word, number in _MENTION.findall(start[:100_000]):
        yield canonicalize_name(word), Version(number)


def _assignment_patterns(variable: str) -> tuple[str, str]:
    # The second group makes a real assignment differ from advice that quotes it.
    return rf"""{variable}=["']?([\w.:/-]+)(.{{0,12}})""", rf"name: {variable}()$"


class ListedVersions:
    """The versions in package lists that stand among other text."""

    def __init__(self) -> None:
        self.versions: dict[str, set[Version]] = defaultdict(set)
        self.plugins: deque[str] = deque(maxlen=100)
        """Guessed from pytest's header, as name-version."""

    def feed(self, block: str) -> None:
        for count, sign in enumerate(_PIN_SIGN.finditer(block)):
            if count > _MOST_PACKAGES:
                break
            before = block[max(0, sign.start() - 300) : sign.start()].rpartition("\n")[2]
            line = before + block[sign.start() : sign.end() + 100].partition("\n")[0]
            if pin := _PIN.fullmatch(split_prefix(line).text):
                self.add(pin[1], pin[2])
        if table := _TABLE.search(block):
            for line in block[table.end() :].split("\n", _MOST_PACKAGES)[:_MOST_PACKAGES]:
                if not (row := _ROW.fullmatch(split_prefix(line).text)):
                    break
                self.add(row[1], row[2])
        for installed in _INSTALLED.finditer(block):
            for word in installed[1].split():
                self.add(*word.rpartition("-")[::2])
        if ", but you have " in block:
            for line in [line for line in block.split("\n") if ", but you have " in line][:200]:
                if conflict := _CONFLICT.match(split_prefix(line).text):
                    self.add(conflict[1], conflict[2])
                    self.add(conflict[3], conflict[4])
        if header := _PYTEST.search(block):
            self.add(*header[1].partition(",")[0].rpartition("-")[::2])
            for plugin in header[2].split(", "):  # pytest leaves out the start of their names.
                self.plugins.append(f"pytest-{plugin.strip()}")

    def confirm_plugins(self, crashes: Sequence[Crash]) -> None:
        """Keep each guessed pytest plugin that a traceback passes through."""
        members = {frame.member for crash in crashes for frame in crash.frames}
        tops = {top_module(member).replace("_", "") for member in members if member}
        for name, _, version in (plugin.rpartition("-") for plugin in self.plugins):
            if re.sub("[-_]", "", name) in tops:
                self.add(name, version)

    def add(self, name: str, version: str) -> None:
        parsed = _version(version)
        if parsed and name and len(self.versions) < _MOST_PACKAGES:
            known = self.versions[canonicalize_name(name)]
            if len(known) < 20:
                known.add(parsed)


def facts_of(
    seen: Seen,
    listed: Mapping[str, set[Version]],
    crashes: Sequence[Crash],
    hints: PackageHints,
    variables: Iterable[str],
) -> EnvironmentFacts:
    def values(group: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(s.groups[0] for p in group for s in seen.get(p, ())))

    def first(group: Iterable[str]) -> Version | None:
        return next(filter(None, map(_version, values(group))), None)

    versions = {name: set(found) for name, found in listed.items()}
    for name, group in hints.versions.items():
        # What the program said of itself outranks a list, which may be out of date.
        if said := set(filter(None, map(_version, values(group)))):
            versions[name] = said
    env = {name: found[0] for name, group in hints.env.items() if (found := values(group))}
    for name, signs in hints.implied.items():
        if shown := [value for pattern, value in signs.items() if seen.get(pattern)]:
            env[name] = shown[0]
    for name in variables:
        assigned, declared = _assignment_patterns(name)
        for match in seen.get(assigned, ()):
            before = split_prefix(match.line).text.partition(f"{name}=")[0]
            if _ASSIGNS.fullmatch(before.lstrip()):
                env[name] = match.groups[0]
        if seen.get(declared):
            env.setdefault(name, "")

    paths = " ".join(
        text for crash in crashes for text in (crash.message, *(f.path for f in crash.frames))
    )
    installed = " ".join(f.path for crash in crashes for f in crash.frames if f.member)
    in_path = _PYTHON_PATH.search(f"{installed} {paths}")
    cpu_in_path = _CPU_PATH.search(paths)
    devices = values(_DEVICE)[:16]
    gpus = [f"{number[:-1]}.{number[-1]}" for number in values(_CAPABILITY)]
    for device in devices:
        gpus += [cc for name, cc in hints.capabilities.items() if re.search(name, device)][:1]
    return EnvironmentFacts(
        versions={name: tuple(sorted(found)) for name, found in versions.items()},
        env=env,
        python=first(_PYTHON) or (Version(".".join(in_path.groups())) if in_path else None),
        cpu=next(iter(values(_CPU)), cpu_in_path[1] if cpu_in_path else None),
        glibc=first(_GLIBC),
        cuda=first(_CUDA),
        driver=first(_DRIVER),
        gpus=tuple(dict.fromkeys(gpus)),
        devices=tuple(devices),
    )


def _version(text: str) -> Version | None:
    try:
        return Version(text.rstrip(".")[:100])
    except InvalidVersion:
        return None
