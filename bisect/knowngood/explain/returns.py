"""A call's result doesn't unpack, because other releases return another number of values."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from knowngood.explain.caller import Caller
from knowngood.explain.findings import finding, quoting
from knowngood.explain.lookup import definitions, file_of, follow
from knowngood.explain.packages import Packages
from knowngood.explain.ranges import choose_range, in_words, newest_on
from knowngood.explain.words import is_distinctive
from knowngood.failures.needs import caller_of
from knowngood.model.log import Crash
from knowngood.model.result import Finding
from knowngood.wheels.outline import parse
from knowngood.wheels.wheel import Wheel

_UNPACKS = re.compile(r"values to unpack \(expected (\d{1,3})(?:, got (\d{1,3}))?\)")
_ASSIGNS_A_CALL = re.compile(r"\(?[\w.]+(?:, ?[\w.]+)+\)? = ([\w.]+)\((?:[^()]|\([^()]*\))*\)?")
_MOST_NAMED = 3
_SAMPLES = 4


def explain_unpacking(packages: Packages, crash: Crash) -> Finding | None:
    if (counts := _UNPACKS.search(crash.message)) is None:
        return None
    caller = Caller.at(packages, caller_of(crash))
    if (call := _ASSIGNS_A_CALL.fullmatch(caller.line)) is None:
        return None
    expected, got = int(counts[1]), counts[2]
    for name, place in _homes(caller, call[1]):
        releases, likely = packages.releases(name), packages.likely(name)
        returned = packages.survey(releases, partial(_values_returned, place), _SAMPLES, likely[:1])
        fitting = [r for r in releases if returned[r] == expected]
        failing = [
            release
            for release in likely or releases
            if (count := returned[release]) and (count == int(got) if got else count > expected)
        ]
        then = newest_on(caller.release_date, fitting)
        if chosen := choose_range(packages.index, releases, fitting, failing, then):
            found = finding(
                (name, caller.name),
                f"{caller} unpacks {expected} values from {place}(). It returns that many in "
                f"{name} {in_words(releases, fitting)}, but {returned[chosen.failing]} in "
                f"{chosen.failing.version}.",
                chosen.requirement,
                fix=f"{chosen.advice} Or change that line.",
                confirm=packages.confirm(crash, chosen.nearest, chosen.failing),
            )
            return quoting(found, crash, caller.frame)
    return None


def _homes(caller: Caller, called: str) -> Iterator[tuple[str, str]]:
    """The distribution and dotted path of a function: by the calling file's imports, or where
    that file can't be read, by a distinctive name in a package that the input names."""
    packages, outline = caller.packages, caller.outline
    first, dot, rest = called.partition(".")
    if outline:
        imported = outline["names"].get(first)
        name = packages.distribution(imported, caller.requires) if imported else None
        if name and name != caller.name:
            yield name, f"{imported}{dot}{rest}"
    elif not dot and is_distinctive(called):
        for name in packages.named()[:_MOST_NAMED]:
            if not packages.releases(name):
                packages.add_sdists(name)
            for release in packages.likely(name)[-1:]:
                for module in definitions(packages.wheel(release), called)[:1]:
                    yield name, f"{module}.{called}"


def _values_returned(place: str, wheel: Wheel) -> int:
    """Zero unless each of the function's `return`s writes out a tuple of the same length."""

    def look() -> int:
        if (home := follow(wheel, place)) is None:
            return 0
        tree = parse(wheel.text(file_of(wheel, home[0]["module"], ".py") or "") or "")
        body = tree.body if tree else []
        functions = [n for n in body if isinstance(n, ast.FunctionDef) and n.name == home[1]]
        nodes = (node for function in functions[-1:] for node in ast.walk(function))
        lengths = {_length(node.value) for node in nodes if isinstance(node, ast.Return)}
        return lengths.pop() if len(lengths) == 1 else 0

    return wheel.fact(f"values returned by {place}", look)


def _length(value: ast.expr | None) -> int:
    items = value.elts if isinstance(value, ast.Tuple) else []
    return 0 if any(isinstance(item, ast.Starred) for item in items) else len(items)
