"""From a log to its findings: wheel contents first, then the known issues."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from packaging.requirements import Requirement

from knowngood.explain.behaviour import (
    explain_moved_argument,
    explain_new_path,
    explain_refusal,
    explain_retyped,
)
from knowngood.explain.classes import (
    explain_hosted,
    explain_inherited,
    explain_new_class,
    explain_new_request,
)
from knowngood.explain.declared import explain_conflict
from knowngood.explain.demands import explain_demand
from knowngood.explain.drift import explain_build, explain_syntax
from knowngood.explain.mismatch import explain_need
from knowngood.explain.native import explain_native, is_native
from knowngood.explain.no_fault import explain_advice, explain_setting, explain_shadow
from knowngood.explain.packages import Packages
from knowngood.explain.registries import explain_key, explain_supported
from knowngood.explain.retired import explain_retired
from knowngood.explain.returns import explain_unpacking
from knowngood.explain.words import explain_unknown_value
from knowngood.failures.needs import need_of
from knowngood.model.errors import ToolError
from knowngood.model.known_issue import KnownIssue
from knowngood.model.log import Crash, EnvironmentFacts, top_module
from knowngood.model.result import Finding

T = TypeVar("T")

_EXPLAINERS = (
    explain_shadow,
    explain_need,
    explain_native,
    explain_build,
    explain_conflict,
    explain_key,
    explain_retired,
    explain_demand,
    explain_supported,
    explain_syntax,
    explain_refusal,
    explain_moved_argument,
    explain_unpacking,
    explain_retyped,
    explain_new_path,
    explain_inherited,
    explain_new_request,
    explain_new_class,
    explain_unknown_value,
    explain_hosted,
)
"""Each knows one kind of error. The first that has a finding for a crash gives it."""
_MOST_CRASHES = 6
_NOT_AN_ERROR = re.compile(r"\b(?:DEBUG|INFO|WARN(?:ING)?)\b|^…")
"""A log level that no crash has, or an excerpt of a long line whose level was cut off."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    facts: EnvironmentFacts
    """With the versions that line numbers revealed."""
    packages: Packages
    error: ToolError | None
    """Why some wheels went unread."""


def diagnose(packages: Packages, issues: Sequence[KnownIssue]) -> Diagnosis:
    errors: list[ToolError] = []

    def attempt(step: Callable[..., T], *arguments: object) -> T | None:
        try:
            return step(packages, *arguments)
        except ToolError as error:
            errors.append(error)
            return None

    log = packages.log
    members = [attempt(Packages.member, frame) for frame in packages.frames]
    members += [record.member for record in log.records]
    tops = {top_module(member) for member in members if member}
    for issue in issues:
        if issue.shown_by(log.seen, log.facts) or _silent(issue, log.facts):
            for name in sorted(tops & {pin.name for pin in (*issue.pins, *issue.unless_pins)}):
                attempt(Packages.installed, name)

    crashes = _distinct_crashes(log.crashes)
    general: dict[object, Finding] = {}
    settings: list[Finding] = []
    for crash in crashes[:_MOST_CRASHES]:
        if found := explain_setting(packages, crash):
            settings.append(found)
        elif found := attempt(_from_wheels, crash):
            found = replace(found, confidence="likely") if crash.handled else found
            moved = frozenset(Requirement(text).name for text in found.requirements)
            general.setdefault(moved or found.cause, found)
        elif not errors and (found := explain_advice(crash)):  # Unread wheels clear no pin.
            settings.append(found)
    if len(crashes) > _MOST_CRASHES:
        packages.notes.append(
            f"{_MOST_CRASHES} of {len(crashes)} errors were compared with wheels."
        )
    if crashes and not general and not settings:
        for name in sorted(tops & set(packages.hints.versions)):
            attempt(Packages.installed, name)
    dated = {name: found.versions for name, found in packages.dated.items()}
    facts = replace(log.facts, versions={**log.facts.versions, **dated})

    findings = list(general.values())
    for issue in sorted(issues, key=lambda issue: issue.setting):
        lines = issue.shown_by(log.seen, facts)
        if lines and issue.setting and (crashes or findings):
            packages.notes.append(f"Not seen here, but the settings allow it: {issue.citation}")
        elif lines and not _only_mentioned(issue, lines, crashes):
            _merge(findings, _from_issue(issue, lines, packages), log.crashes)
        elif _silent(issue, facts) and issue.present_in(facts) and not crashes:
            findings.append(_from_issue(issue, (), packages))  # It would explain no crash.
        elif issue.present_in(facts):
            packages.notes.append(f"Not seen here, but it applies to these pins: {issue.citation}")
    findings = findings or settings[:1]  # Beside another finding, it may be only a consequence.
    ahead = (issue for issue in issues if _fix_may_bring(issue, facts, findings))
    packages.notes += [f"Mind which release the fix brings. {issue.citation}" for issue in ahead]
    return Diagnosis(tuple(findings), facts, packages, next(iter(errors), None))


def _distinct_crashes(crashes: Sequence[Crash]) -> list[Crash]:
    """One for each message, those that name a need first. Of the errors that were caught, only
    an undefined symbol counts: a fallback may hide it, but it is never expected."""
    fullest: dict[str, Crash] = {}
    for crash in crashes:
        wanted = not crash.handled or "undefined symbol" in crash.message
        key = repr(need_of(crash) or crash.message)
        if crash.kind and wanted and (key not in fullest or not fullest[key].frames):
            fullest[key] = crash
    return sorted(fullest.values(), key=lambda crash: not (need_of(crash) or is_native(crash)))


def _from_wheels(packages: Packages, crash: Crash) -> Finding | None:
    return next(filter(None, (explain(packages, crash) for explain in _EXPLAINERS)), None)


def _only_mentioned(issue: KnownIssue, lines: Sequence[str], crashes: Sequence[Crash]) -> bool:
    """Its error was only mentioned: in a warning, say, or in a prompt that was logged."""
    if not issue.fatal or not _NOT_AN_ERROR.search(lines[0]):
        return False
    return not any(re.search(p, crash.error) for p in issue.text[0] for crash in crashes)


def _silent(issue: KnownIssue, facts: EnvironmentFacts) -> bool:
    """It leaves no line in any log, and the variables that it needs are set."""
    return not issue.patterns and set(issue.env) <= set(facts.env)


def _fix_may_bring(issue: KnownIssue, facts: EnvironmentFacts, findings: Sequence[Finding]) -> bool:
    """Whether a suggested fix allows a release that has this silent issue."""
    asked = [Requirement(text) for finding in findings for text in finding.requirements]
    if not _silent(issue, facts) or issue.present_in(facts):
        return False
    starts = [(pin.name, s.version) for pin in issue.pins for s in pin.specifier]
    allowed = any(r.name == name and start in r.specifier for r in asked for name, start in starts)
    return allowed and issue.conditions(replace(facts, versions={})) is not False


def _from_issue(issue: KnownIssue, lines: tuple[str, ...], packages: Packages) -> Finding:
    dated = [str(packages.dated[name]) for name in issue.packages if name in packages.dated]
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


def _merge(findings: list[Finding], known: Finding, crashes: Sequence[Crash]) -> None:
    """A known issue replaces the wheels' finding for the same error, which may confirm it."""
    errors = {
        c.error for c in crashes if c.message and any(c.message[:80] in x for x in known.lines)
    }
    for position, general in enumerate(findings):
        if not general.source and errors & set(general.lines):
            moved = [{Requirement(r).name for r in f.requirements} for f in (general, known)]
            agree = bool(moved[1]) and moved[0] == moved[1]
            confidence = general.confidence if agree else "likely"
            findings[position] = replace(known, lines=general.lines, confidence=confidence)
            return
    findings.append(known)
