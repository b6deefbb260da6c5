"""constraints.txt and pylock.toml."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

import tomli_w

from knowngood.model.lock import Lock
from knowngood.model.outcome import Verdict
from knowngood.model.pins import File
from knowngood.model.redact import redact, without_credentials
from knowngood.model.target import Target

_EVIDENCE = re.compile(r"^# evidence: (\w+)", re.MULTILINE)


def constraints(lock: Lock, name: str = "constraints.txt") -> str:
    """No hashes and no extras: pip refuses extras here, and one hash would demand them all."""
    reasons = lock.reasons or {}
    pins = [
        pin_line(file, file.name in lock.shadowed)
        + (f"  # {_one_line(reasons[file.name])}" if file.name in reasons else "")
        for file in lock.files
    ]
    return "\n".join([*header(lock, install_command(lock, name)), *pins]) + "\n"


def pylock(lock: Lock) -> str:
    python = lock.target.minor_python
    document = {
        "lock-version": "1.0",
        "created-by": "knowngood",
        "requires-python": f"=={python}.*",
        "packages": [_package(file) for file in lock.files],
    }
    return "\n".join([*header(lock, "uv pip install -r pylock.toml"), tomli_w.dumps(document)])


def evidence_in(text: str) -> str | None:
    """The level that a lock's header states."""
    found = _EVIDENCE.search(text)
    return found[1] if found else None


def pin_line(file: File, shadowed: bool = False) -> str:
    if file.direct:
        return f"{file.name} @ {without_credentials(file.url)}"
    return f"{file.name}{'===' if shadowed else '=='}{file.version}"


def install_command(lock: Lock, path: str) -> str:
    """`uv pip install` takes the same arguments."""
    sources = lock.sources
    words = ["-c", path, *lock.requested] if lock.requested else ["--no-deps", "-r", path]
    words += ["--index-url", sources.default_index] if sources.default_index else []
    words += [word for index in sources.indexes for word in ("--extra-index-url", index)]
    words += [word for links in sources.find_links for word in ("--find-links", links)]
    return shlex.join(["pip", "install", *map(without_credentials, words)])


def header(lock: Lock, install: str) -> Iterator[str]:
    yield f"# {_one_line(lock.title)}"
    yield f"#   {install}"
    yield "#"
    for key, value in _terms(lock):
        lines = textwrap.wrap(
            f"{key}: {_one_line(value)}",
            98,
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        yield from (f"# {line}" for line in lines)
    yield ""


def spell_target(target: Target) -> str:
    parts = [
        f"CUDA {target.cuda}" if target.cuda else "",
        f"driver {target.driver}" if target.driver else "",
        f"GPU {', '.join(target.gpus)}" if target.gpus else "",
    ]
    return "; ".join(filter(None, parts)) or "no CUDA version or GPU was given"


def _terms(lock: Lock) -> Iterator[tuple[str, str]]:
    yield "python", lock.target.minor_python
    yield "platform", lock.target.platform
    yield "target", spell_target(lock.target)
    if lock.sources.as_of:
        yield "as of", f"{lock.sources.as_of:%Y-%m-%dT%H:%M:%SZ}"
    if lock.sources.overrides:
        yield "overrides", " ".join(map(str, lock.sources.overrides))
    if variables := [*(f"{n}={shlex.quote(v)}" for n, v in lock.env.items()), *lock.passed]:
        yield "variables", " ".join(variables)
    devices = sorted({outcome.device.name for outcome in lock.outcomes if outcome.device})
    yield "evidence", f"{lock.evidence}{f' (on {_and(devices)})' if devices else ''}"
    if passed := [outcome.probe for outcome in lock.outcomes if outcome.passed]:
        yield "passed", ", ".join(passed)
    for outcome in lock.outcomes:
        if outcome.verdict is Verdict.UNTESTED:
            yield "not run", f"{outcome.probe}: {outcome.error}"
    for stand_in in dict.fromkeys(s for outcome in lock.outcomes for s in outcome.stand_ins):
        yield "stand-in", stand_in
    for note in lock.notes:
        yield "note", note


def _and(names: list[str]) -> str:
    return " and ".join(names)


def _one_line(text: str) -> str:
    """A line break would end the comment, and a last backslash would swallow the next line."""
    return " ".join(redact(text).split()).rstrip("\\")


def _package(file: File) -> dict[str, Any]:
    where = {"url": without_credentials(file.url), "hashes": {"sha256": file.sha256}}
    size = {"size": file.size} if file.size else {}
    package = {"name": file.name, "version": str(file.version)}
    if file.direct:
        return {**package, "archive": {**where, **size}}
    return {**package, "wheels": [{"name": file.filename, **where, **size}]}
