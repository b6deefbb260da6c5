"""What the parts of the speed benchmark share."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from knowngood.host.cache import Cache
from knowngood.host.pythons import find_python
from knowngood.model.progress import Progress

KNOWNGOOD = (sys.executable, "-m", "knowngood")
UV = find_uv_bin()


@dataclass
class Cost:
    wall: float = 0
    cpu: float = 0
    """Of every process that was started and waited for. A busy host changes it less."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.wall + other.wall, self.cpu + other.cpu)

    def __mul__(self, factor: float) -> "Cost":
        return Cost(self.wall * factor, self.cpu * factor)

    def __str__(self) -> str:
        digits = 2 if self.cpu < 2 else 1 if self.cpu < 100 else 0
        return f"{self.cpu:,.{digits}f} ({self.wall:,.{digits}f})"

    def over(self, other: "Cost") -> str:
        return f"{self.cpu / other.cpu:.2f} ({self.wall / other.wall:.2f})"


@contextlib.contextmanager
def timed() -> Iterator[Cost]:
    cost, wall, cpu = Cost(), time.monotonic(), _children_cpu()
    yield cost
    cost.wall, cost.cpu = time.monotonic() - wall, _children_cpu() - cpu


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(c.wall for c in costs), statistics.median(c.cpu for c in costs))


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(
    command: Sequence[str | Path],
    folder: Path | None = None,
    env: Mapping[str, str | None] | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """A variable that is None is left out."""
    variables = {k: v for k, v in {**os.environ, **(env or {})}.items() if v is not None}
    ended = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if check and ended.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{(ended.stdout + ended.stderr)[-2000:]}")
    return ended


def interpreter(version: str | None) -> Path:
    return find_python(version, Cache.open(), Progress()).path


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells: str) -> None:
    print(f"\nLoad {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores. CPU seconds (wall seconds).")
    row(*cells)
    row(*["---"] * len(cells))
