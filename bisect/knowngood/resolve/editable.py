"""The user's own project as an editable wheel: its metadata, its scripts, and a way to its code.

Its build backend runs in a copy. The wheel then points to the real folder, and itself holds the
modules that the build added, such as `_version.py` or an extension.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from knowngood.host.copies import copy_project
from knowngood.host.files import sha256_of
from knowngood.host.projects import PROJECT_FILES
from knowngood.host.uv import NoSolution, Uninstallable, Uv
from knowngood.model.sources import Sources
from knowngood.resolve.sdists import build_system
from knowngood.wheels.record import read_record
from knowngood.wheels.repack import OF_THE_INSTALL, stem, write_wheel

_OLD_SETUPTOOLS = "setuptools<72"
"""Later ones dropped what many a setup.py uses: `test`, dashes in setup.cfg, pkg_resources."""
_FINDER = """\
import os, sys

MODULES = {modules!r}


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MODULES:
            from importlib.util import spec_from_file_location

            file = os.path.join(os.path.dirname(__file__), MODULES[name])
            return spec_from_file_location(name, file)


sys.meta_path.append(Finder)
"""
_Members = dict[str, Path | bytes]


@dataclass(frozen=True, slots=True)
class Editable:
    wheel: Path
    folders: tuple[Path, ...]
    """Those that it puts on the import path."""
    scripts: tuple[EntryPoint, ...]


def build_editable(folder: Path, uv: Uv, sources: Sources) -> Editable:
    """Raises `Uninstallable` where its backend fails."""
    builds = uv.cache.root / "builds"
    builds.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=builds, ignore_cleanup_errors=True) as made:
        mirror, venv = Path(made, "copy"), Path(made, "env")
        copy = copy_project(folder, mirror)
        try:
            _install(uv, venv, copy, sources)
        except Uninstallable as why:
            raise Uninstallable(str(why).replace(str(mirror), "")) from None
        info = next(venv.glob("lib/python*/site-packages/*.dist-info"))
        installed = PathDistribution(info)
        try:
            name = stem(canonicalize_name(installed.name), Version(installed.version))
        except InvalidVersion:
            raise Uninstallable(f"its version, {installed.version}, is not valid") from None
        members = dict(_installed_files(info, venv, mirror))
        members |= _added_modules(copy, folder, re.sub(r"\W", "_", f"_built_{installed.name}"))
        scripts = tuple(installed.entry_points.select(group="console_scripts"))
        tag = re.findall(r"(?m)^Tag: (\S+)", (info / "WHEEL").read_text())[-1]
        packed = write_wheel(Path(made, f"{name}-{tag}.whl"), info.name, members)
        # By its contents, since another run may be installing the last one.
        wheel = builds / sha256_of(packed)[:16] / packed.name
        wheel.parent.mkdir(parents=True, exist_ok=True)
        packed.replace(wheel)
    texts = (v for k, v in members.items() if k.endswith(".pth") and isinstance(v, bytes))
    lines = (os.fsdecode(line) for text in texts for line in text.splitlines())
    folders = tuple(Path(s) for s in lines if os.path.isabs(s) and os.path.isdir(s))
    return Editable(wheel, folders, scripts)


def _install(uv: Uv, venv: Path, copy: Path, sources: Sources) -> None:
    top = {p.name: p.read_bytes() for name in PROJECT_FILES if (p := copy / name).is_file()}
    tools, _ = build_system(top)

    def install(*limits: str) -> None:
        """uv can't be told to build only the project, so its tools are pinned to their wheels."""
        try:
            chosen = uv.resolve(tools, replace(sources, overrides=()), limits)[0] if tools else []
        except NoSolution as why:
            if not sources.build_missing:
                raise Uninstallable(f"its build tools can't be had as wheels: {why}") from None
            chosen = []
        pins = [f"{tool['name']}=={tool['version']}" for tool in chosen]
        uv.install_editable(venv, copy, sources, [*limits, *pins])

    try:
        install()
    except Uninstallable as first:
        if top.keys() <= {"pyproject.toml"}:
            raise
        try:
            install(_OLD_SETUPTOOLS)
        except Uninstallable:
            raise first from None


def _installed_files(info: Path, venv: Path, mirror: Path) -> Iterator[tuple[str, Path | bytes]]:
    """As a wheel holds them, with the copy's paths turned into the real ones."""
    skipped = {f"{info.name}/{name}" for name in (*OF_THE_INSTALL, "uv_build.json")}
    entry_points = PathDistribution(info).entry_points
    generated = {e.name for e in entry_points if e.group in ("console_scripts", "gui_scripts")}
    data = f"{info.name.removesuffix('.dist-info')}.data"
    for row in read_record(info):
        path = Path(os.path.normpath(info.parent / row.path))
        if row.path in skipped or not path.is_file():
            continue
        content = path.read_bytes()
        if b"\0" not in content:
            content = content.replace(os.fsencode(mirror), b"")
        if path.is_relative_to(info.parent):
            yield row.path, content
        elif path.parent != venv / "bin":
            yield f"{data}/data/{path.relative_to(venv)}", content
        elif path.name not in generated:
            # The installer wrote the build's own Python there, in one of two forms.
            shebang = rb"\A(?:#!/bin/sh\n'''exec' .*\n' '''|#!.*/env/bin/python.*)"
            yield f"{data}/scripts/{path.name}", re.sub(shebang, b"#!python", content)


def _added_modules(copy: Path, folder: Path, own: str) -> _Members:
    """They are found last, under the name `own`, so the checkout's own files come first."""
    added: dict[str, Path] = {}
    for parent, folders, names in os.walk(copy):
        if Path(parent) == copy and not (copy / "build/__init__.py").exists():
            folders[:] = [name for name in folders if name != "build"]
        for path in (Path(parent, name) for name in names if name.endswith((".py", ".so"))):
            if not (folder / path.relative_to(copy)).exists():
                added[_module_name(path)] = path
    if not added:
        return {}
    places = {module: f"{own}.d/{module}/{path.name}" for module, path in sorted(added.items())}
    members: _Members = {places[module]: path for module, path in added.items()}
    members[f"{own}.py"] = _FINDER.format(modules=places).encode()
    return members | {f"{own}.pth": f"import {own}\n".encode()}


def _module_name(path: Path) -> str:
    parts = [path.name.partition(".")[0]]
    for parent in path.parents:
        if not (parent / "__init__.py").exists():
            break
        parts.insert(0, parent.name)
    return ".".join(parts)
