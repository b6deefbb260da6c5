"""Files that a command leaves in its own folder, where the next run finds them.

A run that reads one from another environment may owe its verdict to that file, and not to its
pins. A hunt then runs again without the files that its other trials created. No file of the user's
is ever moved, even if a trial wrote over it.
"""

import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from knowngood.lab.reads import NOT_INPUT
from knowngood.lab.runs import Run
from knowngood.lab.traces import Trace
from knowngood.model.outcome import Outcome
from knowngood.model.pins import File

_FROM_OTHER_PINS = "which a run with other pins left behind"
_MISSES_A_FILE = re.compile(r"No such file|FileNotFoundError|does not exist")


class Leftovers:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._writers: dict[str, tuple[File, ...]] = {}
        """By path, the environment whose run wrote the file last."""
        self._created: set[str] = set()
        self._lock = threading.Lock()

    def read_by(self, trace: Trace, files: tuple[File, ...], folder: Path) -> str:
        """Take note of a run. Returns a file in `folder` that it took from another environment."""
        top = os.path.join(folder.resolve(), "")
        with self._lock:
            foreign = [path for path in trace.read if self._writers.get(path, files) != files]
            for path in trace.written:
                if path.startswith(top) and not NOT_INPUT.search(path):
                    self._writers[path] = files
                    self._created |= {path} & trace.created
        return min(filter(os.path.isfile, foreign), default="").removeprefix(top)

    def without(
        self, run: Run, files: tuple[File, ...], scratch: Path, run_again: Callable[[], Run]
    ) -> Run:
        """If `run` is in doubt, one that doesn't see what other environments created.

        No other run may be under way. Those that it doesn't write again are put back. If the
        command turns out to need them, `run` stands.
        """
        if _FROM_OTHER_PINS not in f"{run.void} {run.report.get('notes')}":
            return run
        foreign = [p for p in self._created if self._writers[p] != files and os.path.isfile(p)]
        if not foreign:
            return run
        with tempfile.TemporaryDirectory(dir=scratch) as aside:
            moved = {}
            for number, path in enumerate(foreign):
                with contextlib.suppress(OSError):
                    moved[path] = shutil.move(path, os.path.join(aside, str(number)))
            try:
                again = run_again()
            finally:
                for path, place in moved.items():
                    if not os.path.lexists(path):
                        with contextlib.suppress(OSError):
                            shutil.move(place, path)
        return run if again.status and _MISSES_A_FILE.search(again.output) else again


def in_doubt(run: Run, leftover: str) -> Run:
    """A failure can't be judged. A pass stands with a note, since the file may be a download."""
    said = f"read {leftover}, {_FROM_OTHER_PINS}"
    if run.status or run.timed_out:
        step = "Write it under $TMPDIR, or run again if it doesn't depend on the pins"
        return replace(run, void=f"it failed after it {said}. {step}", timed_out=False)
    notes = run.report.get("notes") or []
    notes = [*(notes if isinstance(notes, list) else [notes]), f"A run passed after it {said}."]
    return replace(run, report={**run.report, "notes": notes})


def doubts(outcome: Outcome) -> list[str]:
    """The note that `in_doubt` gave a pass, as the last screen words it."""
    return [f"{outcome.probe}: {note}" for note in outcome.notes if _FROM_OTHER_PINS in note]
