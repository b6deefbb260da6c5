"""Gather the earlier results that guide a stack search: a lock, and the known issues."""

import contextlib
from pathlib import Path

from knowngood.commands.session import Session
from knowngood.inputs import shipped
from knowngood.inputs.known_issues import read_known_issues
from knowngood.inputs.previous import Previous, read_previous
from knowngood.model.errors import BadInput
from knowngood.model.known_issue import facts_of, issue_behind
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.search.guide import NO_GUIDE, Guide


def guide_for(session: Session, previous: Previous | None, destination: Path | None) -> Guide:
    """The lock is `previous`, or the one that will be replaced, or else the shipped stack's."""
    if session.options.fresh:
        return NO_GUIDE
    env, target = session.variables, session.target

    def known_issue(failed: Pins, failure: Outcome, other: Pins) -> bool:
        described = "\n".join([failure.error, failure.title, *env.values()])
        issue = issue_behind(read_known_issues(), failed, env, target, failure.output, described)
        return issue is not None and issue.present_in(facts_of(other, env, target))

    lock = previous or _read(destination) or _read(shipped.lock_of(session.stack.name))
    lock, probes = lock or Previous({}), [probe.name for probe in session.lab.routine]
    commands = session.lab.commands
    return Guide(lock.pins, lock.cap_comments, lock.header.newest, probes, known_issue, commands)


def _read(path: Path | None) -> Previous | None:
    with contextlib.suppress(BadInput):  # A file that is about to be replaced may hold anything.
        return read_previous(str(path)) if path and path.is_file() else None
    return None
