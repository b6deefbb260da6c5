"""The files that a run was seen to read. They are kept with it, since its key is made beforehand.

The ledger's run answers only while each of them is as it was.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from knowngood.host.files import sha256_of
from knowngood.host.run_folders import MARK, is_output, within_output
from knowngood.model.digest import digest
from knowngood.model.redact import redact

_MOST_FILES = 5000
_LARGEST_HASHED = 16 << 20
_UNKNOWN = "unknown"
"""No file has this stamp, so a run that holds it is never reused."""
NOT_INPUT = re.compile(r"/lib(64)?/python3[\d.]*t?/|/(\.\w+_cache|\.hypothesis|\.git)/|/<.*>$")
"""Python's own files, tools' caches, and code that has no file."""
_SYSTEM = re.compile(r"/(proc|sys|dev|run|etc|usr/(lib|share))/")


def stamps(
    paths: Iterable[str],
    folder: Path,
    ours: Sequence[Path],
    started_ns: int,
    secrets: Mapping[str, str],
) -> dict[str, str]:
    """By path from `folder`, where the run was started. What lies under `ours` is left out."""
    folder, home = folder.resolve(), Path.home()
    found: dict[str, str] = {}
    for text in sorted(paths):
        if NOT_INPUT.search(text):
            continue
        path = Path(text)
        foreign = _SYSTEM.match(text) and not path.is_relative_to(folder)
        if foreign or any(map(path.is_relative_to, ours)):
            continue
        if len(found) == _MOST_FILES:
            return {".": _UNKNOWN}
        if not within_output(path, folder):
            from_home = path.is_relative_to(home) and not folder.is_relative_to(home)
            name = f"~/{path.relative_to(home)}" if from_home else os.path.relpath(path, folder)
            name += "/" * text.endswith("/")
            edited = os.path.isfile(path) and path.stat().st_ctime_ns >= started_ns
            public = redact(name, secrets)
            found[public] = _UNKNOWN if edited or public != name else _stamp(folder, name)
    return found


def unchanged(read: Mapping[str, str], folder: Path) -> bool:
    return all(_stamp(folder, name) == stamp for name, stamp in read.items())


def _stamp(folder: Path, name: str) -> str:
    """Empty for what is not there."""
    with contextlib.suppress(OSError, ValueError):
        path = folder / os.path.expanduser(name)
        if name.endswith("/"):
            # A project's top folder is listed by every test runner, and gains locks and logs.
            inner = [p for p in path.iterdir() if name != "./" or p.suffix == ".py" or p.is_dir()]
            return digest(sorted(p.name for p in inner if _counts(p)))
        if path.is_file():
            status = path.stat()
            large = status.st_size > _LARGEST_HASHED
            return f"{status.st_size} {status.st_mtime_ns}" if large else sha256_of(path)
    return ""


def _counts(path: Path) -> bool:
    hidden = path.name.startswith(".") or path.name == "__pycache__"
    return not (hidden or is_output(path) or os.path.exists(path / MARK))
