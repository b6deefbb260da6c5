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
from typing import Any, NamedTuple, TypeVar

from _rig import deployment, engine, marks, servers, settings, swallowed, tiny
from _rig.children import Child
from _rig.connector import Connector, chosen
from _rig.setups import Setup
from _rig.upstream import lmcache_api, lmcache_copy
from _rig.verdict import Fail, Unjudged, describe

T = TypeVar("T")
_PEERS = re.compile(
    r"enable_(p2p|pd|nixl\w*|controller)|remote_serde|\w*storage_plugins|external_backends"
)
_CPU_ONLY = re.compile(r"platform\.(devices\.)?cpu|CpuShm|StandIn|\b_rig\b")
"""In a logged error: a part of a message that is sent only in place of a GPU's."""


class Profile(NamedTuple):
    """The deployment, as one side's vLLM and LMCache read it."""

    connector: str
    model: str
    server_chunk: int
    remote: str | None
    """The kind of store that in-process connectors share, such as `lm` or `redis`."""
    not_run: tuple[str, ...]
    """Settings by which they would talk to each other in ways that the probe leaves out."""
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
    blocks: Sequence[Sequence[int]]
    samples: object
    imitated: bool = False
    """The probe's imitation of a copy kernel wrote it."""


class Aside(NamedTuple):
    """What happened on one side, in an engine or a server, since it was last asked."""

    error: str
    """The first that LMCache logged."""
    excuse: str
    """Why such an error may be the fault of a stand-in."""
    imitated: bool


def prepare() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the two sides may need different GPU drivers
    engine.prepare()
    if chosen() == lmcache_api.MULTI_PROCESS:
        lmcache_api.preload_server()
    _keep_errors()


def profile() -> Profile:
    connector, current = chosen(), deployment.current()
    remote = None if current.given else "lm"
    if "remote_url" in settings.left_out:
        scheme = re.match(r"(\w+)://", str(settings.left_out["remote_url"]))
        remote = scheme[1] if scheme else "remote"
    not_run = list(filter(_PEERS.fullmatch, settings.left_out))
    if "secondary_tiers" in str(current.transfer):  # OffloadingConnector's stores beyond memory
        not_run.append("secondary_tiers")
    return Profile(
        connector,
        current.arguments.get("model") or tiny.shared(),
        Setup(connector).server_chunk(),
        remote,
        tuple(not_run),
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


def store(cache: Cache, seconds: float, seed: str) -> Stored:
    """The engine also hits it, which shows that the cache holds it."""
    return _in_engine(partial(_store, seed, cache.folder), cache, seconds)


def load(cache: Cache, seconds: float, seed: str, stored: Stored) -> None:
    """Returns only if all of it hits, and every value is right."""
    _in_engine(partial(_load, seed, stored), cache, seconds)


def _store(seed: str, folder: str | None, running: engine.Engine) -> Stored:
    prompt, hit = running.prompt_to_hit(seed)
    cold = engine.store_and_hit(running, prompt, hit)
    if folder:
        _wait_for_files(folder)
    return Stored(prompt, hit, cold.blocks, running.samples())


def _load(seed: str, stored: Stored, running: engine.Engine) -> None:
    running.strict = False
    # Another request takes the first blocks, which the writer's prompt had.
    other = running.add(marks.tokens(seed, len(stored.prompt)), 40)
    first = running.ask(stored.prompt)
    again = running.ask(stored.prompt)  # After a miss, this may hit what the engine itself stored.
    hit, wrong = first.hit or 0, any(job.wrong for job in (other, first, again))
    if (hit or wrong) and running.samples() != stored.samples:
        raise Unjudged("it hits, but the probe can't compare the two sides' layouts")
    if wrong:
        raise engine.WrongKV("it hits, and attention would read other values than were stored")
    if any(job.error for job in (other, first, again)):
        raise Fail("a request ends with an error")
    if hit < stored.hit:
        raise engine.Miss(f"{hit} of {stored.hit} stored tokens hit")
    if all(job.blocks == stored.blocks for job in (first, again) if job.hit):
        raise Unjudged("the probe couldn't make vLLM load into other blocks")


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


def _in_engine(work: Callable[[engine.Engine], T], cache: Cache, seconds: float) -> T:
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


def _start_engine(work: Callable[[engine.Engine], T], cache: Cache) -> T:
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


def aside() -> Aside:
    errors, excuses = _take(_errors()), _take(swallowed.excuses())
    excuses += [f"a stand-in doesn't fit ({e})" for e in errors if _CPU_ONLY.search(e)]
    imitated = lmcache_copy.sign_of_use().exists()
    lmcache_copy.sign_of_use().unlink(missing_ok=True)
    return Aside(errors[0] if errors else "", excuses[0] if excuses else "", imitated)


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
