"""uv, with nothing of the user's settings but what we hand it."""

import contextlib
import os
import re
import tempfile
import threading
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomli_w
from packaging.utils import parse_wheel_filename
from uv import find_uv_bin

from knowngood.host import process
from knowngood.host.cache import Cache
from knowngood.host.platforms import host_platform
from knowngood.host.pythons import Python
from knowngood.host.uv_config import uv_config
from knowngood.index.pages import page_of
from knowngood.index.web import ca_bundle
from knowngood.model.errors import FREE_DISK, ToolError
from knowngood.model.pins import File, Release
from knowngood.model.redact import redact
from knowngood.model.sources import Sources

_HARMLESS = re.compile(
    r"UV_(HTTP_\w+|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|KEYRING_PROVIDER|CONCURRENT_\w+"
    r"|CREDENTIALS_DIR)"
)
"""These change how uv reaches a source, and never what it chooses."""
_UNREACHABLE = re.compile(r"could not be queried|401 Unauth|403 Forb|network was disabled")
_BROKEN_WHEEL = re.compile(
    r"wheel is invalid|invalid package format|Failed to install|Failed to parse metadata"
    r"|metadata (name|version)|Failed to read from the distribution cache|Failed to deserialize",
    re.IGNORECASE,
)
_BLOCKED = re.compile(r"client error \((?:403|404|410|451) [^)]*\) for url \(\S+/(\S+?\.whl)\b")
NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|File too large")


class NoSolution(Exception):
    """The requirements conflict. The message is uv's explanation."""


class Uninstallable(Exception):
    """A wheel can't be installed: it is malformed, or its source refuses to serve it."""


class BlockedWheel(ToolError):
    """uv couldn't resolve, because a source refused a wheel that it lists."""

    def __init__(self, filename: str, error: ToolError) -> None:
        super().__init__(error.cause, error.next_step)
        self.name, self.version, _, _ = parse_wheel_filename(filename)


class Uv:
    def __init__(
        self, cache: Cache, python: Python, platform: str, cancel: threading.Event | None = None
    ) -> None:
        """Once `cancel` is set, its commands raise `Cancelled`. Only `evict` still runs."""
        self.cache, self.python, self._cancel = cache, python, cancel
        self._python = ["--python", str(python.path)]
        self._cached: set[str] = set()
        self._platform = (
            [] if platform == host_platform() else ["--python-platform", _uv_platform(platform)]
        )

    def resolve(
        self,
        requirements: Iterable[object],
        sources: Sources,
        constraints: Iterable[object] = (),
        prefer: Iterable[tuple[str, object]] = (),
        ageless: Iterable[str] = (),
        tied: Mapping[str, Sequence[Release]] | None = None,
    ) -> tuple[list[dict[str, Any]], list[str]]:
        """The packages as pylock.toml lists them, and those for which `as_of` had to be waived.

        `as_of` never applies to `ageless`. For `sources.build`, uv sees only the sdists.
        `tied` has the releases of the packages that come from an index of their own.
        """
        with tempfile.TemporaryDirectory(prefix="knowngood-") as scratch:
            lock, undated = Path(scratch, "pylock.toml"), set[str]()
            command = ["pip", "compile", "--only-binary", ":all:", "-o", str(lock), "--no-header"]
            command += [f"--no-binary={name}" for name in sorted(sources.build)]
            command += [*self._python, *self._platform, _list_file(scratch, "in", requirements)]
            command += ["--constraints", _list_file(scratch, "constraints", constraints)]
            command += ["--overrides", _list_file(scratch, "overrides", sources.overrides)]
            if sources.rules.prerelease:
                command.append(f"--prerelease={sources.rules.prerelease}")
            if tied:  # uv can tie only a project's direct dependencies to an index.
                first = _index_of(tied, Path(scratch, "tied"))
                sources = replace(sources, indexes=(first, *sources.indexes))
            preferred = "".join(f'[[packages]]\nname = "{n}"\nversion = "{v}"\n' for n, v in prefer)
            while True:
                lock.write_text(f'lock-version = "1.0"\ncreated-by = "knowngood"\n{preferred}')
                if not preferred:
                    lock.unlink()
                cutoff = _cutoff(sources.as_of, {*undated, *ageless})
                ended = self._run([*command, *cutoff], sources, scratch)
                found = re.findall(r"([\w.]+)-\S+ is missing an upload date", ended.output)
                names = {re.sub(r"[_.]+", "-", name).lower() for name in found}
                if names <= undated:
                    break
                undated |= names
            if ended.status == 0:
                return tomllib.loads(lock.read_text("utf-8")).get("packages", []), sorted(undated)
        if "No solution found" in ended.output and not _UNREACHABLE.search(ended.output):
            why = _message(ended.output.partition("No solution found")[2].partition("\n")[2])
            raise NoSolution(why)
        error = _tool_error("resolve the dependencies", ended)
        blocked = _BLOCKED.search(ended.output)
        raise BlockedWheel(unquote(blocked[1]), error) if blocked else error

    def install(self, folder: Path, files: Sequence[File], sources: Sources) -> None:
        """A new environment that holds exactly `files`."""
        install = self._install_command(folder, files)
        # uv can't tell a miss in its cache from a conflict, so only online failures count.
        ways = [[]] * 2 if self.to_download(files) else [["--offline"], [], []]
        for way in [*ways, ["--refresh"]]:
            ended = self._run(["venv", "--clear", *self._python, str(folder)], sources)
            if ended.status == 0 and files:
                ended = self._run([*install, *way], sources, str(folder.parent))
            if ended.status == 0:
                return
            if _BLOCKED.search(ended.output) and "--refresh" in way:
                raise Uninstallable(_message(ended.output))
            if NO_ROOM.search(ended.output):
                raise _tool_error("install the environment", ended)
            if not way and _BROKEN_WHEEL.search(ended.output):  # unless our copy of it is damaged
                self.evict(f.name for f in files if _names(ended.output, f))
        if _BROKEN_WHEEL.search(ended.output) and "Failed to fetch" not in ended.output:
            raise Uninstallable(_message(ended.output))
        raise _tool_error("install the environment", ended)

    def add(self, folder: Path, files: Sequence[File], sources: Sources) -> bool:
        """To an environment that lacks them. False if that fails: `install` will tell why."""
        if not files:
            return True
        install = self._install_command(folder, files)
        for way in [[]] if self.to_download(files) else [["--offline"], []]:
            ended = self._run([*install, *way], sources, str(folder.parent))
            # Only a miss in the cache is retried: uv takes a half-installed wheel for a whole one.
            if "No solution found" not in ended.output:
                break
        return ended.status == 0

    def _install_command(self, folder: Path, files: Sequence[File]) -> list[str]:
        lines = [f"{f.name} @ {f.url}" if f.direct else f"{f.name}==={f.version}" for f in files]
        hashed = [f"{line} --hash=sha256:{f.sha256}" for line, f in zip(lines, files, strict=True)]
        listed = _list_file(str(folder.parent), "files", hashed)
        install = ["pip", "install", "--python", str(folder), "--no-deps", "--no-build"]
        return [*install, *self._platform, "--requirements", listed]

    def install_script(self, folder: Path, script: Path, sources: Sources) -> None:
        """A new environment that holds what a PEP 723 header asks for."""
        ended = self._run(["venv", "--clear", *self._python, str(folder)], sources)
        if ended.status == 0:
            sync = ["sync", "--active", *self._python, "--script", str(script)]
            ended = self._run(sync, sources, str(script.parent), active=folder)
        if "No solution found" in ended.output and not _UNREACHABLE.search(ended.output):
            raise NoSolution(_message(ended.output))
        if ended.status:
            raise _tool_error("install a repro's packages", ended)

    def install_editable(
        self, folder: Path, project: Path, sources: Sources, tools: Iterable[str] = ()
    ) -> None:
        """A new environment that holds only `project`. `tools` limits what its build may use."""
        ended = self._run(["venv", "--clear", *self._python, str(folder)], sources)
        if ended.status:
            raise _tool_error("make an environment", ended)
        install = ["pip", "install", "--python", str(folder), "--no-deps", "--no-sources"]
        install += ["--editable", str(project), "--build-constraints"]
        ended = self._run([*install, _list_file(str(folder.parent), "tools", tools)], sources)
        if ended.status and (NO_ROOM.search(ended.output) or "Failed to fetch" in ended.output):
            raise _tool_error(f"build {project.name}", ended)
        if ended.status:
            raised = re.findall(r"(?m)^\s*((?:[\w.]*(?:Error|Exception)|error): .*)", ended.output)
            from_backend = raised and "[stderr]" in ended.output
            raise Uninstallable(_message(raised[-1] if from_backend else ended.output))

    def build(
        self, source: Path, python: Path, into: Path, env: Mapping[str, str]
    ) -> process.Ended:
        """A wheel of an unpacked sdist, with only what `python` has, and only `env`."""
        command = [
            find_uv_bin(),
            "build",
            "--no-config",
            "--no-cache",
            "--offline",
            "--color=never",
        ]
        command += ["--wheel", "--no-build-isolation", "--python", str(python), "-o", str(into)]
        return process.run(command, env, source, cancel=self._cancel)

    def to_download(self, files: Sequence[File]) -> list[File]:
        """An estimate, from the layout of uv's cache."""
        unseen = [f for f in files if not (f.url.startswith("file:") or f.url in self._cached)]
        patterns = ("wheels-v*/pypi", "wheels-v*/index/*", "wheels-v*/url/*") if unseen else ()
        buckets = [bucket for pattern in patterns for bucket in self.cache.uv.glob(pattern)]

        def holds(folder: str, file: File) -> bool:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                return any(e.name.startswith(f"{file.version}-") and e.is_dir() for e in entries)
            return False

        found = (f for f in unseen if any(holds(f"{bucket}/{f.name}", f) for bucket in buckets))
        self._cached.update(file.url for file in found)
        return [file for file in unseen if file.url not in self._cached]

    def evict(self, names: Iterable[str]) -> None:
        if chosen := sorted(names):
            # A `uv run` that started us holds its lock on a shared cache until we end.
            force = [] if self.cache.uv == self.cache.private_uv else ["--force"]
            ended = self._run(["cache", "clean", *force, *chosen], Sources())
            self._cached.clear()
            if ended.status:
                raise _tool_error(f"remove {', '.join(chosen)} from its cache", ended)

    def _run(
        self, arguments: list[str], sources: Sources, folder: str = "/", active: Path | None = None
    ) -> process.Ended:
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("UV_", "VIRTUAL_ENV", "CONDA_", "PYTHON"))
            or _HARMLESS.fullmatch(name)
        }
        if (bundle := ca_bundle()) and os.path.isfile(bundle):
            env.setdefault("SSL_CERT_FILE", bundle)
        env |= {"UV_CACHE_DIR": str(self.cache.uv), "UV_PYTHON_DOWNLOADS": "never"}
        env |= {"VIRTUAL_ENV": str(active)} if active else {}
        plain = ["--no-progress", "--color", "never"]
        env["UV_NO_WRAP"] = "1"
        # Damaged files must leave the cache even while a cancelled run cleans up.
        cancel = None if arguments[0] == "cache" else self._cancel
        settings, logins = uv_config(sources)
        with tempfile.TemporaryFile() as file:  # Without a name, it can't outlive a killed run.
            tomli_w.dump(settings, file)
            file.flush()
            config = f"/proc/{os.readlink('/proc/self')}/fd/{file.fileno()}"
            command = [find_uv_bin(), "--config-file", config, *plain, *arguments]
            return process.run(command, env | logins, Path(folder), cancel=cancel)


def _uv_platform(platform: str) -> str:
    """uv names only some glibcs. The nearest older one takes no wheel that the target refuses."""
    cpu, _, glibc = platform.rpartition("-manylinux_2_")
    older = [minor for minor in (17, 28, *range(31, 41)) if minor <= int(glibc)]
    return f"{cpu}-manylinux_2_{max(older, default=17)}"


def _names(output: str, file: File) -> bool:
    return file.filename in output or f"{file.name}=={file.version}" in output


def _index_of(releases: Mapping[str, Sequence[Release]], folder: Path) -> str:
    """An index on disk whose pages link to these releases' files."""
    for name, listed in releases.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "index.html").write_text(page_of(listed), "utf-8")
    return str(folder)


def _list_file(folder: str, name: str, lines: Iterable[object]) -> str:
    path = Path(folder, f"{name}.txt")
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(path)


def _cutoff(moment: datetime | None, undated: set[str]) -> list[str]:
    if moment is None:
        return []
    waived = [f"--exclude-newer-package={name}=false" for name in sorted(undated)]
    return [f"--exclude-newer={moment.isoformat()}", *waived]


def _message(output: str) -> str:
    lines = [line.strip(" ×│├╰─▶") for line in output.splitlines()]  # noqa: RUF001
    telling = [
        s for s in lines if not s.startswith(("warning:", "Using ", "Resolved ", "Download"))
    ]
    return redact(" ".join(" ".join(telling).split()).removeprefix("cause: "))[:900]


def _tool_error(task: str, ended: process.Ended) -> ToolError:
    full = NO_ROOM.search(ended.output)
    return ToolError(
        f"uv couldn't {task}: {_message(ended.output).rstrip('.') or f'status {ended.status}'}.",
        FREE_DISK if full else "Check the network and the sources, then run again to resume.",
    )
