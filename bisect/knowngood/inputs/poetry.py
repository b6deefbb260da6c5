"""Poetry's own tables of dependencies, as standard requirements. A wheel lacks its groups."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_CLAUSE = re.compile(r"(\^|~=|~|[<>=!]=|[<>=])?\s*v?(\d[\w.*+!-]*)")


def poetry_requirements(
    table: Mapping[str, Any], address: Callable[[Mapping[str, Any]], str]
) -> Iterator[str]:
    for name, given in table.items():
        for entry in given if isinstance(given, list) else [given]:
            need = entry if isinstance(entry, dict) else {"version": entry}
            if name == "python" or need.get("optional"):
                continue
            extras = f"[{','.join(need['extras'])}]" if need.get("extras") else ""
            wanted = f" @ {url} " if (url := address(need)) else specifier(need.get("version", ""))
            markers = " and ".join(f"({marker})" for marker in _markers(need))
            yield f"{name}{extras}{wanted}{markers and '; '}{markers}"


def specifier(poetry_range: str) -> str:
    """Of several choices, such as `^1 || ^2`, everything from the first to the last."""
    choices = [_clauses(choice) for choice in re.split(r"\|\|?", str(poetry_range))]
    if len(choices) == 1:
        return ",".join(sign + version for sign, version in choices[0])
    lower = [f">={v.removesuffix('.*')}" for sign, v in choices[0] if sign in (">=", ">", "==")]
    return ",".join([*lower, *(sign + v for sign, v in choices[-1] if sign in ("<", "<="))])


def _clauses(text: str) -> list[tuple[str, str]]:
    found = []
    for sign, version in _CLAUSE.findall(text):
        if sign in ("^", "~"):
            numbers = [int(n) for n in re.findall(r"(?:^|\.)(\d+)", version)]
            last = len(numbers) - 1
            place = next((i for i, n in enumerate(numbers) if n), last)
            place = place if sign == "^" else min(1, last)
            upper = ".".join(map(str, [*numbers[:place], numbers[place] + 1]))
            found += [(">=", version.removesuffix(".*")), ("<", upper)]
        else:
            found.append(("==" if sign in ("", "=") else sign, version))
    return found


def _markers(need: Mapping[str, Any]) -> Iterator[str]:
    if "markers" in need:
        yield need["markers"]
    if "platform" in need:
        yield f"sys_platform == '{need['platform']}'"
    choices = filter(None, map(_clauses, re.split(r"\|\|?", need.get("python", ""))))
    each = [" and ".join(f"python_version {sign} '{v}'" for sign, v in c) for c in choices]
    if each:
        yield " or ".join(each)
