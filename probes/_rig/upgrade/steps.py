"""What one side does when it is asked: start a server, store a prompt, or read one back."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from _rig import deployment, engine, marks, servers, settings, swallowed, tiny
from _rig.children import Child
from _rig.connector import Connector, chosen
from _rig.setups import Setup
from _rig.upstream import lmcache_api, lmcache_copy
from _rig.verdict import Fail, Unjudged, describe

_CPU_ONLY = re.compile(r"platform\.(devices\.)?cpu|CpuShm|StandIn|\b_rig\b")
"""In a logged error: a part of a message that is sent only in place of a GPU's."""


class Profile(NamedTuple):
    """The deployment, as one side's vLLM and LMCache read it."""

    connector: str
    model: str
    server_chunk: int
    remote: str | None
    """The kind of store that in-process connectors share, such as `lm` or `redis`."""
    local_disk: bool
    hash_seed: str | None


class Cache(NamedTuple):
    """Where an engine keeps its KV. It gets no other store, so each hit comes from there."""

    model: str
    """The same folder on both sides, since its name is in the keys."""
    server_chunk: int
    port: int | None = None
    folder: str | None = None
    shared_folder: bool = False
    """The folder is a remote `fs://` store, and not a local disk."""


class Stored(NamedTuple):
    prompt: Sequence[int]
    hit: int
    samples: object


class Loaded(NamedTuple):
    hit: int
    wrong: bool
    samples: object


class Logged(NamedTuple):
    """What LMCache logged on one side, in an engine or a server, since it was last asked."""

    error: str
    excuse: str
    """Why such an error may be the fault of a stand-in."""


def prepare() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the two sides may need different drivers
    engine.prepare()
    _keep_errors()


def profile() -> Profile:
    connector, current = chosen(), deployment.current()
    remote: str | None = None if current.given else "lm"
    if settings.shares_store():
        scheme = re.match(r"(\w+)://", str(settings.left_out.get("remote_url")))
        remote = scheme[1] if scheme else "shared"
    return Profile(
        connector,
        current.arguments.get("model") or tiny.shared(),
        Setup(connector).server_chunk(),
        remote,
        not current.given or settings.is_on("local_disk"),
        os.environ.get("PYTHONHASHSEED"),
    )


def start_server(cache: Cache) -> int:
    if chosen() == lmcache_api.IN_PROCESS:
        return servers.start_remote()
    return servers.start_multi_process(settings.MOST_GB, cache.server_chunk, cache.folder)


def server_ended(port: int) -> bool:
    return servers.by_port[port].ended()


def stop_server(port: int) -> None:
    servers.by_port[port].stop()


def imitated_kernel() -> bool:
    return lmcache_copy.sign_of_use().exists()


def store(cache: Cache, seconds: float, seed: str) -> Stored:
    """The engine also hits it, which shows that the cache holds it."""
    return Stored(*_in_engine(partial(_store, seed, cache.folder), cache, seconds))


def load(cache: Cache, seconds: float, stored: Stored) -> Loaded:
    return Loaded(*_in_engine(partial(_load, stored), cache, seconds))


def _store(seed: str, folder: str | None, running: engine.Engine) -> Stored:
    prompt, hit = running.prompt_to_hit(seed)
    engine.store_and_hit(running, prompt, hit)
    if folder:
        _wait_for_files(folder)
    return Stored(prompt, hit, running.samples())


def _load(stored: Stored, running: engine.Engine) -> Loaded:
    running.strict = False
    # The writer's prompt had the first blocks of a new engine. Here another request holds them.
    other = running.add(marks.tokens(f"beside {time.time()}", len(stored.prompt)), 40)
    first = running.ask(stored.prompt)
    again = running.ask(stored.prompt)  # After a miss, this may hit what the engine itself stored.
    jobs = other, first, again
    if any(job.error for job in jobs):
        raise Fail("a request ends with an error")
    return Loaded(first.hit or 0, any(job.wrong for job in jobs), running.samples())


def _wait_for_files(folder: str) -> None:
    """Until they stop changing."""
    sizes: dict[Path, int] = {}
    for pause in (0.5,) * 40:
        time.sleep(pause)
        with contextlib.suppress(FileNotFoundError):  # one was renamed meanwhile
            files = [path for path in Path(folder).rglob("*") if path.is_file()]
            before, sizes = sizes, {path: path.stat().st_size for path in files}
            if sizes and sizes == before:
                return
    raise Unjudged("LMCache wrote nothing to the disk, or never finished")


def _in_engine(work: Callable[[engine.Engine], Any], cache: Cache, seconds: float) -> Any:
    import psutil

    child = Child(partial(_start_engine, work, cache))
    deadline = time.monotonic() + seconds
    while not child.ended():
        if time.monotonic() > deadline:
            with contextlib.suppress(psutil.NoSuchProcess):
                for rank in psutil.Process(child.pid).children(recursive=True):
                    rank.kill()
            child.stop()
            raise engine.Stalled("the engine hangs")
        time.sleep(0.05)
    return child.result()


def _start_engine(work: Callable[[engine.Engine], Any], cache: Cache) -> Any:
    if chosen() == lmcache_api.IN_PROCESS:
        settings.apply({"local_cpu": False, "local_disk": None, **_only_store(cache)})
    lmcache_api.remember_server_chunk(cache.server_chunk)
    arguments = {**deployment.current().arguments, "model": cache.model}
    return work(engine.Engine(Connector.joining(cache.port), **arguments))


def _only_store(cache: Cache) -> dict[str, object]:
    if cache.port:
        return {"remote_url": f"lm://127.0.0.1:{cache.port}"}
    if cache.shared_folder:
        return {"remote_url": f"fs://127.0.0.1:0{cache.folder}/"}
    return {"local_disk": f"file://{cache.folder}/", "max_local_disk_size": 1}


def logged() -> Logged:
    errors, excuses = _take(_errors()), _take(swallowed.excuses())
    excuses += [f"a stand-in doesn't fit ({e})" for e in errors if _CPU_ONLY.search(e)]
    return Logged(errors[0] if errors else "", excuses[0] if excuses else "")


def _take(path: Path) -> list[str]:
    path.touch()
    lines = path.read_text().splitlines()
    path.write_text("")
    return lines


def _errors() -> Path:
    return Path(tempfile.gettempdir(), "errors")


def _keep_errors() -> None:
    """A server that can't read a message only logs that, and its client waits for an answer."""
    make = logging.getLogRecordFactory()

    def make_and_keep(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record, error = make(*arguments, **keywords), sys.exc_info()[1]
        if str(record.name).startswith("lmcache") and record.levelno >= logging.ERROR:
            said = " ".join(record.getMessage().split())[:200]
            with _errors().open("a") as file:
                print(f"{said}: {describe(error)}" if error else said, file=file)
        return record

    logging.setLogRecordFactory(make_and_keep)
