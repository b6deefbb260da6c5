"""Write wheels: of an installed distribution, or of any files."""

import csv
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from knowngood.host.files import replacing
from knowngood.model.digest import digest
from knowngood.wheels.record import read_record, spell_hash

OF_THE_INSTALL = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")
_CHUNK = 1 << 20


def stem(name: str, version: Version) -> str:
    return f"{name.replace('-', '_')}-{version}"


def write_wheel(path: Path, info: str, members: Mapping[str, Path | bytes]) -> Path:
    """Equal members give equal bytes. `info` is the .dist-info folder among them."""
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as wheel:
        for name, content in sorted(members.items()):
            rows.writerow([name, *_add(wheel, name, content)])
        rows.writerow([f"{info}/RECORD", "", ""])
        _add(wheel, f"{info}/RECORD", record.getvalue().encode())
    return path


def pure_wheel(
    folder: Path, name: str, version: Version, metadata: bytes, members: Mapping[str, Path | bytes]
) -> Path:
    info = f"{stem(name, version)}.dist-info"
    tag = b"Wheel-Version: 1.0\nGenerator: knowngood\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    described: dict[str, Path | bytes] = {f"{info}/METADATA": metadata, f"{info}/WHEEL": tag}
    path = folder / f"{stem(name, version)}-py3-none-any.whl"
    return write_wheel(path, info, {**members, **described})


def repack(info: Path, name: str, version: Version, source: Path | None, into: Path) -> Path | None:
    """The wheel of what is installed, or None where its RECORD doesn't say what that is.

    `source` is an editable install's folder. The wheel only points to it, so the state of its
    files goes into the wheel, and an edit makes another wheel.
    """
    try:
        listed = [row.path for row in read_record(info)]
        tag = re.findall(r"^Tag: (\S+)", (info / "WHEEL").read_text(), re.MULTILINE)[-1]
    except (OSError, ValueError, IndexError, csv.Error):
        return None
    skipped = {f"{info.name}/{file}" for file in OF_THE_INSTALL}
    # Scripts lie outside, and the installer writes them again from entry_points.txt.
    inside = [p for p in listed if not p.startswith(("..", "/")) and "__pycache__" not in p]
    files = {p: info.parent / p for p in inside if p not in skipped and (info.parent / p).is_file()}
    state = digest(_states(files), _states(_tree(source)) if source else None)
    path = into / state[:16] / f"{stem(name, version)}-{tag}.whl"
    stamp = {f"{info.name}/SOURCE_STATE": state.encode()} if source else {}
    return path if path.exists() else write_wheel(path, info.name, {**files, **stamp})


def _tree(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [f for f in folders if not f.startswith((".", "__pycache__"))]
        paths = (Path(parent, name) for name in names if name.endswith((".py", ".so")))
        found |= {str(path): path for path in paths if path.is_file()}
    return found


def _states(files: Mapping[str, Path]) -> dict[str, tuple[int, int]]:
    return {name: ((s := path.stat()).st_size, s.st_mtime_ns) for name, path in files.items()}


def _add(wheel: zipfile.ZipFile, name: str, content: Path | bytes) -> tuple[str, int]:
    entry, sha256 = zipfile.ZipInfo(name, (2020, 1, 1, 0, 0, 0)), hashlib.sha256()
    runs = isinstance(content, Path) and os.access(content, os.X_OK)
    entry.external_attr = (0o100755 if runs else 0o100644) << 16
    entry.file_size = size = len(content) if isinstance(content, bytes) else content.stat().st_size
    source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
    with source, wheel.open(entry, "w") as member:
        while chunk := source.read(_CHUNK):
            sha256.update(chunk)
            member.write(chunk)
    return spell_hash("sha256", sha256.digest()), size
