import ctypes
import os

import pytest

from _rig import gpu

DRIVER_NOT_LOADED, INVALID_ARGUMENT, NOT_FOUND = 9, 2, 6


class Nvml:
    """Two GPUs, of which the second is GPU-b."""

    def __init__(self, start=0):
        self.nvmlInit_v2 = lambda: start
        self.nvmlShutdown = lambda: 0
        self.nvmlDeviceGetHandleByIndex_v2 = lambda n, _: 0 if n < 2 else INVALID_ARGUMENT
        self.nvmlDeviceGetHandleByUUID = lambda uuid, _: 0 if uuid == b"GPU-b" else NOT_FOUND

    def nvmlDeviceGetIndex(self, card, index):
        index._obj.value = 1
        return 0


def no_library(name):
    raise OSError(name)


@pytest.mark.parametrize(
    ("library", "visible", "wanted", "chosen"),
    [
        (lambda _: Nvml(), None, True, "0"),
        (lambda _: Nvml(), "1,0", True, "1"),
        (lambda _: Nvml(), "GPU-b", True, "1"),
        (lambda _: Nvml(), "GPU-b", False, ""),
        (lambda _: Nvml(), "2", True, ""),
        (lambda _: Nvml(), "-1", True, ""),
        (lambda _: Nvml(), "", True, ""),
        (lambda _: Nvml(DRIVER_NOT_LOADED), "0", True, ""),
        (no_library, "0", True, ""),
    ],
)
def test_one_visible_gpu_is_chosen_or_none(monkeypatch, library, visible, wanted, chosen):
    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert gpu.choose(wanted) == gpu.in_use() == bool(chosen)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == chosen


@pytest.mark.parametrize(("text", "oldest"), [("", None), ("7.5", (7, 5)), ("12.0, 8.9", (8, 9))])
def test_the_target_is_its_oldest_gpu(monkeypatch, text, oldest):
    monkeypatch.setenv("KNOWNGOOD_GPU", text)
    assert gpu.target_capability() == oldest
