"""Environments for trials, kept while they are untouched and cleared away afterwards."""

import contextlib
import json
import os
import secrets
import shutil
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from knowngood.host import process
from knowngood.host.cache import Cache
from knowngood.host.files import write_whole
from knowngood.host.pythons import Python
from knowngood.host.uv import Uv
from knowngood.index.store import Store
from knowngood.index.threads import Memo
from knowngood.lab import bytecode, conversion, snapshots, traces
from knowngood.lab.cache_integrity import CacheIntegrity
from knowngood.lab.conversion import Contents
from knowngood.lab.disk_budget import DiskBudget, download_size, on_disk
from knowngood.lab.runs import HARMED
from knowngood.lab.workspaces import SNAPSHOT, Workspace, inspect, sweep
from knowngood.model.errors import FREE_DISK, ToolError
from knowngood.model.pins import File
from knowngood.model.progress import Progress
from knowngood.model.sources import Sources
from knowngood.model.wording import counted, spell_size
from knowngood.wheels.record import installed_size, records

_IDLE_KEPT = 8
_LARGE = 100 << 20


@dataclass(frozen=True, slots=True)
class Venv:
    folder: Path
    python: Path
    bytecode: Path | None
    """Where compiled modules go. None: nowhere."""


@dataclass(slots=True)
class Lease:
    environment: Venv
    harm: str = ""
    """Once the lease has ended: what was done to the environment, if anything."""


class Environments:
    """Safe to share between threads."""

    def __init__(self, cache: Cache, uv: Uv, python: Python, progress: Progress) -> None:
        self._cache, self._uv, self._python, self._progress = cache, uv, python, progress
        self._integrity = CacheIntegrity(Store(cache.integrity), cache.uv)
        self._remover = process.BackgroundRemover()
        self._workspace: Memo[Workspace] = Memo()
        self._ready: dict[Sequence[File], Venv] = {}
        self._building: dict[Sequence[File], threading.Lock] = {}
        self._users: Counter[Venv] = Counter()
        self._contents: dict[Venv, Contents] = {}
        self._awaited: set[Sequence[File]] = set()
        """Prepared for a trial that hasn't run yet."""
        self._converted: set[Sequence[File]] = set()
        """One that is asked for again stays as it is: a search may go back and forth."""
        self._seen: set[File] = set()
        self._lock, self._downloading = threading.Lock(), threading.Lock()
        self._budget = DiskBudget()
        self.built = 0

    @property
    def scratch(self) -> Path:
        """A temporary folder that goes with the run, even one that is killed."""
        return self._claimed().scratch

    def is_ready(self, files: tuple[File, ...]) -> bool:
        return files in self._ready

    def missing(self, files: Sequence[File]) -> list[File]:
        return self._uv.to_download(files)

    def keep_within(self, limit: int) -> None:
        """From now on, clear large wheels that are done with, rather than fetch more bytes."""
        if self._cache.uv == self._cache.private_uv:
            self._budget.limit = limit

    def prepare(self, files: tuple[File, ...], sources: Sources, needed: bool = False) -> bool:
        """Unless it is `needed`: only within the budget, and if the disk has room twice over."""
        if not (needed or self.is_ready(files)):
            missing = self.missing(files)
            room = 2 * on_disk(download_size(missing)) < self._free_space()
            if not (room and self._budget.fits(missing)):
                return False
        self._awaited.add(files)
        self._release(self._acquire(files, sources))
        return True

    @contextlib.contextmanager
    def lease(self, files: tuple[File, ...], sources: Sources) -> Iterator[Lease]:
        lease = Lease(environment := self._acquire(files, sources))
        self._awaited.discard(files)
        try:
            yield lease
        finally:
            before = self._contents[environment].snapshot
            harmed, added = inspect(environment.folder.parent, self._uv, before)
            if harmed:
                lease.harm = f"{HARMED} ({harmed[0]})"
            with self._lock:
                if harmed:  # Any other may hold a link to the edited file.
                    self._ready.clear()
                elif added and self._ready.get(files) is environment:
                    del self._ready[files]
            self._release(environment)

    @contextlib.contextmanager
    def for_script(
        self, script: str, like: Sequence[File], sources: Sources
    ) -> Iterator[tuple[Venv, Path]]:
        """The environment that a PEP 723 header asks for, and a folder with only the script."""
        place, like = self._new_folder(), (*self._seen.copy(), *like)
        try:
            write_whole(place / "empty/repro.py", script)
            for _ in range(2):
                self._uv.install_script(place / "env", place / "empty/repro.py", sources)
                if self._verify(place, like):
                    break
            self._count()
            yield venv_in(place), place / "empty"
        finally:
            inspect(place, self._uv)
            self._remove(place)

    def clear(self, names: Iterable[str]) -> None:
        """Idle environments go first, since their hard links would keep the files on disk."""
        self._trim(0)
        self._remover.wait()
        if self._cache.uv == self._cache.private_uv:
            self._uv.evict(names)

    def harm_to(self, place: Path) -> str:
        """What has been done to an environment that is still leased, if anything."""
        harmed, _ = inspect(place, self._uv)
        return f"{HARMED} ({harmed[0]})" if harmed else ""

    def settle(self) -> None:
        """Wait until nothing is being deleted in the background."""
        self._remover.wait()

    def close(self) -> None:
        if workspace := self._workspace.peek(None):
            self._trim(0)
            self._remover.wait()
            workspace.close(self._uv)
        sweep(self._cache, self._uv)  # even if the ledger had every trial of this run

    def _acquire(self, files: tuple[File, ...], sources: Sources) -> Venv:
        with self._building.setdefault(files, threading.Lock()):
            with self._lock:
                if environment := self._ready.pop(files, None):  # to make it the latest
                    return self._use(files, environment)
            environment = self._build(files, sources)
            with self._lock:
                return self._use(files, environment)

    def _use(self, files: tuple[File, ...], environment: Venv) -> Venv:
        self._ready[files] = environment
        self._users[environment] += 1
        return environment

    def _release(self, environment: Venv) -> None:
        with self._lock:
            self._users[environment] -= 1
        self._trim(_IDLE_KEPT)

    def _trim(self, keep: int) -> None:
        with self._lock:
            idle = [files for files, e in self._ready.items() if not self._users[e]]
            for files in idle[: max(0, len(idle) - keep)]:
                del self._ready[files]
            gone = [e for e, n in self._users.items() if not n and e not in self._ready.values()]
            for environment in gone:
                del self._users[environment]
        for environment in gone:
            self._remove(environment.folder.parent)

    def _remove(self, place: Path) -> None:
        # The snapshot goes first, so that a half-removed environment doesn't look harmed.
        (place / SNAPSHOT).unlink(missing_ok=True)
        self._contents.pop(venv_in(place), None)
        self._remover.remove(place)

    def _build(self, files: tuple[File, ...], sources: Sources) -> Venv:
        # Large downloads take turns, so that each sees the room that the last one left.
        large = download_size(self.missing(files)) > _LARGE
        with self._downloading if large else contextlib.nullcontext():
            self._progress.step(f"Installing {len(files)} packages")
            self._make_room(files)
            place = self._convert(files, sources) or self._install(files, sources)
        rows = self._contents[venv_in(place)].rows
        unseen = (file for file in files if file not in self._seen and file.name in rows)
        self._budget.measured({file: installed_size(rows[file.name]) for file in unseen})
        self._seen.update(files)
        if files not in self._converted:
            self._count()
        return venv_in(place)

    def _count(self) -> None:
        with self._lock:
            self.built += 1

    def _install(self, files: tuple[File, ...], sources: Sources) -> Path:
        place = self._new_folder()
        for _ in range(2):
            self._uv.install(place / "env", files, sources)
            if self._verify(place, files):
                return place
        raise ToolError("uv's cache is damaged again and again.", "Run `knowngood cache prune`.")

    def _convert(self, files: tuple[File, ...], sources: Sources) -> Path | None:
        """Make the idle environment that is most like it into this one, if that pays."""
        if (chosen := self._take_idle(files)) is None:
            return None
        place, before = chosen
        (place / SNAPSHOT).unlink()
        loose = before.loose_parts(place / "env")
        if before.accounts_for(place / "env", loose):
            kept = before.kept_for(files, loose)
            own = {path.name for path in place.iterdir()} - {"env", "bytecode"}
            parts = [*own, *(f"env/{part}" for part in before.parts_besides(kept))]
            conversion.move_out(place, parts, trash := self._new_folder())
            self._remover.remove(trash)
            added = [file for file in files if file.name not in kept]
            if self._uv.add(place / "env", added, sources) and self._verify(
                place, files, before, kept
            ):
                return place
        self._remove(place)
        return None

    def _take_idle(self, files: Sequence[File]) -> tuple[Path, Contents] | None:
        with self._lock:
            offers = [
                (environment, contents, contents.kept_for(files))
                for key, environment in self._ready.items()
                if not (self._users[environment] or key in self._awaited or key in self._converted)
                and len((contents := self._contents[environment]).snapshot)
                >= conversion.FEWEST_KEPT
            ]
            best = max(offers, key=lambda offer: offer[1].size_of(offer[2]), default=None)
            if best is None or best[1].size_of(best[2]) < conversion.FEWEST_KEPT:
                return None
            environment, contents, _ = best
            del self._ready[contents.files], self._users[environment]
            self._converted.add(contents.files)
        return environment.folder.parent, contents

    def _claimed(self) -> Workspace:
        return self._workspace.get(None, lambda: Workspace.claim(self._cache, self._uv))

    def _new_folder(self) -> Path:
        place = self._claimed().folder / secrets.token_hex(4)
        place.mkdir()
        return place

    def _verify(
        self,
        place: Path,
        files: tuple[File, ...],
        before: Contents | None = None,
        kept: Collection[str] = (),
    ) -> bool:
        """Check what is new in an environment, and snapshot it. Damaged wheels are evicted."""
        folder = place / "env"
        site = next(folder.glob("lib/python*/site-packages"))
        inside, new = str(site.relative_to(folder)), dict(records(site, kept))
        rows, parts = dict(new), {name: conversion.parts_of(inside, new[name]) for name in new}
        if before is None:
            traces.install(site)
        snapshot = snapshots.take(folder)
        if before:
            # A file that stayed may have been overwritten, or edited through another's link.
            if not before.intact_in(snapshot, kept):
                return False
            changed = before.parts_besides(kept).union(*parts.values())
            bytecode.unlink(place / "bytecode", {os.path.basename(part) for part in changed})
            rows |= {name: before.rows[name] for name in kept}
            parts |= {name: before.parts[name] for name in kept}
        hashes, skip = _hashes(site, files), len(inside) + 1
        marks = {path[skip:]: mark for path, mark in snapshot.items() if path.startswith(inside)}
        to_check = {name: hashes[name] for name in new if name in hashes}
        if damaged := self._integrity.damaged(site, rows, to_check, marks):
            self._progress.say(f"uv's copy of {', '.join(damaged)} was damaged. Fetching it again.")
            self._uv.evict(damaged)
            return False
        bytecode.link(place / "bytecode", self._cache.bytecode, self._python, site, rows, hashes)
        write_whole(place / SNAPSHOT, json.dumps(snapshot))
        self._contents[venv_in(place)] = Contents(files, inside, rows, parts, snapshot)
        return True

    def _free_space(self) -> int:
        self._cache.uv.mkdir(parents=True, exist_ok=True)
        return shutil.disk_usage(self._cache.uv).free

    def _make_room(self, files: Sequence[File]) -> None:
        missing = set(self.missing(files))
        with self._lock:
            busy = [key for key, lock in self._building.copy().items() if lock.locked()]
            busy += [key for key, ready in self._ready.items() if self._users[ready]]
            done_with = self._budget.fetch(missing, chain(files, *busy))
        if done_with:
            self._progress.say(f"Clearing {counted(len(done_with), 'large package')} off the disk.")
            self.clear(done_with)
        size, free = download_size(missing), self._free_space()
        if (needed := on_disk(size)) > free:
            raise ToolError(
                f"The next environment needs about {spell_size(needed)} in {self._cache.uv}, "
                f"and {spell_size(free)} is free.",
                FREE_DISK,
            )
        if size > _LARGE:
            self._progress.say(
                f"Downloading {spell_size(size)}: about {spell_size(needed)} on disk, "
                f"of {spell_size(free)} free."
            )


def venv_in(place: Path) -> Venv:
    return Venv(place / "env", place / "env/bin/python", place / "bytecode")


def _hashes(site: Path, files: Sequence[File]) -> dict[str, str]:
    """Of those of `files` that are installed in `site`."""
    installed = set(map(str.lower, os.listdir(site)))
    stems = {"-".join(file.filename.lower().split("-")[:2]): file for file in files}
    return {
        f.name: f.sha256 for s, f in stems.items() if f.sha256 and f"{s}.dist-info" in installed
    }
