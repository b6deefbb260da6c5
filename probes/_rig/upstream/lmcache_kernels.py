"""LMCache's compiled module, reached without running any of its Python."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from _rig.verdict import Fail, Unjudged

_NAMES = "cuda_ops", "c_ops"
_LAYOUT = "NL_X_TWO_NB_BS_NH_HS"

Copy = Callable[[Any, Any, Any, bool], None]
"""(chunk, the layers' addresses, slots, whether to store)"""


def package() -> list[Path]:
    """Its folders. It is registered unrun, since its `__init__` puts a fallback in their place."""
    spec = importlib.util.find_spec("lmcache")
    if spec is None or not spec.submodule_search_locations:
        raise Fail("lmcache is missing (ModuleNotFoundError: No module named 'lmcache')")
    sys.modules["lmcache"] = importlib.util.module_from_spec(spec)
    return [Path(folder) for folder in spec.submodule_search_locations]


def load(folders: list[Path]) -> Any:
    for name in _NAMES:
        spec = importlib.util.find_spec(f"lmcache.{name}")
        if spec and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
            try:
                return importlib.import_module(spec.name)
            except ImportError as error:
                reason = re.sub(r"^/\S+\.so: ", "", str(error))
                raise Fail(f"the kernels don't load: ImportError: {reason}", "lmcache") from error
    others = [file for folder in folders for file in folder.rglob("*.so")]
    if any(file.name.split(".")[0] in _NAMES for file in others):
        raise Fail("the kernels were built for another Python", "lmcache")
    if any(b".nv_fatbin" in file.read_bytes() for file in others):
        raise Unjudged("the probe doesn't know what this LMCache calls its kernels")
    raise Fail("this LMCache has no compiled CUDA kernels", "lmcache")


def copier(kernels: Any, shape: tuple[int, ...]) -> Copy:
    """For layers of `shape`: (2, blocks, block size, heads, head size).

    The arguments are matched to the signature that pybind11 writes into the docstring.
    """
    kernel = getattr(kernels, "multi_layer_kv_transfer", None)
    signature = re.match(r"\w+\((.*)\) ->", getattr(kernel, "__doc__", None) or "")
    if kernel is None or signature is None:
        raise Unjudged("the probe doesn't know this LMCache's copy kernel")
    parameters = re.findall(r"(\w+): ([^,]+)", signature[1])
    _, blocks, block_size, _, head_size = shape
    named = {"block_size": block_size, "arg7": block_size, "head_size": head_size}
    sizes = [named.get(name, 0) for name, _ in parameters[7:]]
    flags = len(parameters) > 5 and parameters[5][1] == "bool"
    layout = False if flags else _member(kernels, _LAYOUT, "EngineKVFormat", "GPUKVFormat")

    def copy(chunk: Any, addresses: Any, slots: Any, store: bool) -> None:
        way = store if flags else _member(kernels, "D2H" if store else "H2D", "TransferDirection")
        kernel(chunk, addresses, slots, slots.device, blocks * block_size, way, layout, *sizes)

    return copy


def _member(kernels: Any, name: str, *enums: str) -> Any:
    for home in kernels, sys.modules.get("lmcache.lmcache_native"):
        for enum in enums:
            if (member := getattr(getattr(home, enum, None), name, None)) is not None:
                return member
    raise Unjudged(f"the probe doesn't know where this LMCache keeps {enums[0]}")
