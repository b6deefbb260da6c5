"""The KV cache that vLLM's model runner allocated: its layers, their kinds and their layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from _rig.pages import Layer, StateLayer, TokenLayer
from _rig.upstream.lookup import call
from _rig.verdict import Unjudged

_SPARE_PAGES = 1
_USUAL_BYTES, _MOST_BYTES = 2**30, 4 * 2**30
_NOT_PER_TOKEN = {
    "CrossAttentionSpec",
    "CircularBufferSpec",
    "HiddenStateCacheSpec",
    "CrossAttentionManager",
    "CircularBufferManager",
}


def kinds(thing: object) -> set[str]:
    """The names of its classes, since those move between modules."""
    return {kind.__name__ for kind in type(thing).__mro__}


def modules(config: Any) -> Mapping[str, Any]:
    """The model's layers that may have a cache, in the order in which they run."""
    return dict(config.compilation_config.static_forward_context)


def tensors(held: Any) -> list[Any]:
    if isinstance(held, (list, tuple)):
        return [tensor for part in held for tensor in tensors(part)]
    return [held] if hasattr(held, "stride") and held.numel() else []


def backend(module: Any) -> Any:
    return module.get_attn_backend() if hasattr(module, "get_attn_backend") else None


def needs(worker: Any) -> Mapping[str, Any]:
    """What each layer asks for. One that reads another layer's KV asks for nothing."""
    ask = getattr(worker, "get_kv_cache_layer_configs", None) or worker.get_kv_cache_spec
    return dict(ask())


def block_size(group: Any) -> int:
    return int(getattr(group, "kv_cache_spec", group).block_size)


def memory_for(config: Any, layers: Mapping[str, Any], requests: float) -> int:
    """Bytes enough for so many of the longest requests; for fewer, if they are very large."""
    given = config.cache_config
    if getattr(given, "kv_cache_memory_bytes", None):
        return int(given.kv_cache_memory_bytes)
    one = config.parallel_config.world_size * sum(
        layer.max_memory_usage_bytes(config) for layer in layers.values()
    )
    if one > _MOST_BYTES:
        raise Unjudged(f"one request's KV takes {one / 2**30:.0f} GiB, too much for the probe")
    requests = min(requests, max(1, _USUAL_BYTES / one))
    total = 0
    for layer in layers.values():
        page = getattr(layer, "spec", layer).page_size_bytes
        pages = round(requests * layer.max_memory_usage_bytes(config) / page) + _SPARE_PAGES
        total += (given.num_gpu_blocks_override or pages) * page
    return total


def layout(config: Any) -> dict[str, object]:
    layers: dict[str, object] = {}
    for name, module in modules(config).items():
        if held := tensors(getattr(module, "kv_cache", None)):
            described = [
                {"shape": list(t.shape), "stride": list(t.stride()), "dtype": str(t.dtype)[6:]}
                for t in held
            ]
            layers[name] = {
                "backend": getattr(backend(module), "__name__", None),
                "tensors": described,
            }
    return layers


def groups(config: Any, scheduler: Any) -> dict[str, object]:
    cache = scheduler.kv_cache_config
    return {
        "groups": [
            {
                "spec": _kind(group),
                "block_size": block_size(group),
                "layers": list(group.layer_names),
            }
            for group in cache.kv_cache_groups
        ],
        "blocks": cache.num_blocks,
        "v2_runner": bool(getattr(config, "use_v2_model_runner", False)),
    }


def layers(config: Any, cache: Any, owners: set[str], tensor_rank: int) -> list[Layer]:
    """This rank's, of those that own their KV."""
    found: list[Layer] = []
    for name, group, spec, manager in _members(cache):
        # Later releases keep what decides a block's life apart from the spec, with its manager.
        rules = manager.params if manager else spec
        kind = kinds(spec) | {c.__name__ for c in (manager.manager_cls.__mro__ if manager else ())}
        if name not in owners or "EncoderOnlyAttentionSpec" in kind:
            continue
        module = modules(config)[name]
        held = tensors(module.kv_cache)
        seed = f"{name} {_share(config, spec, tensor_rank)}"
        if "MambaSpec" in kinds(spec):
            every = not manager and getattr(spec, "mamba_cache_mode", "all") == "all"
            found.append(StateLayer(name, seed, group, spec.block_size, held, every))
            continue
        if "AttentionSpec" not in kind or kind & _NOT_PER_TOKEN or len(held) != 1:
            raise Unjudged(f"the probe can't mark a cache of the kind {type(spec).__name__}")
        by_token = _by_head(config, held[0].movedim(_axes(config, module, spec, held[0]), (0, 1)))
        slots = by_token.shape[0] // cache.num_blocks * by_token.shape[1]
        if by_token.shape[0] % cache.num_blocks or spec.block_size % slots:
            raise Unjudged(f"the probe doesn't understand a KV cache of shape {[*held[0].shape]}")
        layer = TokenLayer(name, seed, group, spec.block_size, by_token, cache.num_blocks)
        layer.window = getattr(rules, "sliding_window", None)
        layer.chunk = getattr(rules, "attention_chunk_size", None)
        layer.zeroed = bool(kind & {"FullAttentionSpec", "FullAttentionManager"})
        found.append(layer)
    return found


def _by_head(config: Any, by_token: Any) -> Any:
    """A view in which a token's values mean the same in every release: each head's K, then its V.

    Releases that pack K and V into one axis have that order, except in NVFP4, where all K is first.
    """
    apart = by_token.ndim == 5 and by_token.shape[2] == 2
    packs_by_head = "nvfp4" not in config.cache_config.cache_dtype
    return by_token.transpose(2, 3) if apart and packs_by_head else by_token


def _kind(group: Any) -> str:
    if hasattr(group, "kv_cache_spec"):
        return type(group.kv_cache_spec).__name__
    return str(group.manager_cls.__name__)


def _members(cache: Any) -> Iterator[tuple[str, int, Any, Any]]:
    for number, group in enumerate(cache.kv_cache_groups):
        shared = getattr(group, "kv_cache_spec", group)
        own = getattr(shared, "kv_cache_specs", {})
        for name in group.layer_names:
            yield name, number, own.get(name, shared), getattr(group, "manager_config", None)


def _share(config: Any, spec: Any, rank: int) -> int:
    """Tensor ranks with the same number hold the same KV."""
    if "MambaSpec" in kinds(spec):
        return 0 if getattr(spec, "tp_replicated", False) else rank
    if getattr(spec, "use_mla", False) or any("MLA" in kind for kind in kinds(spec)):
        return 0
    heads = config.model_config.get_total_num_kv_heads()
    return rank // max(1, int(config.parallel_config.tensor_parallel_size // heads))


def _axes(config: Any, module: Any, spec: Any, tensor: Any) -> tuple[int, int]:
    """Those of blocks and of tokens: the two that grow when the backend is asked for more."""
    shape_for = getattr(backend(module), "get_kv_cache_shape", None)
    if tensor.ndim == 3:
        return 0, 1
    if hasattr(spec, "get_num_kernel_states"):  # one form for all: blocks, heads, tokens, content
        return 0, 2
    if shape_for is None:  # layers didn't name their backend while K and V came apart
        return (1, 2) if tensor.shape[0] == 2 else (0, 2)

    def shape(blocks: int, tokens: int) -> Any:
        return call(
            shape_for,
            num_blocks=blocks,
            block_size=tokens,
            num_kv_heads=spec.num_kv_heads,
            head_size=spec.head_size,
            cache_dtype_str=config.cache_config.cache_dtype,
        )

    def grown(larger: Any) -> int:
        return next(axis for axis, (a, b) in enumerate(zip(shape(3, 256), larger)) if a != b)

    return grown(shape(5, 256)), grown(shape(3, 512))
