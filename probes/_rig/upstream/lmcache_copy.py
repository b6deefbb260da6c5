"""Imitations of LMCache's copy kernels, which address memory as its CUDA source does."""

from __future__ import annotations

import ctypes
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from _rig import report
from _rig.verdict import Unjudged

_AXES = "TWO", "NB", "BS", "NH", "HS"
"""As in LMCache's names for layouts: K and V, blocks, tokens, heads, a head's values."""
_HEADS_FIRST = "NL_X_TWO_NB_NH_BS_HS", "NL_X_NB_TWO_NH_BS_HS"
_KNOWN = "NL_X_TWO_NB_BS_NH_HS", "NL_X_NB_TWO_BS_NH_HS", "NL_X_NB_BS_HS", *_HEADS_FIRST
_INDEXER = "NL_X_NB_BSV_BSS"
IMITATION = "the probe's imitation of LMCache's copy kernel"


def sign_of_use() -> Path:
    """A file that exists once an imitation has run, in an engine or in a server."""
    return Path(tempfile.gettempdir(), "imitated")


def all_layers(
    chunk: Any,
    pointers: Any,
    slots: Any,
    device: Any,
    slot_count: int,
    direction: Any,
    layout: Any = False,
    block_size: int = 0,
    head_size: int = 0,
    skip_prefix_n_tokens: int = 0,
) -> None:
    """`multi_layer_kv_transfer`. Its first releases take only whether the model uses MLA."""
    import torch

    sign_of_use().touch()
    store = direction if isinstance(direction, bool) else direction.name == "D2H"
    name = getattr(layout, "name", "NL_X_NB_BS_HS" if layout else "NL_X_TWO_NB_BS_NH_HS")
    if name not in _KNOWN:
        raise Unjudged(f"the probe can't imitate LMCache's kernel for the layout {name}")
    width = chunk.shape[-1]
    block_size = block_size or slot_count
    head_size = head_size if name in _HEADS_FIRST else width
    order = name.split("_")[2:]
    order += [axis for axis in _AXES if axis not in order]
    lengths = len(chunk), slot_count // block_size, block_size, width // head_size, head_size
    shape = [lengths[_AXES.index(axis)] for axis in order]
    tokens = torch.nonzero(slots >= 0).flatten()
    tokens = tokens[tokens >= skip_prefix_n_tokens]
    where = slice(None), slots[tokens] // block_size, slots[tokens] % block_size
    memory = (ctypes.c_char * (math.prod(shape) * chunk.element_size())).from_address
    for layer, pointer in enumerate(pointers.tolist()):
        pages = torch.frombuffer(memory(pointer), dtype=chunk.dtype).view(shape)
        pages = pages.permute([order.index(axis) for axis in _AXES])
        if store:
            chunk[:, layer, tokens] = pages[where].flatten(2)
        else:
            pages[where] = chunk[:, layer, tokens].unflatten(2, (-1, head_size))


def all_layers_around(fallback: Callable[..., None]) -> Callable[..., None]:
    """LMCache's CPU fallback lacks the layouts with heads first, which its kernel has."""

    def copy(*arguments: Any, **keywords: Any) -> None:
        try:
            fallback(*arguments, **keywords)
        except NotImplementedError:
            report.stand_in(IMITATION)
            all_layers(*arguments, **keywords)

    return copy


def one_layer_around(fallback: Callable[..., None]) -> Callable[..., None]:
    """The same for `single_layer_kv_transfer`, whose fallback takes any layout for tokens first."""

    def copy(
        chunk: Any, pages: Any, slots: Any, direction: Any, layout: Any, *rest: Any, **named: Any
    ) -> None:
        if getattr(layout, "name", None) in _HEADS_FIRST:
            pages = pages.transpose(2, 3)
            layout = getattr(type(layout), layout.name.replace("NH_BS", "BS_NH"))
        fallback(chunk, pages, slots, direction, layout, *rest, **named)

    return copy


def blocks_around(fallback: Callable[..., None] | None) -> Callable[..., None]:
    """`multi_layer_block_kv_transfer`, whose fallback lacks padded blocks and the indexer."""

    def copy(*arguments: Any, **keywords: Any) -> None:
        shape, layout = (arguments[5], arguments[7]) if len(arguments) == 9 else (None, None)
        stride = getattr(shape, "block_stride_elems", 0)
        padded = shape and stride and stride != shape.kv_size * shape.bs * shape.nh * shape.hs
        if fallback and not padded and getattr(layout, "name", None) != _INDEXER:
            fallback(*arguments, **keywords)
        else:
            _blocks(*arguments, **keywords)

    return copy


def _blocks(
    pointers: Any,
    chunks: Sequence[Any],
    blocks: Any,
    device: Any,
    direction: Any,
    shape: Any,
    chunk_tokens: int,
    layout: Any,
    skipped: int,
) -> None:
    """Each block's bytes go as they are, in whatever order they have within the block."""
    if not layout.name.startswith(("NL_X_NB_", "NL_X_TWO_NB_")):
        raise Unjudged(f"the probe can't imitate LMCache's kernel for the layout {layout.name}")
    sign_of_use().touch()
    size = shape.bs * shape.nh * shape.hs * shape.element_size
    if layout.name.startswith("NL_X_TWO_"):
        stride, apart = size, shape.nb * size
    else:
        padded = getattr(shape, "block_stride_elems", 0) * shape.element_size
        stride, apart = padded or shape.kv_size * size, size
    per_chunk = chunk_tokens // shape.bs
    layers = pointers.tolist() if hasattr(pointers, "tolist") else [*map(_address, pointers)]
    planes = [pointer + half * apart for half in range(shape.kv_size) for pointer in layers]
    for number, block in list(enumerate(map(int, blocks)))[skipped : len(chunks) * per_chunk]:
        if not 0 <= block < shape.nb:
            raise IndexError(f"LMCache asks for block {block} of {shape.nb}")
        chunk, place = divmod(number, per_chunk)
        for row, plane in enumerate(planes):
            paged = plane + block * stride
            stored = _address(chunks[chunk]) + (row * per_chunk + place) * size
            target, source = (stored, paged) if direction.name == "D2H" else (paged, stored)
            ctypes.memmove(target, source, size)


def plain_bytes(target: int, source: int, size: int, *_: object) -> None:
    """`lmcache_memcpy_async`."""
    ctypes.memmove(target, source, size)


def _address(memory: Any) -> int:
    return memory if isinstance(memory, int) else int(memory.data_ptr())


def missing(*_: object, **__: object) -> None:
    raise Unjudged("these settings need a kernel that this LMCache has only for GPUs")
