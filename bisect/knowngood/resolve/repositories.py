"""Clones of git repositories, kept between runs, and source trees to build wheels from."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from knowngood.host.git import GitError, git, git_bytes
from knowngood.host.projects import PROJECT_FILES
from knowngood.host.uv import Uninstallable
from knowngood.index.threads import Memo
from knowngood.model.digest import digest
from knowngood.model.errors import BadInput, ToolError
from knowngood.model.origins import GitSource, is_commit, public_address
from knowngood.model.pins import File
from knowngood.model.progress import Progress
from knowngood.resolve.sdists import SourceTree, build_system

_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


class Repositories:
    """Safe to share between threads and runs. No login is written to `folder`."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self._folder, self._progress = folder, progress
        self._fetched: Memo[Path] = Memo()

    def clone(self, url: str) -> Path:
        """A bare clone with every branch and tag, fetched once a run. `url` may be a path."""

        def fetch() -> Path:
            self._progress.step(f"Fetching {public_address(url)}")
            try:
                self._fetch(url, "--prune", "--", _absolute(url), *_REFS)
            except GitError as why:
                kind = ToolError if re.match(r"(?!file:)\w+://", url) else BadInput
                raise kind(
                    f"git can't fetch {public_address(url)}: {why}.",
                    "Check the address, the network, and that git has a login for it.",
                ) from None
            with contextlib.suppress(GitError):  # Its default branch may not exist.
                self._fetch(url, "--", _absolute(url), "+HEAD:refs/default")
                git(self._place(url), "symbolic-ref", "HEAD", "refs/default")
            return self._place(url)

        return self._fetched.get(url, fetch)

    def commit(self, url: str, revision: str) -> str:
        """The full hash. A commit that an earlier run fetched needs no network."""

        def find(name: str) -> str | None:
            with contextlib.suppress(GitError):
                asked = "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
                return git(self._place(url), "--git-dir=.", *asked)
            return None

        if is_commit(revision) and (known := find(revision)):
            return known
        self.clone(url)
        if found := find(revision):
            return found
        with contextlib.suppress(GitError):  # One that no branch holds, as of a pull request.
            kept = f"refs/asked/{digest(revision)[:16]}"
            self._fetch(url, "--", _absolute(url), f"+{revision}:{kept}")
            if found := find(kept):
                return found
        raise BadInput(
            f"{public_address(url)} has no revision {revision}.",
            "Check it: a branch that was rewritten may have lost the commit.",
        )

    def on_day(self, source: GitSource, day: datetime) -> GitSource | None:
        """At the commit that its branch had reached. None for a tag or a commit, which stay."""
        if is_commit(source.revision):
            return None
        branch = "HEAD" if source.revision == "HEAD" else f"refs/heads/{source.revision}"
        with contextlib.suppress(GitError):
            last = "rev-list", "-1", "--first-parent", f"--before={day.isoformat()}", branch, "--"
            if commit := git(self.clone(source.url), *last):
                return replace(source, revision=commit)
        return None

    def checkout(self, url: str, commit: str, into: Path) -> Path:
        """With its history, tags and submodules, since a build may read them all."""
        commit = self.commit(url, commit)
        try:
            git(self._folder, "clone", "--shared", "-n", "--", str(self._place(url)), str(into))
            git(into, "checkout", "--detach", commit)
            if (into / ".gitmodules").exists():
                git(into, "remote", "set-url", "origin", _absolute(url))  # for relative addresses
                git(into, "submodule", "update", "--init", "--recursive")
        except GitError as why:
            raise ToolError(
                f"git can't check out {commit[:12]} of {public_address(url)}: {why}.",
                "Check the disk, the network and the logins, then run again to resume.",
            ) from None
        return into

    def tree(self, name: str, source: GitSource) -> SourceTree:
        """Raises `Uninstallable` where the commit holds no project that can be read."""
        url, inside = source.url, source.subdirectory
        commit, clone = self.commit(url, source.revision), self._place(url)
        try:
            names = git(clone, "ls-tree", "-rz", "--name-only", f"{commit}:{inside}").split("\0")
        except GitError:
            raise Uninstallable(f"{commit[:12]} has no folder {inside}") from None
        present = (name for name in PROJECT_FILES if name in names)
        top = {
            n: git_bytes(clone, "cat-file", "blob", f"{commit}:{Path(inside, n)}") for n in present
        }
        seconds = int(git(clone, "log", "-1", "--no-show-signature", "--format=%ct", commit))
        origin = GitSource(_absolute(url), commit, inside).address
        made, named = datetime.fromtimestamp(seconds, UTC), digest(commit, inside)
        return SourceTree(
            File(name, Version("0"), commit[:12], origin, named, uploaded=made, origin=origin),
            *build_system(top),
            any(path.endswith(".cu") for path in names),
            lambda into: self.checkout(url, commit, into) / inside,
            f"git.{git(clone, 'rev-list', '--count', commit)}.g{commit[:8]}",
        )

    def _place(self, url: str) -> Path:
        return self._folder / digest(public_address(_absolute(url)))[:16]

    def _fetch(self, url: str, *arguments: str) -> None:
        with self._locked(url) as place:
            git(place, "fetch", "--quiet", "--update-shallow", "--no-write-fetch-head", *arguments)

    @contextlib.contextmanager
    def _locked(self, url: str) -> Iterator[Path]:
        place = self._place(url)
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(place.with_suffix(".lock")):
            if not (place / "objects").exists():
                shutil.rmtree(place, ignore_errors=True)
                git(self._folder, "init", "--bare", "--quiet", str(place))
            yield place


def _absolute(url: str) -> str:
    """A path as a `file:` address."""
    return Path(url).resolve().as_uri() if "://" not in url and Path(url).exists() else url
