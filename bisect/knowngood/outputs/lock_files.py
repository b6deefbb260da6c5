"""Write a lock's files, and the wheels that must lie beside them."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from knowngood.host.files import write_whole
from knowngood.index.listings import local_path
from knowngood.model.errors import BadInput
from knowngood.model.lock import Lock
from knowngood.model.lock_header import LockHeader
from knowngood.model.outcome import Evidence
from knowngood.model.pins import File
from knowngood.outputs.lock import base_lines, constraints, pylock, short_constraints
from knowngood.outputs.run_folder import RunFolder, shown
from knowngood.outputs.shell import overrides_of


def check_destination(path: Path | None) -> None:
    """Before the search, so that an hour's work doesn't end on a typo."""
    if path and (path.is_dir() or not path.absolute().parent.is_dir()):
        raise BadInput(f"--lock {path} can't be written.", "Name a file in a folder that exists.")


def write_lock(folder: RunFolder, lock: Lock, also: Path | None) -> list[str]:
    """constraints.txt and pylock.toml, and the copy that `--lock` asks for. Returns notes."""
    own = _with_built_wheels(lock, folder.path)
    name = _name_in_header(own, folder.path / "constraints.txt")
    folder.write("constraints.txt", constraints(own, name))
    folder.write("pylock.toml", pylock(_without_home_paths(own, folder.path), folder.path))
    if also and _has_better_evidence(also, lock):
        return [
            f"{shown(also)} has gpu evidence, so this {lock.evidence} lock did not replace it. "
            "Confirm the new one with `check --require gpu --record`, then copy it over."
        ]
    if also:
        other = _with_built_wheels(lock, also.absolute().parent)
        write_whole(also, constraints(other, _name_in_header(other, also)))
    return []


def lock_path(folder: RunFolder, lock: Lock, also: Path | None) -> str:
    """The copy to install from, as the user should see it."""
    copied = also and not _has_better_evidence(also, lock)
    return shown(also if also and copied else folder.path / "constraints.txt")


def write_short_lock(folder: RunFolder, lock: Lock, reasons: Mapping[str, str]) -> str:
    """`reasons` says why each of the stack's packages is no newer. Returns the file's name."""
    names = name, overrides_name, base_name = (
        "constraints-short.txt",
        "overrides.txt",
        "constraints-base.txt",
    )
    if lines := overrides_of(lock):
        folder.write(overrides_name, "\n".join(lines) + "\n")
    if lock.base:
        folder.write(base_name, "\n".join(base_lines(lock)) + "\n")
    own = _with_built_wheels(lock, folder.path)
    short, overrides, base = (_name_in_header(own, folder.path / file) for file in names)
    folder.write(name, short_constraints(own, short, reasons, overrides, base))
    return name


def copy_file(source: Path, path: Path) -> None:
    if not (path.exists() and path.samefile(source)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        shutil.copyfile(source, path)


def copy_into(file: File, folder: Path) -> File:
    """Copy a local wheel or sdist. Returns it at its new address."""
    source = local_path(file.url)
    assert source
    copy_file(source, folder / file.filename)
    return replace(file, url=(folder / file.filename).as_uri())


def _with_built_wheels(lock: Lock, folder: Path) -> Lock:
    """A wheel that was built goes beside the lock, since the cache may be pruned."""
    built = {build.wheel.name for build in lock.builds}
    files = (copy_into(f, folder / "wheels") if f.name in built else f for f in lock.files)
    return replace(lock, files=tuple(files))


def _without_home_paths(lock: Lock, folder: Path) -> Lock:
    """pylock.toml has no variables, so a wheel in the home folder is copied beside it."""
    home = Path.home()
    if folder.is_relative_to(home):
        return lock

    def moved(file: File) -> File:
        path = local_path(file.url)
        return copy_into(file, folder / "wheels") if path and path.is_relative_to(home) else file

    return replace(lock, files=tuple(map(moved, lock.files)))


def _name_in_header(lock: Lock, path: Path) -> str:
    """A lock with paths from the current folder must be installed from there."""
    sources = lock.sources
    addresses = [*(file.url for file in lock.files), *sources.indexes, *sources.find_links]
    paths = filter(None, map(local_path, addresses))
    here = any(local.is_relative_to(Path.cwd()) for local in paths)
    return shown(path) if here and path.absolute().is_relative_to(Path.cwd()) else path.name


def _has_better_evidence(path: Path, lock: Lock) -> bool:
    text = path.read_text(errors="replace") if path.is_file() else ""
    return LockHeader.parse(text).evidence == Evidence.GPU and lock.evidence is not Evidence.GPU
