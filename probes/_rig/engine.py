"""vLLM's real engine core and scheduler with the real connector in both roles, around marks."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from _rig import children, gpu, marks, report, settings, tiny
from _rig.connector import Connector, chosen
from _rig.upstream import lmcache_api, lmcache_cpu, vllm_engine, vllm_platform, vllm_runner
from _rig.verdict import Fail, Unclear, Unjudged
from _rig.worker import Job, StandInWorker

T = TypeVar("T")
PAUSES = 0, 0.2, 1, 4, 10
"""In seconds, before each try for a hit: a store may still be on its way."""
_PATIENCE = 90
_TAIL = 7 * tiny.BLOCK + 5
"""Ends a prompt within a block, and within a chunk of the usual size."""


def prepare() -> None:
    """The first step of a probe that starts engines."""
    chosen()
    settings.apply()
    if not gpu.choose():
        _load()


@functools.cache
def _load() -> None:
    if not gpu.in_use():
        vllm_platform.stand_in(".".join(vllm_runner.ATTENTION))
    vllm_engine.preload()
    vllm_runner.preload()
    if not gpu.in_use() and chosen() == lmcache_api.IN_PROCESS:
        lmcache_cpu.before_import()
    lmcache_api.preload(chosen())


def run(work: Callable[[Connector], T], connector: Connector, fresh: bool = False) -> T:
    """In a child. An exception from vLLM alone is the connector's if vLLM works without it."""
    try:
        return children.run(partial(_loaded, work, connector), fresh)
    except Unclear as unclear:
        try:
            children.run(_control)
        except (Fail, Unjudged):
            raise Unjudged(f"the probe can't drive this vLLM ({unclear})") from None
        raise Fail(str(unclear), "lmcache") from None


def _loaded(work: Callable[[Connector], T], connector: Connector) -> T:
    _load()
    return work(connector)


def _control() -> None:
    _load()
    engine = Engine(None, blocks=50)
    for seed in range(4):
        engine.add(marks.tokens(seed, 200), 100)
    engine.drain()
    engine.forget()


def prompt_to_hit(connector: Connector, seed: object) -> tuple[list[int], int]:
    """A prompt, and how many of its tokens a warm cache must supply."""
    hit = lmcache_api.shortest_hit(connector.name)
    return marks.tokens(seed, hit + _TAIL), hit


def room_for(prompt: Sequence[int]) -> int:
    """Blocks enough for four such requests. It is odd, as no other axis's length is."""
    return 4 * (len(prompt) // tiny.BLOCK + 2) + 1


def check_started(roles: Sequence[object], connector: Connector) -> None:
    for role in roles:
        if role is None:
            raise Unjudged("the probe can't find the connector that vLLM started")
        for inner in vllm_engine.inner_connectors(role):
            lmcache_api.check_started(inner, connector.name)


class Engine:
    def __init__(self, connector: Connector | None, blocks: int, **arguments: object) -> None:
        config = vllm_engine.configure(
            **vllm_engine.arguments(connector.transfer() if connector else None, blocks),
            **{"max_num_batched_tokens": 2048, **arguments},
            worker_cls=f"{StandInWorker.__module__}.{StandInWorker.__name__}",
        )
        if vllm_engine.fell_back_to_v0():
            vllm_runner.start_groups(config)
            vllm_engine.start_v0_connector(config)
        if gpu.in_use():
            report.note("The probe writes the KV values itself; end_to_end runs a real model.")
        else:
            report.stand_in("the model and vLLM's GPU worker")
            if connector and connector.name == lmcache_api.IN_PROCESS:
                lmcache_cpu.before_start()
        self._core = vllm_engine.start_core(config)
        self._worker = StandInWorker.current
        self._worker.core = self._core
        self._worker.pages.wipe()
        self._open: list[Job] = []
        if connector:
            check_started(
                [self._worker.runner.connector, self._core.scheduler.connector], connector
            )

    def add(self, prompt: Sequence[int], length: int) -> Job:
        name = f"request-{len(self._worker.jobs)}"
        tokens = [*prompt, *marks.tokens(name, length)]
        request = vllm_engine.add_request(self._core, name, prompt, length)
        job = self._worker.jobs[name] = Job(tokens, marks.of(tokens), request)
        self._open.append(job)
        return job

    def ask(self, prompt: Sequence[int]) -> Job:
        """One request, which finds vLLM's own cache empty and leaves it so."""
        job = self.add(prompt, 3)
        self.drain()
        self.forget()
        return job

    def drain(self) -> None:
        self._until(lambda: not vllm_engine.is_busy(self._core), "requests stopped advancing")
        for job in self._open:
            if job.request.status.name != "FINISHED_LENGTH_CAPPED":
                raise Fail(f"a request ended early, as {job.request.status.name}", "lmcache")
            if list(job.request.all_token_ids) != job.tokens:
                raise Unjudged("the probe lost track of a request's tokens")
        self._open.clear()
        if gpu.in_use():
            report.ran_on_gpu()

    def forget(self) -> None:
        self._until(self._core.scheduler.reset_prefix_cache, "blocks were never freed")
        self._worker.pages.wipe()

    def _until(self, done: Callable[[], bool], otherwise: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not done():
            computed = self._worker.computed
            running = [job for job in self._open if job.request.status.name == "RUNNING"]
            vllm_engine.step(self._core)
            for job in running:
                job.preempted += job.request.status.name == "PREEMPTED"
            if wrong := next((job for job in self._open if job.wrong), None):
                when = "a resumed request gets" if wrong.preempted else "cache hits return"
                raise Fail(f"{when} wrong KV", "lmcache")
            if self._worker.computed > computed:
                deadline = time.monotonic() + _PATIENCE
            elif time.monotonic() > deadline:
                raise Unjudged(f"{otherwise} for {_PATIENCE} seconds")
            else:
                time.sleep(0.002)


def store_and_hit(engine: Engine, prompt: Sequence[int], expected: int) -> None:
    """Ends only when the cache has given the prompt's KV back, rightly, into other blocks."""
    cold = engine.ask(prompt)
    if cold.hit:
        raise Fail("the cache reports a hit for a prompt that it never saw", "lmcache")
    for pause in PAUSES:
        time.sleep(pause)
        # Another request holds the first blocks meanwhile, whatever order they are handed out in.
        other = engine.add(marks.tokens(f"other {pause} {prompt[0]}", len(prompt)), 40)
        warm = engine.ask(prompt)
        if other.hit:
            raise Fail("the cache reports a hit for a prompt that it never saw", "lmcache")
        if (warm.hit or 0) >= expected and warm.blocks != cold.blocks:
            # The first hit must not have freed or spoiled what it read.
            if (engine.ask(prompt).hit or 0) < expected:
                raise Fail("a stored prompt hits only once", "lmcache")
            return
    if (warm.hit or 0) >= expected:
        raise Unjudged("the probe couldn't make vLLM load into other blocks")
    raise Fail("a stored prompt misses the cache", "lmcache")
