"""The hunt against ddmin and binary search, both with real environments.

The plain hunt confirms both ends, reduces the changed pins with ddmin, and bisects each pin that is
left. Every trial is `uv venv`, `uv pip install --no-deps` and the check. It repeats no trial.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil
from packaging.utils import canonicalize_name
from packaging.version import Version
from speed_clock import KNOWNGOOD, UV, Cost, heading, interpreter, median, row, run, timed
from speed_release import Release

from knowngood.host.platforms import bare_target
from knowngood.index.client import Index
from knowngood.inputs.uv_settings import with_user_settings
from knowngood.model.sources import Sources

Boundaries = dict[str, list[str]]


class PlainHunt:
    def __init__(self, case: Path, python: str, folder: Path) -> None:
        self._case, self._folder, self._python = case, folder, interpreter(python)
        self._good, self._bad = _pins(case / "good.txt"), _pins(case / "bad.txt")
        self._index = Index(with_user_settings(Sources()), bare_target(Version(python)), folder)
        self.tried: dict[str, bool] = {}

    def run(self) -> Boundaries:
        names = sorted(self._good.keys() | self._bad.keys())
        changed = [name for name in names if self._good.get(name) != self._bad.get(name)]
        assert not self._fails(self._good) and self._fails(self._bad)
        needed = self._ddmin(changed)
        return {name: self._bisect(name, needed) for name in needed}

    def _ddmin(self, changes: list[str]) -> list[str]:
        parts = 2
        while len(changes) > 1:
            cuts = [len(changes) * part // parts for part in range(parts + 1)]
            subsets = [changes[cuts[part] : cuts[part + 1]] for part in range(parts)]
            complements = [[c for c in changes if c not in subset] for subset in subsets]
            if found := next((s for s in subsets if self._fails(self._mix(s))), None):
                changes, parts = found, 2
            elif found := next((s for s in complements if self._fails(self._mix(s))), None):
                changes, parts = found, max(2, parts - 1)
            elif parts < len(changes):
                parts = min(2 * parts, len(changes))
            else:
                break
        return changes

    def _bisect(self, name: str, needed: Sequence[str]) -> list[str]:
        if name not in self._good or name not in self._bad:
            return []
        good, bad = Version(self._good[name]), Version(self._bad[name])
        listed = (release.version for release in self._index.releases(name) if release.wheel)
        line = [good, *(v for v in listed if good < v < bad and not v.is_prerelease), bad]
        while len(line) > 2:
            middle = len(line) // 2
            fails = self._fails({**self._mix(needed), name: str(line[middle])})
            line = line[: middle + 1] if fails else line[middle:]
        return list(map(str, line))

    def _mix(self, moved: Sequence[str]) -> dict[str, str]:
        kept = {name: version for name, version in self._good.items() if name not in moved}
        return kept | {name: self._bad[name] for name in moved if name in self._bad}

    def _fails(self, pins: Mapping[str, str]) -> bool:
        lines = [f"{name}=={version}" for name, version in sorted(pins.items())]
        if (key := " ".join(lines)) not in self.tried:
            place = self._folder / "plain"
            run([UV, "venv", "--clear", "--python", self._python, place])
            install = [UV, "pip", "install", f"--python={place}", "--no-deps", "--no-build", *lines]
            check = (place / "bin/python", "check.py")
            self.tried[key] = not run(install, check=False).returncode and bool(
                run(check, self._case, {"PYTHONPYCACHEPREFIX": ""}, check=False).returncode
            )
        return self.tried[key]


def _pins(path: Path) -> dict[str, str]:
    lines = (
        line.partition("#")[0].strip().partition("==") for line in path.read_text().split("\n")
    )
    return {canonicalize_name(name): version for name, equals, version in lines if equals}


def _ours(
    knowngood: Sequence[str], case: Path, python: str, folder: Path
) -> tuple[Boundaries, int, Cost, Cost]:
    """The culprits, the trials and the cost up to their proof, and the whole command's cost."""
    for name in ("cache", "run"):
        shutil.rmtree(folder / name, ignore_errors=True)
    command = [*knowngood, "bisect", "--good", "good.txt", "--bad", "bad.txt", "--python", python]
    command += ["--run-dir", str(folder / "run"), "--", "python", "check.py"]
    env, after = os.environ | {"KNOWNGOOD_CACHE_DIR": str(folder / "cache")}, list[Cost]()
    with timed() as whole:
        started, quiet = time.monotonic(), subprocess.DEVNULL
        hunt = psutil.Popen(command, cwd=case, env=env, stdout=quiet, stderr=quiet)
        while hunt.poll() is None:
            so_far = Cost(time.monotonic() - started, sum(hunt.cpu_times()[:4]))
            after += [so_far] * (len(list(folder.glob("run/trials/*.log"))) - len(after))
            time.sleep(0.05)
    result = json.loads((folder / "run/result.json").read_text())
    found = {c["name"]: [c["last_good"], c["first_bad"]] for c in result["culprits"]}
    trials = result["trials"]["to_culprit"]
    return found, trials, after[trials - 1], whole


def compare(folder: Path, release: Release, cases: Sequence[Path], rounds: int) -> None:
    sides = "Plain", release.revision, "Ours, to the culprit", "Ours, whole command"
    heading("Case", "Trials", *sides, "Right")
    totals = [Cost()] * len(sides)
    for case in cases:
        expected = json.loads((case / "case.json").read_text())
        known = {culprit["name"]: culprit["boundaries"] for culprit in expected["culprits"]}
        measured = []
        for _ in range(1 + rounds):  # The first round fills uv's cache, for all.
            with timed() as plain:
                theirs = (hunt := PlainHunt(case, expected["python"], folder)).run()
            earlier, _, _, before = _ours(release.command, case, expected["python"], folder)
            ours, trials, to_culprit, whole = _ours(KNOWNGOOD, case, expected["python"], folder)
            measured.append((plain, before, to_culprit, whole))
        right = [
            side
            for side, found in (("plain", theirs), (release.revision, earlier), ("ours", ours))
            if found.keys() == known.keys() and all(found[n] in known[n] for n in known)
        ]
        costs = [median(side) for side in zip(*measured[1:], strict=True)]
        row(case.name, f"{len(hunt.tried)} against {trials}", *costs, ", ".join(right) or "none")
        totals = [total + cost for total, cost in zip(totals, costs, strict=True)]
    row("All", "", *totals, "")
    for name, total in zip(sides[:2], totals, strict=False):
        row(f"{name} over ours", "", "", "", total.over(totals[2]), total.over(totals[3]), "")
