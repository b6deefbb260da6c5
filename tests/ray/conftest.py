"""A real Ray cluster on loopback: a head without CPUs, and workers that a test may kill."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

if "RAY_NODES_VENV" not in os.environ:  # Only offline.py runs these.
    collect_ignore_glob = ["*.py"]

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # Despite its name, on any system: without it Ray finds its own address by a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RES_OPTIONS": "attempts:0",  # No name is asked of a name server.
}


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes = folder, {}
        # Unless this file exists, Ray asks the clouds' metadata services, statistics or none.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        venv = Path(os.environ["RAY_NODES_VENV"])
        env = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": f"{venv}/bin:/usr/bin:/bin"}
        self.starter = subprocess.Popen(
            [venv / "bin/python", "-P", Path(__file__).with_name("nodes.py")],
            env=SETTINGS | env,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start(self, name, env=None, **options):
        options = {"node_name": name, "num_cpus": 1, "wait": False} | options
        env = (env or {}) | {"KNOWNGOOD_CACHE_DIR": str(self.folder / name)}
        print(json.dumps([options, env]), file=self.starter.stdin, flush=True)
        answer = next(line for line in self.starter.stdout if line.startswith("started "))
        self.address, pids = json.loads(answer.removeprefix("started "))
        self.nodes[name] = [psutil.Process(pid) for pid in pids]

    def kill(self, name):
        """Every process of the node at once, as when its host loses power."""
        members = self.nodes.pop(name)
        for top in list(members):
            with contextlib.suppress(psutil.NoSuchProcess):
                members += top.children(recursive=True)
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.fixture(scope="session")
def whole_cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the network must be empty"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for sockets
        cluster = Cluster(Path(folder))
        try:
            cluster.start("head", num_cpus=0, include_dashboard=False)
            yield cluster
        finally:
            for name in reversed(list(cluster.nodes)):
                cluster.kill(name)
            cluster.starter.kill()
            cluster.starter.communicate()


@pytest.fixture
def cluster(whole_cluster, kg):
    for name in sorted({"one", "two"} - whole_cluster.nodes.keys()):
        whole_cluster.start(name)
    kg.env |= SETTINGS | {"TMPDIR": str(whole_cluster.folder)}
    return whole_cluster
