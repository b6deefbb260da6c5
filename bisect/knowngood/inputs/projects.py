"""Which folders hold the user's own code: from `-r`, the lists, and where the command runs."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.host.git import GitError, git
from knowngood.host.projects import PROJECT_FILES, local_project, project_name
from knowngood.host.run_tools import Invocation, read_invocation
from knowngood.inputs.limits import Limits
from knowngood.inputs.project_use import may_use
from knowngood.inputs.pyproject import Pyproject
from knowngood.inputs.requirements import Requirements, parse_requirement, read_requirements
from knowngood.model.errors import BadInput
from knowngood.model.origins import GitSource, Project, public_address
from knowngood.model.pins import ListedPin, PackageList
from knowngood.model.stack import Probe


@dataclass(frozen=True, slots=True)
class Wanted:
    """What the user asked to install, before any project is built."""

    given: Requirements = field(default_factory=Requirements)
    projects: tuple[Project, ...] = ()
    lists: tuple[Sequence[ListedPin], ...] = ()
    names: frozenset[str] = frozenset()
    """Packages that a list or a pin takes from elsewhere."""
    days: tuple[datetime, ...] = ()
    """The states that are dates. On each, a git branch means the commit that it was at."""


def project_of(path: Path | None) -> Project | None:
    """The project that `-r` names: by its folder or one of its files, with any `[extras]`."""
    if path is None:
        return None
    found = None if path.exists() else re.fullmatch(r"(.*)\[([\w\s,.-]*)\]", str(path))
    place = Path(found[1]) if found else path
    if place.name in PROJECT_FILES and place.is_file():
        place = place.parent
    elif not local_project(str(place)):
        return None
    extras = frozenset(re.findall(r"[\w.-]+", found[2] if found else ""))
    return Project(Path(os.path.abspath(place)), extras, asked=True, for_tests=True)


def read_wanted(
    path: Path | None, states: Sequence[object], invocation: Invocation | None
) -> Wanted:
    """`path` is what `-r` gave, and `invocation` the user's command, if there is one."""
    main = project_of(path)
    given = read_requirements(path) if path and not main else Requirements()
    lists = [state for state in states if isinstance(state, PackageList)]
    projects = [*filter(None, [main]), *_in_lists(lists)]
    projects += [project for listed in lists[:1] for project in listed.projects]
    pinned = [state for state in states if isinstance(state, Requirement)]
    if invocation:
        added = [_added(text) for text in invocation.added]
        given = replace(given, asked=(*given.asked, *added))
        folder = next((s.lock.parent for s in lists if s.lock and _is_lock(s.lock)), Path())
        here = Project(Path(os.path.abspath(folder)), named=False)
        # With one pin and nothing else, it's the releases that are compared.
        if (path or lists) and not main and local_project(str(here.folder)):
            its_own = any(s.revision or (s.lock and _is_lock(s.lock)) for s in lists)
            projects += [here] if its_own or may_use(invocation, here.folder) else []
        if main:
            extras, groups = main.extras | invocation.extras, frozenset(invocation.groups)
            projects[0] = replace(main, extras=extras, groups=groups)
    if main:
        members = Pyproject(main.folder).members()
        projects += [Project(member, asked=True, for_tests=True) for member in members]
    names = {pin.name for listed in lists for pin in listed.pins}
    names |= {canonicalize_name(r.name) for r in (*pinned, *given.asked)}
    days = tuple(state for state in states if isinstance(state, datetime))
    return Wanted(given, tuple(projects), tuple(s.pins for s in lists), frozenset(names), days)


def _added(text: str) -> Requirement:
    try:
        return parse_requirement(text, Path())
    except ValueError as error:
        raise BadInput(
            f"--with {text}, in the command, is not a requirement: {error}.", "Correct it."
        ) from None


def _is_lock(path: Path) -> bool:
    """A tool's own, which lies beside its project."""
    return path.suffix == ".lock" and bool(local_project(str(path.parent)))


def _in_lists(lists: Sequence[PackageList]) -> Iterator[Project]:
    """A folder is a dependency, unless we are in it, or it is editable wherever it is listed."""
    places: dict[str, list[Path | None]] = {}
    for pin in (pin for listed in lists for pin in listed.pins):
        folder = _folder_of(pin)
        own = folder and (pin.editable or Path.cwd().is_relative_to(folder))
        places.setdefault(pin.name, []).append(folder if own else None)
    for name, folders in places.items():
        ours = (
            f for f in folders if f and (len(set(folders)) == 1 or Path.cwd().is_relative_to(f))
        )
        if folder := next(ours, None):
            yield Project(folder, listed_as=name)


def _folder_of(pin: ListedPin) -> Path | None:
    """`pip freeze` lists an editable checkout by its remote."""
    source = GitSource.parse(pin.location or "") if pin.editable else None
    if source is None:
        return local_project(pin.location or "")
    with contextlib.suppress(GitError):
        top = Path(git(Path(), "rev-parse", "--show-toplevel"))
        remotes = [line.split()[1] for line in git(top, "remote", "-v").splitlines()]
        if _repository(source.url) in map(_repository, remotes):
            return local_project(str(top / source.subdirectory))
    here = local_project(".")
    return here if here and project_name(here) == pin.name else None


def _repository(url: str) -> str:
    """The same for its https and ssh addresses."""
    bare = re.sub(r"^(\w+://)?([\w.-]+@)?", "", public_address(url))
    return bare.replace(":", "/").rstrip("/").removesuffix(".git")


def unwrapped(probes: Sequence[Probe]) -> tuple[tuple[Probe, ...], Invocation | None]:
    """With `pytest` for `uv run pytest`, so that a report's reader needs no project to run it."""
    found, plain = None, []
    for probe in probes:
        if probe.command:
            found = read_invocation(probe.command, probe.folder)
            probe = replace(probe, command=tuple(found.command)) if found.is_plain else probe
        plain.append(probe)
    return tuple(plain), found


def wanted_by_lock(limits: Limits, invocation: Invocation | None) -> Wanted:
    """For a check: the folders that the lock names, and the project that its command runs in."""
    lock, stated = Path(limits.origin), limits.requirements
    complete = limits.whole or lock.suffix in (".lock", ".toml")
    projects = [
        Project(folder, frozenset(r.extras), not complete, listed_as=canonicalize_name(r.name))
        for r in stated
        if (folder := local_project(r.url or ""))
    ]
    here = local_project(str(lock.parent) if _is_lock(lock) else ".")
    projects += [Project(here, named=False)] if here and invocation else []
    added = tuple(map(_added, invocation.added if invocation else ()))
    names = frozenset(canonicalize_name(r.name) for r in stated)
    return Wanted(Requirements(added), tuple(projects), names=names)
