"""Stand-ins that let LMCache's CUDA connector run on CPU tensors.

Its own classes still work out the layout and call the copy. The copy is LMCache's CPU fallback;
only releases that have none get ours, which addresses memory as their CUDA kernel does.
"""

from __future__ import annotations

import ast
import contextlib
import ctypes
import inspect
import re
import sys
from types import CodeType
from typing import Any

from _rig import report
from _rig.upstream import lmcache_api, lookup
from _rig.verdict import Unjudged

_buffers: list[Any] = []


class StandInStream:
    def __init__(self, *_: object, **__: object) -> None: ...
    def synchronize(self) -> None: ...
    def wait_stream(self, stream: object) -> None: ...


def before_import() -> None:
    """Some releases make a stream while they are imported."""
    import torch

    stand_ins = {
        "Stream": StandInStream,
        "current_stream": StandInStream,
        "default_stream": StandInStream,
        "stream": contextlib.nullcontext,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: None,
    }
    vars(torch.cuda).update(stand_ins)
    report.stand_in("CUDA streams and memory")


def before_start() -> None:
    """In the process of an engine."""
    import torch

    class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.Tensor.cuda:
                return args[0]
            if func is torch.Tensor.to:
                args = [args[0], *map(_cpu, args[1:])]
            kwargs = {k: _cpu(v) for k, v in (kwargs or {}).items() if k != "pin_memory"}
            return func(*args, **kwargs)

    def _cpu(value: object) -> object:
        on_gpu = isinstance(value, (str, torch.device)) and str(value).startswith("cuda")
        return "cpu" if on_gpu else value

    OnCpu().__enter__()
    vars(torch.cuda).update(
        device_count=lambda: 1, current_device=lambda: 0, is_available=lambda: False
    )
    package = lmcache_api.module("v1.gpu_connector")
    connectors = lmcache_api.module("v1.gpu_connector.gpu_connectors") or package
    if connectors is None:
        raise Unjudged("the probe doesn't know where this LMCache keeps its GPU connectors")
    # These choose the connector class and the KV layout by the kind of device.
    deciders = "v1.gpu_connector.kv_format.detectors.vllm", "v1.gpu_connector.utils"
    for home in package, *map(lmcache_api.module, (*deciders, "integration.vllm.utils")):
        if hasattr(home, "torch_device_type"):
            home.torch_device_type = "cuda"
    if hasattr(package, "torch_dev"):
        package.torch_dev = torch.cuda
    _drop_device_assertions(connectors)
    _replace_kernels(connectors)


def _drop_device_assertions(module: Any) -> None:
    """Recompiles the methods that assert a CUDA device, and keeps every other assertion."""
    tree = ast.parse(inspect.getsource(module))
    changed = set()
    for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        for method in (node for node in owner.body if isinstance(node, ast.FunctionDef)):
            for node in ast.walk(method):
                if isinstance(node, ast.Assert) and re.search(
                    r"\.type == 'cuda'|\.is_cuda$", ast.unparse(node.test)
                ):
                    node.test = ast.copy_location(ast.Constant(True), node.test)
                    changed.add((owner.name, method.name))
    code = compile(tree, module.__file__, "exec", dont_inherit=True)

    def inside(outer: CodeType, name: str) -> CodeType:
        return next(c for c in outer.co_consts if isinstance(c, CodeType) and c.co_name == name)

    for class_name, name in changed:
        function = inspect.unwrap(getattr(getattr(module, class_name), name))
        function.__code__ = inside(inside(code, class_name), name)


def _replace_kernels(connectors: Any) -> None:
    ops = getattr(connectors, "lmc_ops", None) or getattr(
        sys.modules["lmcache"], "device_ops", None
    )
    copy = getattr(ops, "multi_layer_kv_transfer", None)
    if copy and not inspect.isbuiltin(copy):
        report.stand_in("LMCache's CPU fallback for its copy kernel")
        return
    compiled = lookup.module("lmcache.c_ops")
    if compiled is None:
        raise Unjudged("the probe doesn't know how this LMCache copies KV")
    compiled.multi_layer_kv_transfer = _copy
    compiled.single_layer_kv_transfer = _no_copy
    compiled.alloc_pinned_ptr = _allocate
    # Without a GPU, some releases import no kernels at all.
    for home in connectors, lmcache_api.module("v1.gpu_connector.utils"):
        if home:
            home.lmc_ops = compiled
    report.stand_in("the probe's imitation of LMCache's copy kernel")


def _allocate(size: int, *_: object) -> int:
    import torch

    _buffers.append(torch.empty(size, dtype=torch.uint8))
    return int(_buffers[-1].data_ptr())


def _no_copy(*_: object, **__: object) -> None:
    raise Unjudged("these settings need a kernel that this LMCache has only for GPUs")


def _copy(
    chunk: Any,
    pointers: Any,
    slots: Any,
    device: Any,
    slot_count: int,
    direction: Any,
    layout: Any = False,
    block_size: int = 0,
    head_size: int = 0,
    skip_prefix_n_tokens: int = 0,
) -> None:
    import torch

    store = direction if isinstance(direction, bool) else direction.name == "D2H"
    name = "NL_X_TWO_NB_BS_NH_HS" if layout is False else getattr(layout, "name", "MLA")
    if name == "NL_X_TWO_NB_BS_NH_HS":
        block_size = slot_count  # all of K, then all of V: as if there were one block
    elif name != "NL_X_NB_TWO_BS_NH_HS":
        raise Unjudged(f"the probe can't imitate LMCache's kernel for the layout {name}")
    width = chunk.shape[-1]
    tokens = torch.nonzero(slots >= 0).flatten()
    tokens = tokens[tokens >= skip_prefix_n_tokens]
    where = slots[tokens] // block_size, slice(None), slots[tokens] % block_size
    for layer, pointer in enumerate(pointers.tolist()):
        memory = (ctypes.c_char * (2 * slot_count * width * chunk.element_size())).from_address
        pages = torch.frombuffer(memory(pointer), dtype=chunk.dtype).view(-1, 2, block_size, width)
        if store:
            chunk[:, layer, tokens] = pages[where].transpose(0, 1)
        else:
            pages[where] = chunk[:, layer, tokens].transpose(0, 1)
