"""Notice what a probe did to an environment. uv's hard links would carry an edit to the next."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from knowngood.wheels.record import records

Snapshot: TypeAlias = dict[str, int]
"""For each file, one number that changes with its size or its time."""


def size_in(stamp: int) -> int:
    return stamp >> 64


def take(folder: Path) -> Snapshot:
    snapshot, waiting = {}, [""]
    while waiting:
        inside = waiting.pop()
        try:  # By descriptor, so that the system doesn't look up each file's whole path.
            descriptor = os.open(f"{folder}/{inside}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                for entry in list(os.scandir(descriptor)):
                    if not entry.is_dir(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        snapshot[inside + entry.name] = status.st_mtime_ns ^ (status.st_size << 64)
                    elif entry.name != "__pycache__":
                        waiting.append(f"{inside}{entry.name}/")
            finally:
                os.close(descriptor)
        except OSError:  # what vanishes meanwhile shows as missing
            continue
    return snapshot


def harmed(before: Snapshot, after: Snapshot) -> list[str]:
    """Files edited or removed, and the signs of a package that was installed."""
    if before == after:
        return []
    changed = [path for path, stamp in before.items() if after.get(path) != stamp]
    installed = (
        p for p in after.keys() - before.keys() if p.endswith((".dist-info/RECORD", ".pth"))
    )
    return sorted([*changed, *installed])


def owners(folder: Path, paths: Iterable[str]) -> set[str]:
    """The distributions that hold any of `paths`, which are relative to an environment."""
    wanted = {os.path.normpath(folder / path) for path in paths}
    return {
        name
        for site in folder.glob("lib/python*/site-packages")
        for name, rows in records(site)
        if any(os.path.normpath(site / row.path) in wanted for row in rows)
    }
