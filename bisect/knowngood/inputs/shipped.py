"""Where the probes and the stack files that come with knowngood are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def _folder(name: str) -> Path:
    """A wheel holds the folder inside the package; a checkout, at its top."""
    in_wheel = _PACKAGE / f"_{name}"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent.parent / name


PROBES = _folder("probes")
CONSTRAINTS = _folder("constraints")
