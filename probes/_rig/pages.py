"""Writes marks where attention would write KV, and reads them back where it would read.

A mark and a layer choose a stretch of one fixed random sequence. So values differ by prefix, layer,
rank and place, and a swap of K and V or of heads shows. They are handled as integers of the cache's
width, which suits any dtype, and none of them is a NaN or an infinity when read as a float.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Union

_STRETCHES = 65_521
_NULL_BLOCK = 0
"""vLLM's filler for a block that a request has given up or never needed."""


class Span(NamedTuple):
    """What one request computes in one step."""

    request: str
    blocks: Sequence[Sequence[int]]
    """For each cache group."""
    start: int
    marks: Sequence[int]
    """From `start` on. The last `rejected` of them are those of draft tokens that were wrong."""
    rejected: int = 0
    drafts: int = 0
    earlier: Sequence[int] = ()
    """The marks before `start`, if they are to be checked."""
    loaded: bool = False
    """Whether the request didn't compute those just before."""
    checkpoints: Sequence[tuple[int, int, int]] = ()
    """States to keep on the way: the group, the count of tokens, and the block's position."""
    sampled: Sequence[int] = ()


@functools.cache
def _stretches(width: int, dtype: Any, device: Any) -> Any:
    import torch

    random = torch.Generator().manual_seed(0)
    top = 2 ** (8 * dtype.itemsize - 2)
    sequence = torch.randint(1, top, (_STRETCHES + width,), generator=random, dtype=dtype)
    return sequence.to(device).unfold(0, width, 1)


class _Rows:
    """A tensor whose first `axes` axes pick the row that one mark fills."""

    def __init__(self, tensor: Any, axes: int, seed: str) -> None:
        import torch

        self.bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
        self._shape = tensor.shape[axes:]
        self._seed = zlib.crc32(seed.encode())

    def _prepare(self, entries: Sequence[tuple[int, ...]]) -> tuple[Any, Any]:
        import torch

        device = self.bits.device
        *where, marks = torch.tensor(list(zip(*entries)), device=device)
        stretches = _stretches(self._shape.numel(), self.bits.dtype, device)
        values = stretches.index_select(0, (marks ^ self._seed) % _STRETCHES)
        return tuple(where), values.view(-1, *self._shape)

    def sample(self) -> int:
        """A checksum of the values that one mark stands for."""
        return zlib.crc32(str(self._prepare([(0,)])[1].flatten().tolist()).encode())

    def write(self, entries: Sequence[tuple[int, ...]]) -> None:
        """Each entry is a row's index, then its mark."""
        if entries:
            where, values = self._prepare(entries)
            self.bits[where] = values

    def wrong(self, entries: Sequence[tuple[int, ...]]) -> set[int]:
        """The first index of each row that doesn't hold its mark."""
        if not entries:
            return set()
        where, values = self._prepare(entries)
        differs = (self.bits[where] != values).flatten(1).any(1)
        return set(where[0][differs].tolist())


class TokenLayer:
    """Attention's cache, as (the kernel's blocks, slots, ...). A slot may sum up several tokens."""

    window: int | None = None
    chunk: int | None = None
    zeroed = False
    """Whether vLLM clears new blocks here, when it clears any."""

    def __init__(
        self, name: str, seed: str, group: int, block: int, tensor: Any, blocks: int
    ) -> None:
        self.name, self._group, self._block = name, group, block
        self._rows = _Rows(tensor, 2, seed)
        self._parts, self._slots = tensor.shape[0] // blocks, tensor.shape[1]
        self._tokens_per_slot = block // (self._parts * self._slots)
        self.by_block = [self._rows.bits.unflatten(0, (blocks, self._parts))]

    def sample(self) -> object:
        return self._rows.sample(), self._tokens_per_slot

    def write(self, spans: Sequence[Span]) -> None:
        self._rows.write([e for span in spans for e in self._entries(span, span.start, span.marks)])

    def wrong_blocks(self, span: Span) -> set[int]:
        """Among the earlier tokens that attention reads."""
        first = 0
        if self.window:
            first = max(0, span.start - self.window + 1)
        if self.chunk:
            first = span.start - span.start % self.chunk
        wrong = self._rows.wrong(self._entries(span, first, span.earlier[first:]))
        return {part // self._parts for part in wrong}

    def _entries(self, span: Span, first: int, marks: Sequence[int]) -> list[tuple[int, ...]]:
        blocks = span.blocks[self._group]
        entries: list[tuple[int, ...]] = []
        for position, mark in enumerate(marks, first):
            if (position + 1) % self._tokens_per_slot == 0:
                index, offset = divmod(position, self._block)
                part, slot = divmod(offset // self._tokens_per_slot, self._slots)
                entries.append((blocks[index] * self._parts + part, slot, mark))
        return entries


class StateLayer:
    """A recurrent layer's cache: a block holds the state after the last token computed in it."""

    zeroed = False

    def __init__(
        self, name: str, seed: str, group: int, block: int, tensors: Sequence[Any], every: bool
    ) -> None:
        """`every`: a step also leaves a state in each block that it only passes through."""
        self.name, self._group, self._block, self._every = name, group, block, every
        self._rows = [_Rows(tensor, 1, f"{seed} {n}") for n, tensor in enumerate(tensors)]
        self.by_block = [rows.bits for rows in self._rows]

    def sample(self) -> object:
        """With the shapes, since the meaning of a state's axes is not known here."""
        return [(rows.sample(), tuple(rows.bits.shape[1:])) for rows in self._rows]

    def write(self, spans: Sequence[Span]) -> None:
        entries = []
        for span in spans:
            end = span.start + len(span.marks) - span.rejected
            ends = [end]
            if self._every or span.drafts:
                first = (span.start // self._block + 1) * self._block
                ends += range(first, end, self._block)
            kept = {(count - 1) // self._block: count for count in ends}
            kept.update((i, count) for group, count, i in span.checkpoints if group == self._group)
            for index, count in kept.items():
                if (block := span.blocks[self._group][index]) != _NULL_BLOCK:
                    entries.append((block, span.marks[count - 1 - span.start]))
        for rows in self._rows:
            rows.write(entries)

    def wrong_blocks(self, span: Span) -> set[int]:
        """Call it before `write`, which may replace the state that the step starts from."""
        if not span.loaded:
            return set()
        block = span.blocks[self._group][(span.start - 1) // self._block]
        return set().union(*(rows.wrong([(block, span.earlier[-1])]) for rows in self._rows))


Layer = Union[TokenLayer, StateLayer]
