"""A hunt that may not be waited for: what it says on the way, and how it is resumed."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from knowngood.commands.session import Session
from knowngood.model.culprit import Culprit
from knowngood.model.digest import digest
from knowngood.model.progress import Progress
from knowngood.model.stack import Probe
from knowngood.model.trail import Trail
from knowngood.outputs.trail import proof_line, so_far


def resumable(probe: Probe) -> Probe:
    """A hunt's command declares no inputs, so its runs are kept only until the hunt ends."""
    name = digest(str(probe.folder.absolute()), probe.command)
    return replace(probe, resume_as=name) if probe.command else probe


def forget_runs(session: Session) -> None:
    """For a hunt that has its answer."""
    for probe in session.stack.probes:
        if probe.resume_as and not session.options.dry_run:
            session.ledger.finished(probe.resume_as)


@contextlib.contextmanager
def telling(trail: Trail, progress: Progress) -> Iterator[None]:
    """Announce each proof at once. An interruption carries what is known, as its notes."""
    said: set[str] = set()

    def announce(culprits: Sequence[Culprit]) -> None:
        if (line := proof_line(culprits)) not in said:
            said.add(line)
            progress.say(line)

    trail.on_proof = announce
    try:
        yield
    except KeyboardInterrupt as interruption:
        for line in so_far(trail):
            interruption.add_note(line)
        raise
