"""The LRU cache that holds vLLM's LoRA adapters keeps the ones in use and drops the oldest."""

from _rig import gpu, report
from _rig.upstream.lookup import find
from _rig.verdict import Fail, plain_use


def main() -> None:
    gpu.choose(wanted=False)
    cache = find("LRUCache", "vllm.utils.cache", "vllm.utils")(3)

    def expect(after: str, *keys: int) -> None:
        if sorted(cache) != list(keys):
            raise Fail(f"vLLM's LRU cache holds the wrong adapters after {after}", "vllm")

    with plain_use():
        for adapter in 1, 2, 3:
            cache.put(adapter, f"adapter {adapter}")
        cache.touch(1)  # what activating an adapter does
        cache.put(4, "adapter 4")
        expect("a touch", 1, 3, 4)
        cache.get(3)
        cache.remove_oldest()
        expect("a read", 3, 4)
        cache.pin(4)
        cache.remove_oldest()
        expect("a pin", 4)


if __name__ == "__main__":
    report.run(main)
