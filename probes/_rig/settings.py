"""The user's LMCache settings, less those that would reach beyond the probe.

LMCache reads a file, variables or both, by rules that change between releases. So both are
cleaned and left where they were, and a value that the probe needs is written to both.
"""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Mapping
from typing import Any

from _rig import report
from _rig.verdict import Unjudged

_PREFIX, _FILE = "LMCACHE_", "LMCACHE_CONFIG_FILE"
_MOST_GB = 0.25
_LEFT_OUT = re.compile(
    r"(^|[_.])("
    # Other machines, fixed ports, and places outside the probe's folder.
    r"urls?|hosts?|ports?|endpoints?|path|dir|peer|controller|coordinator|p2p|pd|xpyd|api|audit"
    r"|nixl|gds|weka|cufile|maru|s3|redis|shm|devdax|statistics|plugins?|external|locations?"
    # What needs a real model or a tuned host, or loses values or hits on purpose.
    r"|blend|blending|hugepages|numa|serde|miss|priority|ids"
    r")($|[_.])"
)
_ADDRESS = re.compile(r"[/:]")
_OFF = ("", "0", "false", "none", "null", "naive")


def apply(needed: Mapping[str, object] = {}) -> None:
    """A needed value of None removes the setting."""
    variables: dict[str, Any] = {
        name[len(_PREFIX) :].lower(): os.environ.pop(name)
        for name in list(os.environ)
        if name.startswith(_PREFIX) and name != _FILE
    }
    file = _read(os.environ[_FILE]) if os.environ.get(_FILE) else None
    os.environ.pop(_FILE, None)
    ours = {**_limits({**(file or {}), **variables}), **needed}
    left_out: set[str] = set()

    def mended(settings: Mapping[str, Any]) -> dict[str, Any]:
        theirs = {k: v for k, v in settings.items() if k not in ours}
        return {k: v for k, v in {**_clean(theirs, left_out), **ours}.items() if v is not None}

    for name, value in mended(variables).items():
        os.environ[_PREFIX + name.upper()] = value if isinstance(value, str) else json.dumps(value)
    if file is not None:
        import yaml

        with tempfile.NamedTemporaryFile("w", suffix=".yaml", delete=False) as copy:
            yaml.safe_dump(mended(file), copy)
        os.environ[_FILE] = copy.name
    if left_out:
        report.note(f"These LMCache settings were not tried: {', '.join(sorted(left_out))}.")


def _limits(theirs: Mapping[str, Any]) -> dict[str, object]:
    try:
        size = min(float(theirs.get("max_local_cpu_size") or _MOST_GB), _MOST_GB)
    except (TypeError, ValueError):
        raise Unjudged("LMCache's max_local_cpu_size is not a number") from None
    limits: dict[str, object] = {"max_local_cpu_size": size or _MOST_GB}
    if "lookup_timeout_ms" not in theirs:
        limits["lookup_timeout_ms"] = 30_000  # or a busy host would turn a hit into a miss
    if _on(theirs.get("local_disk")):
        limits["local_disk"] = f"file://{tempfile.mkdtemp()}/"
    elif not _on(theirs.get("local_cpu", True)):
        limits["local_cpu"] = True  # the only store left
    return limits


def _clean(settings: Mapping[str, Any], left_out: set[str]) -> dict[str, Any]:
    kept = {}
    for name, value in settings.items():
        if name == "extra_config" and _on(value):
            kept[name] = _clean(_table(value), left_out)
        elif not _LEFT_OUT.search(name.lower()) and not _ADDRESS.search(str(value)):
            kept[name] = value
        elif _on(value):
            left_out.add(name)
    return kept


def _on(value: object) -> bool:
    return str(value).strip().lower() not in _OFF


def _table(value: object) -> dict[str, Any]:
    try:
        table = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        table = None
    if not isinstance(table, dict):
        raise Unjudged("LMCache's extra_config is not a table")
    return {str(name): item for name, item in table.items()}


def _read(path: str) -> dict[str, Any]:
    import yaml

    try:
        with open(path, encoding="utf-8") as file:
            table = yaml.safe_load(file) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise Unjudged(f"{_FILE} can't be read ({type(error).__name__})") from None
    if not isinstance(table, dict):
        raise Unjudged(f"{_FILE} is not a table of settings")
    return {str(name): value for name, value in table.items()}
