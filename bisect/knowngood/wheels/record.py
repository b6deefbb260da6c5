"""RECORD: the list of a distribution's files, with their hashes."""

import base64
import csv
import hashlib
import io
import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name


class Row(NamedTuple):
    path: str
    hash: str
    """As in `sha256=…`. Empty for RECORD itself, and for bytecode."""
    size: str


def parse_record(data: bytes) -> list[Row]:
    lines = io.StringIO(data.decode(errors="replace"), newline="")
    return [Row(*row) for row in csv.reader(lines) if len(row) == 3]


def read_record(info: Path) -> list[Row]:
    """`info` is an installed distribution's .dist-info folder."""
    return parse_record((info / "RECORD").read_bytes())


def records(site: Path, besides: Container[str] = ()) -> Iterator[tuple[str, list[Row]]]:
    """The name and the rows of each distribution in a site-packages folder."""
    for info in sorted(entry for entry in os.listdir(site) if entry.endswith(".dist-info")):
        name = canonicalize_name(info.partition("-")[0])
        if name not in besides and (site / info / "RECORD").is_file():
            yield name, read_record(site / info)


def installed_size(rows: Iterable[Row]) -> int:
    return sum(int(row.size) for row in rows if row.size.isdecimal())


def spell_hash(algorithm: str, raw: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(raw).decode().rstrip('=')}"


def has_hash(path: Path, stated: str) -> bool:
    """False too for a file that can't be read, and for an unknown algorithm."""
    algorithm = stated.partition("=")[0]
    try:
        with path.open("rb") as file:
            return spell_hash(algorithm, hashlib.file_digest(file, algorithm).digest()) == stated
    except (OSError, ValueError):
        return False
