"""vLLM's configuration and engine core."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from _rig import gpu, tiny
from _rig.upstream.lookup import call, find, maybe, takes
from _rig.verdict import Fail, Unjudged, describe, plain_use


def preload() -> None:
    """Imports what every engine needs, so that forked children share it."""
    from vllm import ModelRegistry
    from vllm.model_executor.models.llama import LlamaForCausalLM

    # Given only its name, vLLM starts another interpreter to look at the class.
    ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
    find("EngineArgs", "vllm.engine.arg_utils")
    find("EngineCore", "vllm.v1.engine.core")


def arguments(transfer: Mapping[str, object] | None, blocks: int) -> dict[str, object]:
    """For an engine on the tiny model. Whatever isn't named is the release's default."""
    from vllm.config import KVTransferConfig

    return {
        "model": tiny.write(),
        "skip_tokenizer_init": True,
        "dtype": "float16",
        "enforce_eager": True,
        "enable_chunked_prefill": True,
        "block_size": tiny.BLOCK,
        "num_gpu_blocks_override": blocks,
        "max_model_len": (blocks - 2) * tiny.BLOCK,
        "max_num_seqs": 16,
        "kv_transfer_config": transfer and call(KVTransferConfig, engine_id="e", **transfer),
    }


def configure(**offered: object) -> Any:
    from vllm.engine.arg_utils import EngineArgs

    with plain_use(gpu.in_use()):
        try:
            return call(EngineArgs, **offered).create_engine_config()
        except (ValueError, NotImplementedError) as error:
            raise Unjudged(f"vLLM refuses the probe's arguments ({describe(error)})") from error


def fell_back_to_v0() -> bool:
    import vllm.envs

    return not getattr(vllm.envs, "VLLM_USE_V1", True)


def start_v0_connector(config: Any) -> None:
    """As V0's worker does. It raises wherever the connector is a V1 one."""
    from vllm.distributed.kv_transfer import ensure_kv_transfer_initialized

    try:
        ensure_kv_transfer_initialized(config)
    except (AssertionError, ValueError) as error:
        raise Fail(
            f"V0 fallback: vLLM chose its V0 engine, which can't take this connector "
            f"({describe(error)})",
            "vllm",
        ) from error
    raise Unjudged("vLLM chose its V0 engine, which the probe can't drive")


def start_core(config: Any) -> Any:
    executor = find("Executor", "vllm.v1.executor.abstract").get_class(config)
    core = find("EngineCore", "vllm.v1.engine.core")
    return call(core, vllm_config=config, executor_class=executor, log_stats=False)


def add_request(core: Any, name: str, prompt: Sequence[int], length: int) -> Any:
    from vllm import SamplingParams

    request = call(
        find("Request", "vllm.v1.request"),
        request_id=name,
        prompt_token_ids=list(prompt),
        sampling_params=SamplingParams(max_tokens=length, ignore_eos=True),
        arrival_time=time.time(),
        block_hasher=getattr(core, "request_block_hasher", None),
    )
    core.scheduler.add_request(request)
    return request


def step(core: Any) -> None:
    getattr(core, "step_fn", core.step)()


def is_busy(core: Any) -> bool:
    return bool(core.scheduler.has_requests() or getattr(core, "batch_queue", None))


def block_ids(core: Any, name: str) -> list[int]:
    manager = core.scheduler.kv_cache_manager
    if not hasattr(manager, "get_block_ids"):
        return [block.block_id for block in manager.req_to_blocks[name]]
    return list(manager.get_block_ids(name)[0])


def has_multi_connector() -> bool:
    home = "vllm.distributed.kv_transfer.kv_connector.v1.multi_connector"
    return maybe("MultiConnector", home) is not None


def inner_connectors(connector: Any) -> list[Any]:
    return list(getattr(connector, "_connectors", [connector]))


class Model:
    """vLLM's `LLM`, with its engine in this process so that its connectors can be seen."""

    def __init__(self, **arguments: object) -> None:
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")  # it may compile for minutes
        preload()
        if takes(find("EngineArgs", "vllm.engine.arg_utils"), "kv_cache_memory_bytes"):
            # Or vLLM measures what is free, which fails when another process frees some meanwhile.
            arguments["kv_cache_memory_bytes"] = 2**28
        self._llm = find("LLM", "vllm")(**arguments)

    def connectors(self) -> list[Any]:
        """The worker's and the scheduler's."""
        core = self._llm.llm_engine.engine_core.engine_core
        worker = find("get_kv_transfer_group", "vllm.distributed.kv_transfer")()
        return [worker, core.scheduler.connector]

    def generate(self, prompt: Sequence[int], length: int) -> tuple[list[int], int]:
        """The likeliest tokens, and how many of the prompt's came from a cache."""
        from vllm import SamplingParams

        greedy = SamplingParams(temperature=0, max_tokens=length, ignore_eos=True, detokenize=False)
        (done,) = self._llm.generate({"prompt_token_ids": list(prompt)}, greedy, use_tqdm=False)
        if done.num_cached_tokens is None:
            raise Unjudged("this vLLM doesn't say how many tokens came from a cache")
        return list(done.outputs[0].token_ids), done.num_cached_tokens
