"""Fresh environments, kept while they are untouched and cleared away afterwards."""

import contextlib
import json
import secrets
import shutil
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from knowngood.index.threads import Memo
from knowngood.lab import bytecode, snapshots
from knowngood.lab.cache import Cache, claim
from knowngood.lab.files import write_whole
from knowngood.lab.pythons import Python
from knowngood.lab.uv import Uv
from knowngood.model.errors import Trouble
from knowngood.model.pins import File
from knowngood.model.progress import Progress
from knowngood.model.sizes import spell_size
from knowngood.model.sources import Sources

_IDLE_KEPT = 8
_LARGE = 100 << 20
_UNPACKED = 2.5
"""How much larger than its download an environment is."""


@dataclass(frozen=True, slots=True)
class Environment:
    folder: Path
    python: Path
    bytecode: Path | None
    """Where compiled modules go. None: nowhere."""


@dataclass(slots=True)
class Lease:
    environment: Environment
    harm: str = ""
    """Once the lease has ended: what was done to the environment, if anything."""


class Environments:
    """Safe to share between threads."""

    def __init__(self, cache: Cache, uv: Uv, python: Python, progress: Progress) -> None:
        self._cache, self._uv, self._python, self._progress = cache, uv, python, progress
        self._home: Memo[tuple[Path, IO[str]]] = Memo()
        self._ready: dict[Sequence[File], Environment] = {}
        self._building: dict[Sequence[File], threading.Lock] = {}
        self._users: Counter[Environment] = Counter()
        self._lock = threading.Lock()
        self.built = 0

    @contextlib.contextmanager
    def lease(self, files: tuple[File, ...], sources: Sources) -> Iterator[Lease]:
        with self._building.setdefault(files, threading.Lock()):
            with self._lock:
                environment = self._ready.pop(files, None)
            environment = environment or self._build(files, sources)
            with self._lock:
                self._ready[files] = environment
                self._users[environment] += 1
        lease = Lease(environment)
        try:
            yield lease
        finally:
            harmed, added = inspect(environment.folder.parent, self._uv)
            if harmed:
                lease.harm = f"it changed the environment under test ({harmed[0]})"
            self._release(files, environment, retire=bool(harmed or added))

    @contextlib.contextmanager
    def for_script(
        self, script: str, like: Sequence[File], sources: Sources
    ) -> Iterator[tuple[Environment, Path]]:
        """The environment that a PEP 723 header asks for, and a folder with only the script."""
        place = self._new_place()
        try:
            write_whole(place / "empty/repro.py", script)
            self._uv.install_script(place / "env", place / "empty/repro.py", sources)
            yield self._finish(place, like), place / "empty"
        finally:
            inspect(place, self._uv)
            _remove(place)

    def clear(self, names: Iterable[str]) -> None:
        """Idle environments go first, since their hard links would keep the files on disk."""
        with self._lock:
            idle = [self._ready.pop(k) for k, e in list(self._ready.items()) if not self._users[e]]
        for environment in idle:
            _remove(environment.folder.parent)
        if self._cache.uv == self._cache.private_uv:
            self._uv.evict(names)

    def close(self) -> None:
        if home := self._home.peek(None):
            _clear(home[0], self._uv, busy=[e.folder.parent for e in +self._users])
            home[1].close()

    def _release(self, files: tuple[File, ...], environment: Environment, retire: bool) -> None:
        with self._lock:
            self._users[environment] -= 1
            if retire and self._ready.get(files) is environment:
                del self._ready[files]
            for key in [k for k, e in self._ready.items() if not self._users[e]][:-_IDLE_KEPT]:
                del self._ready[key]
            gone = [e for e, n in self._users.items() if not n and e not in self._ready.values()]
            for idle in gone:
                del self._users[idle]
        for idle in gone:
            _remove(idle.folder.parent)

    def _build(self, files: tuple[File, ...], sources: Sources) -> Environment:
        place = self._new_place()
        self._announce(files)
        self._uv.install(place / "env", files, sources)
        return self._finish(place, files)

    def _new_place(self) -> Path:
        place = self._home.get(None, self._move_in)[0] / secrets.token_hex(4)
        place.mkdir()
        return place

    def _finish(self, place: Path, files: Sequence[File]) -> Environment:
        folder = place / "env"
        site = next(folder.glob("lib/python*/site-packages"))
        bytecode.link(place / "bytecode", self._cache.bytecode, self._python, site, files)
        write_whole(place / "snapshot.json", json.dumps(snapshots.take(folder)))
        self.built += 1
        return Environment(folder, folder / "bin/python", place / "bytecode")

    def _move_in(self) -> tuple[Path, IO[str]]:
        sweep(self._cache, self._uv)
        while True:
            home = self._cache.environments / secrets.token_hex(4)
            if lock := claim(home.with_suffix(".lock")):
                home.mkdir()
                return home, lock

    def _announce(self, files: Sequence[File]) -> None:
        self._progress.step(f"Installing {len(files)} packages")
        size = sum(file.size or 0 for file in self._uv.to_download(files))
        self._cache.uv.mkdir(parents=True, exist_ok=True)
        needed, free = int(size * _UNPACKED), shutil.disk_usage(self._cache.uv).free
        if needed > free:
            raise Trouble(
                f"The next environment needs about {spell_size(needed)} in {self._cache.uv}, "
                f"and {spell_size(free)} is free.",
                "Free some disk (`knowngood cache prune`), then run again to resume.",
            )
        if size > _LARGE:
            self._progress.say(
                f"Downloading {spell_size(size)}: about {spell_size(needed)} on disk, "
                f"of {spell_size(free)} free."
            )


def inspect(place: Path, uv: Uv) -> tuple[list[str], bool]:
    """The harm done since the snapshot, and whether files were added. Evicts what was edited."""
    try:
        before = json.loads((place / "snapshot.json").read_text())
    except FileNotFoundError:  # no probe has run in it
        return [], False
    after = snapshots.take(place / "env")
    if harmed := snapshots.harmed(before, after):
        uv.evict(snapshots.owners(place / "env", harmed))
    return harmed, len(after) > len(before)


def sweep(cache: Cache, uv: Uv) -> None:
    """Clear away what killed runs left. Their probes may have edited files that uv shares."""
    cache.environments.mkdir(exist_ok=True)
    for home in [path for path in cache.environments.iterdir() if path.is_dir()]:
        if lock := claim(home.with_suffix(".lock")):
            with lock:
                _clear(home, uv, busy=list(home.glob("*")))


def _clear(home: Path, uv: Uv, busy: Sequence[Path]) -> None:
    for place in busy:
        with contextlib.suppress(ValueError):  # a damaged snapshot
            inspect(place, uv)
    for place in home.glob("*"):
        _remove(place)
    shutil.rmtree(home, ignore_errors=True)
    home.with_suffix(".lock").unlink(missing_ok=True)


def _remove(place: Path) -> None:
    # The snapshot goes first, so that a half-removed environment doesn't look harmed.
    (place / "snapshot.json").unlink(missing_ok=True)
    shutil.rmtree(place, ignore_errors=True)
