"""The wheel of a commit: from an index that has one, from compiled code at hand, or built."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from knowngood.host.uv import Uninstallable
from knowngood.index.client import Index
from knowngood.index.listings import local_path
from knowngood.model.commit import COMMIT_PLACEHOLDER, CommitIndex
from knowngood.model.errors import KnowngoodError, UnknownPackage
from knowngood.model.origins import with_label
from knowngood.model.pins import File
from knowngood.model.sources import SourceRules, Sources
from knowngood.resolve.compiled_reuse import CompiledReuse, on_disk
from knowngood.resolve.history import History
from knowngood.wheels.wheel import Wheel, Wheels

_FORBIDDEN = 403
"""What a storage bucket says of a file that it lacks."""


@dataclass(slots=True)
class CommitWheels:
    index: Index
    history: History
    releases: Mapping[str, Wheel]
    """The good and then the bad release, by commit."""
    published: CommitIndex | None
    build: Callable[[str, str], File]
    """Given a commit, and the project's folder in it. Raises `Uninstallable`."""
    facts: Path
    """The index client's cache."""
    folder: Path
    """For the wheels that aren't kept."""
    notes: dict[str, None] = field(default_factory=dict)
    _reuse: CompiledReuse = field(init=False)

    def __post_init__(self) -> None:
        self._reuse = CompiledReuse(self.index, self.history, self._like, self.folder)
        for commit, wheel in self.releases.items():
            self._reuse.offer(commit, wheel)
        cuda, needed = self.index.target.cuda, self.published and self.published.cuda
        if cuda and needed and cuda.major < needed:
            self._unpublished(f"they need CUDA {needed}.")

    def wheel(self, commit: str) -> File:
        """Its version has the commit as a local label. Raises `Uninstallable`."""
        if file := self._from_index(commit):
            self._reuse.offer(commit, Wheels(self.index).get(file))
        elif path := self._reuse.wheel(commit):
            file = self.index.file_at(str(path))
            said = "were not compiled: they got the compiled code of a wheel with the same sources"
            self.notes[f"Some commits of {file.name} {said}."] = None
        else:
            root = self.history.import_root(commit, self._like.paths)
            file = self.build(commit, self.history.project_folder(commit, root or ""))
            self._reuse.offer(commit, Wheels(self.index).get(file))
        if file.name != self._like.name:
            raise Uninstallable(f"it comes out as {file.filename}")
        return replace(file, version=with_label(file.version, f"g{commit[:10]}"), direct=True)

    @property
    def _like(self) -> Wheel:
        return list(self.releases.values())[-1]

    def _from_index(self, commit: str) -> File | None:
        if self.published is None:
            return None
        address = self.published.address.replace(COMMIT_PLACEHOLDER, commit)
        if (folder := local_path(address)) and not folder.is_dir():
            return None
        rules = self.index.sources.rules
        rules = SourceRules(
            ignored_errors=((address, _FORBIDDEN),), insecure_hosts=rules.insecure_hosts
        )
        try:
            index = Index(Sources(address, rules=rules), self.index.target, self.facts)
            wheels = [release.wheel for release in index.releases(self._like.name) if release.wheel]
            path = on_disk(index, wheels[-1], self.folder / commit) if wheels else None
            return self.index.file_at(str(path)) if path else None
        except UnknownPackage:
            return None
        except KnowngoodError as error:
            self._unpublished(error.cause)
            return None

    def _unpublished(self, why: str) -> None:
        self.published = None
        self.notes[
            f"The wheels that {self._like.name} publishes for commits weren't used: {why}"
        ] = None
