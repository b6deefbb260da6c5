"""What a command really did: which Pythons it started, and which files they read.

The tracer gets into any Python through PYTHONPATH, and into a trial's own through a `.pth` file
too. A Python that it misses still leaves its bytecode under the trial's PYTHONPYCACHEPREFIX.
"""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from knowngood.lab import suite_hooks, tracer
from knowngood.lab.bytecode import sources_under

INSTALLED = ("knowngood_tracer.py", "knowngood_tracer.pth")
"""What every environment gets in its site-packages."""
_IN_SITE = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


@dataclass(frozen=True, slots=True)
class Trace:
    pythons: frozenset[str]
    """The prefix of each that started."""
    modules: frozenset[tuple[str, str]]
    """Those that were run: the site-packages folder, and the path in it."""
    read: frozenset[str]
    """Files that were read and not written. A folder that was listed ends in a slash."""
    written: frozenset[str] = frozenset()
    created: frozenset[str] = frozenset()


def install(site: Path) -> None:
    """For a Python that is started with -I, or with another PYTHONPATH."""
    module, loader = (site / name for name in INSTALLED)
    shutil.copyfile(tracer.__file__, module)
    line = f"import os; {tracer.VARIABLE!r} in os.environ and __import__('knowngood_tracer')\n"
    loader.write_text(line)


def variables(scratch: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Those that make a command leave its trace in `scratch`."""
    (folder := scratch / "trace").mkdir()
    shutil.copyfile(tracer.__file__, folder / "sitecustomize.py")
    shutil.copyfile(suite_hooks.__file__, folder / "suite_hooks.py")
    (folder / "log").touch()
    path = os.pathsep.join(filter(None, [str(folder), env.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, tracer.VARIABLE: str(folder / "log")}


def read(scratch: Path, bytecode: Path | None) -> Trace:
    """`bytecode` is the trial's PYTHONPYCACHEPREFIX, if no earlier search has written there."""
    log = scratch / "trace/log"
    records = os.fsdecode(log.read_bytes()).split("\0") if log.exists() else []

    def of(letter: str) -> frozenset[str]:
        return frozenset(record[1:] for record in records if record.startswith(letter))

    compiled = [str(source) for _, source in sources_under(bytecode)] if bytecode else []
    ran = map(_IN_SITE.fullmatch, (*of("x"), *compiled))
    modules = frozenset((found[1], found[2]) for found in ran if found)
    listed = {f"{folder}/" for folder in of("l")}
    return Trace(of("p"), modules, of("r") - of("w") | listed, of("w"), of("c"))
