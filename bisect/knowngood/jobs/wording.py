"""Phrases that the last screens of both searches share."""

from collections.abc import Mapping

from knowngood.jobs.setting import Setting
from knowngood.model.lock import Lock
from knowngood.model.outcome import Evidence
from knowngood.model.result import Draft


def evidence_phrase(setting: Setting, lock: Lock) -> str:
    """The level, and why it is no higher where a GPU would matter."""
    if lock.evidence is Evidence.GPU:
        devices = sorted({outcome.device.name for outcome in lock.outcomes if outcome.device})
        return f"gpu, on {' and '.join(devices)}"
    if not setting.options.require_gpu and all(p.gpu == "no" for p in setting.stack.probes):
        return str(lock.evidence)
    return f"{lock.evidence}; {setting.no_gpu or 'not every probe ran on a GPU without stand-ins'}"


def reports_phrase(setting: Setting, drafts: Mapping[str, Draft]) -> str:
    lines = [
        f"\n  for {draft.audience}: {setting.folder.shown(draft.report)}"
        for draft in drafts.values()
    ]
    return f", and {'a report' if len(lines) == 1 else 'reports'}{''.join(lines)}" if lines else ""
