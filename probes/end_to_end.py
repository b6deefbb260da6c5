"""A real engine with a real model: a cold store, a warm hit, and the same output tokens."""

from __future__ import annotations

import time
from functools import partial

from _rig import children, engine, gpu, marks, report, settings, tiny
from _rig.connector import Connector
from _rig.upstream import lmcache_api, vllm_engine
from _rig.verdict import Fail, Unjudged, plain_use

ANSWER = 24


def store_and_hit(connector: Connector, **arguments: object) -> None:
    hit = lmcache_api.shortest_hit(connector.name)
    # With steps of `hit` tokens, a cold run computes the last token alone, as a warm run does.
    # So rounding is the same in both, and only the loaded KV can make their outputs differ.
    prompt = marks.tokens("end to end", hit + 1)
    model = vllm_engine.Model(
        # So few blocks that any request overwrites what the one before left in them.
        **vllm_engine.arguments(connector.transfer(), blocks=(hit + ANSWER) // tiny.BLOCK + 4 | 1),
        max_num_batched_tokens=hit,
        enable_prefix_caching=False,
        **arguments,
    )
    engine.check_started(model.connectors(), connector)
    cold, cached = model.generate(prompt, ANSWER)
    if cached:
        raise Fail("the cache reports a hit for a prompt that it never saw", "lmcache")
    for pause in engine.PAUSES:
        time.sleep(pause)
        other, _ = model.generate([*marks.tokens(pause, hit), prompt[-1]], ANSWER)
        if other == cold:
            raise Unjudged("the model's output doesn't depend on its KV, so it proves nothing")
        warm, cached = model.generate(prompt, ANSWER)
        if cached >= hit:
            if warm != cold:
                raise Fail("a cache hit changes the model's output", "lmcache")
            return
    raise Fail("a stored prompt misses the cache", "lmcache")


def on_gpu(connector: Connector) -> None:
    import torch

    tiny.write_weights(tiny.write())
    gpu.start()
    free, total = torch.cuda.mem_get_info()
    with plain_use(on_gpu=True):
        # vLLM refuses to start if this share isn't free. It takes only the few blocks.
        store_and_hit(connector, gpu_memory_utilization=0.8 * free / total)
    report.ran_on_gpu()


def main() -> None:
    if not gpu.choose():
        raise Unjudged("this probe needs a GPU, and none is visible")
    settings.apply()
    children.run(partial(on_gpu, Connector.start()))


if __name__ == "__main__":
    report.run(main)
