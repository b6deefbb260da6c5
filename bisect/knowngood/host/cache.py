"""The folder that outlives a run. Several runs, and a prune, may use it at once."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from platformdirs import user_cache_path

from knowngood.model.errors import BadInput


@dataclass(frozen=True, slots=True)
class Cache:
    root: Path

    @classmethod
    def open(cls) -> "Cache":
        given = os.environ.get("KNOWNGOOD_CACHE_DIR")
        root = Path(os.path.expanduser(given)) if given else user_cache_path("knowngood")
        try:
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
        except OSError as error:
            raise BadInput(
                f"The cache {root} can't be written: {error.strerror}.",
                "Set KNOWNGOOD_CACHE_DIR to a folder that can.",
            ) from None
        return cls(root.resolve())

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.sqlite"

    @property
    def facts(self) -> Path:
        return self.root / "wheels"

    @property
    def environments(self) -> Path:
        return self.root / "environments"

    @property
    def bytecode(self) -> Path:
        return self.root / "bytecode"

    @property
    def integrity(self) -> Path:
        return self.root / "seals"

    @property
    def private_uv(self) -> Path:
        return self.root / "uv"

    @property
    def uv(self) -> Path:
        shared = os.environ.get("UV_CACHE_DIR")
        return Path(os.path.expanduser(shared)).absolute() if shared else self.private_uv

    @property
    def repositories(self) -> Path:
        return self.root / "repositories"

    @property
    def built(self) -> list[Path]:
        """The folders of source builds."""
        return [self.root / name for name in ("builds", "sdists", "repacked")]

    def delete_refetchable(self) -> None:
        """All that can be fetched or built again."""
        for folder in (self.facts, self.bytecode, self.private_uv, self.repositories, *self.built):
            # Moved aside first, so that a kill leaves no half of a cache to be trusted.
            if folder.exists():
                shutil.rmtree(folder.with_suffix(".pruned"), ignore_errors=True)
                folder.rename(folder.with_suffix(".pruned"))
        for folder in self.root.glob("*.pruned"):
            shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps a prune away, and waits for one that is under way."""
        with (self.root / "in-use.lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            yield

    def alone(self) -> IO[str] | None:
        """The cache to ourselves until the result is closed. None while a run is using it."""
        return claim(self.root / "in-use.lock")


def claim(path: Path) -> IO[str] | None:
    """A lock that ends when it is closed or its process dies. None if another holds it."""
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
