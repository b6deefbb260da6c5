"""Build the user's own projects for the trials, and gather what they require."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.host.copies import contents
from knowngood.host.projects import import_folder, local_project, project_name
from knowngood.host.uv import Uninstallable, Uv
from knowngood.index.client import Index
from knowngood.inputs.projects import Wanted
from knowngood.inputs.pyproject import ALL, TEST_NAMES, Pyproject
from knowngood.inputs.uv_files import project_folders
from knowngood.model.environment import Environment
from knowngood.model.errors import BadInput
from knowngood.model.origins import GitSource, Project
from knowngood.model.pins import File, exact_versions
from knowngood.model.progress import Progress
from knowngood.model.requirements import extra_of, with_extras
from knowngood.model.stack import Stack
from knowngood.model.wording import first_few
from knowngood.outputs.run_folder import shown
from knowngood.resolve.editable import build_editable


@dataclass(frozen=True, slots=True)
class OwnCode:
    """The same in every trial, and in no lock."""

    wheels: tuple[File, ...] = ()
    names: frozenset[str] = frozenset()
    folders: tuple[Path, ...] = ()
    """Where its modules are imported from."""
    asked: tuple[Requirement, ...] = ()
    """What `-r` asks for, with each project replaced by its requirements."""
    limits: tuple[Requirement, ...] = ()
    notes: tuple[str, ...] = ()
    scripts: tuple[EntryPoint, ...] = ()

    def in_stack(self, stack: Stack) -> Stack:
        packages = dict(stack.packages)
        for wanted in self.asked:
            held = packages.setdefault(name := canonicalize_name(wanted.name), wanted)
            if not held.url and (wanted.url or wanted.extras - held.extras):
                named = with_extras(name, held.extras | wanted.extras)
                rest = f" @ {wanted.url}" if wanted.url else held.specifier
                packages[name] = Requirement(f"{named}{rest}")
        # Repros, clues and other hosts find the user's modules by it.
        path = {"PYTHONPATH": os.pathsep.join(map(str, self.folders))} if self.folders else {}
        return replace(stack, packages=packages, env={**path, **stack.env})

    def without_import_path(self, env: Mapping[str, str]) -> dict[str, str]:
        """Whoever installs the projects needs no PYTHONPATH, so a lock doesn't ask for ours."""
        ours = "PYTHONPATH", os.pathsep.join(map(str, self.folders))
        installed = self.wheels and len(self.wheels) == len(self.names)
        return dict(item for item in env.items() if not (installed and item == ours))

    def added_to(self, environment: Environment) -> Environment:
        if not self.wheels:
            return environment
        others = (file for file in environment.files if file.name not in self.names)
        files = sorted((*others, *self.wheels), key=lambda file: file.name)
        return replace(environment, files=tuple(files))


@dataclass(frozen=True, slots=True)
class _Built:
    settings: Pyproject
    name: str | None
    wheel: File | None
    folders: tuple[Path, ...]
    note: str = ""
    failure: str = ""
    scripts: tuple[EntryPoint, ...] = ()


def own_code(wanted: Wanted, uv: Uv, index: Index, progress: Progress) -> OwnCode:
    gatherer = _Gatherer(uv, index, progress)
    for project in (project for project in wanted.projects if project.named):
        gatherer.add(project)
    given = wanted.given.asked
    gatherer.require(given if wanted.lists else (with_uv_source(r, index) for r in given))
    for project in (project for project in wanted.projects if not project.named):
        gatherer.add_unless_named(project, wanted.names)
    built = list(gatherer.built.values())
    listed = (project.listed_as for project in wanted.projects)
    names = frozenset(filter(None, [*(one.name for one in built), *listed]))
    asked = [r for r in gatherer.asked if canonicalize_name(r.name) not in names]
    needed = {canonicalize_name(r.name) for r in asked}
    asked += [limit for limit in wanted.given.limits if canonicalize_name(limit.name) in needed]
    wheels = tuple(one.wheel for one in built if one.wheel)
    return OwnCode(
        wheels,
        names,
        tuple(dict.fromkeys(folder for one in built for folder in one.folders)),
        tuple(dict.fromkeys(asked)),
        wanted.given.limits,
        (*_installed(wheels), *(one.note for one in built if one.note), *gatherer.notes),
        tuple(script for one in built for script in one.scripts),
    )


def _installed(wheels: Sequence[File]) -> Iterator[str]:
    names = first_few([wheel.name for wheel in wheels], 8)
    if len(wheels) == 1:
        yield f"{names} is installed from its folder: every trial runs the working tree's code."
    elif wheels:
        yield f"{names} are installed from their folders: every trial runs the working tree's code."


def with_uv_source(wanted: Requirement, index: Index) -> Requirement:
    """From the commit or folder that uv would take it from here, unless it is pinned."""
    name = canonicalize_name(wanted.name)
    settings = (why for package, why in index.sources.rules.unsupported if package == name)
    if wanted.url or exact_versions(wanted) or not any("tool.uv.sources" in s for s in settings):
        return wanted
    for folder in project_folders(os.environ, Path.cwd()):
        sourced = Pyproject(folder).with_source(wanted, index.target.markers)
        if GitSource.parse(sourced.url or "") or local_project(sourced.url or ""):
            return sourced
    return wanted


class _Gatherer:
    def __init__(self, uv: Uv, index: Index, progress: Progress) -> None:
        self._uv, self._index, self._progress = uv, index, progress
        self._seen: set[Project] = set()
        self.built: dict[Path, _Built] = {}
        self.asked: list[Requirement] = []
        self.notes: list[str] = []

    def add(self, project: Project, install: bool = False) -> None:
        """With `install`, a requirement names it, so it is built even if it declares no backend."""
        if project in self._seen:
            return
        self._seen.add(project)
        if project.folder not in self.built:
            self.built[project.folder] = self._build(project, install or bool(project.listed_as))
        if project.asked:
            built, markers = self.built[project.folder], self._index.target.markers
            needs = self._requirements(project, built)
            self.require(built.settings.with_source(need, markers) for need in needs)

    def add_unless_named(self, project: Project, names: frozenset[str]) -> None:
        """Where a list pins the project's own name, its release is what the user tests."""
        try:
            settings = Pyproject(project.folder)
        except BadInput:  # Nobody asked for it.
            return
        if project.folder not in self.built and settings.is_package and settings.name not in names:
            built = self._build(project, install=True)
            if built.name not in names:
                self.built[project.folder] = built
        for member in (m for m in settings.members() if project.folder in m.resolve().parents):
            self.add_unless_named(replace(project, folder=member), names)

    def require(self, requirements: Iterable[Requirement]) -> None:
        for wanted in requirements:
            name = canonicalize_name(wanted.name)
            own = (folder for folder, built in self.built.items() if built.name == name)
            if folder := local_project(wanted.url or "") or next(own, None):
                if self._index.target.wants(wanted):
                    self.add(Project(folder, frozenset(wanted.extras), asked=True), install=True)
            else:
                self.asked.append(wanted)

    def _build(self, project: Project, install: bool) -> _Built:
        folder, settings = project.folder, Pyproject(project.folder)
        if not (install or settings.is_package):
            return _Built(settings, settings.name, None, (import_folder(folder),))
        called = settings.name or project.listed_as or project_name(folder)
        self._progress.step(f"Building {called}")
        try:
            self._refuse_cuda(folder, settings.name or project.listed_as)
            editable = build_editable(folder, self._uv, self._index.sources.under({}))
        except Uninstallable as why:
            note = f"{called} is installed from its folder without its scripts or metadata, "
            note += "since it wasn't built"
            folders = (import_folder(folder),)
            return _Built(settings, settings.name, None, folders, f"{note}: {why}", str(why))
        wheel = self._index.file_at(str(editable.wheel))
        return _Built(settings, wheel.name, wheel, editable.folders, scripts=editable.scripts)

    def _refuse_cuda(self, folder: Path, name: str) -> None:
        """That build may take hours, and a checkout that is in use has its compiled modules."""
        paths = (path for path, _ in contents(folder, self._uv.cache.root))
        if name not in self._index.sources.build and any(path.suffix == ".cu" for path in paths):
            raise Uninstallable(
                f"it has CUDA sources, and no --build {name or 'NAME'} allows that."
            )

    def _requirements(self, project: Project, built: _Built) -> Iterator[Requirement]:
        settings, target = built.settings, self._index.target
        declared = self._index.metadata(built.wheel).requires if built.wheel else ()
        offered = set(map(canonicalize_name, [*map(extra_of, declared), *settings.extras()]))
        groups = {*project.groups, *(settings.default_groups() if project.for_tests else ())}
        of_groups = settings.groups(groups)
        extras = set(offered if ALL in project.extras else map(canonicalize_name, project.extras))
        if unknown := sorted(extras - offered):
            self.notes.append(f"{built.name} has no extra {unknown[0]} that requires anything.")
        if project.for_tests and not extras:
            extras |= offered & TEST_NAMES or (set() if of_groups else offered & {"dev"})
        if built.wheel:
            needs = [r for r in declared if any(target.wants(r, e) for e in ("", *extras))]
            yield from map(_unconditional, needs)
        elif (stated := settings.dependencies(extras)) is not None:
            yield from stated
        else:
            raise BadInput(
                f"The requirements of the project in {shown(project.folder)} can't be read: "
                f"{built.failure or 'it states none, and has no build backend.'}",
                "Make `uv pip install -e` work there, check --python, or give a requirements file.",
            )
        yield from of_groups


def _unconditional(wanted: Requirement) -> Requirement:
    rest = f" @ {wanted.url}" if wanted.url else wanted.specifier
    return Requirement(f"{with_extras(wanted.name, wanted.extras)}{rest}")
