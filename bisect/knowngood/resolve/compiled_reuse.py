"""A commit's wheel without a compiler: another commit's, with this one's Python files.

Two commits share their compiled code only if they differ in nothing but files that are known to be
harmless: the package's Python modules and JSON data, and the repository's tests, docs and CI.
"""

import re
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from knowngood.host.files import replacing, sha256_of
from knowngood.index.client import Index
from knowngood.index.listings import local_path
from knowngood.model.digest import digest
from knowngood.model.errors import ToolError
from knowngood.model.pins import File
from knowngood.resolve.history import History, blob_hash
from knowngood.resolve.release_commits import VERSION_FILE
from knowngood.wheels.repack import write_wheel
from knowngood.wheels.wheel import Wheel

_COPIED = (".py", ".pyi", ".json")
_NEVER_BUILT = re.compile(
    r"(tests?|docs?|examples?|benchmarks?|\.github|\.buildkite|\.circleci)/.*|[^/]+\.(md|rst)"
)


@dataclass(frozen=True, slots=True)
class _Donor:
    commit: str
    wheel: Wheel


class CompiledReuse:
    """`like` is a release's wheel. It shows the package's folders, and what is compiled."""

    def __init__(self, index: Index, history: History, like: Wheel, folder: Path) -> None:
        self._index, self._history, self._like, self._folder = index, history, like, folder
        self._packages = tuple(f"{top}/" for top in like.tops)
        self._compiled = {_stem(path) for path in like.shared_objects}
        self._donors: dict[str, _Donor] = {}

    def offer(self, commit: str, wheel: Wheel) -> None:
        """The first that fits is kept, so that two neighbours always get the same compiled code."""
        root = self._history.import_root(commit, self._like.paths)
        if wheel.compiled and root is not None:
            self._donors.setdefault(self._compiled_from(commit, root), _Donor(commit, wheel))

    def wheel(self, commit: str) -> Path | None:
        """None where no wheel that was offered has this commit's compiled code."""
        root = self._history.import_root(commit, self._like.paths) if self._donors else None
        if root is None or not (donor := self._donors.get(self._compiled_from(commit, root))):
            return None
        before, after = self._copied(donor.commit, root), self._copied(commit, root)
        info = next(p.partition("/")[0] for p in donor.wheel.paths if ".dist-info/" in p)
        dropped = {*(before.keys() - after.keys()), f"{info}/RECORD"}
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            whole = on_disk(self._index, donor.wheel.file, self._folder / f"of-{donor.commit}")
            kept = _extract(whole, dropped, Path(scratch))

            def differs(path: str, blob: str) -> bool:
                """The donor's build may have left a file out, or written its version into one."""
                if path not in kept:
                    return path not in before
                if VERSION_FILE.fullmatch(path):
                    return before.get(path) != blob
                return blob_hash(kept[path].read_bytes()) != blob

            new = {p: self._history.content(blob) for p, blob in after.items() if differs(p, blob)}
            made = self._folder / commit / donor.wheel.file.filename
            return write_wheel(made, info, {**kept, **new})

    def _copied(self, commit: str, root: str) -> dict[str, str]:
        """The hash of each file that is installed as it is, by its path in a wheel."""
        inside = (
            (path.removeprefix(root), blob)
            for path, blob in self._history.files(commit).items()
            if path.startswith(root) and path.endswith(_COPIED)
        )
        return {
            path: blob
            for path, blob in inside
            if path.startswith(self._packages) or path.removesuffix(".py") in self._like.tops
            if _stem(path) not in self._compiled  # as Cython and mypyc compile a module
        }

    def _compiled_from(self, commit: str, root: str) -> str:
        """Names everything else in the commit."""
        copied = {root + path for path in self._copied(commit, root)}
        files = self._history.files(commit).items()
        return digest(
            root, [f for f in files if not (f[0] in copied or _NEVER_BUILT.fullmatch(f[0]))]
        )


def on_disk(index: Index, file: File, folder: Path) -> Path:
    """A remote file is downloaded into `folder`, once."""
    path = local_path(file.url) or folder / file.filename
    if not path.exists():
        with replacing(path) as partial:
            with partial.open("wb") as content:
                index.download(file, content)
            if file.sha256 not in (None, sha256_of(partial)):
                raise ToolError(
                    f"{file.filename} doesn't have the hash that its source states.",
                    "Check the source, then run again to resume.",
                )
    return path


def _stem(path: str) -> str:
    return path.partition(".")[0]


def _extract(wheel: Path, dropped: Iterable[str], into: Path) -> dict[str, Path]:
    found, left_out = {}, set(dropped)
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            if not entry.is_dir() and entry.filename not in left_out:
                found[entry.filename] = path = Path(archive.extract(entry, into))
                path.chmod(0o755 if entry.external_attr >> 16 & 0o111 else 0o644)
    return found
