"""A hunt in which thousands of pins changed, on a generated index on loopback.

Each package has two releases and requires two others. The error gives no clue to the culprit.
"""

import importlib
import json
import random
import shutil
import sys
from pathlib import Path

from speed_clock import KNOWNGOOD, heading, row, run, timed
from speed_release import REPOSITORY, Release

sys.path.insert(0, str(REPOSITORY / "tests"))
server, labs = map(importlib.import_module, ("support.server", "support.labs"))


def compare(folder: Path, release: Release, count: int) -> None:
    (place := folder / "scale").mkdir()
    rng, names = random.Random(0), [f"pkg{number}" for number in range(count)]
    culprit = rng.randrange(count)
    for end, version in ("good", "1.0"), ("bad", "2.0"):
        (place / f"{end}.txt").write_text("".join(f"{name}=={version}\n" for name in names))
    check = f"import sys\nsys.exit(__import__('pkg%d' % {culprit}).__version__ != '1.0')\n"
    (place / "check.py").write_text(check)
    heading(f"A hunt with {count:,} changed pins", "Time", "Runs", "Right")
    with server.LocalIndex(folder / "index") as index:
        labs.let_wheels_be_cached(index)
        for number, name in enumerate(names):
            requires = rng.sample(names[:number], min(2, number))
            for version in "1.0", "2.0":
                index.add(name, version, requires=requires)
        hunt = ["bisect", "--good=good.txt", "--bad=bad.txt", "--json", "--", "python", "check.py"]
        env = {"KNOWNGOOD_CACHE_DIR": str(folder / "scale-cache"), "UV_CACHE_DIR": None}
        env["UV_DEFAULT_INDEX"] = index.url
        for name, command in (release.revision, release.command), ("Today", KNOWNGOOD):
            with timed() as cost:
                result = json.loads(run([*command, *hunt], place, env).stdout)
            right = [found["name"] for found in result["culprits"]] == [names[culprit]]
            row(name, cost, result["trials"]["run"], right)
            shutil.rmtree(folder / "scale-cache")
