"""What vLLM's model runner does around the model: the KV layout, and the connector's life."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from _rig import tiny
from _rig.upstream.lookup import call, find, maybe, takes

LAYER_NAMES = [f"model.layers.{n}.self_attn.attn" for n in range(tiny.LAYERS)]
ATTENTION = "vllm.v1.attention.backends.flash_attn", "FlashAttentionBackend"
_TRANSFER = "vllm.distributed.kv_transfer"
_ATTENTION_UTILS = "vllm.v1.attention.backends.utils"
_MIXIN = "KVConnectorModelRunnerMixin", "vllm.v1.worker.kv_connector_model_runner_mixin"
_ACTIVE = "ActiveKVConnector", "vllm.v1.worker.gpu.kv_connector"


def preload() -> None:
    attention()
    maybe(*_MIXIN)
    maybe(*_ACTIVE)


def attention() -> Any:
    return find(ATTENTION[1], ATTENTION[0])


def start_groups(config: Any) -> None:
    """Real process groups, of one rank."""
    from vllm.config import set_current_vllm_config
    from vllm.distributed import init_distributed_environment, initialize_model_parallel

    with set_current_vllm_config(config):
        init_distributed_environment(1, 0, f"file://{os.getcwd()}/ranks", 0, "gloo")
        initialize_model_parallel(1, 1)


def layer_spec() -> Any:
    import torch

    return call(
        find("FullAttentionSpec", "vllm.v1.kv_cache_interface"),
        block_size=tiny.BLOCK,
        num_kv_heads=tiny.HEADS,
        head_size=tiny.HEAD_SIZE,
        dtype=torch.float16,
        use_mla=False,
    )


def supported_layouts() -> list[str]:
    choose = find("get_supported_kv_cache_layouts", _ATTENTION_UTILS)
    return [layout.name for layout in choose([attention()])]


def warm_up_result() -> object:
    times = maybe("CompilationTimes", "vllm.v1.worker.worker_base")
    return times(*[0.0] * len(times._fields)) if times else 0.0


def allocate(config: Any, cache: Any, device: Any) -> dict[str, Any]:
    """Each layer's KV, laid out as this release lays it out for flash attention."""
    import torch

    if hasattr(config.cache_config, "get_resolved_kv_cache_layout"):
        layers = call(
            find("allocate_kv_cache", "vllm.v1.worker.utils"),
            kv_cache_config=cache,
            device=device,
            layout=config.cache_config.get_resolved_kv_cache_layout(),
        )
        return {name: layers[name] for name in LAYER_NAMES}
    backend = attention()
    shape = backend.get_kv_cache_shape(cache.num_blocks, tiny.BLOCK, tiny.HEADS, tiny.HEAD_SIZE)
    order = list(getattr(backend, "get_kv_cache_stride_order", lambda: range(len(shape)))())
    stored = [shape[axis] for axis in order]
    back = [order.index(axis) for axis in range(len(order))]
    return {
        name: torch.zeros(stored, dtype=torch.float16, device=device).permute(back)
        for name in LAYER_NAMES
    }


class StandInLayer:
    kv_cache: Any = None

    def bind_kv_cache(self, kv_cache: Any) -> None:
        self.kv_cache = kv_cache


class Runner:
    """Calls the worker's connector through vLLM's own code, where the release has it apart."""

    def __init__(self, config: Any, cache: Any, device: Any) -> None:
        from vllm.config import set_current_vllm_config

        self.config = config
        config.cache_config.num_gpu_blocks = cache.num_blocks
        with set_current_vllm_config(config):
            start = find("ensure_kv_transfer_initialized", _TRANSFER)
            call(start, vllm_config=config, kv_cache_config=cache)
            started = find("has_kv_transfer_group", _TRANSFER)()
            self.connector = find("get_kv_transfer_group", _TRANSFER)() if started else None
            self.kv = allocate(config, cache, device)

            layers = config.compilation_config.static_forward_context
            layers.update({name: StandInLayer() for name in LAYER_NAMES})
            bind = find("bind_kv_cache", "vllm.v1.worker.utils", "vllm.v1.utils")
            call(bind, kv_caches=self.kv, forward_context=layers, runner_kv_caches=[])

            self._active = None
            second = getattr(config, "use_v2_model_runner", False) or not maybe(*_MIXIN)
            if started and second and maybe(*_ACTIVE):
                self._active = find(*_ACTIVE)(config, self.kv)
            elif hasattr(self.connector, "register_kv_caches"):
                self.connector.register_kv_caches(self.kv)  # type: ignore[union-attr]

    def idle(self, step: Any) -> Any:
        """A step with nothing to compute, in which transfers may still end."""
        from vllm.forward_context import set_forward_context

        if self._active:
            return self._active.no_forward(step)
        if self.connector and (mixin := maybe(*_MIXIN)):
            self._tell_of_preemptions(step)
            return mixin.kv_connector_no_forward(step, self.config)
        with set_forward_context(None, self.config), self._by_hand(step, save=False) as transfers:
            pass
        return output([], [], transfers)

    def forward(self, step: Any, attend: Callable[[int], None]) -> Any:
        """Calls `attend` for each layer. Returns what the connector has to tell the scheduler."""
        from vllm.forward_context import set_forward_context

        metadata = {name: SimpleNamespace() for name in LAYER_NAMES}

        def layers() -> None:
            for number, name in enumerate(LAYER_NAMES):
                if self.connector:
                    self.connector.wait_for_layer_load(name)
                attend(number)
                if self.connector:
                    self.connector.save_kv_layer(name, self.kv[name], metadata[name])

        if active := self._active:
            with set_forward_context(metadata, self.config):
                active.pre_forward(step)
                layers()
            if hasattr(active, "finish_forward"):
                active.finish_forward()
            finished = step.finished_req_ids
            return call(active.post_forward, scheduler_output=step, finished_req_ids=finished)
        self._tell_of_preemptions(step)
        around = getattr(maybe(*_MIXIN), "maybe_get_kv_connector_output", self._by_hand)
        with set_forward_context(metadata, self.config), around(step) as transfers:
            layers()
        return transfers

    def _tell_of_preemptions(self, step: Any) -> None:
        handle = getattr(self.connector, "handle_preemptions", None)
        if handle and not takes(handle, "preempted_req_ids"):
            handle(step.kv_connector_metadata)
        elif handle and step.preempted_req_ids:
            handle(step.preempted_req_ids)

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


def samples_apart() -> bool:
    """Whether the engine fetches a step's output with a second call."""
    return hasattr(find("Executor", "vllm.v1.executor.abstract"), "sample_tokens")


def failed_blocks(transfers: Any) -> set[int]:
    """Those that the connector says it could not load."""
    return set(getattr(transfers, "invalid_block_ids", ()))


def output(names: Sequence[str], sampled: Sequence[list[int]], transfers: Any) -> Any:
    import numpy

    kind = find("ModelRunnerOutput", "vllm.v1.outputs")
    arrays = "ndarray" in str(kind.__annotations__["sampled_token_ids"])
    return call(
        kind,
        req_ids=list(names),
        req_id_to_index={name: index for index, name in enumerate(names)},
        sampled_token_ids=[numpy.array(s, dtype=int) if arrays else s for s in sampled],
        prompt_logprobs_dict={},
        pooler_output=[],
        kv_connector_output=transfers,
        finished_sending=getattr(transfers, "finished_sending", None),
        finished_recving=getattr(transfers, "finished_recving", None),
    )
