"""constraints.txt, its short form, and pylock.toml."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomli_w

from knowngood.model.cases import passing, written
from knowngood.model.deployment import Deployment
from knowngood.model.lock import Lock, portable
from knowngood.model.lock_header import FEATURE_KEYS, LockHeader
from knowngood.model.origins import GitSource
from knowngood.model.outcome import Verdict
from knowngood.model.pins import File, spell
from knowngood.model.redact import redact, without_credentials
from knowngood.model.target import Target
from knowngood.model.wording import spell_time
from knowngood.outputs.coverage import coverage_rows, spell_variables
from knowngood.outputs.shell import (
    install_command,
    join,
    override_lines,
    overrides_of,
    recipe,
    source_flags,
)

_ON_BASE = "held by the base"


def constraints(lock: Lock, name: str = "constraints.txt") -> str:
    """No hashes and no extras: pip refuses extras here, and one hash would demand them all."""
    lines = [_line(lock, file, lock.reasons.get(file.name)) for file in lock.files]
    lines += base_lines(lock)
    lines += case_fields(lock).lines()  # last, since there may be hundreds
    return "\n".join([*header(lock, [install_command(lock, name)]), *lines]) + "\n"


def case_fields(lock: Lock) -> LockHeader:
    """A suite's tests aren't listed: its own exit status says whether they pass."""
    named = [outcome for outcome in lock.outcomes if not outcome.runner]
    return LockHeader.of_cases({o.probe: list(map(written, passing(o))) for o in named})


def base_lines(lock: Lock) -> list[str]:
    return [
        f"{held}=={version}  # {_ON_BASE}" if version else f"# {held}: {_ON_BASE}"
        for held, version in sorted(lock.base.items())
    ]


def short_constraints(
    lock: Lock, name: str, reasons: Mapping[str, str], overrides: str, base: str
) -> str:
    """The stack's pins and the learned caps. `overrides` is the file that holds the lock's, and
    `base` the one with the base's pins, without which a dependency's newest release moves them."""
    files = {file.name: file for file in lock.files}
    names = {asked: asked.partition("[")[0] for asked in lock.stack}
    lines = [
        _line(lock, files[n], reasons.get(n)) if n in files else f"# {n}: {_ON_BASE}"
        for n in names.values()
    ]
    for cap in lock.caps:
        reason = lock.reasons.get(re.split("[<>]", cap)[0], "a later release fails")
        lines.append(f"{cap}  # {_one_line(reason)}")
    words = ["-c", name, *(["-c", base] if lock.base else [])]
    words += [asked for asked, n in names.items() if n in files]
    words += ["--override", overrides] if overrides_of(lock) else []
    program = ["uv"] * bool(overrides_of(lock)) + ["pip", "install"]  # pip has no overrides
    scope = "short. The evidence below is for the full lock; this leaves the rest open."
    install = join([*program, *words, *source_flags(lock.sources)])
    if lock.base and not lock.files:
        install = install_command(lock, name)
    return "\n".join([*header(lock, [install], [("scope", scope)]), *lines]) + "\n"


def pylock(lock: Lock, folder: Path) -> str:
    document = {
        "lock-version": "1.0",
        "created-by": "knowngood",
        "requires-python": f"=={lock.target.minor_python}.*",
        "packages": [
            (_source_package if _by_origin(lock, file) else _package)(file, folder)
            for file in lock.files
        ],
    }
    return "\n".join([*header(lock, ["uv pip install -r pylock.toml"]), tomli_w.dumps(document)])


def header(
    lock: Lock, commands: Iterable[str], first_fields: Iterable[tuple[str, str]] = ()
) -> Iterator[str]:
    top = [f"# {_one_line(lock.title)}", *(f"#   {' '.join(c.splitlines())}" for c in commands)]
    # In a file's first two lines, pip would take "encoding: fast" for the file's own encoding.
    if re.search(r"coding[:=]", "".join(top)):
        yield "# -*- coding: utf-8 -*-"
    yield from top
    yield "#"
    yield from header_of((*first_fields, *_fields(lock))).lines()
    for build in lock.builds:
        yield f"# recipe: to build {build.sdist.name} again, once the rest is installed"
        yield from (f"#   {redact(step)}" for step in recipe(build, lock.sources))
    yield ""


def header_of(fields: Iterable[tuple[str, str]]) -> LockHeader:
    return LockHeader(tuple((key, _one_line(value)) for key, value in fields))


def spell_target(target: Target) -> str:
    parts = [
        f"CUDA {target.cuda}" if target.cuda else "",
        f"driver {target.driver}{' with cuda-compat' * target.compat}" if target.driver else "",
        f"GPU {', '.join(target.gpus)}" if target.gpus else "",
    ]
    return "; ".join(filter(None, parts)) or "no CUDA version or GPU was given"


def _fields(lock: Lock) -> Iterator[tuple[str, str]]:
    sources = lock.sources
    yield "python", lock.target.minor_python
    yield "platform", lock.target.platform
    yield "target", spell_target(lock.target)
    yield "sources", ", ".join(map(portable, sources.searched))
    addresses = (*sources.searched, *(file.url for file in lock.files if file.direct))
    if any(without_credentials(address) != address for address in addresses):
        yield "login", "a source needs one, and it is not written here: put it in ~/.netrc"
    if sources.as_of:
        yield "as of", spell_time(sources.as_of)
    if lock.newest:
        yield "newest seen", spell(lock.newest)
    if lock.base:
        yield "base", f"{len(lock.base)} packages, which must be there already, and are left alone"
    if sources.overrides:
        yield "overrides", " ".join(override_lines(sources))
    yield from condition_fields(lock)
    yield from evidence_fields(lock)
    for build in lock.builds:
        against = f" against {spell(build.against)}" if build.against else ""
        sdist = build.sdist
        origin = f"from {_origin(sdist) or f'{sdist.filename} (sha256 {sdist.sha256})'}"
        yield "built", f"{build.sdist.name}{against}, {origin}, by {'; '.join(build.compilers)}"
    yield from (("note", note) for note in lock.notes)


def condition_fields(lock: Lock) -> Iterator[tuple[str, str]]:
    """What the probes were given."""
    if variables := " ".join([spell_variables(lock.env), *lock.passed]).strip():
        yield "variables", variables.replace(_here(), "")
    for deployment in map(Deployment.public, lock.coverage.deployments):
        words = spell_variables(deployment.env), shlex.join(deployment.command)
        yield "deployment", " ".join(words).replace(_here(), "")


def evidence_fields(lock: Lock) -> Iterator[tuple[str, str]]:
    """What ran, and what didn't."""
    devices = " and ".join(sorted({o.device.name for o in lock.outcomes if o.device}))
    yield "evidence", f"{lock.evidence} (on {devices})" if devices else lock.evidence
    if passed := [outcome for outcome in lock.outcomes if outcome.passed and not outcome.idle]:
        yield "passed", ", ".join(outcome.probe for outcome in passed)
    if labelled := [f"{outcome.probe} ({outcome.label})" for outcome in passed if outcome.label]:
        yield "that is", ", ".join(labelled)
    yield from ((FEATURE_KEYS[row.heading], row.text) for row in coverage_rows(lock.coverage))
    skipped = [outcome for outcome in lock.outcomes if outcome.verdict is Verdict.UNTESTED]
    for why in dict.fromkeys(outcome.error for outcome in skipped):
        names = ", ".join(outcome.probe for outcome in skipped if outcome.error == why)
        yield "not run", names if why == "it was not run" else f"{names}: {why}"
    yield from (("not run", f"{o.probe}: {o.idle}") for o in lock.outcomes if o.idle)
    yield from (("not run", part) for part in lock.unrun)
    stand_ins = [stand_in for outcome in lock.outcomes for stand_in in outcome.stand_ins]
    for stand_in in dict.fromkeys((*stand_ins, *lock.coverage.stand_ins)):
        yield "stand-in", stand_in


def _here() -> str:
    return f"{Path.cwd()}/" if len(Path.cwd().parts) > 1 else "\0"


def _line(lock: Lock, file: File, reason: str | None) -> str:
    line = lock.pin(file)
    if _by_origin(lock, file):
        line = f"{file.name} @ {_origin(file)}"
    elif file.direct:
        remote = file.sha256 and not file.url.startswith("file:")
        line = f"{file.name} @ {portable(file.url)}{f'#sha256={file.sha256}' if remote else ''}"
    return f"{line}  # {_one_line(reason)}" if reason else line


def _by_origin(lock: Lock, file: File) -> bool:
    """A pure wheel is the same wherever it is built. A compiled one goes beside the lock."""
    return bool(file.origin) and all(build.wheel.name != file.name for build in lock.builds)


def _origin(file: File) -> str:
    return portable(file.origin) if file.origin.startswith("file:") else file.origin


def _source_package(file: File, folder: Path) -> dict[str, Any]:
    if source := GitSource.parse(file.origin):
        inside = {"subdirectory": source.subdirectory} if source.subdirectory else {}
        vcs = {"type": "git", "url": source.url, "commit-id": source.revision, **inside}
        return {"name": file.name, "vcs": vcs}
    path = Path(unquote(file.origin.removeprefix("file://")))
    if path.is_dir():
        return {"name": file.name, "directory": {"path": os.path.relpath(path, folder)}}
    url, _, sha256 = file.origin.partition("#sha256=")
    archive = {"url": url, "hashes": {"sha256": sha256}}
    return {"name": file.name, "archive": archive}


def _one_line(text: str) -> str:
    """A line break would end the comment, and a last backslash would swallow the next line."""
    return " ".join(redact(text).split()).rstrip("\\")


def _package(file: File, folder: Path) -> dict[str, Any]:
    where: dict[str, Any] = {"url": without_credentials(file.url)}
    if file.url.startswith("file://") and portable(file.url) != file.url:
        where = {"path": os.path.relpath(unquote(file.url.removeprefix("file://")), folder)}
    where |= {"hashes": {"sha256": file.sha256}} | ({"size": file.size} if file.size else {})
    package = {"name": file.name, "version": str(file.version)}
    if file.direct:
        return {**package, "archive": where}
    return {**package, "wheels": [{"name": file.filename, **where}]}
