"""JSON values on disk. It is only a cache: what can't be read or written is worked out again."""

import contextlib
import hashlib
import json
import os
import secrets
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Store:
    """Processes may share a folder: files appear whole, and zlib's checksum shows damage."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, key: str) -> Any:
        """None where there is no value."""
        try:
            with open(self._path(key), "rb") as file:
                return json.loads(zlib.decompress(file.read()))
        except (OSError, ValueError, zlib.error):
            return None

    def write(self, key: str, value: object) -> None:
        path = self._path(key)
        partial, folder = f"{path}.{secrets.token_hex(4)}.partial", os.path.dirname(path)
        data = zlib.compress(json.dumps(value, separators=(",", ":")).encode(), 1)
        with contextlib.suppress(OSError):
            if not os.path.isdir(folder):
                os.makedirs(folder, exist_ok=True)
            try:
                with open(partial, "wb") as file:
                    file.write(data)
                os.replace(partial, path)
            except BaseException:
                Path(partial).unlink(missing_ok=True)
                raise

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if (value := self.read(key)) is None:
            self.write(key, value := compute())
        return value

    def _path(self, key: str) -> str:
        name = hashlib.sha256(key.encode()).hexdigest()
        return f"{self.folder}/{name[:2]}/{name[2:40]}"
