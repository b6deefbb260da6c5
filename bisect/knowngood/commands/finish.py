"""How commands end: with result.json, and after a search with a lock and reports."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.commands.commits import with_commits
from knowngood.commands.reports import draft_reports, known_issues
from knowngood.commands.session import Session
from knowngood.model.errors import explained
from knowngood.model.lock import Lock
from knowngood.model.outcome import Evidence, Outcome
from knowngood.model.redact import secrets_of
from knowngood.model.result import Result, Status
from knowngood.outputs.coverage import INCOMPLETE
from knowngood.outputs.lock_files import lock_path, write_lock
from knowngood.outputs.result import redacted
from knowngood.outputs.shell import install_command


def finish(session: Session, result: Result) -> Result:
    """Write result.json, and return the result as it was written."""
    settings = session.lab.settings
    first = *session.left_out, *session.own.notes, *session.lab.doubts, *session.resolver.notes
    result = replace(result, notes=(*first, *result.notes))
    result = redacted(result, secrets_of(settings.env, settings.passed))
    session.folder.finish(result)
    return result


@contextlib.contextmanager
def keeping(session: Session, answer: Result) -> Iterator[None]:
    """Around the making of a lock. An error still ends the run, but result.json has the answer."""
    try:
        yield
    except Exception as error:
        why = explained(error)
        note = f"The lock was not finished. {why}"
        kept = replace(answer, notes=(note, *answer.notes), trials=session.lab.tally)
        try:
            finish(session, kept)
        except OSError:  # as on a full disk
            raise why from None
        place = session.folder.shown("result.json")
        why.next_step = f"The search's answer is in {place}. {why.next_step}"
        raise why from None


def deliver(
    session: Session,
    result: Result,
    lock: Lock,
    also: Path | None,
    *,
    evidence: str = "",
    report_notes: Sequence[str] = (),
    reports: bool = True,
) -> Result:
    """Write a search's lock and reports. Fails, and writes neither, if `--require` is not met.

    `also` is where else the lock goes. `evidence` replaces the usual phrase in the headline.
    """
    folder = session.folder
    evidence = evidence or evidence_phrase(session, lock.evidence, lock.outcomes)
    result = replace(result, evidence=lock.evidence, probes=lock.outcomes, coverage=lock.coverage)
    if session.options.require_gpu and lock.evidence is not Evidence.GPU:
        headline = f"The evidence is {evidence}, and gpu was required. No lock was written."
        return replace(result, status=Status.FAIL, headline=headline)
    if session.options.require_complete and lock.coverage.untested:
        headline = f"Inconclusive: {INCOMPLETE}. No lock was written."
        return replace(result, status=Status.INCONCLUSIVE, headline=headline)
    notes, path = write_lock(folder, lock, also), lock_path(folder, lock, also)
    result = with_commits(session, result, runnable=reports)
    drafts = draft_reports(session, result.culprits, report_notes) if reports else {}
    notes += known_issues(session, result.pins)
    for culprit in result.culprits:
        notes += known_issues(session, culprit.fails, culprit.failure.output)
    drafted = {0: "", 1: ", and a report"}.get(len(drafts), ", and reports")
    return replace(
        result,
        headline=f"{result.headline} (evidence: {evidence})",
        drafts=drafts,
        notes=(*result.notes, *dict.fromkeys(notes)),
        next_steps=(
            f"Wrote {path}{drafted}",
            *(f"  for {draft.audience}: {folder.shown(draft.report)}" for draft in drafts.values()),
            f"  {install_command(lock, path)}",
        ),
    )


def evidence_phrase(session: Session, evidence: Evidence, outcomes: Sequence[Outcome]) -> str:
    """The level, and why it is no higher where a GPU would matter."""
    if evidence is Evidence.GPU:
        devices = sorted({outcome.device.name for outcome in outcomes if outcome.device})
        return f"gpu, on {' and '.join(devices)}"
    if not session.options.require_gpu and all(p.gpu == "no" for p in session.stack.probes):
        return str(evidence)
    return f"{evidence}; {session.no_gpu or 'not every probe ran on a GPU without stand-ins'}"
