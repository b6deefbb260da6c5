"""Dependencies that come from a commit, a folder or a source archive, built before any search.

Each wheel then stands for its address: in the catalog, and in whatever is handed to uv.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import product
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.host.copies import contents, copy_project
from knowngood.host.files import sha256_of
from knowngood.host.projects import PROJECT_FILES, local_project
from knowngood.host.uv import Uninstallable
from knowngood.index.listings import local_path
from knowngood.model.digest import digest
from knowngood.model.errors import BadInput, KnowngoodError
from knowngood.model.origins import GitSource, is_source, public_address, with_label
from knowngood.model.pins import File, ListedPin, exact_versions
from knowngood.model.requirements import applying
from knowngood.resolve.builds import Builder
from knowngood.resolve.catalog import Catalog, Unbuilt
from knowngood.resolve.repositories import Repositories
from knowngood.resolve.sdists import SourceTree, build_system


class Unpublished:
    def __init__(
        self,
        catalog: Catalog,
        builder: Builder,
        repositories: Repositories,
        cache: Path,
        dry_run: bool = False,
    ) -> None:
        self._dry_run = dry_run
        self._catalog, self._builder = catalog, builder
        self._repositories, self._cache = repositories, cache

    def add_asked(self, requirements: Iterable[Requirement], labelled: bool) -> None:
        """In order, so that a later one is compiled against what an earlier one pins.

        With `labelled`, each version also names its source, so that two can be told apart.
        """
        target, waiting = self._catalog.index.target, list(requirements)
        pins = {str(canonicalize_name(r.name)): v for r in waiting for v in exact_versions(r)}
        while waiting:
            wanted = waiting.pop(0)
            name, address = canonicalize_name(wanted.name), wanted.url or ""
            skipped = address in self._catalog.index.built or name in self._catalog.own
            if skipped or not is_source(address) or not target.wants(wanted):
                continue
            try:
                wheel = self._add(name, address, pins, labelled, only=True)
            except Uninstallable as why:
                raise BadInput(
                    f"{name}, from {public_address(address)}, doesn't build: {why}",
                    "Check the address and --python, or give a wheel of it.",
                ) from None
            declared = self._catalog.index.metadata(wheel).requires
            needs = [r for e in ("", *wanted.extras) for r in applying(declared, target, e)]
            pins = {r.name: v for r in needs for v in exact_versions(r)} | pins
            waiting += [Requirement(f"{r.name} @ {r.url}") for r in needs if r.url]

    def add_days(self, requirements: Iterable[Requirement], days: Sequence[datetime]) -> None:
        """What a requirement on a branch meant on each day."""
        for wanted, day in product(filter(self._catalog.index.target.wants, requirements), days):
            source = GitSource.parse(wanted.url or "")
            if source and (then := self._repositories.on_day(source, day)):
                self.add_asked([Requirement(f"{wanted.name} @ {then.requirement}")], labelled=True)
                built = self._catalog.index.built
                built[f"{wanted.url} on {day}"] = built[then.requirement]

    def add_listed(self, lists: Sequence[Sequence[ListedPin]]) -> None:
        """One that can't be had is left for its list to report."""
        catalog, every = self._catalog, [pin for listed in lists for pin in listed]
        for listed in lists:
            pins = {pin.name: pin.version for pin in listed if pin.version and not pin.location}
            for pin in listed:
                address = pin.location or ""
                known = address in catalog.index.built or address in catalog.unbuilt
                if known or pin.name in catalog.own or not _can_be_built(address):
                    continue
                places = {other.location for other in every if other.name == pin.name}
                try:
                    self._add(pin.name, address, pins, True, only=None not in places)
                except (Uninstallable, KnowngoodError) as error:
                    why = error.cause if isinstance(error, KnowngoodError) else str(error)
                    catalog.unbuilt[address] = Unbuilt(why.rstrip("."), len(places) > 1)

    def _add(
        self, name: str, address: str, pins: dict[str, Version], labelled: bool, only: bool
    ) -> File:
        tree = self._tree(name, address)
        if tree.cuda and self._dry_run:
            raise BadInput(
                f"Only a build tells what {name} requires, and a dry run compiles no CUDA.",
                "Drop --dry-run.",
            )
        build = self._builder.from_tree(tree, pins)
        wheel = build.wheel
        if wheel.name != name:
            raise Uninstallable(f"it holds {wheel.name}: write it as `{wheel.name} @ ADDRESS`")
        if labelled:
            wheel = replace(wheel, version=with_label(wheel.version, tree.label))
        self._catalog.add_built(address, wheel, only)
        self._builder.stands_for(tree, replace(build, wheel=wheel))
        return wheel

    def _tree(self, name: str, address: str) -> SourceTree:
        if source := GitSource.parse(address):
            return self._repositories.tree(name, source)
        if folder := local_project(address):
            return self._folder(name, folder)
        if address.startswith("git+") or not _is_archive(address):
            raise Uninstallable("it is not a git repository, a project's folder or an archive")
        path = local_path(address.partition("#")[0])
        url = path.as_uri() if path else public_address(address.partition("#")[0])
        file = File(name, Version("0"), url.rpartition("/")[2], url)
        sdist = self._catalog.sdists.get(file)
        file = replace(sdist.file, origin=f"{url}#sha256={sdist.file.sha256}")
        label = f"source.s{str(sdist.file.sha256)[:8]}"
        return SourceTree(file, sdist.tools, sdist.backend, sdist.cuda, sdist.unpack, label)

    def _folder(self, name: str, folder: Path) -> SourceTree:
        paths = [path for path, _ in contents(folder, self._cache) if path.is_file()]
        state = digest({str(path.relative_to(folder)): sha256_of(path) for path in paths})
        top = {p.name: p.read_bytes() for n in PROJECT_FILES if (p := folder / n).is_file()}
        return SourceTree(
            File(name, Version("0"), folder.name, folder.as_uri(), state, origin=folder.as_uri()),
            *build_system(top),
            any(path.suffix == ".cu" for path in paths),
            partial(copy_project, folder),
            f"source.s{state[:8]}",
        )


def _is_archive(address: str) -> bool:
    return address.partition("#")[0].endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip"))


def _can_be_built(address: str) -> bool:
    """A list may come from another machine, and name folders that were only there."""
    path = local_path(address.partition("#")[0])
    here = path is None or path.exists()
    return bool(
        address.startswith("git+") or local_project(address) or (here and _is_archive(address))
    )
