"""The files that a repro must include to run a probe somewhere else.

A repro is made to be posted in public. So a command's files are taken only where it declares,
names or imports them, and never if they look like keys or hidden settings.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import EntryPoint
from itertools import pairwise
from pathlib import Path

from knowngood.host.run_folders import is_output, within_output
from knowngood.inputs.probes import local_imports, module_files
from knowngood.model.redact import is_private, is_private_file, redact, redact_excerpt
from knowngood.model.report import PATH_WORD, SCRIPTS, name_in_repro
from knowngood.model.stack import Probe
from knowngood.wheels.outline import imported

MAX_FILES = 50
MAX_BYTES = 256 * 2**10

_LARGEST_SETTINGS = 64 * 2**10
_DEPLOYMENT = "knowngood-deployment.json"
# With no file named, these look for their work in the current folder.
_TEST_RUNNERS = {"pytest", "py.test", "unittest", "make", "tox", "nox"}
_PYTEST_SETTINGS = {
    "pytest.ini": b"",
    "pytest.toml": b"",
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
}


class _NotPortable(Exception):
    """The probe's files are too many, too large, private or unknown."""


def repro_files(
    probe: Probe, env: Mapping[str, str] | None = None, scripts: Sequence[EntryPoint] = ()
) -> Mapping[str, bytes] | None:
    """Contents by relative path, or None if the probe can't be copied elsewhere.

    Modules are also looked for on the `PYTHONPATH` of `env`, and a settings file that one of its
    variables names is taken too. So is each of the project's console `scripts` that is mentioned.
    """
    saved = {_DEPLOYMENT: probe.deployment.public().as_json().encode()} if probe.deployment else {}
    for name, path in _settings_files(probe, env or {}).items():
        text = path.read_text("utf-8-sig", "replace")
        saved[_name_of(name, path, probe)] = redact_excerpt(text).encode()
    if probe.script:
        root = probe.script.parent
        files = (probe.script, *probe.support)
        return {file.relative_to(root).as_posix(): file.read_bytes() for file in files} | saved
    try:
        return saved | _Collector(probe, _import_path(probe, env or {})).gather(scripts)
    except (_NotPortable, OSError):
        return None


def repro_env(probe: Probe, env: Mapping[str, str]) -> dict[str, str]:
    """`env` for another copy of the probe's folder: `PYTHONPATH` keeps what lies inside it."""
    carried = {n: _name_of(n, path, probe) for n, path in _settings_files(probe, env).items()}
    env = probe.variables(env) | carried
    if probe.deployment:
        env |= {name: redact(v) for name, v in env.items() if v in probe.deployment.files}
        env["KNOWNGOOD_DEPLOYMENT"] = _DEPLOYMENT
    top = Path(os.path.abspath(probe.folder))
    inside = [str(f.relative_to(top)) for f in _import_path(probe, env) if f.is_relative_to(top)]
    rest = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    return rest | ({"PYTHONPATH": os.pathsep.join(inside)} if inside else {})


def settings_file(name: str, value: str) -> Path | None:
    """The file that a variable names, if it is a short text and nothing says that it is secret."""
    if not (os.path.isabs(value) and os.path.isfile(value) and os.access(value, os.R_OK)):
        return None
    path = Path(value)
    if is_private(name, path.name) or is_private_file(path.name):
        return None
    small = path.stat().st_size <= _LARGEST_SETTINGS
    return path if small and b"\0" not in path.read_bytes() else None


def _settings_files(probe: Probe, env: Mapping[str, str]) -> dict[str, Path]:
    """By variable. A deployment carries its own files."""
    held = probe.deployment.files if probe.deployment else {}
    found = {n: settings_file(n, v) for n, v in probe.variables(env).items() if v not in held}
    return {name: path for name, path in found.items() if path}


def _name_of(variable: str, path: Path, probe: Probe) -> str:
    """Two files from elsewhere may have one name, so each goes in a folder of its variable's."""
    inside = probe.command and path.is_relative_to(os.path.abspath(probe.folder))
    return name_in_repro(path, probe.folder) if inside else f"{variable.lower()}/{path.name}"


def _import_path(probe: Probe, env: Mapping[str, str]) -> list[Path]:
    entries = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    return [Path(os.path.abspath(probe.folder / entry)) for entry in entries]


class _Collector:
    def __init__(self, probe: Probe, import_path: Sequence[Path]) -> None:
        self.probe, self.import_path = probe, import_path
        self.folder = Path(os.path.abspath(probe.folder))
        self.words = {word for part in probe.command for word in PATH_WORD.findall(part)}
        self.paths: dict[str, Path] = {}
        self.size = 0

    def gather(self, scripts: Sequence[EntryPoint]) -> dict[str, bytes]:
        for pattern in self.probe.inputs or ():
            for match in sorted(glob.iglob(pattern, root_dir=self.folder, recursive=True)):
                if "__pycache__" not in match and not within_output(self._at(match), self.folder):
                    self._take(self._at(match))
        for path in self._named(self.probe.command):
            self._take(path)
        if not self.paths and self.words & _TEST_RUNNERS:
            raise _NotPortable
        if self.words & {"pytest", "py.test"}:
            self._pytest_files()
        used = [script for script in scripts if self._mentions(script.name)]
        self._from_import_path([script.module for script in used])
        started = {f"{SCRIPTS}/{script.name}": _starter(script) for script in used}
        return {name: path.read_bytes() for name, path in self.paths.items()} | started

    def _mentions(self, program: str) -> bool:
        """In Python, only as the start of a string: a script often has its package's name."""
        name = re.escape(program.encode())
        return program in self.words or any(
            re.search(
                rb"""["']%s["' ]""" % name if path.suffix == ".py" else rb"\b%s\b" % name,
                path.read_bytes(),
            )
            for path in self.paths.values()
            if path.name not in _PYTEST_SETTINGS
        )

    def _from_import_path(self, modules: Sequence[str]) -> None:
        if not self.import_path:
            return
        command = self.probe.command
        wanted = [p for file in self.paths.values() for p in _imports(file)]
        wanted += [tuple(module.split(".")) for module in modules]
        for before, argument in pairwise(command):
            wanted += [(*argument.split("."), "__main__")] if before == "-m" else []
            wanted += imported(argument) if before == "-c" else []
        for parts in wanted:
            for base in self.import_path:
                for file in module_files(base, parts):
                    if not base.is_relative_to(self.folder):
                        raise _NotPortable
                    if self._add(file, self.folder):
                        wanted += _imports(file, file.relative_to(base).parts[:-1])

    def _at(self, text: str) -> Path:
        return Path(os.path.normpath(self.folder / text))

    def _named(self, command: Sequence[str]) -> Iterator[Path]:
        for before, argument in zip(("", *command), command, strict=False):
            path = self._at(argument)
            if before == "-m":
                yield from module_files(self.folder, (*argument.split("."), "__main__"))
            elif before == "-c":
                for parts in imported(argument):
                    yield from module_files(self.folder, parts)
            if not before:
                # A program is the user's own only if it is given as a path, and isn't the system's.
                if "/" in argument and os.path.isfile(path) and self._is_own(path):
                    yield path
            elif argument and os.path.exists(path):
                if before != "-m" and (path.is_file() or (path.is_dir() and self._is_tree(path))):
                    yield path
            else:
                paths = (self._at(word) for word in PATH_WORD.findall(argument))
                yield from (p for p in paths if os.path.isfile(p) and self._is_own(p))

    def _is_own(self, path: Path) -> bool:
        return path.is_relative_to(self.folder) or path.suffix in (".py", ".sh")

    def _is_tree(self, path: Path) -> bool:
        """A folder elsewhere, such as /tmp, is a place to work in unless it holds code."""
        return path.is_relative_to(self.folder) or any(path.glob("*.py"))

    def _take(self, path: Path) -> None:
        root = self.folder if path.is_relative_to(self.folder) else path.parent
        for file in _files_under(path) if path.is_dir() else [path]:
            if self._add(file, root) and file.suffix == ".py":
                self._add_imports(file, root)

    def _add_imports(self, file: Path, root: Path) -> None:
        """A script finds modules beside itself; under `-m` or pytest, in the current folder too."""
        for package in module_files(root, file.relative_to(root).parts[:-1]):
            self._add(package, root)
        for base in dict.fromkeys((file.parent, root)):
            for module in local_imports(file, base):
                self._add(module, root)

    def _add(self, file: Path, root: Path) -> bool:
        """Whether it is new."""
        name = name_in_repro(file, root)
        if self.paths.get(name) == file:
            return False
        self.size += file.stat().st_size
        too_large = self.size > MAX_BYTES or len(self.paths) == MAX_FILES
        if too_large or name in self.paths or is_private_file(file.name) or not file.is_file():
            raise _NotPortable
        self.paths[name] = file
        return True

    def _pytest_files(self) -> None:
        folders = {parent for path in self.paths.values() for parent in path.parents}
        for folder in sorted(folders):
            if folder.is_relative_to(self.folder) and (folder / "conftest.py").is_file():
                self._take(folder / "conftest.py")
        for name, mark in _PYTEST_SETTINGS.items():
            file = self.folder / name
            if file.is_file() and mark in file.read_bytes():
                self._take(file)


def _starter(script: EntryPoint) -> bytes:
    first = script.attr.partition(".")[0]
    lines = "import sys", f"from {script.module} import {first}", f"sys.exit({script.attr}())"
    return "\n".join(("#!/usr/bin/env python", *lines, "")).encode()


def _imports(file: Path, package: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    return list(imported(file.read_bytes(), package)) if file.suffix == ".py" else []


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        ours = {"__pycache__", *(n for n in (*folders, *files) if is_output(Path(parent, n)))}
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in ours)
        names = (name for name in sorted(files) if not name.startswith(".") and name not in ours)
        yield from (Path(parent, name) for name in names)
