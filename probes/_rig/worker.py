"""vLLM's own GPU worker, with marks in place of the model's forward pass. One runs in each rank."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from _rig import gpu, report
from _rig.pages import Span, StateLayer
from _rig.upstream import lmcache_api, lmcache_ipc, vllm_cache, vllm_engine, vllm_runner
from _rig.upstream.lookup import find

F = TypeVar("F", bound=Callable[..., Any])


class Finding(NamedTuple):
    request: str
    wrong: bool
    failed_load: bool


def _reported(method: F) -> F:
    """vLLM passes a rank's exception on as bare text, or not at all, so the rank judges it."""

    @functools.wraps(method)
    def reporting(*arguments: object, **keywords: object) -> object:
        try:
            return method(*arguments, **keywords)
        except Exception as error:
            MarkingWorker.news.put(report.explain(error))
            raise

    return cast(F, reporting)


def install(requests: float) -> str:
    """Before the ranks are forked. Returns the name by which vLLM finds the worker's class."""
    MarkingWorker.news = multiprocessing.get_context("fork").SimpleQueue()
    MarkingWorker.cached_requests = requests
    real = find("Worker", "vllm.v1.worker.gpu_worker")
    globals()["Worker"] = type("Worker", (MarkingWorker, real), {})
    return f"{__name__}.Worker"


class MarkingWorker:
    """What differs from vLLM's worker, which comes after it among the bases."""

    news: ClassVar[Any]
    """To the engine: each `Finding`, and the verdict for each exception."""
    cached_requests: ClassVar[float]
    vllm_config: Any
    model_runner: Any
    _spans: Sequence[Span] = ()
    _output: Any = None

    @property
    def _real(self) -> Any:
        return super()

    @_reported
    def init_device(self) -> None:
        vllm_runner.start(self)

    @_reported
    def load_model(self, *arguments: object, **keywords: object) -> None:
        self._real.load_model(*arguments, **keywords)
        vllm_runner.skip_attention_metadata(self.vllm_config)

    @_reported
    def determine_available_memory(self) -> int:
        return vllm_cache.memory_for(self.vllm_config, vllm_cache.needs(self), self.cached_requests)

    @_reported
    def initialize_from_config(self, cache: Any) -> None:
        owners = set(vllm_cache.needs(self))
        with contextlib.nullcontext() if gpu.in_use() else lmcache_ipc.shareable_kv():
            self._real.initialize_from_config(cache)
        rank = vllm_runner.tensor_rank()
        layers = vllm_cache.layers(self.vllm_config, cache, owners, rank)
        self._layers = {layer.name: layer for layer in layers}
        self._steps = vllm_runner.Steps(self.vllm_config, self.model_runner)

    def compile_or_warm_up_model(self) -> object:
        return vllm_runner.warm_up_result()

    @_reported
    def execute_model(self, scheduler_output: Any, **_: object) -> Any:
        import torch

        with torch.inference_mode():
            self._steps.begin(scheduler_output)
            self._prepare_blocks(scheduler_output)
            if not scheduler_output.total_num_scheduled_tokens:
                return self._steps.idle(scheduler_output)
            self._spans = scheduler_output.spans
            transfers = self._forward(scheduler_output)
        self._output = vllm_runner.output(self._spans, transfers)
        return None if vllm_runner.samples_apart() else self._output

    def sample_tokens(self, grammar_output: object) -> Any:
        return self._output

    def take_draft_token_ids(self) -> Any:
        names = [span.request for span in self._spans if span.sampled]
        return vllm_runner.drafts(self.vllm_config, names)

    def shutdown(self) -> None: ...

    # The engine calls these four in every rank.

    def wipe(self) -> None:
        import torch

        with torch.inference_mode():
            for layer in self._layers.values():
                for tensor in layer.by_block:
                    tensor.fill_(-1)

    def layout(self) -> dict[str, object]:
        return vllm_cache.layout(self.vllm_config)

    def samples(self) -> dict[str, object]:
        return {name: layer.sample() for name, layer in self._layers.items()}

    @_reported
    def check_connector(self, name: str) -> None:
        for inner in vllm_engine.inner_connectors(self._steps.connector):
            lmcache_api.check_started(inner, name)

    def _prepare_blocks(self, step: Any) -> None:
        """As the scheduler asks of the runner, whose kernels for it need a GPU."""
        zeroed, copies = vllm_runner.block_orders(step)
        for layer in self._layers.values():
            if zeroed and layer.zeroed:
                layer.by_block[0][zeroed] = 0
        if copies:
            sources, targets = map(list, zip(*copies))
            for layer in self._layers.values():
                for tensor in layer.by_block:
                    tensor[targets] = tensor[sources]

    def _forward(self, step: Any) -> Any:
        import torch

        spans = self._spans
        checked = [span for span in spans if span.earlier]
        wrong: dict[str, set[int]] = {span.request: set() for span in checked}

        def check(name: str) -> None:
            for span in checked:
                wrong[span.request] |= self._layers[name].wrong_blocks(span)

        def attend(name: str) -> None:
            if (layer := self._layers.get(name)) is None:
                return
            with torch._C.DisableTorchFunction():
                if isinstance(layer, StateLayer):
                    check(name)
                    layer.write(spans)
                else:
                    layer.write(spans)  # first: a request may read what another computes beside it
                    check(name)
            if gpu.in_use():
                torch.cuda.current_stream().synchronize()

        transfers = self._steps.forward(step, attend)
        failed = vllm_runner.failed_blocks(transfers)
        for span in checked:
            is_wrong = bool(wrong[span.request] - failed)
            failed_load = any(failed.intersection(group) for group in span.blocks)
            if is_wrong or failed_load:
                self.news.put(Finding(span.request, is_wrong, failed_load))
        return transfers
