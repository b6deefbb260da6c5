"""Keep bytecode between trials: compiling imports is most of a cold probe's time.

Python mirrors each source's path under PYTHONPYCACHEPREFIX. There, each top-level folder of
site-packages is a link into a store, named for the wheels that fill it. Python itself still
checks every file against its source's size and time.
"""

import contextlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path

from knowngood.host.files import sha256_of
from knowngood.host.pythons import Python
from knowngood.model.digest import digest
from knowngood.wheels.record import Row

DAMAGED = re.compile(r"bad marshal data|marshal data too short|EOF read where|Non-code object in")
"""What Python says of a compiled module that is cut short or garbled."""
_NEVER_IMPORTED = ("__pycache__", "test", "tests", "idlelib", "turtledemo")


def link(
    prefix: Path,
    store: Path,
    python: Python,
    site: Path,
    installed: Mapping[str, Sequence[Row]],
    hashes: Mapping[str, str],
) -> None:
    """Links that are there already stay."""
    linked = {path.name for path in (prefix / site.relative_to(site.anchor)).glob("*")}
    fillers: defaultdict[str, set[str]] = defaultdict(set)
    for name, rows in installed.items():
        sources = [row for row in rows if row.path.endswith(".py")]
        for top in {row.path.partition("/")[0] for row in sources} - linked:
            fillers[top].add(hashes.get(name) or digest(sources))
    shared = {site / top: sorted(wheels) for top, wheels in fillers.items() if top.isidentifier()}
    for source, identity in {python.stdlib: [python.build], **shared}.items():
        kept = store / f"{source.name}-{digest(identity)[:20]}"
        if source == python.stdlib and not kept.exists():
            _link_compiled(source, kept)
        kept.mkdir(parents=True, exist_ok=True)
        mirror = prefix / source.relative_to(source.anchor)
        mirror.parent.mkdir(parents=True, exist_ok=True)
        if not mirror.exists():
            mirror.symlink_to(kept)


def _link_compiled(stdlib: Path, kept: Path) -> None:
    """The interpreter came with bytecode, which a prefix hides. Python replaces a stale link."""
    for folder, below, _ in os.walk(stdlib):
        below[:] = [name for name in below if name.isidentifier() and name not in _NEVER_IMPORTED]
        mirror = kept / os.path.relpath(folder, stdlib)
        with contextlib.suppress(OSError):  # It has none, or another run is doing the same.
            names = [name for name in os.listdir(f"{folder}/__pycache__") if ".opt-" not in name]
            mirror.mkdir(parents=True, exist_ok=True)
            for name in names:
                os.symlink(f"{folder}/__pycache__/{name}", f"{mirror}/{name}")


def unlink(prefix: Path, tops: Container[str]) -> None:
    """Drop what an environment compiled for itself, and its links for these top-level folders."""
    for folder, below, files in os.walk(prefix):
        links = (name for name in below if name in tops and os.path.islink(f"{folder}/{name}"))
        for name in (*files, *links):
            os.unlink(f"{folder}/{name}")


def forget(prefix: Path, tops: Container[str] | None = None) -> None:
    """Drop what is kept for an environment, or for some of its top-level folders."""
    for folder, below, files in os.walk(prefix):
        for mirror in (Path(folder, name) for name in below if tops is None or name in tops):
            if mirror.is_symlink():
                shutil.rmtree(kept := mirror.readlink(), ignore_errors=True)
                kept.mkdir(exist_ok=True)
        for name in files:
            Path(folder, name).unlink(missing_ok=True)


def prefix_for(folder: Path, sites: Sequence[Path], store: Path) -> Path | None:
    """For somebody's own environment. None where it was compiled when it was installed."""
    packages = [init.parent for site in sites for init in site.glob("*/__init__.py")]
    compiled = sum((package / "__pycache__").is_dir() for package in packages)
    if compiled > 0.9 * len(packages):
        return None
    records = sorted(path for site in sites for path in site.glob("*.dist-info/RECORD"))
    prefix = store / f"at-{digest(folder, list(map(sha256_of, records)))[:20]}"
    _forget_replaced(prefix)
    return prefix


def _forget_replaced(prefix: Path) -> None:
    """Python trusts a source's size and time, and a reproducible build keeps both."""
    for compiled, source in sources_under(prefix):
        with contextlib.suppress(OSError):
            if source.stat().st_ctime_ns >= compiled.stat().st_mtime_ns:
                compiled.unlink()


def sources_under(prefix: Path) -> Iterator[tuple[Path, Path]]:
    """Each compiled module with its source, but for those in the store."""
    for folder, _, names in os.walk(prefix):
        mirrored = Path(os.sep, os.path.relpath(folder, prefix))
        yield from ((Path(folder, n), mirrored / f"{n.partition('.')[0]}.py") for n in names)
