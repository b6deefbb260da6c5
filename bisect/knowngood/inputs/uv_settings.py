"""What the user's uv settings mean for a run.

Each setting is followed, or has no bearing on an answer, or is named in a note. One that would
make uv install other files for a version is `unsupported`, and ends a run that needs the package.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.inputs.pip_settings import notes_on_pip_sources
from knowngood.inputs.requirements import parse_requirement, read_requirements
from knowngood.inputs.torch_backend import with_torch_backend
from knowngood.inputs.uv_files import UvFile, is_on, project_folders, settings_files, unreadable
from knowngood.inputs.uv_indexes import (
    Addresses,
    TiedPackage,
    UvIndex,
    indexes_in,
    links_in,
    tied_packages,
)
from knowngood.model.errors import BadInput
from knowngood.model.redact import redact, without_credentials
from knowngood.model.sources import SourceRules, Sources

_FOLLOWED = re.compile(
    r"index|index-url|extra-index-url|find-links|no-index|index-strategy|prerelease|pip"
    r"|(constraint|override|exclude)-dependencies|exclude-newer|sources|no-sources(-package)?"
    r"|keyring-provider|allow-insecure-host|no-binary(-package)?|dependency-metadata|torch-backend"
)
_NO_BEARING = re.compile(
    r"workspace|package|managed|dev-dependencies|default-groups|dependency-groups|conflicts"
    r"|(required-)?environments|fork-strategy|add-bounds|required-version|preview.*|build-backend"
    r"|(no-)?cache.*|link-mode|compile-bytecode|concurrent-.*|python-(preference|downloads.*)"
    r"|.*-mirror|publish-url|trusted-publishing|check-url|audit|system|break-system-packages"
    r"|no-build(-package)?|only-binary|(no-)?emit-.*|no-(header|annotate|strip-.*)|universal"
    r"|annotation-style|custom-compile-command|(generate|require|verify)-hashes|output-file|strict"
)
_INDEX_KEYS = re.compile(
    r"name|url|default|explicit|format|ignore-error-codes|authenticate|publish-url|cache-control"
)
_NOTED_VARIABLES = (
    "UV_RESOLUTION", "UV_BUILD_CONSTRAINT", "UV_OFFLINE", "UV_PYTHON", "UV_PROXY_INDEX",
    "UV_WORKING_DIR",
)  # fmt: skip
_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")
_SECONDS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True, slots=True)
class _Settings:
    env: Mapping[str, str]
    tables: Sequence[UvFile]
    """In order of priority."""
    notes: list[str] = field(default_factory=list)

    def value(self, key: str) -> Any:
        """From its variable, or else from the first table that has it."""
        given = (table.settings[key] for table in self.tables if key in table.settings)
        return self.env.get(f"UV_{key.upper().replace('-', '_')}") or next(given, None)

    def items(self, key: str, variable: str = "") -> list[Any]:
        """The words of the variable, and the lists of every table."""
        lists = [table.settings.get(key) for table in self.tables]
        listed = [item for items in lists if isinstance(items, list) for item in items]
        return [*self.env.get(variable, "").split(), *listed]

    def not_followed(self, what: str, why: str = "") -> None:
        self.notes.append(f"uv's {what} is not followed{why and ': '}{why.rstrip('.')}.")

    def requirements(self, kind: str) -> list[Requirement]:
        """The constraints, overrides or exclusions."""
        variable, found = f"UV_{kind.upper()}", list[Requirement]()
        for path in self.env.get(variable, "").split():
            try:
                found += read_requirements(path).asked
            except BadInput as error:
                self.not_followed(f"variable {variable}", error.cause)
        for entry in self.items(f"{kind}-dependencies"):
            if isinstance(entry, str):
                found.append(Requirement(entry))
            else:
                self.not_followed(f"setting {kind}-dependencies", "an entry is for one dependant")
        return found


def with_user_settings(
    sources: Sources,
    env: Mapping[str, str] = os.environ,
    folder: Path | None = None,
    markers: Mapping[str, str] | None = None,
    dated: bool = False,
    driver: str | None = None,
) -> Sources:
    """`sources` first, then what uv would use in `folder`, for a target with these `markers`.

    With `dated`, exclude-newer stands for --as-of. It must not hide what a list says is installed.
    `driver` is the target's, for a torch-backend of `auto`.
    """
    folder = Path(os.path.abspath((folder or Path.cwd()) / env.get("UV_PROJECT", "")))
    projects = project_folders(env, folder)
    files = list(settings_files(env, projects[-1] if projects else folder))
    try:
        settings = _Settings(env, [*map(_pip_table, files), *files])
        sources = _with_indexes(sources, settings, projects, markers)
        if backend := settings.value("torch-backend"):
            sources = with_torch_backend(sources, backend, driver)
        sources = _with_limits(sources, settings)
        sources = replace(sources, as_of=sources.as_of or _cutoff(settings, dated))
        _note_the_rest(settings)
    except (KeyError, TypeError, AttributeError, ValueError):
        where = " or ".join(str(file.path) for file in files) or "the UV_ variables"
        raise unreadable(where, "a value is not in uv's form") from None
    notes = [*settings.notes, *notes_on_pip_sources(sources, env)]
    return replace(sources, notes=tuple(dict.fromkeys(notes)))


def _pip_table(file: UvFile) -> UvFile:
    """uv accepts `index` there and then ignores it. Under another key it gets a note."""
    items = file.settings.get("pip", {}).items()
    return UvFile(file.path, {"pip.index" if key == "index" else key: v for key, v in items})


def _with_indexes(
    sources: Sources,
    settings: _Settings,
    projects: Sequence[Path],
    markers: Mapping[str, str] | None,
) -> Sources:
    addresses = Addresses(settings.env, settings.value("keyring-provider") == "subprocess")
    no_index = any(table.settings.get("no-index") for table in settings.tables)
    indexes = [] if no_index else indexes_in(settings.tables, addresses)
    exempt = {
        *map(canonicalize_name, settings.items("no-sources-package", "UV_NO_SOURCES_PACKAGE"))
    }
    tied = (
        []
        if is_on(settings.value("no-sources"))
        else [*tied_packages(projects, indexes, addresses, markers)]
    )
    tied = [package for package in tied if package.name not in exempt]
    default = next((index for index in indexes if index.table.get("default")), None)
    searched = [i for i in indexes if not (i.table.get("default") or i.table.get("explicit"))]
    used = [*searched, *filter(None, [default, *(package.index for package in tied)])]
    _note_indexes(settings, indexes, used)
    no_default = no_index or bool(default and default.table.get("explicit"))
    strategy = settings.value("index-strategy") or _STRATEGIES[0]
    rules = SourceRules(
        _STRATEGIES[_STRATEGIES.index(strategy.replace("any-match", "first-match"))],
        no_default and not sources.default_index,
        flat=_unique(index.address for index in used if index.table.get("format") == "flat"),
        ignored_errors=_unique(
            (i.address, int(code)) for i in used for code in i.table.get("ignore-error-codes", ())
        ),
        insecure_hosts=tuple(settings.items("allow-insecure-host", "UV_INSECURE_HOST")),
    )
    sources = replace(
        sources,
        default_index=sources.default_index
        or (default.address if default and not no_default else None),
        indexes=_unique([*sources.indexes, *(index.address for index in searched)]),
        find_links=_unique([*sources.find_links, *links_in(settings.tables, addresses)]),
        rules=rules,
    )
    for package in tied:
        sources = _with_tied(sources, package, settings)
    return sources


def _note_indexes(settings: _Settings, indexes: Iterable[UvIndex], used: Sequence[UvIndex]) -> None:
    for index in indexes:
        if index.table.get("explicit") and index not in used:
            shown = redact(without_credentials(index.address))
            said = f"uv's explicit index {shown} was not searched: add it with --index."
            settings.notes.append(said)
    for key in (key for index in used for key in index.table if not _INDEX_KEYS.fullmatch(key)):
        settings.not_followed(f"index setting {key}")


def _with_tied(sources: Sources, package: TiedPackage, settings: _Settings) -> Sources:
    name, source, rules = package.name, package.source, sources.rules
    location = source.get("url") or source.get("path") or ""
    if "extra" in source or "group" in source:
        settings.not_followed(f"source of {name}", "it is for one extra or group")
    elif package.index:
        rules = replace(rules, tied=(*rules.tied, (name, package.index.address)))
    elif location.endswith(".whl"):
        return _overridden(sources, [parse_requirement(f"{name} @ {location}", package.folder)])
    else:
        setting = "[tool.uv.sources] (UV_NO_SOURCES=1 turns it off)"
        rules = replace(rules, unsupported=(*rules.unsupported, (name, setting)))
    return replace(sources, rules=rules)


def _with_limits(sources: Sources, settings: _Settings) -> Sources:
    unsupported = [*sources.rules.unsupported, *_other_files(settings)]
    # An override whose marker is false drops the dependency.
    overrides = [
        Requirement(f"{r.name}; python_version < '0'") for r in settings.requirements("exclude")
    ]
    excluded = {canonicalize_name(r.name) for r in overrides}
    constraints: list[Requirement] = []
    for kind, into in ("override", overrides), ("constraint", constraints):
        for requirement in settings.requirements(kind):
            if canonicalize_name(requirement.name) in excluded:
                continue
            if requirement.url and not requirement.url.partition("#")[0].endswith(".whl"):
                unsupported.append((canonicalize_name(requirement.name), f"{kind}-dependencies"))
            else:
                into.append(requirement)
    stated = sources.overrides
    sources = _overridden(sources, overrides)
    # An override binds a stack's own package too.
    constraints += [r for r in sources.overrides if r.specifier and r not in stated]
    if limited := sorted({r.name for r in (*constraints, *sources.overrides) if r not in stated}):
        settings.notes.append(f"uv's settings constrain or override {', '.join(limited)}.")
    rules = replace(
        sources.rules,
        constraints=tuple(constraints),
        prerelease=settings.value("prerelease") or "",
        unsupported=tuple(unsupported),
    )
    return replace(sources, rules=rules)


def _overridden(sources: Sources, overrides: Iterable[Requirement]) -> Sources:
    """Those that are already there come first."""
    taken = {canonicalize_name(r.name) for r in sources.overrides}
    added = [r for r in overrides if canonicalize_name(r.name) not in taken]
    return replace(sources, overrides=(*sources.overrides, *added))


def _other_files(settings: _Settings) -> Iterator[tuple[str, str]]:
    built = settings.items("no-binary") + settings.items(
        "no-binary-package", "UV_NO_BINARY_PACKAGE"
    )
    if is_on(settings.value("no-binary")) or ":all:" in built:
        yield "*", "no-binary"
    yield from ((canonicalize_name(name), "no-binary") for name in built)
    for entry in settings.items("dependency-metadata"):
        yield canonicalize_name(entry["name"]), "dependency-metadata"


def _cutoff(settings: _Settings, dated: bool) -> datetime | None:
    if not (given := str(settings.value("exclude-newer") or "")) or given == "false":
        return None
    if not dated or settings.value("exclude-newer-package"):
        settings.not_followed("setting exclude-newer", "give the date with --as-of")
        return None
    if span := re.findall(r"(\d+) ?([wdhms])", given.lower()):
        ago = timedelta(seconds=sum(int(count) * _SECONDS[unit] for count, unit in span))
        # A whole hour, so that the next run can reuse what this one resolves.
        moment = (datetime.now(UTC) - ago).replace(minute=0, second=0, microsecond=0)
    else:  # A date ends at midnight in this host's zone.
        moment = datetime.fromisoformat(given if len(given) > 10 else f"{given}T23:59:59")
    settings.notes.append(f"uv's exclude-newer, {given}, was used as --as-of.")
    return moment.astimezone(UTC)


def _note_the_rest(settings: _Settings) -> None:
    for key, value in (item for table in settings.tables for item in table.settings.items()):
        if value and not (_FOLLOWED.fullmatch(key) or _NO_BEARING.fullmatch(key)):
            settings.not_followed(f"setting {key}")
    for name in filter(settings.env.get, _NOTED_VARIABLES):
        settings.not_followed(f"variable {name}")


def _unique(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))
