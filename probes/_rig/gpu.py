"""Whether this run uses a GPU, found out without starting CUDA."""

from __future__ import annotations

import ctypes
import os

from _rig import verdict

_CHOSEN = "KNOWNGOOD_RIG_ON_GPU"


def choose(wanted: bool = True) -> bool:
    """Call it before torch is imported. Child processes inherit the answer."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    name = _name_for_cuda(visible) if wanted and visible else ""
    if name != visible:
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    os.environ["CUDA_VISIBLE_DEVICES"] = name
    os.environ[_CHOSEN] = "1" if name else ""
    return in_use()


def in_use() -> bool:
    return bool(os.environ.get(_CHOSEN))


def target_capability() -> tuple[int, int] | None:
    """The oldest of the target's."""
    named = [gpu.strip().partition(".") for gpu in os.environ.get("KNOWNGOOD_GPU", "").split(",")]
    return min(((int(major), int(minor or 0)) for major, _, minor in named if major), default=None)


def start() -> None:
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        if verdict.lacks_room(error):
            raise
        raise verdict.Fail(
            f"torch can't run on this GPU: {verdict.describe(error)}", "torch"
        ) from error


def describe() -> dict[str, str]:
    import torch

    card = torch.cuda.get_device_properties(0)
    return {
        "name": card.name,
        "capability": f"{card.major}.{card.minor}",
        "uuid": f"GPU-{card.uuid}",
    }


def _name_for_cuda(visible: str) -> str:
    """A UUID becomes NVML's index, since many vLLM releases read only numbers. Empty: no GPU."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return ""
    if nvml.nvmlInit_v2():
        return ""
    try:
        card, index = ctypes.c_void_p(), ctypes.c_uint()
        if visible.isdigit():
            missing = nvml.nvmlDeviceGetHandleByIndex_v2(int(visible), ctypes.byref(card))
            return "" if missing else visible
        if not visible.startswith("GPU-"):
            return visible if visible.startswith("MIG-") else ""
        if nvml.nvmlDeviceGetHandleByUUID(visible.encode(), ctypes.byref(card)):
            return visible  # CUDA also takes the start of a UUID
        return visible if nvml.nvmlDeviceGetIndex(card, ctypes.byref(index)) else str(index.value)
    finally:
        nvml.nvmlShutdown()
