"""Phrases that the last screens of several commands share, and the end of their runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.jobs.setting import Setting
from knowngood.model.outcome import Evidence, Outcome
from knowngood.model.redact import redact
from knowngood.model.result import Draft, Finding, Result
from knowngood.outputs.repro import secrets_of


def evidence_phrase(setting: Setting, evidence: Evidence, outcomes: Sequence[Outcome]) -> str:
    """The level, and why it is no higher where a GPU would matter."""
    if evidence is Evidence.GPU:
        devices = sorted({outcome.device.name for outcome in outcomes if outcome.device})
        return f"gpu, on {' and '.join(devices)}"
    if not setting.options.require_gpu and all(p.gpu == "no" for p in setting.stack.probes):
        return str(evidence)
    return f"{evidence}; {setting.no_gpu or 'not every probe ran on a GPU without stand-ins'}"


def without_private(setting: Setting, text: str) -> str:
    """Messages quote the user's own paths and arguments, and result files get passed on."""
    return redact(text, secrets_of(setting.lab.terms.passed), str(Path.home()))


def public_finding(setting: Setting, finding: Finding) -> Finding:
    cause, fix = (without_private(setting, text) for text in (finding.cause, finding.fix))
    return replace(finding, cause=cause, fix=fix)


def finish(setting: Setting, result: Result) -> tuple[Result, str]:
    """Write result.json. Returns the result without what is private, and the file's text."""
    result = replace(
        result,
        headline=without_private(setting, result.headline),
        notes=tuple(without_private(setting, note) for note in result.notes),
        findings=tuple(public_finding(setting, finding) for finding in result.findings),
    )
    return result, setting.folder.finish(result)


def reports_phrase(setting: Setting, drafts: Mapping[str, Draft]) -> str:
    lines = [
        f"\n  for {draft.audience}: {setting.folder.shown(draft.report)}"
        for draft in drafts.values()
    ]
    return f", and {'a report' if len(lines) == 1 else 'reports'}{''.join(lines)}" if lines else ""
