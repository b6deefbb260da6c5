"""The target: what the user asked for, and this host where they were silent."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from knowngood.host.gpus import Gpus
from knowngood.host.platforms import bare_target
from knowngood.model.errors import BadInput
from knowngood.model.target import Target

_CUDA_OF_DRIVER = {
    590: "13.1", 580: "13.0", 575: "12.9", 570: "12.8", 560: "12.6", 555: "12.5", 550: "12.4",
    545: "12.3", 535: "12.2", 530: "12.1", 525: "12.0", 520: "11.8", 450: "11.0", 0: "10.2",
}  # fmt: skip
"""The toolkit that each driver branch came with, from NVIDIA's release notes."""


def choose_target(
    python: Version,
    host: Gpus,
    cuda: str | None = None,
    driver: str | None = None,
    gpus: Sequence[str] = (),
    platform: str | None = None,
) -> Target:
    for gpu in gpus:
        _parsed(gpu, r"\d{1,2}\.\d", "a compute capability", "8.9")
    wanted = _parsed(cuda, r"\d{2}(\.\d+){0,2}", "a CUDA version", "12.9")
    stated = _parsed(driver, r"\d{3}(\.\d+){0,2}", "a driver version", "570.195.03")
    compat = False
    if stated:
        most = next(Version(v) for branch, v in _CUDA_OF_DRIVER.items() if stated.major >= branch)
        known = stated.major < max(_CUDA_OF_DRIVER)
        compat = bool(wanted and wanted.major > most.major and known)
        # NVIDIA's cuda-compat package runs the next major CUDA on an older driver.
        if wanted and wanted.major > most.major + 1 and known:
            raise BadInput(
                f"Driver {driver} can't run CUDA {cuda}: it stops at CUDA {most.major}, "
                f"or {most.major + 1} with cuda-compat.",
                "Give only one of the two.",
            )
        wanted = wanted or most
    elif wanted is None:
        wanted, stated = host.cuda, host.driver
    own = [device.capability for device in host.devices[:1]]
    chosen = tuple(dict.fromkeys(gpus or own))
    target = bare_target(python, platform)
    return replace(target, cuda=wanted, driver=stated, compat=compat, gpus=chosen)


def driver_of(target: Target) -> str | None:
    """Its driver in full. A branch, or the branch of its CUDA, stands for that branch's newest."""
    if target.driver:
        return f"{target.driver}{'.999' * (len(target.driver.release) == 1)}"
    if target.cuda is None:
        return None
    runs = (b for b, cuda in _CUDA_OF_DRIVER.items() if Version(cuda) <= target.cuda)
    return f"{next(runs, 0)}.999"


def _parsed(text: str | None, pattern: str, what: str, example: str) -> Version | None:
    if text is not None and not re.fullmatch(pattern, text):
        raise BadInput(f"{text!r} is not {what}.", f"Write it as {example}.")
    return None if text is None else Version(text)
