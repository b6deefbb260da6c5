"""A git revision or a checkout as a state: its lock, or else its pinned requirements."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.host.git import GitError, git, git_bytes
from knowngood.host.projects import local_project
from knowngood.inputs.lists import parse_list
from knowngood.inputs.project_files import ProjectFiles
from knowngood.inputs.pyproject import Pyproject
from knowngood.inputs.requirements import requirements_in
from knowngood.inputs.text import decode
from knowngood.model.errors import BadInput, ToolError
from knowngood.model.origins import GitSource, Project
from knowngood.model.pins import ListedPin, PackageList, exact_versions

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock")
_REQUIREMENTS = re.compile(
    r"(?:requirements|constraints|requirements-dev)\.(?:txt|lock)"
    r"|(?:requirements[-_./](?:{0})|(?:{0})[-_.]requirements)\.txt".format(
        "base|main|common|prod|production|dev|development|local|ci|test|tests|testing|requirements"
    )
)
"""Not those of the docs or of another Python, whose pins may conflict with the rest."""


def is_revision(text: str) -> bool:
    with contextlib.suppress(GitError, ToolError, ValueError):
        return bool(git(Path(), "rev-parse", "--verify", "--end-of-options", f"{text}^{{commit}}"))
    return False


def holds_requirements(folder: Path) -> bool:
    files = ProjectFiles.on_disk(folder)
    return any(map(files.read, (*LOCKS, "pyproject.toml", "requirements.txt")))


def files_at(revision: str, folder: Path) -> ProjectFiles:
    """As that revision has them, or else as the work tree does: not everyone commits each."""

    def read(name: str) -> str:
        try:
            path = os.path.relpath(folder / name)
            blob = git_bytes(Path(), "cat-file", "blob", "--end-of-options", f"{revision}:./{path}")
        except GitError:
            return ProjectFiles.on_disk(folder).read(name)
        return decode(blob, name)

    return ProjectFiles(folder, read)


def read_revision(revision: str, markers: Mapping[str, str] | None) -> PackageList:
    """From the current folder, or the nearest above it. A workspace's lock lies at its root."""
    top, here = Path(git(Path(), "rev-parse", "--show-toplevel")), Path.cwd()
    for folder in (f for f in (here, *here.parents) if f.is_relative_to(top)):
        inside = "ls-tree", "--name-only", "--end-of-options", revision, ".", "requirements/"
        names = git(folder, *inside).splitlines()
        if listed := _pins_in(files_at(revision, folder), names, f"{revision}:", markers):
            return replace(listed, revision=revision)
    raise _no_pins(f"The revision {revision}")


def read_checkout(folder: Path, markers: Mapping[str, str] | None) -> PackageList:
    names = [str(p.relative_to(folder)) for g in ("*", "requirements/*") for p in folder.glob(g)]
    files = ProjectFiles.on_disk(Path(os.path.abspath(folder)))
    if listed := _pins_in(files, names, "", markers):
        return listed
    raise _no_pins(f"The folder {folder}")


def as_committed(pin: ListedPin, revision: str) -> ListedPin:
    """A path dependency in this repository, where the revision has other code than the work tree.

    An editable one is the user's own code, unless it is a submodule.
    """
    folder = local_project(pin.location or "")
    if folder is None or Path.cwd().is_relative_to(folder):
        return pin
    with contextlib.suppress(GitError, ValueError):
        top = Path(git(Path(), "rev-parse", "--show-toplevel"))
        own = Path(git(folder, "rev-parse", "--show-toplevel"))
        inside = str(folder.resolve().relative_to(own)).removeprefix(".")
        if own != top:
            commit = git(top, "rev-parse", f"{revision}:{own.relative_to(top)}")
        elif pin.editable:
            return pin
        else:
            commit = git(top, "rev-list", "-1", "--end-of-options", revision, "--", inside)
        if commit and _differs(folder, commit):
            source = GitSource(own.as_uri(), commit, inside)
            return replace(pin, location=source.address, editable=False)
    return pin


def _differs(folder: Path, commit: str) -> bool:
    try:
        return bool(git(folder, "--no-optional-locks", "diff", "--name-only", commit, "--", "."))
    except GitError:  # A submodule may not have fetched it.
        return True


def _pins_in(
    files: ProjectFiles, names: list[str], prefix: str, markers: Mapping[str, str] | None
) -> PackageList | None:
    for name in (name for name in LOCKS if name in names):
        listed = parse_list(files.read(name), prefix + name, markers, files)
        return replace(listed, lock=files.folder / name)
    chosen = sorted(filter(_REQUIREMENTS.fullmatch, names), key=lambda name: (len(name), name))
    texts: dict[str, str] = {}

    def read(name: str) -> str:
        return texts.setdefault(name, files.read(name))

    stated = [r for name in chosen for r in requirements_in(read, name, files.folder, prefix)]
    if not any(map(_is_pin, stated)) and "pyproject.toml" in names:
        settings = Pyproject(files.folder, files.read("pyproject.toml"))
        own = [*(settings.dependencies() or ()), *settings.groups(settings.default_groups())]
        stated += [settings.with_source(wanted, markers) for wanted in own]
        chosen, texts = ["pyproject.toml"], {}
    stated = [r for r in stated if not r.marker or r.marker.evaluate(markers)]
    if not any(map(_is_pin, stated)):
        return None
    folders = {r: folder for r in stated if (folder := local_project(r.url or ""))}
    stated = [r for r in stated if r not in folders]
    pins = {pin.name: pin for pin in reversed(list(_listed(stated)))}
    loose = [r for r in stated if canonicalize_name(r.name) not in pins or r.extras]
    return PackageList(
        tuple(pins[name] for name in sorted(pins)),
        partial=True,
        pythons=files.pythons(),
        lock=files.folder / chosen[0],
        files=tuple(files.folder / name for name in texts),
        unpinned=tuple(r for r in loose if not r.url),
        projects=tuple(Project(f, frozenset(r.extras), asked=True) for r, f in folders.items()),
    )


def _is_pin(wanted: Requirement) -> bool:
    return bool(exact_versions(wanted) or GitSource.parse(wanted.url or ""))


def _listed(stated: list[Requirement]) -> Iterator[ListedPin]:
    for wanted in (r for r in stated if r.url or exact_versions(r)):
        version = next(iter(exact_versions(wanted)), None)
        yield ListedPin(canonicalize_name(wanted.name), version, wanted.url)


def _no_pins(what: str) -> BadInput:
    return BadInput(
        f"{what} has no lock, and no pinned requirements.",
        "Name its list, as in HEAD~1:deps/pins.txt, or give two dates with -r FILE.",
    )
