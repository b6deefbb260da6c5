"""A stand-in for vLLM's CUDA platform, which can't be imported without a driver."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

from _rig import gpu, report


class StandInDriver:
    """Some releases of Triton ask for a benchmarker wherever a tuned kernel is defined."""

    def get_benchmarker(self) -> None: ...

    def __getattr__(self, name: str) -> None:
        raise RuntimeError("Triton has no active drivers")


def _stand_in_for_triton() -> None:
    if importlib.util.find_spec("triton"):
        runtime = importlib.import_module("triton.runtime")
        if not hasattr(runtime.Autotuner, "do_bench"):
            runtime.driver.set_active(StandInDriver())


def stand_in(attention: str = "") -> None:
    import torch

    _stand_in_for_triton()
    import vllm.platforms
    from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum

    capability = DeviceCapability(*(gpu.target_capability() or (9, 0)))

    def asked_by() -> str:
        frame = sys._getframe(2)
        return f"{frame.f_globals['__name__']}:{frame.f_code.co_name}"

    class StandInPlatform(Platform):  # type: ignore[misc]
        _enum = PlatformEnum.UNSPECIFIED
        device_name = device_type = "cpu"
        dist_backend = "gloo"

        def is_cuda(self) -> bool:
            """Only to the code that chooses between V0 and V1: others would load kernels."""
            return asked_by().endswith(":_is_v1_supported_oracle")

        def is_cuda_alike(self) -> bool:
            return asked_by().startswith("lmcache")

        @classmethod
        def get_device_capability(cls, device_id: int = 0) -> Any:
            return capability

        @classmethod
        def get_attn_backend_cls(cls, *_: object, **__: object) -> str:
            return attention

    answers = {
        "supports_v1": True,
        "support_hybrid_kv_cache": True,
        "is_pin_memory_available": False,
        "is_async_output_supported": False,
        "get_device_name": "stand-in",
        "get_device_total_memory": 16 * 2**30,
    }
    for name, answer in answers.items():
        setattr(StandInPlatform, name, staticmethod(lambda *_, _answer=answer, **__: _answer))
    # Importing vllm may have handed the object out already, so it is changed in place.
    vllm.platforms.current_platform.__class__ = StandInPlatform
    torch.cuda.get_device_capability = lambda device=None: tuple(capability)
    report.stand_in("vLLM's CUDA platform")
