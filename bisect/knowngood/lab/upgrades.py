"""The verdict of an upgrade probe, which follows from the mixes that it reports."""

from dataclasses import replace

from knowngood.lab.runs import Run, texts
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.upgrade import BETWEEN_ENGINES, MIXES, Mix, MixVerdict, completed, plan


def with_mixes(outcome: Outcome, run: Run) -> Outcome:
    """A probe that doesn't exit 0 may have stopped anywhere, so none of its mixes counts."""
    reported = _reported(run.report.get("mixes")) if outcome.passed else []
    mixes = completed(reported, outcome.error or "the probe didn't report it")
    outcome = replace(outcome, idle="", mixes=tuple(replace(m, probe=outcome.probe) for m in mixes))
    own = plan(mixes)
    if own.harmful:
        error = "no rolling upgrade that keeps the cache is safe"
        return replace(outcome, verdict=Verdict.FAIL, error=error, signature=error)
    if not own.known:
        error = next(mix.detail for mix in mixes if mix.verdict is MixVerdict.UNJUDGED)
        return replace(outcome, verdict=Verdict.UNJUDGED, error=error or "a mix was not judged")
    return outcome


def _reported(value: object) -> list[Mix]:
    """A verdict that is misspelt must not be lost, since it may be a bad one."""
    rows = [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []
    mixes = []
    for row in (row for row in rows if row.get("name") in list(MIXES)):
        verdict, detail = row.get("verdict"), " ".join(texts(row.get("detail")))[:600]
        if verdict not in list(MixVerdict):
            verdict, detail = "unjudged", f"its verdict is none of {', '.join(MixVerdict)}"
        on_one = row["name"] in BETWEEN_ENGINES and row.get("server") in ("old", "new")
        server = row["server"] if on_one else None
        mixes.append(Mix(row["name"], MixVerdict(str(verdict)), detail, server))
    return mixes
