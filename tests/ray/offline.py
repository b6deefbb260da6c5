"""Run the Ray tests in a network that has only loopback: `python tests/ray/offline.py [ARG]...`.

The nodes get an environment with nothing but Ray. It is made first, while there is an index.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from uv import find_uv_bin

_SET_FLAGS, _UP = 0x8914, 1


def outside():
    with tempfile.TemporaryDirectory() as nodes:
        uv = [find_uv_bin(), "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, nodes], check=True)
        install = ["pip", "install", "--python", nodes, f"ray=={version('ray')}"]
        subprocess.run([*uv, *install], check=True)
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv]
        return subprocess.run(command, env=os.environ | {"RAY_NODES_VENV": nodes}).returncode


def inside():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    tests = [sys.executable, "-m", "pytest", str(Path(__file__).parent), *sys.argv[1:]]
    return subprocess.run(tests).returncode


if __name__ == "__main__":
    sys.exit(inside() if "RAY_NODES_VENV" in os.environ else outside())
