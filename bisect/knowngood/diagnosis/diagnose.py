"""From a log to its findings: wheel contents first, then the known issues."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from knowngood.diagnosis.declared import explain_conflict
from knowngood.diagnosis.mismatch import explain_need
from knowngood.diagnosis.native import Binaries, explain_native, is_native
from knowngood.diagnosis.needs import need_of
from knowngood.diagnosis.shelf import Shelf
from knowngood.model.errors import Trouble
from knowngood.model.known_issue import KnownIssue
from knowngood.model.log import Crash, Setting, top_module
from knowngood.model.result import Finding

T = TypeVar("T")

_MOST_CRASHES = 6


@dataclass(frozen=True, slots=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    setting: Setting
    """With the versions that line numbers gave away."""
    notes: tuple[str, ...]
    trouble: Trouble | None
    """Why some wheels went unread."""


def diagnose(shelf: Shelf, issues: Sequence[KnownIssue], binaries: Binaries) -> Diagnosis:
    troubles: list[Trouble] = []

    def attempt(step: Callable[..., T], *arguments: object) -> T | None:
        try:
            return step(shelf, *arguments)
        except Trouble as trouble:
            troubles.append(trouble)
            return None

    log = shelf.log
    crashes = _worth_a_look(log.crashes)
    findings: dict[object, Finding] = {}
    for crash in crashes[:_MOST_CRASHES]:
        if found := attempt(_from_contents, crash, binaries):
            found = replace(found, confidence="likely") if crash.handled else found
            findings.setdefault(found.requirements or found.cause, found)
    if len(crashes) > _MOST_CRASHES:
        shelf.notes.append(
            f"Only {_MOST_CRASHES} of {len(crashes)} errors were compared with wheels."
        )

    members = (shelf.member(frame) for crash in log.crashes for frame in crash.frames)
    tops = {top_module(member) for member in (*members, *(m.member for m in log.marks)) if member}
    for issue in issues:
        if issue.shown_by(log.seen, log.setting) or _silent(issue, log.setting):
            for name in tops & {pin.name for pin in (*issue.pins, *issue.unless_pins)}:
                attempt(Shelf.installed, name)
    dated = {name: found.versions for name, found in shelf.dated.items()}
    setting = replace(log.setting, versions={**log.setting.versions, **dated})

    merged = list(findings.values())
    for issue in issues:
        lines = issue.shown_by(log.seen, setting)
        if lines or (_silent(issue, setting) and issue.present_in(setting)):
            _add(merged, _from_issue(issue, lines, shelf), log.crashes)
        elif issue.present_in(setting):
            shelf.notes.append(f"Not seen here, but it applies to these pins: {issue.citation}")
    return Diagnosis(tuple(merged), setting, tuple(shelf.notes), next(iter(troubles), None))


def _worth_a_look(crashes: Sequence[Crash]) -> list[Crash]:
    """One for each message, those that name a need first. Of what the program got past, only a
    binary that won't link: a fallback hides it, but nobody meant it."""
    fullest: dict[str, Crash] = {}
    for crash in crashes:
        wanted = not crash.handled or "undefined symbol" in crash.message
        key = repr(need_of(crash) or crash.message)
        if crash.kind and wanted and (key not in fullest or not fullest[key].frames):
            fullest[key] = crash
    return sorted(fullest.values(), key=lambda crash: not (need_of(crash) or is_native(crash)))


def _from_contents(shelf: Shelf, crash: Crash, binaries: Binaries) -> Finding | None:
    need = need_of(crash)
    found = explain_need(shelf, crash, need) if need else explain_native(shelf, crash, binaries)
    return found or explain_conflict(shelf, crash)


def _silent(issue: KnownIssue, setting: Setting) -> bool:
    """It leaves no line in any log, and the variables that it needs are set."""
    return not issue.patterns and set(issue.env) <= set(setting.env)


def _from_issue(issue: KnownIssue, lines: tuple[str, ...], shelf: Shelf) -> Finding:
    dated = [str(shelf.dated[name]) for name in issue.packages if name in shelf.dated]
    inferred = f" The log's line numbers are those of {' and '.join(dated)}." if dated else ""
    return Finding(
        packages=issue.packages,
        owner=issue.owner,
        confidence="likely",
        cause=issue.cause + inferred,
        fix=issue.fix,
        requirements=issue.requirements,
        lines=lines,
        confirm=issue.confirm,
        source=issue.source,
    )


def _add(findings: list[Finding], known: Finding, crashes: Sequence[Crash]) -> None:
    """Where both speak of one error, the issue has the last word, and the wheels may confirm it."""
    errors = {
        c.error for c in crashes if c.message and any(c.message[:80] in x for x in known.lines)
    }
    for position, general in enumerate(findings):
        if not general.source and errors & set(general.lines):
            agree = bool(known.requirements) and set(general.packages) == set(known.packages)
            findings[position] = replace(known, lines=general.lines)
            if agree and general.confidence == "confirmed":
                findings[position] = replace(general, owner=known.owner, source=known.source)
            return
    findings.append(known)
