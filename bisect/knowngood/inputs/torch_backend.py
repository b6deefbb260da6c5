"""uv's `torch-backend`: PyTorch's own packages come from its index for one accelerator."""

import functools
import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from knowngood.host import process
from knowngood.inputs import shipped
from knowngood.model.errors import BadInput
from knowngood.model.sources import Sources

_DRIVER = "UV_CUDA_DRIVER_VERSION"
_NAME_ONE = "Name a backend that `uv pip install --help` lists, such as cu129."
_NO_SUCH_PROJECT = 403
"""What the index's storage answers for a project that it lacks."""


def with_torch_backend(sources: Sources, backend: str, driver: str | None) -> Sources:
    """As in uv, the index's copies of other packages are never seen, and a package that the user
    has tied to another index stays there."""
    rules = sources.rules
    index = backend_index(backend, driver)
    names = [n for n in shipped.load("torch-backend")["packages"] if not rules.indexes_of(n)]
    rules = replace(
        rules,
        tied=(*rules.tied, *((name, index) for name in names)),
        ignored_errors=(*rules.ignored_errors, (index, _NO_SUCH_PROJECT)),
    )
    return replace(sources, rules=rules)


def backend_index(backend: str, driver: str | None) -> str:
    """`driver` decides what `auto` means."""
    if backend == "auto":
        return _index_for_driver(driver or os.environ.get(_DRIVER))
    known = shipped.load("torch-backend")
    if not re.fullmatch(known["backends"], backend):
        raise BadInput(
            f"uv's setting torch-backend (UV_TORCH_BACKEND) is {backend}, which is no backend.",
            _NAME_ONE,
        )
    return f"{known['index']}/{backend}"


@functools.cache
def _index_for_driver(driver: str | None) -> str:
    """uv's choice changes with its releases. Offline, it logs the page that it would fetch."""
    env = {n: value for n, value in os.environ.items() if not n.startswith(("UV_", "RUST"))}
    env |= {_DRIVER: driver} if driver else {}
    with tempfile.TemporaryDirectory(prefix="knowngood-") as scratch:
        Path(scratch, "in.txt").write_text("torch\n")
        command = [find_uv_bin(), "pip", "compile", "in.txt", "--torch-backend=auto"]
        command += ["--offline", "--no-cache", "--no-config", "--color=never", "-vv"]
        ended = process.run([*command, "--python", sys.executable], env, Path(scratch))
    if page := re.search(r"(https://[^\s`\"]+)/torch/", ended.output):
        return page[1]
    raise BadInput("uv didn't say which index torch-backend `auto` means.", _NAME_ONE)
