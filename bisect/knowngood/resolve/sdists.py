"""An sdist on disk, and what it says without being run."""

import hashlib
import importlib.metadata
import io
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.host.files import write_whole
from knowngood.host.uv import Uninstallable
from knowngood.index.client import Index
from knowngood.index.listings import local_path
from knowngood.index.threads import Memo
from knowngood.index.web import Blocked
from knowngood.model.errors import ToolError
from knowngood.model.pins import File
from knowngood.model.toml import load_toml
from knowngood.wheels.repack import pure_wheel

_DEFAULT_TOOLS = ("setuptools>=40.8", "wheel")
_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
_READ = re.compile(
    r"[^/]+/(PKG-INFO|pyproject\.toml|setup\.(py|cfg)|([^/]+/)?[^/]+\.egg-info/requires\.txt)"
)


@dataclass(frozen=True, slots=True)
class DownloadedSdist:
    file: File
    """With its hash."""
    path: Path
    tools: tuple[Requirement, ...]
    """What `build-system.requires` asks for."""
    metadata: bytes | None
    """PKG-INFO, where it states the requirements."""
    likely_metadata: bytes
    """With the requirements that setuptools noted on the author's machine, or else with none."""
    backend: tuple[str, ...]
    """Its name and import paths, where it may ask for more tools than `tools`."""
    cuda: bool

    def unpack(self, folder: Path) -> Path:
        """Returns the project's folder."""
        try:
            if zipfile.is_zipfile(self.path):
                shutil.unpack_archive(self.path, folder, "zip")
            else:
                with tarfile.open(self.path) as archive:
                    archive.extractall(folder, filter="data")
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise Uninstallable(f"{self.file.filename} can't be unpacked: {error}") from None
        tops = list(folder.iterdir())
        return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


@dataclass(frozen=True, slots=True)
class SourceTree:
    """A commit, a folder or an archive. It is built as an sdist is."""

    file: File
    """Its `sha256` names the source, and its version is 0: only a build tells the real one."""
    tools: tuple[Requirement, ...]
    backend: tuple[str, ...]
    cuda: bool
    unpack: Callable[[Path], Path]
    """Writes it under a new folder, and returns the project's."""
    label: str
    """For a local version, under which later commits sort higher."""


Source: TypeAlias = DownloadedSdist | SourceTree


class Sdists:
    """Each is downloaded once, into `folder`. Safe to share between threads."""

    def __init__(self, index: Index, folder: Path) -> None:
        self._index, self._folder = index, folder
        self._fetched: Memo[DownloadedSdist] = Memo()

    def get(self, file: File) -> DownloadedSdist:
        """Raises `Uninstallable` if it can't be read."""
        return self._fetched.get(file.url, lambda: self._fetch(file))

    def metadata_wheel(self, file: File, likely: bool = False) -> File | None:
        """A wheel that holds only the sdist's requirements, if it states them or `likely` do."""
        try:
            sdist = self.get(file)
        except Uninstallable:
            return None
        if sdist.metadata is None and not likely:
            return None
        folder = sdist.path.parent / ("outline" if sdist.metadata else "likely")
        metadata = sdist.metadata or sdist.likely_metadata
        path = next(folder.glob("*.whl"), None)
        path = path or pure_wheel(folder, file.name, file.version, metadata, {})
        return self._index.file_at(str(path))

    def _fetch(self, file: File) -> DownloadedSdist:
        file = replace(file, sha256=self._index.digest(file))
        path = self._folder / str(file.sha256)[:16] / file.filename
        if not path.exists():
            content = self._download(file)
            if hashlib.sha256(content).hexdigest() != file.sha256:
                raise ToolError(
                    f"{file.filename} doesn't have the hash that its source states.",
                    "Check the source, then run again to resume.",
                )
            write_whole(path, content)
        try:
            return _read(file, path)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError, TypeError) as error:
            raise Uninstallable(f"{file.filename} can't be read: {error}") from None

    def _download(self, file: File) -> bytes:
        if path := local_path(file.url):
            return path.read_bytes()
        try:
            self._index.download(file, content := io.BytesIO())
        except Blocked as error:
            raise Uninstallable(error.cause) from None
        return content.getvalue()


def _read(file: File, path: Path) -> DownloadedSdist:
    def wanted(name: str) -> bool:
        return bool(_READ.fullmatch(name.removeprefix("./")))

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            names = zipped.namelist()
            top = {Path(name).name: zipped.read(name) for name in filter(wanted, names)}
    else:
        with tarfile.open(path) as archive:
            names = archive.getnames()
            opened = ((name, archive.extractfile(name)) for name in filter(wanted, names))
            top = {Path(name).name: member.read() for name, member in opened if member}
    tools, backend = build_system(top)
    fields, _ = parse_email(top.get("PKG-INFO", b""))
    dynamic = "requires-dist" in map(str.lower, fields.get("dynamic", []))
    static = Version(fields.get("metadata_version", "1")) >= Version("2.2") and not dynamic
    metadata = top["PKG-INFO"] if static or "requires_dist" in fields else None
    cuda = any(name.endswith(".cu") for name in names)
    return DownloadedSdist(file, path, tools, metadata, _likely_metadata(file, top), backend, cuda)


def build_system(top: Mapping[str, bytes]) -> tuple[tuple[Requirement, ...], tuple[str, ...]]:
    """A source's `tools` and `backend`, from the files at its top. Raises `Uninstallable`."""
    try:
        settings = load_toml(top.get("pyproject.toml", b"").decode("utf-8-sig"))
        system = settings.get("build-system", {})
        tools = tuple(map(Requirement, system.get("requires", _DEFAULT_TOOLS)))
        backend = system.get("build-backend", _DEFAULT_BACKEND), *system.get("backend-path", ())
        setup = top.get("setup.py", b"") + top.get("setup.cfg", b"")
        asks_more = b"setup_requires" in setup or not backend[0].startswith("setuptools.")
    except (ValueError, TypeError, AttributeError) as error:
        raise Uninstallable(f"its pyproject.toml can't be read: {error}") from None
    return tools, backend if asks_more else ()


def _likely_metadata(file: File, top: Mapping[str, bytes]) -> bytes:
    head = f"Metadata-Version: 2.1\nName: {file.name}\nVersion: {file.version}\n"
    texts = {"METADATA": head, "requires.txt": top.get("requires.txt", b"").decode(errors="ignore")}

    class EggInfo(importlib.metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            return texts.get(filename)

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(path)

    requires = "".join(f"Requires-Dist: {line}\n" for line in EggInfo().requires or ())
    extras = sorted(set(re.findall(r'extra == "([^"]+)"', requires)))
    return (head + "".join(f"Provides-Extra: {extra}\n" for extra in extras) + requires).encode()
