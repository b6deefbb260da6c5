"""Where this process's CUDA libraries came from."""

from __future__ import annotations

import re
import sys
from importlib import metadata
from pathlib import Path

_TOOLKIT = re.compile(r"lib(cudart|cublas|cufile|cufft|curand|cusolver|cusparse|nvrtc|nvJitLink)")


def mapped() -> set[Path]:
    """The toolkit's libraries. The driver's always come from the host."""
    rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines())
    files = {Path(row[5]) for row in rows if len(row) == 6}
    return {file for file in files if _TOOLKIT.match(file.name)}


def in_environment(library: Path) -> bool:
    """Whether an installed package holds it, or a conda environment does."""
    if Path(sys.prefix, "conda-meta").is_dir() and Path(sys.prefix).resolve() in library.parents:
        return True
    return any(
        Path(str(file.locate())).resolve() == library
        for distribution in metadata.distributions()
        for file in distribution.files or ()
        if file.name == library.name
    )
