"""Write a lock, once uv has shown that its install command gives the files that were tried."""

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.jobs.ends import roots
from knowngood.jobs.folder import shown
from knowngood.jobs.setting import Setting
from knowngood.jobs.stacks import overall_evidence, with_skipped
from knowngood.lab.files import write_whole
from knowngood.lab.uv import NoSolution
from knowngood.model.culprit import Culprit
from knowngood.model.errors import BadInput
from knowngood.model.lock import Lock
from knowngood.model.outcome import Evidence, Outcome
from knowngood.model.pins import Pins
from knowngood.outputs.lock import constraints, evidence_in, install_command, pin_line, pylock


@dataclass(frozen=True, slots=True)
class Written:
    path: str
    """The lock to use, as the user should see it."""
    install: str
    notes: tuple[str, ...] = ()


def make_lock(
    setting: Setting,
    title: str,
    pins: Pins,
    outcomes: Sequence[Outcome],
    culprits: Sequence[Culprit] = (),
    notes: Sequence[str] = (),
) -> Lock:
    terms = setting.lab.terms
    lock = Lock(
        title,
        setting.supply.files(pins),
        setting.target,
        setting.stack.sources.under(pins),
        overall_evidence(setting, outcomes),
        with_skipped(setting, outcomes),
        terms.env,
        tuple(terms.passed),
        reasons=_reasons(culprits),
        notes=tuple(notes),
    )
    return _installable(setting, lock, pins)


def check_destination(path: Path | None) -> None:
    """Before the search, so that an hour's work doesn't end on a typo."""
    if path and (path.is_dir() or not path.absolute().parent.is_dir()):
        raise BadInput(f"--lock {path} can't be written.", "Name a file in a folder that exists.")


def write_lock(setting: Setting, lock: Lock, also: Path | None = None) -> Written:
    path = setting.folder.write("constraints.txt", constraints(lock))
    setting.folder.write("pylock.toml", pylock(lock))
    notes = []
    if also and _outranks(also, lock):
        notes.append(
            f"{shown(also)} has gpu evidence, so this {lock.evidence} lock did not replace it. "
            "Delete it first if that is what you want."
        )
    elif also:
        write_whole(also, constraints(lock, also.name))
        path = shown(also)
    return Written(path, install_command(lock, path), tuple(notes))


def confirm_command(setting: Setting, path: str, default_stack: bool) -> str:
    words = ["knowngood", "check", *([] if default_stack else [setting.stack.name])]
    words += ["--constraints", path]
    words += [w for pair in setting.options.env.items() for w in ("--env", "=".join(pair))]
    words += [w for name in setting.options.pass_env for w in ("--pass-env", name)]
    sources = install_flags(setting)
    return shlex.join([*words, *sources, "--require", "gpu"])


def install_flags(setting: Setting) -> list[str]:
    options = setting.options
    flags = {"--index": options.indexes, "--find-links": options.find_links}
    flags["--override"] = tuple(map(str, options.overrides))
    return [word for flag, values in flags.items() for value in values for word in (flag, value)]


def _outranks(path: Path, lock: Lock) -> bool:
    text = path.read_text(errors="replace") if path.is_file() else ""
    return evidence_in(text) == Evidence.GPU and lock.evidence is not Evidence.GPU


def _reasons(culprits: Sequence[Culprit]) -> Mapping[str, str]:
    return {
        c.name: f"{c.first_bad} fails {c.failure.probe}: {c.failure.error[:160]}"
        for c in culprits
        if c.cap and not c.presence
    }


def _installable(setting: Setting, lock: Lock, pins: Pins) -> Lock:
    supply = setting.supply
    setting.progress.step("Checking that the lock installs what was tried")
    shadowed = frozenset(
        name
        for name, version in pins.items()
        for release in supply.releases(name, pins)
        if release.version.local and release.version.public == str(version)
    )
    lock = replace(lock, shadowed=shadowed)
    tops = {*roots(supply, pins), *(n for n, asked in supply.asked.items() if asked.extras)}
    # What an extra brings needs no naming, so the shorter list is tried first.
    asked = [name for name in supply.asked if name in pins]
    for names in ([n for n in asked if n in tops], asked, sorted(tops)):
        requested = tuple(supply.named(name) for name in names)
        if requested and not lock.sources.overrides and _gives(setting, lock, requested):
            return replace(lock, requested=requested)
    return lock


def _gives(setting: Setting, lock: Lock, requested: Sequence[str]) -> bool:
    """Asked as the user will ask: with no date."""
    limits = [pin_line(file, file.name in lock.shadowed) for file in lock.files]
    with contextlib.suppress(NoSolution):
        chosen = setting.supply.packages(requested, replace(lock.sources, as_of=None), limits, {})
        return chosen.keys() == {file.name for file in lock.files} and all(
            file.sha256 in (hashes := chosen[file.name]["hashes"]) or not any(hashes)
            for file in lock.files
        )
    return False
