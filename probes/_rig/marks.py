"""KV values that can be checked, in place of those that attention would write.

Like real KV, a token's values depend on every token before it. They also differ by layer and by
place, so a swap of K and V, of heads or of layers shows. All are whole numbers that float16 holds.
"""

from __future__ import annotations

import itertools
import random
import zlib
from collections.abc import Sequence
from typing import Any

from _rig import tiny
from _rig.verdict import Unjudged

_PRIME = 2039


def tokens(seed: object, count: int) -> list[int]:
    return random.Random(str(seed)).choices(range(10, tiny.VOCABULARY), k=count)


def of(text: Sequence[int]) -> list[int]:
    """One number for each prefix."""
    sums = itertools.accumulate(text, lambda crc, t: zlib.crc32(b"%d," % t, crc), initial=0)
    return list(sums)[1:]


class Pages:
    """The layers' KV tensors by block and offset, whatever their layout."""

    def __init__(self, layers: Sequence[Any], blocks: int) -> None:
        import torch

        shape = list(layers[0].shape)
        size = blocks * tiny.BLOCK * tiny.WIDTH
        if shape.count(blocks) != 1 or shape.count(tiny.BLOCK) != 1 or layers[0].numel() != size:
            raise Unjudged(f"the probe doesn't understand a KV cache of shape {shape}")
        axes = shape.index(blocks), shape.index(tiny.BLOCK)
        self._layers = [layer.movedim(axes, (0, 1)) for layer in layers]
        self._device = layers[0].device
        self._places = torch.arange(tiny.LAYERS * tiny.WIDTH, device=self._device)

    def wipe(self) -> None:
        for layer in self._layers:
            layer.fill_(-1)

    def rows(self, slots: Sequence[int], marks: Sequence[int]) -> Rows:
        import torch

        where, mark = torch.tensor([slots, marks], dtype=torch.int64, device=self._device)
        first, stride = mark[:, None], mark[:, None] // _PRIME % (_PRIME - 1) + 1
        values = ((first + stride * self._places) % _PRIME + 1).to(self._layers[0].dtype)
        shaped = values.view(len(slots), tiny.LAYERS, *self._layers[0].shape[2:])
        return Rows(self._layers, (where // tiny.BLOCK, where % tiny.BLOCK), shaped)


class Rows:
    """Some tokens' places in the pages, and the values that belong there."""

    def __init__(self, layers: Sequence[Any], where: tuple[Any, Any], values: Any) -> None:
        self._layers, self._where, self._values = layers, where, values

    def write(self, layer: int) -> None:
        self._layers[layer][self._where] = self._values[:, layer]

    def wrong_blocks(self, layer: int) -> set[int]:
        differs = self._layers[layer][self._where] != self._values[:, layer]
        return set(self._where[0][differs.flatten(1).any(1)].tolist())
