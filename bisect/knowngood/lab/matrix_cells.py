"""What lets a matrix resume, and keeps it from filling the disk."""

import threading
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from knowngood.index.client import Index
from knowngood.lab.disk_budget import WORTH_CLEARING
from knowngood.lab.lab import Lab
from knowngood.lab.runner import Runner
from knowngood.model.digest import digest
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import File, Pins, spell
from knowngood.model.stack import Stack
from knowngood.model.target import Target


def cell_key(stack: Stack, target: Target, pair: Pins, others: Sequence[str]) -> str:
    """Under which a cell's environments are remembered. `others` are the rest of the stack."""
    return "cell " + digest(
        spell(pair),
        [sorted(stack.packages[name].extras) for name in pair],
        [str(stack.packages[name]) for name in others],
        [replace(stack.sources, build=frozenset()).key, sorted(stack.sources.build)],
        [probe.name for probe in stack.probes],
        [dict(stack.env), target.python, target.platform],
        *([p.deployment.as_json(), dict(p.env)] for p in stack.probes if p.deployment),
    )


def known_outcomes(lab: Lab, environment: Pins) -> list[Outcome]:
    """Those that are to be had without running anything."""
    return [lab.trial(environment, p.name) for p in lab.probes if lab.knows(environment, p)]


def known_verdict(lab: Lab, environment: Pins) -> Outcome | None:
    """The outcome that decides the environment, if that needs no run. One failure is enough."""
    known = known_outcomes(lab, environment)
    failed = [outcome for outcome in known if outcome.verdict is Verdict.FAIL]
    if not_passed := failed or [outcome for outcome in known if not outcome.passed]:
        return not_passed[0]
    return known[-1] if known and len(known) == len(lab.probes) else None


class LargeWheels:
    """Removes the large wheels of one group of cells before those of the next are fetched."""

    def __init__(self, index: Index, runner: Runner) -> None:
        self._index, self._runner = index, runner
        self._lock = threading.Lock()
        self._group: Hashable = None
        self._on_disk: set[File] = set()

    def make_room(self, group: Hashable, files: Iterable[File]) -> None:
        large = {file for file in files if self._index.size(file) >= WORTH_CLEARING}
        with self._lock:
            if self._group != group and self._on_disk:
                self._runner.clear({file.name for file in self._on_disk - large})
                self._on_disk.clear()
            self._group = group
            self._on_disk |= large
