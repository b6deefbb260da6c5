"""A copy of a project to build in, so that its build leaves nothing in the user's checkout."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from knowngood.host.run_folders import is_output

_LARGEST_COPIED = 1 << 20
_PARENTS = 3
"""How far up a build may look: for the repository, a README, or a sibling project."""


def copy_project(folder: Path, scratch: Path) -> Path:
    """Returns the copy, whose path is `scratch` followed by `folder`.

    What is large or hidden is only linked to, and so is what lies beside and above it.
    """
    copy = scratch / folder.relative_to(folder.anchor)
    copy.mkdir(parents=True)
    for parent, mirror in list(zip(folder.parents, copy.parents, strict=False))[:_PARENTS]:
        for name in os.listdir(parent) if os.access(parent, os.R_OK) else ():
            if not os.path.lexists(mirror / name):
                (mirror / name).symlink_to(parent / name)
    for path, copied in contents(folder, scratch):
        target = copy / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        if copied:
            shutil.copy2(path, target, follow_symlinks=False)
        else:
            target.symlink_to(path)
    return copy


def contents(folder: Path, ours: Path) -> Iterator[tuple[Path, bool]]:
    """What a build may read, and whether a copy needs its own. `ours` is never entered."""
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK) else ():
        if path.is_symlink():
            yield path, True
        elif is_output(path) or path.name.endswith(("__pycache__", ".egg-info")):
            continue
        elif path.is_file():
            yield path, path.stat().st_size < _LARGEST_COPIED and os.access(path, os.R_OK)
        elif ours.is_relative_to(path) or os.path.exists(path / "pyvenv.cfg"):
            continue
        elif path.name.startswith(".") or path.name == "node_modules":
            yield path, False
        elif path.is_dir():
            yield from contents(path, ours)
