"""Hold `--metric` to its error rates, in generated worlds with a noisy number.

    python benchmarks/metric.py [--worlds 1000] [--seed 0]

Each world has 1 to 8 packages of 3 to 20 releases. Nothing is installed.
"""

import argparse
import importlib
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
slowdowns = importlib.import_module("support.slowdowns")

ROUGH: dict[str, object] = {"drift": 0.02, "outliers": 0.05, "crashes": 0.02}
ROWS: dict[str, dict[str, object]] = {
    "One step of 20%": {},
    "No step": {"steps": ()},
    "One step of 20%, rough machine": ROUGH,
    "No step, rough machine": {"steps": (), **ROUGH},
    "Two steps of 10%": {"steps": (0.1, 0.1)},
}
PROMISED = 2
"""The first rows must be right 99 times in 100."""


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--worlds", type=int, default=1000, help="for each row")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    seeds, right = range(args.seed, args.seed + args.worlds), []
    print("| Under 5% noise | Right | Declined | Wrong | Runs of a hunt, on average |")
    print("| --- | --- | --- | --- | --- |")
    for title, settings in ROWS.items():
        counts = slowdowns.simulate(seeds, slowdowns.Conditions(**settings))
        row = [counts["right"], counts["declined"], counts["wrong"], counts["runs"] // args.worlds]
        print(f"| {title} | {' | '.join(map(str, row))} |", flush=True)
        right.append(counts["right"])
    return int(min(right[:PROMISED]) <= 0.99 * args.worlds)


if __name__ == "__main__":
    sys.exit(main())
