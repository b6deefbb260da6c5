"""The time of a plain nox matrix, which walks newest first with the same probes.

The plain matrix would take days, so a sample of its cells is timed. Each stands for the cells of
its kind, as the static screen sorts them, that come before the answer. The answer's own cell is
left out, in the plain matrix's favour.
"""

import json
import random
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version
from speed_clock import KNOWNGOOD, UV, Cost, heading, interpreter, row, run, timed
from speed_release import Release

from knowngood.inputs.stack import read_stack

Pair = tuple[str, ...]

_NOXFILE = """\
import nox

@nox.session(python={python!r}, venv_backend="uv")
@nox.parametrize("pins", {pins!r}, ids={ids!r})
def cell(session, pins):
    session.install(*pins, *{rest!r}, "--only-binary=:all:", "--exclude-newer={day}T23:59:59Z")
    for probe in {probes!r}:
        session.run("python", probe, env={env!r})
"""
_KINDS = {"resolved": "can't be installed", "static": "refuted by the screen", None: "survives it"}


def estimate(
    folder: Path,
    release: Release,
    uv_cache: Path,
    day: str,
    sample: int,
    cells: Sequence[str],
    answer: Sequence[str],
) -> Cost:
    """With the probes of `release`, and the wheels that its search left in `uv_cache`."""
    names = list(read_stack(None).packages)[:2]
    screened = run([*KNOWNGOOD, "matrix", "--static", "--as-of", day, "--json"], folder)
    kinds: defaultdict[str, list[Pair]] = defaultdict(list)
    for cell in json.loads(screened.stdout)["cells"]:
        pair = tuple(cell["pins"][name] for name in names)
        if list(map(Version, pair)) > list(map(Version, answer)):
            kinds[_KINDS[cell["evidence"] if cell["verdict"] == "fail" else None]].append(pair)
    chosen = {tuple(cell.split(",")) for cell in cells}
    heading("Cells", "Count", "Timed", "Mean", "Estimate")
    total = Cost()
    for kind, pairs in kinds.items():
        picked = [pair for pair in pairs if pair in chosen]
        picked = picked or random.Random(0).sample(pairs, min(sample, len(pairs)))
        costs = [_cell(folder, release, uv_cache, day, names, pair) for pair in picked]
        mean = sum(costs, Cost()) * (1 / len(costs))
        row(kind, len(pairs), ", ".join(map(" + ".join, picked)), mean, mean * len(pairs))
        total += mean * len(pairs)
    print(f"\nThe plain matrix: {total}.")
    return total


def _cell(
    folder: Path, release: Release, uv_cache: Path, day: str, names: Sequence[str], pair: Pair
) -> Cost:
    stack = read_stack(None)
    probes = sorted((p for p in stack.probes if p.gpu != "needs"), key=lambda p: p.seconds)
    scripts = [release.source / "probes" / f"{probe.name}.py" for probe in probes]
    (folder / "noxfile.py").write_text(
        _NOXFILE.format(
            python=str(interpreter(stack.python)),
            pins=[[f"{name}=={version}" for name, version in zip(names, pair, strict=True)]],
            ids=["one"],
            rest=[str(wanted) for name, wanted in stack.packages.items() if name not in names],
            day=day,
            probes=[str(script) for script in scripts if script.exists()],
            env={**stack.env, "CUDA_VISIBLE_DEVICES": "", "PYTHONPYCACHEPREFIX": None},
        )
    )
    with timed() as cost:
        env = {"UV": UV, "UV_CACHE_DIR": str(uv_cache)}
        ended = run([sys.executable, "-m", "nox"], folder, env, check=False)
        run(["rm", "-rf", folder / ".nox"])
    last = ["", *re.findall(r"nox > (?:Command|Session.* successful).*", ended.stderr)]
    print(f"{' + '.join(pair)}: {cost}: {last[-1][-110:]}", file=sys.stderr)
    if "exit code 2" in last[-1] and "uv pip" in last[-1]:
        sys.exit(f"uv had trouble with {pair}, so its time says nothing:\n{ended.stderr}")
    if ended.returncode == 0:
        sys.exit(f"The plain matrix disagrees about {pair}:\n{ended.stdout}{ended.stderr}")
    return cost
