"""Run a subprocess so that neither it nor its children outlive the call."""

import contextlib
import os
import secrets
import select
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_HEAD, _TAIL = 64 << 10, 192 << 10
_MARK = "KNOWNGOOD_PROCESS"
_POLL_SECONDS = 0.05
_RESERVE = 0.04
"""The share of the host's memory that a probe must leave free."""
_REAPER = """
read group; read _
kill -s KILL -- "-$group"
for file in $(grep -ls "$1" /proc/[0-9]*/environ); do
    file=${file#/proc/}; kill -s KILL "${file%/environ}"
done
"""
"""Its input ends only if we are killed outright. It then ends the command's group and daemons."""


class Cancelled(BaseException):
    """The command was ended because its answer is no longer wanted."""


class ChildEvent(threading.Event):
    """Cancels one task. `is_set` is also true once `parent` has cancelled the whole run."""

    def __init__(self, parent: threading.Event) -> None:
        super().__init__()
        self._parent = parent

    def is_set(self) -> bool:
        return super().is_set() or self._parent.is_set()


@dataclass(frozen=True, slots=True)
class Ended:
    status: int
    """The exit status, or minus the signal."""
    output: str
    """Both streams. The middle of a flood is left out."""
    seconds: float
    timed_out: bool = False


def run(
    command: Sequence[str | Path],
    env: Mapping[str, str],
    folder: Path | None = None,
    timeout: float = float("inf"),
    cancel: threading.Event | None = None,
) -> Ended:
    mark, output, started = secrets.token_hex(8), _Output(), time.monotonic()
    timed_out, memory_checked = False, started
    with _session(command, {**env, _MARK: mark}, folder) as child:
        assert child.stdout
        pipe: int | None = child.stdout.fileno()
        while child.poll() is None:
            if cancel and cancel.is_set():
                raise Cancelled
            now = time.monotonic()
            if timed_out := now - started > timeout:
                break
            if now - memory_checked > 0.25:
                memory_checked = now
                if _exhausts_memory(child.pid):
                    break
            if pipe is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_SECONDS)
            elif output.read(pipe, _POLL_SECONDS) == b"":
                pipe = None
        seconds = time.monotonic() - started
        _kill(child, mark)
        for _ in range(64):  # bounded, since a writer may be out of our reach
            if pipe is None or not output.read(pipe, 0):
                break
    return Ended(child.returncode, output.text(), seconds, timed_out)


@contextlib.contextmanager
def _session(
    command: Sequence[str | Path], env: Mapping[str, str], folder: Path | None
) -> Iterator["subprocess.Popen[bytes]"]:
    reaper = subprocess.Popen(
        ["/bin/sh", "-c", _REAPER, "reaper", f"{_MARK}={env[_MARK]}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    with reaper:
        assert reaper.stdin
        with subprocess.Popen(
            command,
            env=env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as child:
            try:
                reaper.stdin.write(b"%d\n" % child.pid)
                yield child
            except BaseException:
                _kill(child, env[_MARK])
                raise
            finally:
                reaper.kill()


def _kill(child: "subprocess.Popen[bytes]", mark: str) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    # A daemon leaves the group, but it keeps its variables.
    marked = f"{_MARK}={mark}".encode()
    for pid in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb", 0) as variables:
            if marked in variables.read():
                os.kill(int(pid), signal.SIGKILL)


class BackgroundRemover:
    """Deletes folders in the background: an environment can have a hundred thousand files."""

    def __init__(self) -> None:
        self._working: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()

    def remove(self, folder: Path) -> None:
        with self._lock:
            self._working = [child for child in self._working if child.poll() is None]
            command = ["/bin/rm", "-rf", str(folder.absolute())]
            self._working.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))

    def wait(self) -> None:
        with self._lock:
            while self._working:
                self._working.pop().wait()


def _exhausts_memory(pid: int) -> bool:
    memory = psutil.virtual_memory()
    if memory.available > memory.total * _RESERVE:
        return False
    used = 0
    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(pid)
        for member in (leader, *leader.children(recursive=True)):
            used += member.memory_info().rss
    return used > memory.total / 4


class _Output:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def read(self, pipe: int, wait: float) -> bytes | None:
        """None if nothing came in time; empty at the end."""
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        if not poll.poll(wait * 1000):
            return None
        self._kept += (chunk := os.read(pipe, 1 << 16))
        if (excess := len(self._kept) - _HEAD - _TAIL) > 0:
            del self._kept[_HEAD : _HEAD + excess]
            self._dropped += excess
        return chunk

    def text(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[:_HEAD] + gap + self._kept[_HEAD:]).decode(errors="replace")
