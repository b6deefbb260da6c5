"""What knowngood hands to a probe: the deployment's command line, its files, and wanted names."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from _rig.verdict import Unjudged


class Given(NamedTuple):
    command: list[str]
    files: dict[str, str]
    """Each file's text, under the word by which the deployment names it."""


def deployment() -> Given | None:
    found = _read("KNOWNGOOD_DEPLOYMENT")
    if found is None:
        return None
    if not isinstance(found, dict) or not isinstance(found.get("command"), list):
        raise Unjudged("the file that KNOWNGOOD_DEPLOYMENT names has no command")
    return Given([str(word) for word in found["command"]], dict(found.get("files") or {}))


def file(name: str) -> str | None:
    """The text of one of the deployment's files."""
    found = deployment()
    text = found.files.get(name) if found else None
    return text and text.lstrip("\ufeff")


def cases() -> list[str] | None:
    """The named cases to run. None: all of them."""
    found = _read("KNOWNGOOD_CASES")
    if found is not None and not isinstance(found, list):
        raise Unjudged("the file that KNOWNGOOD_CASES names is not a list")
    return found


def previous() -> tuple[str, dict[str, str]]:
    """The Python of the previous lock's environment, and the variables to start it with."""
    found = _read("KNOWNGOOD_PREVIOUS")
    if not isinstance(found, dict) or not {"python", "env"} <= set(found):
        raise Unjudged("it needs the previous lock: run `knowngood check --previous LOCK`")
    return str(found["python"]), dict(found["env"])


def names(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def _read(variable: str) -> Any:
    if not os.environ.get(variable):
        return None
    try:
        return json.loads(Path(os.environ[variable]).read_bytes())
    except (OSError, ValueError) as error:
        raise Unjudged(
            f"the file that {variable} names can't be read ({type(error).__name__})"
        ) from None
