"""The steps of `end_to_end` through vLLM's real `LLM`, with no GPU.

The model is a stand-in whose next token is a checksum of all the KV that its request can see.
"""

import gc
import zlib
from functools import partial

import end_to_end
from _rig import children, engine, marks, report, tiny
from _rig.connector import Connector
from _rig.upstream import lmcache_api, lmcache_cpu, vllm_engine, vllm_runner
from _rig.worker import StandInWorker, _slots


class ChecksumWorker(StandInWorker):
    def _compute(self, step):
        from vllm.v1.engine.core import EngineCore

        if not hasattr(self, "core"):
            gc.unfreeze()
            self.core = next(o for o in gc.get_objects() if type(o) is EngineCore)
        ((name, count),) = step.num_scheduled_tokens.items()
        request = self.core.scheduler.requests[name]
        blocks, end = vllm_engine.block_ids(self.core, name), request.num_computed_tokens
        values = marks.of(request.all_token_ids[:end])
        fresh = self.pages.rows(_slots(blocks, end - count, end), values[end - count :])
        transfers = self.runner.forward(step, fresh.write)
        seen = self.pages.rows(_slots(blocks, 0, end), values)
        total = zlib.crc32(b"".join(kv[seen._where].numpy().tobytes() for kv in seen._layers))
        sampled = [total % tiny.VOCABULARY] if end >= request.num_tokens else []
        return vllm_runner.output([name], [sampled], transfers)

    def reset_mm_cache(self):
        pass


def on_cpu(connector):
    tiny.write_weights(tiny.write())
    if connector.name == lmcache_api.IN_PROCESS:
        lmcache_cpu.before_start()
    end_to_end.store_and_hit(
        connector, worker_cls="__main__.ChecksumWorker", async_scheduling=False
    )


def main():
    engine.prepare()
    children.run(partial(on_cpu, Connector.start()))


if __name__ == "__main__":
    report.run(main)
