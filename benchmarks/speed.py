"""knowngood's speed, each figure beside its baseline. docs/benchmarks.md has the method.

    python benchmarks/speed.py [start] [overhead] [check] [hunt] [scale] [matrix] [--cases FOLDER]

`overhead`, `check` and `matrix` install real vLLM; `matrix` downloads tens of gigabytes.
"""

import argparse
import os
import tempfile
from pathlib import Path

import overhead
import speed_hunt
import speed_scale
import speed_search
from speed_release import Release

from knowngood.host.cache import Cache
from knowngood.inputs import shipped

_PARTS = ("start", "overhead", "check", "hunt", "scale", "matrix")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(_PARTS)}, or all")
    parser.add_argument("--baseline", default="5beb0b0", metavar="REV", help="an earlier release")
    parser.add_argument("--rounds", type=int, default=3, help="for overhead and hunt")
    flag = parser.add_argument_group("overhead and check").add_argument
    flag("--stack", help="default: the shipped one")
    flag("--lock", type=Path, default=shipped.CONSTRAINTS / "constraints.txt")
    flag("--probe", action="append", default=[], help="only these, for overhead")
    flag = parser.add_argument_group("hunt").add_argument
    flag("--cases", type=Path, metavar="FOLDER", help="as for cases.py; the hunt needs it")
    flag("--case", action="append", default=[], metavar="NAME", help="only these")
    parser.add_argument_group("scale").add_argument("--pins", type=int, default=2000)
    flag = parser.add_argument_group("matrix").add_argument
    flag("--as-of", default="2026-12-25", metavar="DATE")
    flag("--sample", type=int, default=3, help="random cells of each kind")
    flag("--cell", action="append", default=[], metavar="V1,V2", help="time these instead")
    args = parser.parse_args()
    if not set(args.parts) <= set(_PARTS):
        parser.error(f"the parts are {', '.join(_PARTS)}")
    if "hunt" in args.parts and not args.cases:
        parser.error("the hunt needs --cases")
    return args


def main() -> None:
    args, cache = _arguments(), Cache.open()
    parts = args.parts or _PARTS
    # Both sides share one uv cache, on the disk that they link from, and may write bytecode.
    os.environ["UV_CACHE_DIR"] = str(cache.uv)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(dir=cache.root) as name:
        folder = Path(name)
        if "start" in parts:
            overhead.of_help()
        if "overhead" in parts:
            overhead.of_trials(folder, args.stack, args.lock.absolute(), args.probe, args.rounds)
        if "check" in parts:
            overhead.of_check(folder, args.stack, args.lock.absolute())
        if {"hunt", "scale", "matrix"}.isdisjoint(parts):
            return
        release = Release.install(args.baseline, folder)
        if "hunt" in parts and args.cases:
            cases = sorted(file.parent for file in args.cases.absolute().glob("*/case.json"))
            chosen = [case for case in cases if not args.case or case.name in args.case]
            speed_hunt.compare(folder, release, chosen, args.rounds)
        if "scale" in parts:
            speed_scale.compare(folder, release, args.pins)
        if "matrix" in parts:
            speed_search.compare(folder, release, args.as_of, args.sample, args.cell)


if __name__ == "__main__":
    main()
