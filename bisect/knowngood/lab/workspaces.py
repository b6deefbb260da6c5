"""Each run's folder of environments, which is cleared away even if the run is killed."""

import contextlib
import json
import secrets
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from knowngood.host.cache import Cache, claim
from knowngood.host.uv import Uv
from knowngood.lab import bytecode, snapshots
from knowngood.lab.snapshots import Snapshot

SNAPSHOT = "snapshot.json"
_SCRATCH = "kg-"
"""Short, since a socket's path can't be long."""


@dataclass(frozen=True, slots=True)
class Workspace:
    """The lock shows that the run is alive."""

    folder: Path
    scratch: Path
    lock: IO[str]

    @classmethod
    def claim(cls, cache: Cache, uv: Uv) -> Self:
        sweep(cache, uv)
        while True:
            folder = cache.environments / secrets.token_hex(4)
            if lock := claim(folder.with_suffix(".lock")):
                folder.mkdir()
                scratch = Path(tempfile.gettempdir(), f"{_SCRATCH}{folder.name}")
                (folder / "scratch").symlink_to(scratch)
                scratch.mkdir(0o700)
                return cls(folder, scratch, lock)

    def close(self, uv: Uv) -> None:
        with self.lock:
            _clear(self.folder, uv)


def inspect(place: Path, uv: Uv, before: Snapshot | None = None) -> tuple[list[str], bool]:
    """The harm done since the snapshot, and whether files were added. Evicts what was edited."""
    try:
        before = before or json.loads((place / SNAPSHOT).read_text())
    except FileNotFoundError:  # no probe has run in it
        return [], False
    after = snapshots.take(place / "env")
    if harmed := snapshots.harmed(before, after):
        bytecode.forget(place / "bytecode", {part for path in harmed for part in Path(path).parts})
        uv.evict(snapshots.owners(place / "env", harmed))
    return harmed, len(after) > len(before)


def sweep(cache: Cache, uv: Uv) -> None:
    """Clear away what killed runs left. Their probes may have edited files that uv shares."""
    cache.environments.mkdir(exist_ok=True)
    # Only under the names that we give: KNOWNGOOD_CACHE_DIR may be a folder with other things.
    for workspace in [path for path in cache.environments.glob("[0-9a-f]" * 8) if path.is_dir()]:
        if lock := claim(workspace.with_suffix(".lock")):
            with lock:
                _clear(workspace, uv)


def _clear(workspace: Path, uv: Uv) -> None:
    for snapshot in workspace.glob(f"*/{SNAPSHOT}"):
        with contextlib.suppress(ValueError):  # a damaged one
            inspect(snapshot.parent, uv)
        snapshot.unlink(missing_ok=True)
    scratch = (workspace / "scratch").resolve()
    if scratch.name == f"{_SCRATCH}{workspace.name}":
        shutil.rmtree(scratch, ignore_errors=True)
    shutil.rmtree(workspace, ignore_errors=True)
    workspace.with_suffix(".lock").unlink(missing_ok=True)
