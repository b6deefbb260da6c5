"""The tools that an sdist is built with. Old ones need those of their day, or of their Python's."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.host import process
from knowngood.resolve.sdists import Source

_LAST_2TO3 = datetime(2021, 9, 1, tzinfo=UTC)
"""Days later, setuptools 58 began to refuse `use_2to3`."""
_ASK_BACKEND = """\
import functools, importlib, sys
name, paths = sys.argv[1], sys.argv[2:]
sys.path[:0] = paths
module, _, inside = name.partition(":")
backend = functools.reduce(getattr, inside.split(".") if inside else [], importlib.import_module(module))
for line in backend.get_requires_for_build_wheel():
    print("\\nbackend requires", line)
"""  # noqa: E501


def tool_days(published: datetime | None, python: Version) -> list[datetime | None]:
    """The days whose tools to try, in order. None is today.

    Tools that are older than the Python seldom run on it. A Python comes out each October, and by
    January they have caught up.
    """
    if published is None:
        return [None]
    own = published.replace(microsecond=0) + timedelta(days=1)
    caught_up = datetime(2012 + python.minor, 1, 1, tzinfo=UTC)
    days: list[datetime | None] = [max(own, caught_up)]
    if own < caught_up and python < Version("3.12"):  # From 3.12 on, older setuptools don't load.
        days.append(max(own, _LAST_2TO3))
    return list(dict.fromkeys([*days, None]))


def asked_by_backend(
    sdist: Source, source: Path, python: Path, env: Mapping[str, str]
) -> list[str]:
    """What it needs besides `build-system.requires`, such as a `setup_requires`."""
    if not sdist.backend:
        return []
    ended = process.run([python, "-I", "-c", _ASK_BACKEND, *sdist.backend], env, source, 600)
    return list(filter(_is_requirement, re.findall(r"(?m)^backend requires (.+)", ended.output)))


def undeclared(output: str, known: Mapping[str, str], own: Sequence[Requirement]) -> list[str]:
    """What a failed build imported without asking for it.

    Only a well-known tool, or one of its `own` requirements: a module's name may be a stranger's.
    """
    by_module = {canonicalize_name(r.name).replace("-", "_"): str(r) for r in own} | dict(known)
    modules = re.findall(r"No module named '(\w+)", output)[-1:]
    return [by_module[module] for module in modules if module in by_module]


def _is_requirement(line: str) -> bool:
    try:
        return not Requirement(line).url
    except InvalidRequirement:
        return False
