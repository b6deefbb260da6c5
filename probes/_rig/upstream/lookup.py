"""Names that move, and signatures that change."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from _rig.verdict import Unjudged


def module(name: str) -> Any:
    """None if this release has no such module. One that is there but broken raises."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and "." in error.name and f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def maybe(name: str, *modules: str) -> Any:
    for home in modules:
        if (found := getattr(module(home), name, None)) is not None:
            return found
    return None


def find(name: str, *modules: str) -> Any:
    found = maybe(name, *modules)
    if found is None:
        raise Unjudged(f"the probe doesn't know where this release keeps {name}")
    return found


def takes(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters


def call(function: Any, /, **offered: object) -> Any:
    """With the keywords that this release takes; one that it requires and we lack is None."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in offered:
            arguments[name] = offered[name]
        elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
            arguments[name] = None
    return function(**arguments)
