"""vLLM's real engine, from its scheduler to its KV cache, with the real connector, around marks."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Optional, TypeVar

from _rig import children, deployment, gpu, marks, report, swallowed, tiny, worker
from _rig.connector import OFFLOADING, Connector
from _rig.jobs import Inputs, Job
from _rig.startup import load, preload, prepare, stand_in_for_kernels
from _rig.upstream import (
    lmcache_api,
    vllm_cache,
    vllm_engine,
    vllm_offload,
    vllm_requests,
    vllm_runner,
)
from _rig.verdict import Fail, Stop, Unclear, Unjudged

__all__ = [
    "PAUSES",
    "Engine",
    "check_started",
    "load",
    "preload",
    "prepare",
    "run",
    "store_and_hit",
]

T = TypeVar("T")
C = TypeVar("C", bound=Optional[Connector])
PAUSES = 0, 0.2, 1, 4, 10
"""In seconds, before each try for a hit: a store may still be on its way."""
_PATIENCE = 90
_TAIL = 117
"""Ends a prompt within a block, and within a chunk of the usual size."""
_ROOM = 4096
_DEFAULTS = {"enable_chunked_prefill": True, "max_num_seqs": 16, "max_num_batched_tokens": 2048}


class WrongKV(Fail):
    """A request found other marks than it should."""


class Miss(Fail):
    """The cache doesn't supply a prompt that was stored."""


class Stalled(Unjudged):
    """The engine waits for something that doesn't come."""


@dataclass
class History:
    """What an engine was asked to do, so that one with no connector can do it again."""

    arguments: dict[str, Any] = field(default_factory=dict)
    batches: list[list[Job]] = field(default_factory=list)
    """The requests that ran together."""
    wrong: str | None = None
    """The name of the request that found wrong KV."""


def run(work: Callable[[C], T], connector: C, fresh: bool = False) -> T:
    """In a child. Where the fault may be the probe's, a control run with no connector decides."""
    try:
        with swallowed.excusing():
            return children.run(partial(_loaded, work, connector), fresh)
    except Unclear as unclear:
        if connector is None or _control_fails(unclear):
            raise Unjudged(f"the probe can't drive this vLLM ({unclear})") from None
        raise Fail(str(unclear), connector.owner) from None
    except WrongKV as wrong:
        if connector is None or isinstance(_control_fails(wrong), WrongKV):
            raise Unjudged("the probe finds wrong KV even with no connector") from None
        raise


def _loaded(work: Callable[[C], T], connector: C) -> T:
    try:
        load()
        return work(connector)
    except Exception as error:
        stop = report.explain(error)
        if isinstance(stop, (Unclear, WrongKV)):
            vars(stop)["history"] = Engine.history
        raise stop from None


def _control_fails(stop: Stop) -> Stop | None:
    try:
        children.run(partial(_control, vars(stop).get("history", History())))
    except Stop as again:
        return again
    return None


def _control(history: History) -> None:
    """vLLM's own cache is kept, so it gives the hits that the connector gave."""
    load()
    engine = Engine(None, strict=False, **history.arguments)
    jobs = []
    for batch in history.batches or [[Job("", marks.tokens("control", _TAIL), 3, Inputs())]]:
        for job in batch:
            jobs.append(engine.add(job.prompt, job.length, **job.inputs._asdict()))
        engine.drain()
    engine.forget()
    if any(job.wrong and job.name == history.wrong for job in jobs):
        raise WrongKV("the same request finds wrong KV")
    if any(job.error for job in jobs):
        raise Unjudged("a request ended early")


def check_started(roles: Sequence[object], connector: Connector) -> None:
    for role in roles:
        if role is None:
            raise Unjudged("the probe can't find the connector that vLLM started")
        for inner in vllm_engine.inner_connectors(role):
            lmcache_api.check_started(inner, connector.name)


class Engine:
    """One in a process."""

    history: ClassVar[History] = History()

    def __init__(
        self,
        connector: Connector | None,
        room: int | None = None,
        holds: float = 4,
        strict: bool = True,
        **arguments: Any,
    ) -> None:
        """Its cache `holds` so many requests of `room` tokens.

        `arguments` are keywords of vLLM's `EngineArgs`. They add to the deployment's, or replace
        them if they name a `model`. Unless `strict`, what goes wrong is only noted on the jobs.
        """
        self._connector, self.strict = connector, strict
        self.owner = connector.owner if connector else "vllm"
        self._shortest = lmcache_api.shortest_hit(connector.name if connector else "")
        if "model" not in arguments:
            theirs = deployment.current().arguments or {"model": tiny.shared()}
            arguments = {**theirs, **arguments}
        room = room or max(_ROOM, 2 * self._shortest)
        arguments = {**_DEFAULTS, "max_model_len": room, **arguments}
        Engine.history = History({"holds": holds, **arguments})
        if gpu.in_use() and vllm_engine.ranks(arguments) > 1:
            raise Unjudged("several ranks need a GPU each, and the probe has one")
        self.config = vllm_engine.configure(
            {**arguments, "kv_transfer_config": connector and connector.transfer()}
        )
        if vllm_engine.fell_back_to_v0():
            vllm_engine.start_v0_connector(self.config)
        if gpu.in_use():
            report.note("The probe writes the KV values itself; end_to_end runs a real model.")
        else:
            report.stand_in("the model's forward pass")
            stand_in_for_kernels(connector)
        vllm_runner.skip_weights()
        self._jobs: dict[str, Job] = {}
        self._open: list[Job] = []
        self._computed = 0
        name = worker.install(holds)
        with self._listening():
            self._core = vllm_engine.start_core(self.config, name)
        if self.config.parallel_config.world_size > 1:
            report.before_leaving.append(self._core.model_executor.shutdown)
        self._plan_steps()
        self.block = vllm_engine.block_size(self._core)
        self._in_every_rank("wipe")
        if connector:
            self._in_every_rank("check_connector", connector.name)
            check_started([self._core.scheduler.connector], connector)

    def layout(self) -> dict[str, Any]:
        """The first rank's backends and tensors, and the scheduler's cache groups."""
        layers = self._in_every_rank("layout")[0]
        return {"layout": layers, **vllm_cache.groups(self.config, self._core.scheduler)}

    def samples(self) -> list[object]:
        """Two engines whose samples are equal expect the same values for the same tokens."""
        return [str(self.config.model_config.dtype), *self._in_every_rank("samples")]

    def prompt_to_hit(self, seed: object) -> tuple[list[int], int]:
        """A prompt, and how many of its tokens a warm cache must supply."""
        stored = self.block
        if self._connector and self._connector.name == OFFLOADING:
            stored = vllm_offload.stored_block(self._connector.extra, self.block)
        unit = math.lcm(self.block, stored, self._shortest // 2)
        hit = unit * math.ceil(self._shortest / unit)
        length = hit + _TAIL
        if self.config.speculative_config:
            # A draft model's KV depends on the next token too. So a store may give up its last
            # block, and a lookup may give up one for each cache group.
            groups = len(self._core.scheduler.kv_cache_config.kv_cache_groups)
            length += unit * math.ceil((groups + 1) * stored / unit)
        if length >= self.config.model_config.max_model_len:
            raise Unjudged(f"a hit on this cache takes more than {length} tokens")
        return marks.tokens(seed, length), hit

    def add(self, prompt: Sequence[int], length: int, **inputs: Any) -> Job:
        """`inputs` are the fields of `Inputs`."""
        job = Job(f"request-{len(self._jobs)}", prompt, length, Inputs(**inputs))
        if not self._open:
            self.history.batches.append([])
        self.history.batches[-1].append(replace(job))
        job.request = vllm_requests.add(self._core, job)
        self._jobs[job.name] = job
        self._open.append(job)
        return job

    def ask(self, prompt: Sequence[int], length: int = 3, **inputs: Any) -> Job:
        """One request, which finds vLLM's own cache empty and leaves it so."""
        job = self.add(prompt, length, **inputs)
        self.drain()
        self.forget()
        return job

    def drain(self) -> None:
        self._until(lambda: not vllm_engine.is_busy(self._core), "requests stopped advancing")
        self._in_every_rank("check_health")  # a rank that nobody waits for may be behind
        for job in self._open:
            status = job.request.status.name
            job.error = status != "FINISHED_LENGTH_CAPPED"
            if job.error and self.strict:
                raise Fail(f"a request ended early, as {status}", self.owner)
            if not job.error and list(job.request.output_token_ids) != job.answer:
                raise Unjudged("the probe lost track of a request's tokens")
        self._open.clear()
        if gpu.in_use():
            report.ran_on_gpu()

    def forget(self) -> None:
        self._until(self._core.scheduler.reset_prefix_cache, "blocks were never freed")
        self._in_every_rank("wipe")

    def _plan_steps(self) -> None:
        """Each of the scheduler's steps carries to the ranks what they must write and find."""
        schedule = self._core.scheduler.schedule

        def schedule_and_plan(*arguments: object, **keywords: object) -> Any:
            running = [job for job in self._open if job.request.status.name == "RUNNING"]
            step = schedule(*arguments, **keywords)
            for job in running:
                if job.request.status.name == "PREEMPTED":
                    job.preempt()
            step.spans = []
            for name, count in step.num_scheduled_tokens.items():
                drafts = len(step.scheduled_spec_decode_tokens.get(name, ()))
                blocks = vllm_engine.block_ids(self._core, name)
                span = self._jobs[name].advance(count, drafts, blocks)
                kept = vllm_engine.checkpoints(self._core, name)
                step.spans.append(span._replace(checkpoints=kept))
            self._computed += step.total_num_scheduled_tokens
            return step

        self._core.scheduler.schedule = schedule_and_plan

    def _in_every_rank(self, method: str, *arguments: object) -> list[Any]:
        with self._listening():
            return list(self._core.model_executor.collective_rpc(method, args=arguments))

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        """Around a call into vLLM. A rank's verdict outranks what vLLM makes of its exception."""
        try:
            yield
        finally:
            while not worker.MarkingWorker.news.empty():
                self._hear(worker.MarkingWorker.news.get())

    def _hear(self, news: Stop | worker.Finding) -> None:
        if isinstance(news, Stop):
            raise news from None
        job = self._jobs[news.request]
        job.wrong |= news.wrong
        if news.failed_load:  # vLLM may recompute those blocks, and that is no hit
            job.failed_load, job.hit = True, 0
        if job.wrong and self.strict:
            self.history.wrong = job.name
            when = "a resumed request gets" if job.preempted else "cache hits return"
            raise WrongKV(f"{when} wrong KV", self.owner)

    def _until(self, done: Callable[[], bool], otherwise: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not done():
            computed = self._computed
            with self._listening():
                vllm_engine.step(self._core)
            if self._computed > computed:
                deadline = time.monotonic() + _PATIENCE
            elif time.monotonic() > deadline:
                raise Stalled(f"{otherwise} for {_PATIENCE} seconds")
            else:
                time.sleep(0.002)


def store_and_hit(engine: Engine, prompt: Sequence[int], expected: int, **inputs: Any) -> Job:
    """Returns the request that stored it, once its KV is back, rightly, in other blocks."""
    owner = engine.owner
    cold = engine.ask(prompt, **inputs)
    if cold.hit:
        raise Fail("the cache reports a hit for a prompt that it never saw", owner)
    for pause in PAUSES:
        time.sleep(pause)
        # Another request holds the first blocks meanwhile, whatever order they are handed out in.
        other = engine.add(marks.tokens(f"other {pause} {prompt[:8]} {inputs}", len(prompt)), 40)
        warm = engine.ask(prompt, **inputs)
        if other.hit:
            raise Fail("the cache reports a hit for a prompt that it never saw", owner)
        if (warm.hit or 0) >= expected and warm.blocks != cold.blocks:
            # The first hit must not have freed or spoiled what it read.
            if (engine.ask(prompt, **inputs).hit or 0) < expected:
                raise Miss("a stored prompt hits only once", owner)
            return cold
    if (warm.hit or 0) >= expected:
        raise Unjudged("the probe couldn't make vLLM load into other blocks")
    raise Miss("a stored prompt misses the cache", owner)
