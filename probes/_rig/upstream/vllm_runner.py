"""vLLM's model runner: how it starts without weights, and how it calls the connector in a step."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

from _rig import gpu
from _rig.pages import Span
from _rig.upstream import vllm_cache
from _rig.upstream.lookup import call, find, maybe, module, takes
from _rig.upstream.patches import after_import, nothing, replace, returning

_TRANSFER = "vllm.distributed.kv_transfer"
_WORKER = "vllm.v1.worker.gpu_worker"
_FIRST, _SECOND = "vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.gpu.model_runner"
_LOADERS = "vllm.model_executor.model_loader"


def preload() -> None:
    for name in _WORKER, _FIRST, _SECOND:
        module(name)


def preload_backends() -> None:
    """vLLM imports each as it chooses among them, and passes over those that it can't."""
    for name in "flash_attn", "flashinfer", "triton_attn", "flex_attention":
        with contextlib.suppress(Exception):
            module(f"vllm.v1.attention.backends.{name}")


def skip_weights() -> None:
    """Nothing reads them, so they are left as untouched memory, whatever their size."""
    loader = find("DummyModelLoader", f"{_LOADERS}.dummy_loader", f"{_LOADERS}.loader")
    replace(loader, load_weights=nothing)
    for name in "base_loader", "dummy_loader", "loader":
        replace(
            module(f"{_LOADERS}.{name}"),
            initialize_dummy_weights=nothing,
            process_weights_after_loading=nothing,
            _process_weights_after_loading=nothing,
            finalize_layerwise_processing=nothing,
        )
    for name in _FIRST, _SECOND:  # it joins the experts' kernels to their processed weights
        replace(module(name), prepare_communication_buffer_for_model=nothing)
    after_import("vllm.lora.layers.fused_moe", _leave_experts_without_adapters)
    if not gpu.in_use() and importlib.util.find_spec("triton"):
        # A runner launches a few kernels as it starts, to fill buffers that only its steps read.
        runtime = importlib.import_module("triton.runtime")
        runtime.JITFunction.run = runtime.Autotuner.run = nothing


def _leave_experts_without_adapters(layers: Any) -> None:
    """An adapter needs the kernels that processing their weights makes. Experts hold no KV."""
    for name in "FusedMoEWithLoRA", "FusedMoE3DWithLoRA":
        replace(getattr(layers, name, None), can_replace_layer=returning(False))


def start(worker: Any) -> None:
    """What `init_device` does, less the measuring of memory. Ranks talk through gloo."""
    import torch

    config = worker.vllm_config
    worker.device = torch.device("cuda:0" if gpu.in_use() else "cpu")
    if gpu.in_use():
        torch.cuda.set_device(worker.device)
    with groups_on_cpu():
        call(
            find("init_worker_distributed_environment", _WORKER),
            vllm_config=config,
            rank=worker.rank,
            distributed_init_method=f"file://{os.getcwd()}/ranks",
            local_rank=worker.local_rank,
            backend="gloo",
        )
    if hasattr(worker, "_init_workspace_and_model_runner"):
        worker._init_workspace_and_model_runner()
        return
    if workspace := maybe("init_workspace_manager", "vllm.v1.worker.workspace"):
        workspace(worker.device)
    home = _SECOND if getattr(worker, "use_v2_model_runner", False) else _FIRST
    worker.model_runner = find("GPUModelRunner", home)(config, worker.device)


@contextlib.contextmanager
def groups_on_cpu() -> Iterator[None]:
    from vllm.platforms import current_platform

    platform = type(current_platform)
    plain = "vllm.distributed.device_communicators.base_device_communicator.DeviceCommunicatorBase"
    with contextlib.ExitStack() as patches:
        answers = {"is_cuda_alike": gpu.in_use(), "get_device_communicator_cls": plain}
        for name, answer in answers.items():
            patches.enter_context(mock.patch.object(platform, name, returning(answer)))
        yield


def tensor_rank() -> int:
    return int(find("get_tensor_model_parallel_rank", "vllm.distributed")())


def skip_attention_metadata(config: Any) -> None:
    """Its builders set up their kernels' buffers, and only the forward pass uses them."""

    def keep_arguments(self: Any, kv_cache_spec: Any = None, *_: object, **__: object) -> None:
        self.kv_cache_spec, self.vllm_config = kv_cache_spec, config

    for layer in vllm_cache.modules(config).values():
        if backend := vllm_cache.backend(layer):
            builder = backend.get_builder_cls()
            replace(builder, __init__=keep_arguments, _get_workspace_buffer=nothing)


def warm_up_result() -> object:
    times = maybe("CompilationTimes", "vllm.v1.worker.worker_base")
    return times(*[0.0] * len(times._fields)) if times else 0.0


class Steps:
    """Calls the worker's connector through the runner's own code, where that stands apart."""

    def __init__(self, config: Any, runner: Any) -> None:
        self._config, self._runner = config, runner
        started = find("has_kv_transfer_group", _TRANSFER)()
        self.connector: Any = find("get_kv_transfer_group", _TRANSFER)() if started else None
        self._second = getattr(runner, "kv_connector", None)
        layers = vllm_cache.modules(config)
        self._metadata = {name: SimpleNamespace() for name in layers}
        # Only attention itself tells the connector of a layer; a state or an indexer doesn't.
        self._told = {
            name: held[0]
            for name, layer in layers.items()
            if self.connector
            and vllm_cache.kinds(layer) & {"Attention", "MLAAttention"}
            and (held := vllm_cache.tensors(layer.kv_cache))
        }

    def begin(self, step: Any) -> None:
        handle = not self._second and getattr(self.connector, "handle_preemptions", None)
        if handle and not takes(handle, "preempted_req_ids"):
            handle(step.kv_connector_metadata)
        elif handle and step.preempted_req_ids:
            handle(step.preempted_req_ids)

    def idle(self, step: Any) -> Any:
        """A step with nothing to compute, in which transfers may still end."""
        from vllm.forward_context import set_forward_context

        if self._second:
            return self._second.no_forward(step)
        if self.connector and (own := getattr(self._runner, "kv_connector_no_forward", None)):
            return call(own, scheduler_output=step, vllm_config=self._config)
        with set_forward_context(None, self._config), self._by_hand(step, save=False) as transfers:
            pass
        return output([], transfers)

    def forward(self, step: Any, attend: Callable[[str], None]) -> Any:
        """Calls `attend` for each layer. Returns what the connector has to tell the scheduler."""
        from vllm.forward_context import set_forward_context

        def layers() -> None:
            for name, metadata in self._metadata.items():
                if name in self._told:
                    self.connector.wait_for_layer_load(name)
                attend(name)
                if name in self._told:
                    self.connector.save_kv_layer(name, self._told[name], metadata)

        if second := self._second:
            with set_forward_context(self._metadata, self._config):
                second.pre_forward(step)
                layers()
            if hasattr(second, "finish_forward"):
                second.finish_forward()
            finished = step.finished_req_ids
            return call(second.post_forward, scheduler_output=step, finished_req_ids=finished)
        around = getattr(self._runner, "maybe_get_kv_connector_output", self._by_hand)
        with set_forward_context(self._metadata, self._config), around(step) as transfers:
            layers()
        return transfers

    @contextlib.contextmanager
    def _by_hand(self, step: Any, save: bool = True) -> Iterator[Any]:
        from vllm.forward_context import get_forward_context

        connector = self.connector
        if not connector:
            yield None
            return
        transfers = SimpleNamespace(finished_sending=None, finished_recving=None)
        connector.bind_connector_metadata(step.kv_connector_metadata)
        connector.start_load_kv(get_forward_context())
        yield transfers
        if save:
            connector.wait_for_save()
        if hasattr(connector, "get_finished"):
            done = connector.get_finished(step.finished_req_ids)
            transfers.finished_sending, transfers.finished_recving = done
        connector.clear_connector_metadata()


def block_orders(step: Any) -> tuple[list[int], list[tuple[int, int]]]:
    """The blocks to clear before a step, and those to copy (from, to)."""
    zeroed = getattr(step, "new_block_ids_to_zero", None) or []
    return zeroed, getattr(step, "kv_cache_block_copies", None) or []


@functools.cache
def samples_apart() -> bool:
    """Whether the engine fetches a step's output with a second call."""
    return hasattr(find("Executor", "vllm.v1.executor.abstract"), "sample_tokens")


def failed_blocks(transfers: Any) -> set[int]:
    """Those that the connector says it could not load."""
    return set(getattr(transfers, "invalid_block_ids", ()))


def drafts(config: Any, names: list[str]) -> Any:
    """Their values don't matter: each job decides how many it accepts."""
    count = config.speculative_config.num_speculative_tokens
    return find("DraftTokenIds", "vllm.v1.outputs")(names, [[1] * count for _ in names])


def output(spans: Sequence[Span], transfers: Any) -> Any:
    import numpy

    kind = find("ModelRunnerOutput", "vllm.v1.outputs")
    arrays = "ndarray" in str(kind.__annotations__["sampled_token_ids"])
    sampled = [list(span.sampled) for span in spans]
    return call(
        kind,
        req_ids=[span.request for span in spans],
        req_id_to_index={span.request: index for index, span in enumerate(spans)},
        sampled_token_ids=[numpy.array(s, dtype=int) if arrays else s for s in sampled],
        prompt_logprobs_dict={},
        pooler_output=[],
        kv_connector_output=transfers,
        finished_sending=getattr(transfers, "finished_sending", None),
        finished_recving=getattr(transfers, "finished_recving", None),
    )
