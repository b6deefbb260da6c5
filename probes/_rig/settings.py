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
from pathlib import Path
from typing import Any

from _rig import given, report
from _rig.verdict import Unjudged

MOST_GB = 0.25
_PREFIX, _FILE = "LMCACHE_", "LMCACHE_CONFIG_FILE"
_REASONS = {
    r"urls?|hosts?|ports?|endpoints?|peer|controller|coordinator|p2p|pd|xpyd|api|audit|nixl|s3"
    r"|redis|external|channel": "another machine",
    r"path|dir|gds|weka|cufile|maru|shm|devdax|statistics|locations?": (
        "a place outside the probe's folder"
    ),
    r"plugins?": "your own code is not run",
    r"blend|blending|hugepages|numa|ids": "needs a real model or a tuned host",
    r"serde|miss|priority": "loses values or hits on purpose",
}
_SHARED = re.compile(r"remote|p2p|(^|_)pd(_|$)|nixl|controller|storage_plugins|external")
_ADDRESS = re.compile(r"[/:]")
_OFF = ("", "0", "false", "none", "null", "naive")

left_out: dict[str, Any] = {}
"""The user's settings that no engine gets."""


def apply(needed: Mapping[str, object] = {}, added: Mapping[str, object] = {}) -> None:
    """A needed value of None removes the setting. `added`: more of the user's, which win."""
    variables, file = _variables(), _file()
    for name in [name for name in os.environ if name.startswith(_PREFIX)]:
        del os.environ[name]
    ours = {**_limits({**(file or {}), **variables, **added}), **needed}

    def mended(settings: Mapping[str, Any]) -> dict[str, Any]:
        theirs = {k: v for k, v in {**settings, **added}.items() if k not in ours}
        return {k: v for k, v in {**clean(theirs), **ours}.items() if v is not None}

    before = set(left_out)
    for name, value in mended(variables).items():
        os.environ[_PREFIX + name.upper()] = value if isinstance(value, str) else json.dumps(value)
    if file is not None:
        import yaml

        with tempfile.NamedTemporaryFile("w", suffix=".yaml", delete=False) as copy:
            yaml.safe_dump(mended(file), copy)
        os.environ[_FILE] = copy.name
    if names := sorted(set(left_out) - before):
        report.note(f"These LMCache settings were not tried: {', '.join(names)}.")


def is_on(name: str) -> bool:
    """Whether the file or a variable switches it on."""
    return _on((_file() or {}).get(name)) or _on(_variables().get(name))


def shares_store() -> bool:
    """Whether a setting that was left out lets one engine get another's KV."""
    return any(map(_SHARED.search, left_out))


def clean(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that stay within the probe. The others are reported as untested."""
    kept = {}
    for name, value in settings.items():
        if name == "extra_config" and _on(value):
            kept[name] = clean(_table(value))
        elif not (reason := _reason(name, value)):
            kept[name] = value
        elif _on(value):
            left_out[name] = value
            report.untested(f"{name}: {reason}")
    return kept


def _reason(name: str, value: object) -> str | None:
    for words, reason in _REASONS.items():
        if re.search(rf"(^|[_.])({words})($|[_.])", name.lower()):
            return reason
    return "an address or a path" if _ADDRESS.search(str(value)) else None


def _variables() -> dict[str, Any]:
    return {
        name[len(_PREFIX) :].lower(): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and name != _FILE
    }


def _file() -> dict[str, Any] | None:
    return _read(os.environ[_FILE]) if os.environ.get(_FILE) else None


def _limits(theirs: Mapping[str, Any]) -> dict[str, object]:
    try:
        stated = theirs.get("max_local_cpu_size")
        size = MOST_GB if stated in (None, "") else min(float(str(stated)), MOST_GB)
    except (TypeError, ValueError):
        raise Unjudged("LMCache's max_local_cpu_size is not a number") from None
    limits: dict[str, object] = {"max_local_cpu_size": size or MOST_GB}
    if "lookup_timeout_ms" not in theirs:
        limits["lookup_timeout_ms"] = 30_000  # or a busy host would turn a hit into a miss
    if _on(theirs.get("local_disk")):
        limits["local_disk"] = f"file://{tempfile.mkdtemp()}/"
    elif not _on(theirs.get("local_cpu", True)):
        limits["local_cpu"] = True
        report.untested("local_cpu=false: the probe turned it on, having no other store")
    if not size:
        report.untested("max_local_cpu_size=0: the probe needs memory to cache in")
    return limits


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
        text = given.file(path)
        table = yaml.safe_load(Path(path).read_bytes() if text is None else text) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise Unjudged(f"{_FILE} ({path}) can't be read ({type(error).__name__})") from None
    if not isinstance(table, dict):
        raise Unjudged(f"{_FILE} ({path}) is not a table of settings")
    return {str(name): value for name, value in table.items()}
