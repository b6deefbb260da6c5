"""Marks in the cache of vLLM 0.25 and of 0.26, read back as each one's attention reads them."""

from types import SimpleNamespace

import torch

from _rig import marks, report
from _rig.pages import Span, TokenLayer
from _rig.upstream import vllm_cache

BLOCKS, TOKENS, HEADS, SIZE = 3, 16, 4, 64
CONFIG = SimpleNamespace(cache_config=SimpleNamespace(cache_dtype="auto"))


def marked(cache, token_axis):
    by_token = vllm_cache._by_head(CONFIG, cache.movedim(token_axis, 1))
    layer = TokenLayer("layer", "seed", 0, TOKENS, by_token, BLOCKS)
    layer.write([Span("request", [[2, 1]], 0, marks.of(range(2 * TOKENS)))])
    return layer.sample()


def main():
    apart = torch.zeros(BLOCKS, 2, TOKENS, HEADS, SIZE, dtype=torch.int16)
    packed = torch.zeros(BLOCKS, HEADS, TOKENS, 2 * SIZE, dtype=torch.int16)
    assert marked(apart, 2) == marked(packed, 2)
    keys, values = apart.unbind(1)
    packed_keys, packed_values = packed.transpose(1, 2).split(SIZE, dim=-1)
    assert torch.equal(keys, packed_keys)
    assert torch.equal(values, packed_values)
    assert not torch.equal(keys, values)


if __name__ == "__main__":
    report.run(main)
