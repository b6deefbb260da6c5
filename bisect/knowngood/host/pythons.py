"""Find the wanted Python among the installed ones, before asking uv to fetch it."""

import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from knowngood.host import process
from knowngood.host.cache import Cache
from knowngood.model.errors import BadInput
from knowngood.model.progress import Progress

_UV_PREFERENCES = ("UV_MANAGED_PYTHON", "UV_NO_MANAGED_PYTHON")
"""uv refuses these beside --python-preference."""
_DESCRIBE = """\
import json, os, platform, sys
print(json.dumps([
    platform.python_implementation(), "%d.%d.%d" % sys.version_info[:3],
    sys.version + getattr(sys, "abiflags", ""), os.path.dirname(os.__file__),
]))
"""


@dataclass(frozen=True, slots=True)
class Python:
    path: Path
    version: Version
    build: str
    """Tells two builds of one version apart."""
    stdlib: Path


def find_python(wanted: str | None, cache: Cache, progress: Progress) -> Python:
    """`wanted` is a version such as 3.12, or a path. None is the Python that runs us."""
    if wanted is None:
        wanted = f"{sys.version_info.major}.{sys.version_info.minor}"
    if os.sep in wanted:
        if python := describe(Path(wanted).expanduser().absolute()):
            return python
        raise BadInput(f"{wanted} is not a CPython that runs.", "Give a version, such as 3.12.")
    if not re.fullmatch(r"3\.\d+(\.\d+)?", wanted):
        raise BadInput(f"{wanted!r} is not a Python version.", "Write it as 3.12 or 3.12.4.")
    fetched = cache.root / "pythons"
    if python := _installed(wanted, fetched):
        return python
    progress.step(f"Fetching Python {wanted}")
    install = ["python", "install", "--no-bin", "--install-dir", str(fetched), wanted]
    process.run([find_uv_bin(), *install], _variables(), timeout=600)
    if python := _installed(wanted, fetched):
        return python
    raise BadInput(
        f"Python {wanted} is not installed, and uv couldn't fetch it.",
        "Install it, or choose another with --python.",
    )


def installed_python(wanted: str, cache: Cache) -> Python | None:
    """Of that version, if this machine has one. Nothing is fetched."""
    return _installed(wanted, cache.root / "pythons")


def describe(path: Path) -> Python | None:
    try:
        ended = process.run([path, "-I", "-S", "-c", _DESCRIBE], os.environ, timeout=60)
        implementation, version, build, stdlib = json.loads(ended.output.splitlines()[-1])
    except (OSError, ValueError, IndexError, TypeError):
        return None
    usable = implementation == "CPython"
    return Python(path, Version(version), build, Path(stdlib)) if usable else None


def _installed(wanted: str, fetched: Path) -> Python | None:
    """A free-threaded build takes other wheels, so it must be asked for by its path."""
    find = ["python", "find", "--system", "--no-project", "--no-config", "--no-cache"]
    find += ["--python-preference", "system", f"cpython@{wanted}+gil"]
    env = {name: value for name, value in _variables().items() if name not in _UV_PREFERENCES}
    env["PATH"] = os.pathsep.join(_search_path(fetched))
    ended = process.run([find_uv_bin(), *find], env, timeout=120)
    return None if ended.status else describe(Path(ended.output.splitlines()[-1]).resolve())


def _variables() -> dict[str, str]:
    """uv refuses some that are empty, as a CI template may leave them."""
    return {name: value for name, value in os.environ.items() if value}


def _search_path(fetched: Path) -> Iterator[str]:
    """PATH, then the versions that a version manager has installed but not made active."""
    yield str(Path(sys.base_prefix, "bin"))
    # A shim answers for whichever version is active in the current folder.
    yield from (folder for folder in os.get_exec_path() if Path(folder).name != "shims")
    for home in (
        Path(os.environ.get("PYENV_ROOT") or "~/.pyenv", "versions"),
        Path("~/.asdf/installs/python"),
        Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "mise/installs/python"),
        fetched,
    ):
        folders = Path(os.path.expanduser(home)).glob("*/bin")
        yield from map(str, sorted(folders, key=_version_numbers, reverse=True))


def _version_numbers(bin_folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", bin_folder.parent.name)]
