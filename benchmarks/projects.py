"""Hunt in real projects: the first attempt, and the attempt that it prints if it has no answer.

FOLDER holds a folder for each case, with a checkout and a case.json:

    {"folder": "repo", "culprit": "pandas",
     "arguments": ["--good", "2023-04-11", "--bad", "2025-07-31", "-r", "requirements.txt",
                   "--", "python", "-m", "pytest"]}

The arguments follow `knowngood bisect`. Each hunt runs in a copy of the checkout, and runs that
project's code without a sandbox.
"""

import argparse
import json
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Attempt:
    status: str
    culprits: dict[str, str]
    """By name, the last good and the first bad release."""
    trials: int
    seconds: float
    cpu_seconds: float
    printed: list[str]
    """The arguments of the command that it says to run next, if any."""

    def verdict(self, culprit: str) -> str:
        named = ", ".join(f"{name} {boundary}" for name, boundary in self.culprits.items())
        word = "right" if culprit in self.culprits else "WRONG" if named else self.status
        cost = f"{self.trials} runs, {self.seconds:.0f} s, {self.cpu_seconds:.0f} CPU s"
        return f"{word}{named and ': '}{named} ({cost})"


def attempt(arguments: Sequence[str], checkout: Path, log: Path) -> Attempt:
    def cpu() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    started, used = time.monotonic(), cpu()
    with log.open("w") as screen:
        command = [sys.executable, "-m", "knowngood", "bisect", "--json", *arguments]
        ended = subprocess.run(
            command, cwd=checkout, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=screen
        )
    result = json.loads(ended.stdout)
    lines = (line.strip() for line in log.read_text().splitlines())
    printed = next((line for line in lines if line.startswith("knowngood bisect --json ")), "")
    return Attempt(
        result["status"],
        {c["name"]: f"{c['last_good']} → {c['first_bad']}" for c in result["culprits"]},
        result["trials"]["run"],
        time.monotonic() - started,
        cpu() - used,
        shlex.split(printed)[3:],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--keep", type=Path, help="a folder for the screens and the run folders")
    args = parser.parse_args()
    cases = sorted(args.folder.glob("*/case.json"))
    cases = [path for path in cases if not args.names or path.parent.name in args.names]
    at_once = at_last = 0
    print("| Project | First attempt | After one printed command |\n| --- | --- | --- |")
    for path in cases:
        case, name = json.loads(path.read_text()), path.parent.name
        culprit = case["culprit"]
        with tempfile.TemporaryDirectory() as scratch:
            place = (args.keep.absolute() if args.keep else Path(scratch)) / name
            checkout = Path(tempfile.mkdtemp(dir=_made(place)), "checkout")
            shutil.copytree(path.parent / case["folder"], checkout, symlinks=True)
            first = last = attempt(case["arguments"], checkout, place / "first.txt")
            if not first.culprits and first.printed:
                last = attempt(first.printed, checkout, place / "second.txt")
        at_once += culprit in first.culprits
        at_last += culprit in last.culprits
        second = "" if last is first else last.verdict(culprit)
        print(f"| {name} | {first.verdict(culprit)} | {second} |", flush=True)
    print(f"\nOf {len(cases)}: {at_once} at once, and {at_last} after one printed command.")


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


if __name__ == "__main__":
    main()
