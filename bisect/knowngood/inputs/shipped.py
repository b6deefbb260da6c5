"""The probes, stack files and data that come with knowngood."""

import tomllib
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parent.parent


def _folder(name: str) -> Path:
    """A wheel holds the folder inside the package; a checkout, at its top."""
    in_wheel = _PACKAGE / f"_{name}"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent.parent / name


PROBES = _folder("probes")
CONSTRAINTS = _folder("constraints")


def load(name: str, folder: Path = CONSTRAINTS) -> dict[str, Any]:
    return tomllib.loads((folder / f"{name}.toml").read_text(encoding="utf-8"))


def stacks() -> dict[str, dict[str, Any]]:
    """Each stack file's table, by name. The folder's other files have no `packages`."""
    tables = {path.stem: load(path.stem) for path in sorted(CONSTRAINTS.glob("*.toml"))}
    return {name: t for name, t in tables.items() if isinstance(t.get("packages"), dict)}


def default_stack() -> str:
    return str(load("defaults")["stack"])


def lock_of(stack: str) -> Path | None:
    """A shipped stack's committed lock."""
    name = load("defaults")["locks"].get(stack)
    return CONSTRAINTS / name if name else None


def probes() -> dict[str, Any]:
    """Each built-in probe's table in probes.toml, by name."""
    return load("probes", PROBES)
