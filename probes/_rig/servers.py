"""LMCache's own servers, on loopback, for as long as the probe runs."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable
from functools import partial

from _rig.children import Child
from _rig.upstream import lmcache_api
from _rig.verdict import Unjudged

_PATIENCE = 180

by_port: dict[int, Child[None]] = {}
"""Those that this process has started."""


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def start_remote() -> int:
    (port,) = free_ports(1)
    start(partial(lmcache_api.serve_remote, port), {port})
    return port


def start_multi_process(gigabytes: float, chunk: int, disk: str | None = None) -> int:
    port, http_port = free_ports(2)
    lmcache_api.remember_server_chunk(chunk)
    serve = partial(lmcache_api.serve_multi_process, port, http_port, gigabytes, chunk, disk)
    start(serve, {port, http_port})
    return port


def start(serve: Callable[[], None], ports: set[int]) -> None:
    """Waits until the server itself holds the ports, since another process may have taken one."""
    import psutil

    server = Child(serve)
    by_port.update(dict.fromkeys(ports, server))
    deadline = time.monotonic() + _PATIENCE
    while not server.ended():
        try:
            process = psutil.Process(server.pid)
            sockets = (getattr(process, "net_connections", None) or process.connections)("tcp")
        except psutil.NoSuchProcess:
            break
        if ports <= {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}:
            return
        if time.monotonic() > deadline:
            raise Unjudged("LMCache's server didn't start in time")
        time.sleep(0.1)
    server.result()
    raise Unjudged("LMCache's server ended as soon as it started")
