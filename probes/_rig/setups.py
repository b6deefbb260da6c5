"""One way to run an engine: the deployment, with a connector and some changes."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from _rig import deployment, engine, settings
from _rig.connector import Connector, chosen
from _rig.settings import MOST_GB
from _rig.upstream import lmcache_api

T = TypeVar("T")


class Sizes(NamedTuple):
    block: int
    """In tokens."""
    token: float
    """The bytes of one token's KV on one rank. Layers that share memory are counted twice."""


@dataclass(frozen=True)
class Setup:
    connector: str
    arguments: dict[str, Any] = field(default_factory=dict)
    """Keywords of `EngineArgs` over the deployment's; with `model`, in place of them."""
    settings: dict[str, object] = field(default_factory=dict)
    """LMCache's, over the user's."""
    env: dict[str, str] = field(default_factory=dict)
    transfer: dict[str, object] = field(default_factory=dict)
    """Fields of `--kv-transfer-config`, over the user's."""

    def enter(self) -> None:
        """Changes this process for good, so call it in a child."""
        os.environ.update(self.env)
        if self.settings:
            settings.apply(self.settings)

    def start(self, gigabytes: float = MOST_GB, disk: str | None = None) -> Connector:
        started = Connector.start(self.connector, gigabytes, self.server_chunk(), disk)
        return replace(started, options={**started.options, **self.transfer})

    def server_chunk(self) -> int:
        """`lmcache server` gets a chunk of whole blocks, as its user would have to give it."""
        chunk = lmcache_api.SERVER_CHUNK
        if self.connector == lmcache_api.MULTI_PROCESS and self._may_have_odd_blocks():
            block = self.measure().block
            chunk = block * math.ceil(chunk / block)
        return chunk

    def run(self, work: Callable[[engine.Engine], T], connector: Connector | None) -> T:
        """`work` gets a new engine, in a process of its own."""
        return engine.run(partial(_on_engine, work, self.arguments), connector)

    def measure(self) -> Sizes:
        return self.run(_sizes, None)

    def _may_have_odd_blocks(self) -> bool:
        """vLLM enlarges a hybrid model's blocks until one holds a Mamba state."""
        if "model" in self.arguments:
            return False
        current = deployment.current()
        block = current.arguments.get("block_size") or 16
        return "hybrid" in current.features or bool(lmcache_api.SERVER_CHUNK % block)


def start_connector() -> Connector:
    """The deployment's own."""
    return Setup(chosen()).start()


def _on_engine(
    work: Callable[[engine.Engine], T], arguments: dict[str, Any], connector: Connector | None
) -> T:
    return work(engine.Engine(connector, **arguments))


def _sizes(running: engine.Engine) -> Sizes:
    import torch

    found = running.layout()
    tensors = [tensor for layer in found["layout"].values() for tensor in layer["tensors"]]
    size = sum(math.prod(t["shape"]) * getattr(torch, t["dtype"]).itemsize for t in tensors)
    return Sizes(running.block, size / found["blocks"] / running.block)
