"""What a clone says about its commits. Nothing here uses the network."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from knowngood.host.git import GitError, git, git_bytes
from knowngood.index.threads import Memo

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_MOST_SAMPLES = 20


def blob_hash(text: bytes) -> str:
    """As git names a text file, even one that was checked out on Windows."""
    text = text.replace(b"\r\n", b"\n")
    return hashlib.sha1(b"blob %d\0%s" % (len(text), text), usedforsecurity=False).hexdigest()


class History:
    def __init__(self, clone: Path) -> None:
        self._clone = clone
        self._files: Memo[Mapping[str, str]] = Memo(4)

    def parents(self, commit: str) -> Sequence[str]:
        return self._git("rev-parse", f"{commit}^@").split()

    def merge_base(self, one: str, other: str) -> str | None:
        with contextlib.suppress(GitError):
            return self._git("merge-base", one, other)
        return None

    def line(self, start: str, end: str) -> Sequence[str]:
        """From `start` to `end`, by first parents wherever those lead back to `start`."""
        rows = self._git("rev-list", "--ancestry-path", "--parents", f"{start}..{end}")
        parents = {row[0]: row[1:] for row in map(str.split, rows.splitlines())}
        line = [end]
        while line[-1] != start:
            line.append(next(p for p in parents[line[-1]] if p == start or p in parents))
        return line[::-1]

    def between(self, start: str, end: str) -> Sequence[str]:
        return self._git("rev-list", "--topo-order", "--reverse", f"{start}..{end}").split()

    def subjects(self, commits: Sequence[str]) -> dict[str, str]:
        rows = self._log("--no-walk=unsorted", "--format=%H %s", *commits) if commits else ""
        return {sha: subject for sha, _, subject in (r.partition(" ") for r in rows.split("\n"))}

    def find(self, revision: str) -> str | None:
        """The full hash of a commit that the clone holds."""
        with contextlib.suppress(GitError):
            return self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return None

    def tags(self) -> Sequence[str]:
        return self._git("for-each-ref", "--format=%(refname:strip=2)", "refs/tags").split()

    def mentioning(self, text: str, limits: Sequence[str]) -> list[str]:
        """The commits that add or remove a text, or name it in their message. Oldest first."""
        every = "--all", "--reverse", "--format=%H", *limits
        changes = self._log(*every, "--no-patch", "-G", text.replace(".", r"\."))
        return [*changes.split(), *self._log(*every, "--fixed-strings", f"--grep={text}").split()]

    def files(self, commit: str) -> Mapping[str, str]:
        """Each path, with the hash of its content. A submodule has that of its commit."""

        def read() -> dict[str, str]:
            rows = (row.partition("\t") for row in self._git("ls-tree", "-rz", commit).split("\0"))
            return {path: entry.split()[2] for entry, _, path in rows if path}

        return self._files.get(commit, read)

    def content(self, blob: str) -> bytes:
        return git_bytes(self._clone, "cat-file", "blob", blob)

    def import_root(self, commit: str, installed: Iterable[str]) -> str | None:
        """Where a wheel's files lie in the repository: `src/`, say, or an empty string."""
        modules = sorted((path for path in installed if path.endswith(".py")), key=len)
        votes = Counter(
            path.removesuffix(module)
            for path in self.files(commit)
            for module in modules[:_MOST_SAMPLES]
            if path == module or path.endswith(f"/{module}")
        )
        return min(votes, key=lambda root: (-votes[root], len(root)), default=None)

    def project_folder(self, commit: str, import_root: str) -> str:
        """The nearest folder above the code that can be built. Empty for the top."""
        files, root = self.files(commit), Path(import_root)
        for folder in (root, *root.parents)[:-1]:
            if any(f"{folder}/{name}" in files for name in _PROJECT_FILES):
                return str(folder)
        return ""

    def _log(self, *arguments: str) -> str:
        return self._git("log", "--no-show-signature", *arguments, "--")

    def _git(self, *arguments: str) -> str:
        return git(self._clone, "--git-dir=.", *arguments)
