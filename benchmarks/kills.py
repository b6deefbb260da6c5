"""Kill a search at random moments, resume it, and hold its answer against the truth.

    python benchmarks/kills.py [--kills 100] [--seed 0]

Each round starts from an empty cache. The stack is small and served on loopback; it fails today
and passes on its own day, so the search hunts what drifted, and writes a lock, report and repro.
Even rounds kill only knowngood. Odd rounds kill its whole tree at once, uv and probe too.
"""

import argparse
import contextlib
import importlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
labs, server = map(importlib.import_module, ("support.labs", "support.server"))

COMMAND = [sys.executable, "-m", "knowngood", "bisect", "stack.toml", "--run-dir", "run"]
COMMAND += ["--with", "engine==1.1", "--with", "store==1.1"]


class Rounds:
    def __init__(self, folder: Path, address: str) -> None:
        self.folder, self.cache, self.temporary = folder, folder / "cache", folder / "tmp"
        (folder / "stack.toml").write_text(labs.STACK)
        (folder / "smoke.py").write_text(labs.SMOKE)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("UV_", "PIP_"))}
        self.env |= {"KNOWNGOOD_CACHE_DIR": str(self.cache), "TMPDIR": str(self.temporary)}
        self.env |= {"UV_DEFAULT_INDEX": address}

    def start(self, afresh: bool) -> psutil.Popen:
        for name in ("cache", "run", "tmp") if afresh else ():
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self.temporary.mkdir(exist_ok=True)
        with (self.folder / "said.txt").open("w") as said:
            return psutil.Popen(
                COMMAND, cwd=self.folder, env=self.env, stdout=said, stderr=subprocess.STDOUT
            )

    def answer(self) -> object:
        result = json.loads((self.folder / "run/result.json").read_text())
        lock = (self.folder / "run/constraints.txt").read_text().splitlines()
        fields = [result[name] for name in ("status", "pins", "culprits", "rejected", "untested")]
        return fields, [line for line in lock if not line.startswith("#")]

    def fault(self, expected: object) -> str:
        """Resume, and say what is wrong."""
        if self.start(afresh=False).wait():
            return f"it failed: {(self.folder / 'said.txt').read_text()[-400:]}"
        if self.answer() != expected:
            return f"its answer differs: {self.answer()}"
        if labs.false_verdicts(self.cache):
            return "the ledger holds a false verdict"
        if left := [*self.cache.glob("environments/*/*"), *self.temporary.glob("kg-*")]:
            return f"{left[0]} was left behind"
        alive = psutil.process_iter(["environ", "name"])
        names = [
            p.info["name"]
            for p in alive
            if (p.info["environ"] or {}).get("TMPDIR", "").startswith(str(self.temporary))
        ]
        return f"{names[0]} is still running" if names else ""


def kill_after(run: psutil.Popen, seconds: float, whole_tree: bool) -> bool:
    """False if it ended first. The seconds are of CPU, so that the host's load doesn't matter."""
    while spent(run) < seconds:
        if run.poll() is not None:
            return False
        time.sleep(0.02)
    for member in (run, *(run.children(recursive=True) if whole_tree else ())):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    return (run.wait() or 0) < 0


def spent(run: psutil.Popen) -> float:
    return sum(run.cpu_times()[:4])


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chance, wrong, stored = random.Random(args.seed), 0, Counter[int]()
    with tempfile.TemporaryDirectory() as name, server.LocalIndex(Path(name, "index")) as index:
        labs.publish(labs.let_wheels_be_cached(index))
        rounds = Rounds(Path(name), index.url)
        for _ in range(2):  # The first warms the host's caches.
            before = sum(os.times()[2:4])
            rounds.start(afresh=True).wait()
        whole, expected = sum(os.times()[2:4]) - before, rounds.answer()
        assert json.loads(Path(name, "run/result.json").read_text())["pins"] == labs.ANSWER
        print(f"Undisturbed: {whole:.1f} CPU-seconds, {len(labs.stored(rounds.cache))} runs.")
        for number in range(args.kills):
            while not kill_after(rounds.start(True), chance.uniform(0, whole), number % 2 == 1):
                pass
            logs = len(list(Path(name).glob("run/trials/*.log")))
            fault = rounds.fault(expected)
            wrong, stored[logs] = wrong + bool(fault), stored[logs] + 1
            print(f"{number + 1}: killed after {logs} trials: {fault or 'right'}", flush=True)
    print(f"{args.kills - wrong} of {args.kills} right.")
    print(f"The kills fell after {min(stored)} to {max(stored)} trials, at {len(stored)} places.")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
