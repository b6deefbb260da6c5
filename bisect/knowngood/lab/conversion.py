"""Turn an idle environment into another, where linking every file anew would cost more.

Nothing is uninstalled file by file, which can leave a folder that Python would still import. An
environment is made of *parts*: the entries of site-packages, of bin and of its own top folder. A
part goes whole, and every package that has a file in it is installed again.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from knowngood.lab import traces
from knowngood.lab.snapshots import Snapshot
from knowngood.model.pins import File
from knowngood.wheels.record import Row

FEWEST_KEPT = 2000
"""With fewer files to keep, a new environment is as quick."""
_OF_ANY_ENVIRONMENT = frozenset({"_virtualenv.py", "_virtualenv.pth", *traces.INSTALLED})
_MADE_BY_UV = re.compile(r"pyvenv\.cfg|lib64|bin/((de)?activate|pydoc|python)(\W.*|[\d.]*)")


@dataclass(frozen=True, slots=True)
class Contents:
    """What an environment held when it was installed."""

    files: tuple[File, ...]
    site: str
    """As every path here, from the environment's folder."""
    rows: Mapping[str, list[Row]]
    parts: Mapping[str, frozenset[str]]
    """By package, like `rows`."""
    snapshot: Snapshot

    def kept_for(self, files: Collection[File], loose: Collection[str] = ()) -> set[str]:
        """The packages that can stay in place, if the `loose` parts go."""
        same = {file.name for file in set(self.files) & set(files)} & self.parts.keys()
        kept = {name for name in same if self.parts[name].isdisjoint(loose)}
        owners = defaultdict(list)
        for name in kept:
            for part in self.parts[name]:
                owners[part].append(name)
        leaving = list(self.parts.keys() - kept)
        while leaving:
            sharing = kept & {name for part in self.parts[leaving.pop()] for name in owners[part]}
            kept -= sharing
            leaving += sharing
        return kept

    def size_of(self, names: Iterable[str]) -> int:
        return sum(len(self.rows[name]) for name in names)

    def parts_besides(self, kept: Collection[str]) -> set[str]:
        return {part for name, parts in self.parts.items() if name not in kept for part in parts}

    def intact_in(self, snapshot: Snapshot, kept: Collection[str]) -> bool:
        """Whether all is as it was, but for the parts of the other packages."""
        gone = self.parts_besides(kept)
        differing = (path for path, stamp in self.snapshot.items() if snapshot.get(path) != stamp)
        return all(_part_of(self.site, path) in gone for path in differing)

    def loose_parts(self, folder: Path) -> set[str]:
        """Those with what neither a RECORD nor a snapshot shows: an empty folder, or bytecode."""
        return {
            _part_of(self.site, os.path.relpath(path, folder))
            for path, below, files in os.walk(folder)
            if not (below or files) or os.path.basename(path) == "__pycache__"
        }

    def accounts_for(self, folder: Path, loose: Collection[str]) -> bool:
        """False if a part has no package, or a package has written over the environment's own."""
        listed = self.parts_besides(())
        own = {f"{self.site}/{name}" for name in _OF_ANY_ENVIRONMENT}
        found = {f"{self.site}/{name}" for name in os.listdir(folder / self.site)} - own
        overwritten = any(part in own or _MADE_BY_UV.fullmatch(part) for part in listed)
        return found.union(loose) <= listed and not overwritten


def parts_of(site: str, rows: Iterable[Row]) -> frozenset[str]:
    """Those that hold a package's files. A RECORD may name any path, and only ours are moved."""
    starts = {row.path if ".." in row.path else row.path.partition("/")[0] for row in rows}
    paths = (os.path.normpath(os.path.join(site, start)) for start in starts)
    parts = {_part_of(site, path) for path in paths if not path.startswith(("/", ".."))}
    return frozenset(parts - {"", "."})


def _part_of(site: str, path: str) -> str:
    """Empty for a folder that every environment has."""
    frame, part = ("bin/", f"{site}/"), ""
    for name in path.split("/"):
        part += f"{name}/"
        if not any(folder.startswith(part) for folder in frame):
            return part[:-1]
    return ""


def move_out(folder: Path, parts: Iterable[str], into: Path) -> None:
    for number, part in enumerate(parts):
        if os.path.lexists(folder / part):
            os.rename(folder / part, into / str(number))
