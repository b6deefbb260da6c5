"""A real Ray cluster on loopback: a head without CPUs, and workers that a test may kill."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from support.labs import wait_for

if "RAY_NODES_VENV" not in os.environ:  # Only offline.py runs these.
    collect_ignore_glob = ["*.py"]

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system: without it Ray finds its own address by a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class Cluster:
    address = "127.0.0.1:6399"

    def __init__(self, folder):
        self.folder, self.nodes = folder, {}
        # Unless this file exists, Ray asks the clouds' metadata services, statistics or none.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")

    def start(self, name, *flags, **env):
        venv, log = Path(os.environ["RAY_NODES_VENV"]), self.folder / f"{name}.log"
        env |= QUIET | {"HOME": str(self.folder), "PATH": f"{venv}/bin:/usr/bin:/bin"}
        env |= {"KNOWNGOOD_CACHE_DIR": str(self.folder / name), "PYTHONUNBUFFERED": "1"}
        env |= {"TMPDIR": str(self.folder)}
        command = [venv / "bin/ray", "start", "--block", "--node-name", name, *flags]
        command += ["--node-ip-address=127.0.0.1", "--object-store-memory=200000000"]
        with log.open("w") as output:
            self.nodes[name] = subprocess.Popen(
                [*command, "--disable-usage-stats"], env=env, stdout=output, stderr=output
            )
        wait_for(lambda: "--block" in log.read_text() or self.nodes[name].poll() is not None, 180)
        assert self.nodes[name].poll() is None, log.read_text()

    def start_worker(self, name, *flags, **env):
        self.start(name, f"--address={self.address}", "--num-cpus=1", *flags, **env)

    def kill(self, name):
        """Every process of the node at once, as when its host loses power."""
        leader = self.nodes.pop(name)
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (top := psutil.Process(leader.pid), *top.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        leader.wait()


@pytest.fixture(scope="session")
def whole_cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the network must be empty"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for sockets
        cluster = Cluster(Path(folder))
        try:
            cluster.start("head", "--head", "--port=6399", "--num-cpus=0", "--include-dashboard=0")
            yield cluster
        finally:
            for name in reversed(list(cluster.nodes)):
                cluster.kill(name)


@pytest.fixture
def cluster(whole_cluster, kg):
    for name in sorted({"one", "two"} - whole_cluster.nodes.keys()):
        whole_cluster.start_worker(name)
    kg.env |= QUIET | {"TMPDIR": str(whole_cluster.folder)}
    return whole_cluster
