"""The worker that vLLM's engine runs in place of its own, with marks for a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from _rig import gpu, marks, tiny
from _rig.upstream import vllm_engine, vllm_runner


@dataclass
class Job:
    """One request, and what became of it."""

    tokens: list[int]
    """The prompt, then what the model will answer."""
    marks: list[int]
    request: Any
    hit: int | None = None
    """The tokens that it didn't have to compute when it first ran."""
    blocks: list[int] = field(default_factory=list)
    computed: int = 0
    preempted: int = 0
    wrong: bool = False


class StandInWorker:
    """vLLM calls these methods by name."""

    current: ClassVar[StandInWorker]
    core: Any

    def __init__(self, vllm_config: Any, **_: object) -> None:
        StandInWorker.current = self
        self.config = vllm_config
        self.jobs: dict[str, Job] = {}
        self.computed = 0
        self._output = None

    def init_device(self) -> None:
        import torch

        self.device = torch.device("cuda:0" if gpu.in_use() else "cpu")
        if gpu.in_use():
            torch.cuda.set_device(self.device)
        vllm_runner.start_groups(self.config)

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return {name: vllm_runner.layer_spec() for name in vllm_runner.LAYER_NAMES}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return vllm_runner.supported_layouts()

    def determine_available_memory(self) -> int:
        blocks = self.config.cache_config.num_gpu_blocks_override
        return int(blocks * tiny.LAYERS * vllm_runner.layer_spec().page_size_bytes)

    def initialize_from_config(self, cache: Any) -> None:
        self.runner = vllm_runner.Runner(self.config, cache, self.device)
        self.pages = marks.Pages(list(self.runner.kv.values()), cache.num_blocks)

    def compile_or_warm_up_model(self) -> object:
        return vllm_runner.warm_up_result()

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def _nothing(self, *_: object, **__: object) -> None: ...

    load_model = initialize_cache = get_kv_connector_handshake_metadata = _nothing
    set_kv_cache_layout = update_max_model_len = shutdown = _nothing

    def execute_model(self, scheduler_output: Any, **_: object) -> Any:
        if not scheduler_output.total_num_scheduled_tokens:
            return self.runner.idle(scheduler_output)
        self._output = self._compute(scheduler_output)
        return None if vllm_runner.samples_apart() else self._output

    def sample_tokens(self, grammar_output: object) -> Any:
        return self._output

    def _compute(self, step: Any) -> Any:
        import torch

        slots: list[int] = []
        values: list[int] = []
        sampled, checks = [], []
        for name, count in step.num_scheduled_tokens.items():
            job, blocks = self.jobs[name], vllm_engine.block_ids(self.core, name)
            end = job.request.num_computed_tokens
            start = end - count
            if job.hit is None:
                job.hit = start
            # Whatever it didn't compute just before has been loaded, and at its last token
            # nothing may have been overwritten since.
            carries_on = start == job.computed and blocks[: len(job.blocks)] == job.blocks
            if start and (not carries_on or end == len(job.tokens) - 1):
                checks.append((job, self.pages.rows(_slots(blocks, 0, start), job.marks[:start])))
            job.blocks, job.computed = blocks, end
            slots += _slots(blocks, start, end)
            values += job.marks[start:end]
            sampled.append(job.tokens[end : end + 1] if end >= job.request.num_tokens else [])
        fresh = self.pages.rows(slots, values)
        wrong: list[tuple[Job, set[int]]] = []

        def attend(layer: int) -> None:
            fresh.write(layer)  # first: one request may read what another computes beside it
            wrong.extend((job, rows.wrong_blocks(layer)) for job, rows in checks)
            if gpu.in_use():
                torch.cuda.current_stream().synchronize()

        transfers = self.runner.forward(step, attend)
        failed = vllm_runner.failed_blocks(transfers)
        for job, blocks_at_fault in wrong:
            job.wrong |= bool(blocks_at_fault - failed)
            if failed.intersection(job.blocks):  # vLLM may recompute them, and that is no hit
                job.hit = 0
        self.computed += len(slots)
        return vllm_runner.output(list(step.num_scheduled_tokens), sampled, transfers)


def _slots(blocks: list[int], start: int, end: int) -> list[int]:
    return [blocks[n // tiny.BLOCK] * tiny.BLOCK + n % tiny.BLOCK for n in range(start, end)]
