"""From pins to an Environment: published wheels, and source builds where the flags allow them.

A build's own environment holds the *anchors*, the packages that it may be compiled against, at the
trial's versions. Its other build requirements are as they were when the anchors came out. So a
dependency that changes between trials, and that the compiler never sees, costs no second build.
A wheel that came out pure is not built again, whatever changes.
"""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.host.files import write_whole
from knowngood.host.uv import NO_ROOM, NoSolution, Uninstallable, Uv
from knowngood.index.threads import Memo, each
from knowngood.index.web import Blocked
from knowngood.model.build import Build, BuildRules
from knowngood.model.digest import digest
from knowngood.model.environment import Environment
from knowngood.model.errors import BadInput, ToolError
from knowngood.model.pins import File, Pins, as_text, freeze, spell
from knowngood.model.progress import Progress
from knowngood.model.redact import redact
from knowngood.model.requirements import applying
from knowngood.resolve.build_tools import asked_by_backend, tool_days, undeclared
from knowngood.resolve.missing import without_wheel
from knowngood.resolve.resolver import Resolver
from knowngood.resolve.sdists import Source, SourceTree
from knowngood.resolve.toolchain import Toolchain, find_toolchain

Fits: TypeAlias = Callable[[File, Pins], bool]
"""Whether a published wheel will do beside these pins, although it may be built."""

_VERSION = 1
"""Raise it when the way that wheels are built changes."""
_ERROR_LINE = re.compile(r"(?m)^.*(?:\b[Ee]rror: |\wError: |^error in ).*")
_KILLED = re.compile(r"Killed signal|signal 9|out of memory|Cannot allocate memory", re.IGNORECASE)
_MOST_ADDITIONS = 4
_WORTH_A_RETRY = 60
"""A build that fails within these seconds is tried again with the tools of another day."""


@dataclass(frozen=True, slots=True)
class _Failure:
    why: str
    lacks: Sequence[str] = ()
    """Tools that it turned out to need."""
    seconds: float = 0


def _is_pure(wheel: File, pins: Pins) -> bool:
    return wheel.filename.endswith("-any.whl")


def _spelled(sdist: Source) -> str:
    file = sdist.file
    return f"{file.name} {f'({file.filename})' if file.origin else file.version}"


class Builder:
    """Built wheels are cached by everything that shaped them. Safe to share between threads."""

    def __init__(self, resolver: Resolver, uv: Uv, rules: BuildRules, progress: Progress) -> None:
        self._resolver, self._uv, self._rules, self._progress = resolver, uv, rules, progress
        self._catalog, self._index = resolver.catalog, resolver.catalog.index
        self._environments: Memo[Environment] = Memo()
        self._toolchains: Memo[Toolchain] = Memo()
        self._trees: dict[tuple[str, Version], tuple[SourceTree, Build]] = {}
        self._said: set[str] = set()
        self._failures: dict[str, _Failure | None] = {}

    def environment(self, pins: Pins, fits: Fits = _is_pure, tools: bool = False) -> Environment:
        """Raises `Uninstallable` where a wheel is missing, or doesn't build.

        The user's `no-binary` doesn't reach the `tools` of a build, which would have no end.
        """
        catalog, named = self._catalog, self._index.sources.build

        def make() -> Environment:
            compiled = sorted(self._trees.keys() & pins.items())
            builds = {name: self._refitted(name, pins) for name, _ in compiled}
            for name in sorted(pins.keys() if catalog.builds_missing else named & pins.keys()):
                release = catalog.release(name, pins[name], pins)
                if not (release and release.sdist and catalog.may_build(release)):
                    continue
                wheel = release.wheel
                if not (wheel and (fits(wheel, pins) if name in named else tools)):
                    builds[name] = self._build(release.sdist, pins, fits)
            files = each(
                lambda n: builds[n].wheel if n in builds else self._published(n, pins, tools),
                sorted(pins),
            )
            return Environment(tuple(files), self._index.sources.under(pins), (*builds.values(),))

        return self._environments.get((freeze(pins), fits, tools), make)

    def from_tree(self, tree: SourceTree, pins: Pins, env: Mapping[str, str] = {}) -> Build:
        """Against those of `pins` that it is compiled with. Raises `Uninstallable`."""
        tools = self._toolchain(tree)
        build = self._made_with(tree, replace(tools, env={**tools.env, **env}), pins, _is_pure)
        return replace(build, wheel=replace(build.wheel, origin=tree.file.origin))

    def stands_for(self, tree: SourceTree, build: Build) -> None:
        """Its wheel is now a pin. A compiled one is built again where a trial's anchors differ."""
        if not _is_pure(build.wheel, {}):
            self._trees[build.wheel.name, build.wheel.version] = tree, build

    def _refitted(self, name: str, pins: Pins) -> Build:
        tree, first = self._trees[name, pins[name]]
        anchors = self._anchors(tree, pins)
        if anchors.items() <= {**first.tools, **first.against}.items():
            tools = {n: version for n, version in first.tools.items() if pins.get(n) != version}
            return replace(first, against=anchors, tools=tools)
        try:
            build = self.from_tree(tree, pins)
        except Uninstallable as why:
            raise Uninstallable(f"{name} doesn't build against {spell(anchors)}: {why}") from None
        return replace(build, wheel=replace(build.wheel, version=pins[name]))

    def build_missing(self, pins: Pins) -> bool:
        """Build those of `pins` that have no wheel. Returns whether `pins` must be chosen again,
        because one doesn't build, or requires other things than its sdist suggested."""
        catalog = self._catalog

        def build(name: str) -> bool:
            pin = name, pins[name]
            release = catalog.release(*pin)
            if not (release and release.sdist and catalog.may_build(release)):
                return False
            likely = set(catalog.requirements(*pin))
            try:
                catalog.built[pin] = self._made(release.sdist, pins, _is_pure).wheel
            except Uninstallable as why:
                catalog.unbuildable[pin] = str(why)
                self._progress.say(f"{name} {pins[name]} doesn't build: {why}")
                return True
            return set(catalog.requirements(*pin)) != likely

        names = without_wheel(catalog, pins).keys() - self._index.sources.build
        return any([build(name) for name in sorted(names)])  # noqa: C419

    def _published(self, name: str, pins: Pins, tool: bool) -> File:
        if (wheel := self._catalog.wheel(name, pins[name], pins)) is None:
            raise Uninstallable(f"{name} {pins[name]} has no wheel for the target")
        # A file or a build that was asked for by name is the user's choice over their settings.
        if not (wheel.direct or wheel.version.local or name in self._catalog.base.pins):
            self._refuse_unsupported(name, tool)
        if why := self._catalog.blocked.get((name, wheel.version)):
            raise Uninstallable(why)
        try:
            return replace(wheel, sha256=self._index.digest(wheel))
        except Blocked as error:
            raise Uninstallable(error.cause) from None

    def _refuse_unsupported(self, name: str, tool: bool) -> None:
        sources = self._index.sources
        for package, setting in sources.rules.unsupported:
            if package not in (name, "*") or name in sources.build:
                continue
            if name in self._catalog.from_source:  # One end has it from there, and one doesn't.
                continue
            if setting == "no-binary" and self._catalog.builds_missing:
                if not tool:
                    raise Uninstallable(f"{name} is under your no-binary, and has no sdist")
            else:
                build = "Add --build-missing to build it. " * (setting == "no-binary")
                raise BadInput(
                    f"Your uv would install other files for {name} than knowngood can try, "
                    f"because of its setting {setting}.",
                    f"{build}{'Or name' if build else 'Name'} what it would take with --index, "
                    "--find-links, --with or --build, "
                    "and run without that setting (UV_NO_CONFIG=1 ignores uv's files).",
                )

    def _build(self, file: File, pins: Pins, fits: Fits) -> Build:
        try:
            build = self._made(file, pins, fits)
            self._verify(build.wheel, pins)
        except Uninstallable as why:
            raise Uninstallable(f"{file.name} {file.version} doesn't build: {why}") from None
        return build

    def _made(self, file: File, pins: Pins, fits: Fits) -> Build:
        sdist = self._catalog.sdists.get(file)
        build = self._made_with(sdist, self._toolchain(sdist), pins, fits)
        if build.wheel.version != file.version:
            raise Uninstallable(f"it comes out as {build.wheel.filename}")
        return build

    def _made_with(self, sdist: Source, tools: Toolchain, pins: Pins, fits: Fits) -> Build:
        anchors = self._anchors(sdist, pins)
        # These two are shaped by no pin, so they are found without resolving their tools.
        pure = f"built {digest(sdist.file.sha256, tools.env, self._index.target.minor_python)}"
        alone = f"{pure} {digest(tools.compilers, self._uv.python.build)}"
        if made := self._kept(pure) or (None if anchors else self._kept(alone)):
            wheel, inside = made
        else:
            wheel, inside = self._with_fitting_tools(sdist, tools, anchors, pins, fits)
            if _is_pure(wheel, pins) or not anchors:
                key = pure if _is_pure(wheel, pins) else alone
                self._index.store.write(key, [wheel.url, as_text(inside)])
        extra = {name: version for name, version in inside.items() if pins.get(name) != version}
        against = {} if _is_pure(wheel, pins) else anchors
        return Build(wheel, sdist.file, against, extra, tools.env, tools.compilers, sdist.cuda)

    def _kept(self, key: str) -> tuple[File, Pins] | None:
        if kept := self._index.store.read(key):
            with contextlib.suppress(BadInput):  # The wheel has been pruned.
                return self._index.file_at(kept[0]), {n: Version(v) for n, v in kept[1].items()}
        return None

    def _with_fitting_tools(
        self, sdist: Source, tools: Toolchain, anchors: Pins, pins: Pins, fits: Fits
    ) -> tuple[File, Pins]:
        """The wheel, and the environment that built it."""
        wheels = [self._catalog.wheel(name, version, pins) for name, version in anchors.items()]
        times = [file.uploaded for file in (sdist.file, *wheels) if file and file.uploaded]
        failures, conflict, added = list[_Failure](), "", list[str]()
        for day in tool_days(max(times, default=None), self._index.target.python):
            try:
                for _ in range(_MOST_ADDITIONS):
                    needed = self._build_requirements(sdist, anchors, pins, day, added)
                    others = {n: v for n, v in needed.items() if n != sdist.file.name}
                    inside = self.environment(others, fits, tools=True)
                    made = self._cached_wheel(sdist, inside, tools, anchors, asked=bool(added))
                    if isinstance(made, File):
                        return made, inside
                    failure = made
                    if set(failure.lacks) <= set(added):
                        break
                    added += failure.lacks
                failures.append(failure)
                if failure.seconds > _WORTH_A_RETRY:
                    break
            except NoSolution as why:
                conflict = str(why)
        raise Uninstallable(failures[0].why if failures else conflict)

    def _toolchain(self, sdist: Source) -> Toolchain:
        name, gpus, rules = sdist.file.name, self._index.target.gpus, self._rules
        what = _spelled(sdist)
        try:
            tools = self._toolchains.get(
                sdist.cuda, lambda: find_toolchain(what, sdist.cuda, gpus, rules.gpu_variables)
            )
        except BadInput as error:
            if name in self._index.sources.build:
                raise
            raise Uninstallable(str(error)) from None
        return replace(tools, env={**tools.env, **rules.env.get(name, {}), **rules.given})

    def _anchors(self, sdist: Source, pins: Pins) -> Pins:
        """What it may be compiled against, whichever versions its build requirements name."""
        catalog, own = self._catalog, sdist.file.name
        tools = {str(canonicalize_name(tool.name)) for tool in sdist.tools}
        used = {r.name for r in self._declared(sdist)}
        if isinstance(sdist, SourceTree):  # Nothing says what it uses, so any of its tools may be.
            used = tools | (self._rules.linked if sdist.cuda else set())
        always = {*self._rules.linked, *(catalog.asked if own in self._index.sources.build else ())}

        def compiled(name: str) -> bool:
            wheel = catalog.wheel(name, pins[name], pins)
            return not (wheel and _is_pure(wheel, pins))

        return {
            name: version
            for name, version in pins.items()
            if name != own
            and name in tools | used
            and (name in always or (name in tools & used and compiled(name)))
        }

    def _build_requirements(
        self,
        sdist: Source,
        anchors: Pins,
        pins: Pins,
        day: datetime | None,
        added: Sequence[str],
    ) -> Pins:
        wanted = [*(self._catalog.line(name, pins) for name in anchors), *added]
        wanted += [
            str(t) for t in applying(sdist.tools, self._index.target) if t.name not in anchors
        ]
        return self._resolver.resolve_requirements(wanted, anchors, day, tools=True)

    def _cached_wheel(
        self,
        sdist: Source,
        inside: Environment,
        tools: Toolchain,
        anchors: Pins,
        asked: bool,
    ) -> File | _Failure:
        """`asked` says that its backend has already named the tools that it wants."""
        shape = (sdist.file.sha256, [f.sha256 for f in inside.files], tools.compilers, tools.env)
        key = digest(_VERSION, *shape, self._uv.python.build, self._index.target.platform)[:16]
        folder = self._uv.cache.root / "builds" / key
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not any(folder.glob("*.whl")) and key not in self._failures:
                what = _spelled(sdist)
                against = f" against {spell(anchors)}" if anchors else ""
                if (line := f"Building {what} from source{against}.") not in self._said:
                    self._said.add(line)
                    self._progress.say(f"{line} The wheel is kept.")
                self._progress.step(f"Building {what}")
                self._failures[key] = self._compile(sdist, inside, tools, folder, asked)
        return self._failures.get(key) or self._index.file_at(str(next(folder.glob("*.whl"))))

    def _compile(
        self,
        sdist: Source,
        inside: Environment,
        tools: Toolchain,
        folder: Path,
        asked: bool,
    ) -> _Failure | None:
        """None once the wheel is in `folder`."""
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as made:
            scratch, venv = Path(made), Path(made, "env")
            self._uv.install(venv, inside.files, inside.sources)
            source, python = sdist.unpack(scratch / "source"), venv / "bin/python"
            env = tools.variables(venv, scratch)
            more = [] if asked else asked_by_backend(sdist, source, python, env)
            if lacks := self._unmet(map(Requirement, more), inside):
                return _Failure(f"its build needs {lacks[0]}", [str(r) for r in lacks])
            ended = self._uv.build(source, python, scratch / "out", env)
            output = redact(ended.output.replace(made, "<build>"))
            write_whole(log := folder / "build.log", output)
            if ended.status == 0:
                wheel = next((scratch / "out").glob("*.whl"))
                wheel.replace(folder / wheel.name)
                return None
        if ended.status < 0 or NO_ROOM.search(output) or _KILLED.search(output):
            raise ToolError(
                f"The build of {sdist.file.name} ran out of memory or disk; its log is {log}.",
                "Set MAX_JOBS=1, or free some disk, then run again to resume.",
            )
        first = _ERROR_LINE.search(output)
        said = first[0].strip()[-300:] if first else f"status {ended.status}"
        own = self._declared(sdist)
        return _Failure(
            f"{said} (see {log.relative_to(self._uv.cache.root)} in the cache)",
            undeclared(output, self._rules.undeclared, own),
            ended.seconds,
        )

    def _declared(self, sdist: Source) -> Sequence[Requirement]:
        file = sdist.file
        return () if file.origin else self._catalog.requirements(file.name, file.version)

    def _unmet(self, requirements: Iterable[Requirement], pins: Pins) -> list[Requirement]:
        return [
            r
            for r in applying(requirements, self._index.target)
            if not (r.name in pins and r.specifier.contains(pins[r.name], prereleases=True))
        ]

    def _verify(self, wheel: File, pins: Pins) -> None:
        """A build works out its own requirements, which may not be the listed ones."""
        overridden = {canonicalize_name(r.name) for r in self._index.sources.overrides}
        stated = {r.name for r in self._catalog.requirements(wheel.name, wheel.version)}
        for r in self._unmet(self._index.metadata(wheel).requires, pins):
            # A search may break a requirement on purpose, and a list may as its author did.
            known = wheel.name not in self._index.sources.build and r.name in stated
            if not known and r.name not in overridden:
                raise Uninstallable(f"once built it requires {r}; add that with --with")
