"""Phrases that the last screens of several commands share."""

from collections.abc import Mapping, Sequence

from knowngood.jobs.setting import Setting
from knowngood.model.outcome import Evidence, Outcome
from knowngood.model.result import Draft


def evidence_phrase(setting: Setting, evidence: Evidence, outcomes: Sequence[Outcome]) -> str:
    """The level, and why it is no higher where a GPU would matter."""
    if evidence is Evidence.GPU:
        devices = sorted({outcome.device.name for outcome in outcomes if outcome.device})
        return f"gpu, on {' and '.join(devices)}"
    if not setting.options.require_gpu and all(p.gpu == "no" for p in setting.stack.probes):
        return str(evidence)
    return f"{evidence}; {setting.no_gpu or 'not every probe ran on a GPU without stand-ins'}"


def reports_phrase(setting: Setting, drafts: Mapping[str, Draft]) -> str:
    lines = [
        f"\n  for {draft.audience}: {setting.folder.shown(draft.report)}"
        for draft in drafts.values()
    ]
    return f", and {'a report' if len(lines) == 1 else 'reports'}{''.join(lines)}" if lines else ""
