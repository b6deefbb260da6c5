"""The main job from an empty cache: an earlier release's, today's engine with that release's
probes, and today's whole. Then a night on which one release is new.

Disk is what the cache's file system loses meanwhile, so nothing else should write to it.
"""

import json
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import speed_matrix
from speed_clock import KNOWNGOOD, Cost, heading, row, run, timed
from speed_release import Release

from knowngood.inputs.stack import read_stack


@dataclass(frozen=True)
class Job:
    cost: Cost
    environments: int
    runs: int
    peak: int
    answer: list[str]
    """The versions of the stack's first two packages."""
    newest_tried: str
    """The first package's newest release that a probe rejected."""


def compare(folder: Path, release: Release, day: str, sample: int, cells: Sequence[str]) -> None:
    cache, jobs = folder / "cache", dict[str, Job]()

    def search(name: str, command: Sequence[str], *flags: str, empty: bool = True) -> Job:
        if empty:
            shutil.rmtree(cache, ignore_errors=True)
        jobs[name] = job = _search([*command, "bisect", "--as-of", day, *flags], folder, cache)
        print(f"{name}: {job}", flush=True)
        return job

    before = search(release.revision, release.command)
    plain = speed_matrix.estimate(folder, release, cache / "uv", day, sample, cells, before.answer)
    mixed = release.probes_in_todays_engine(folder)
    search("Its probes", mixed)
    search("Its probes, with --fresh", mixed, "--fresh")
    newest = search("Today's probes", KNOWNGOOD, "--lock=lock.txt").newest_tried
    nightly = "--previous=lock.txt", "--lock=lock.txt"
    without = f"--with={next(iter(read_stack(None).packages))}!={newest}"
    search(f"A first night, without {newest}", KNOWNGOOD, *nightly, without, empty=False)
    search("The next, with it", KNOWNGOOD, *nightly, empty=False)
    ratios = f"Over {release.revision}", "Plain over it"
    heading("Search", "Time", *ratios, "Environments", "Runs", "Peak disk", "Answer")
    for name, job in jobs.items():
        sizes = job.environments, job.runs, f"{job.peak / 1e9:.1f} GB", " + ".join(job.answer)
        row(name, job.cost, job.cost.over(before.cost), plain.over(job.cost), *sizes)


def _search(command: Sequence[str], folder: Path, cache: Path) -> Job:
    free, ended = [shutil.disk_usage(folder).free], threading.Event()

    def watch() -> None:
        while not ended.wait(1):
            free.append(shutil.disk_usage(folder).free)

    threading.Thread(target=watch, daemon=True).start()
    with timed() as cost:
        env = {"KNOWNGOOD_CACHE_DIR": str(cache), "UV_CACHE_DIR": None}
        result = json.loads(run([*command, "--json"], folder, env).stdout)
    ended.set()
    first, second = list(read_stack(None).packages)[:2]
    tried = (why["pins"][first] for why in result["rejected"] if why["evidence"] in ("cpu", "gpu"))
    return Job(
        cost,
        result["trials"]["environments"],
        result["trials"]["run"],
        free[0] - min(free),
        [result["pins"][first], result["pins"][second]],
        next(tried, ""),
    )
