"""LMCache's modules, its connectors' state, and its servers."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

from _rig import gpu
from _rig.upstream import lmcache_faults, lookup
from _rig.verdict import Fail, Unjudged, judge_logged

IN_PROCESS, MULTI_PROCESS = "LMCacheConnectorV1", "LMCacheMPConnector"
SERVER_CHUNK = 256
_CHUNK_IN_USE = "KNOWNGOOD_RIG_SERVER_CHUNK"


def module(path: str) -> Any:
    return lookup.module(f"lmcache.inprocess.{path}") or lookup.module(f"lmcache.{path}")


def preload(connector: str) -> None:
    """A module that is missing is left for vLLM to find so."""
    if connector.startswith(MULTI_PROCESS):
        lookup.module("lmcache.integration.vllm.lmcache_mp_connector")
    elif connector.startswith(IN_PROCESS):
        lookup.module("lmcache.integration.vllm.vllm_v1_adapter")


def preload_server() -> None:
    """For a probe that forks many. What can't be imported is left for the server to find so."""
    for name in "cli.main", "v1.multiprocess.http_server":
        with contextlib.suppress(Exception):
            lookup.module(f"lmcache.{name}")


def has_transfer_channels() -> bool:
    """Whether peer-to-peer transfers go through NIXL. Found without importing LMCache."""
    spec = importlib.util.find_spec("lmcache")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.rglob("nixl_channel.py")))


def remember_server_chunk(chunk: int) -> None:
    """For this process and those that it starts."""
    os.environ[_CHUNK_IN_USE] = str(chunk)


def shortest_hit(connector: str) -> int:
    """In tokens: a whole number of chunks, and at least two."""
    if connector.startswith(MULTI_PROCESS):
        return 2 * int(os.environ.get(_CHUNK_IN_USE, SERVER_CHUNK))
    if not connector.startswith(IN_PROCESS):
        return 2 * SERVER_CHUNK
    utils = module("integration.vllm.utils")
    config = (getattr(utils, "lmcache_get_or_create_config", None) or utils.lmcache_get_config)()
    chunk: int = config.chunk_size
    return chunk * max(2, -(-int(getattr(config, "min_retrieve_tokens", 0)) // chunk))


def check_started(connector: Any, name: str) -> None:
    """Both packages have ways to carry on quietly after a failure."""
    if name == MULTI_PROCESS and not type(connector).__module__.startswith("lmcache."):
        raise Fail(f"vLLM uses its own {name}, not LMCache's", "lmcache")
    manager = getattr(getattr(connector, "_lmcache_engine", connector), "_manager", None)
    if getattr(manager, "_init_failed", False):
        raise judge_logged(str(getattr(manager, "_init_failed_reason", "")), gpu.in_use())


def server_address(port: int) -> dict[str, object]:
    return {"lmcache.mp.host": "tcp://127.0.0.1", "lmcache.mp.port": port}


def serve_remote(port: int) -> None:
    """The `lm://` server."""
    server = module("v1.server.__main__")
    if not server:
        raise Unjudged("this LMCache has no lm:// server")
    sys.argv = ["lmcache_server", "127.0.0.1", str(port)]
    server.main()


def serve_multi_process(
    port: int, http_port: int, gigabytes: float, chunk: int, disk: str | None
) -> None:
    """`lmcache server`, with those of our flags that its help lists."""
    main = lookup.find("main", "lmcache.cli.main")
    sys.argv = ["lmcache", "server", "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        main()
    known = shown.getvalue().split()
    needed = {"--host": "127.0.0.1", "--port": port}
    needed.update({"--http-host": "127.0.0.1", "--http-port": http_port})
    if not all(flag in known for flag in needed):
        raise Unjudged("the probe can't keep this `lmcache server` on loopback")
    if disk and "--l2-adapter" not in known:
        raise Unjudged("this `lmcache server` has no disk store that the probe knows")
    flags = {
        **needed,
        **({"--l2-adapter": json.dumps({"type": "fs", "base_path": disk})} if disk else {}),
        "--chunk-size": chunk,
        "--l1-size-gb": gigabytes,
        "--eviction-policy": "LRU",
        "--supported-transfer-mode": "auto",
        "--disable-observability": "",
    }
    sys.argv[2:] = [str(w) for flag in flags if flag in known for w in (flag, flags[flag]) if w]
    lmcache_faults.in_server()
    try:
        main()
    except SystemExit as error:
        if error.code == 2:
            raise Unjudged("`lmcache server` refuses the probe's flags") from None
