"""Narrow a test runner's command, and the file that it runs, to one failing test."""

import ast
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from knowngood.inputs.probes import module_files
from knowngood.model.stack import Probe

# A path after one of pytest's flags is that flag's value, unless the flag is known to take none.
_SWITCHES = ("--lf", "--ff", "--exitfirst", "--quiet", "--verbose", "--no-header", "--showlocals")
_SHORT_SWITCHES = frozenset("qvxsl")


def only_test(probe: Probe, runner: str, test: str) -> Probe | None:
    """`test` is an id of that runner's. None where the command doesn't start the runner itself."""
    words = probe.command
    names = ("pytest", "py.test") if runner == "pytest" else (runner,)
    at = next((n for n, word in enumerate(words) if os.path.basename(word) in names), None)
    if at is None:
        return None
    if runner != "pytest":
        modules = module_files(probe.folder, tuple(test.split(".")))
        inputs = tuple(str(path.relative_to(probe.folder)) for path in modules)
        return replace(probe, command=(*words[: at + 1], test), inputs=inputs) if inputs else None
    if not (probe.folder / test.partition("::")[0]).is_file():
        return None
    rest = [
        word
        for n, word in enumerate(words[at + 1 :], at + 1)
        if not os.path.exists(probe.folder / word.partition("::")[0])
        or (n > at + 1 and _takes_value(words[n - 1]))
    ]
    return replace(probe, command=(*words[: at + 1], *rest, test), inputs=None)


def _takes_value(word: str) -> bool:
    if not word.startswith("-") or "=" in word or word in _SWITCHES:
        return False
    return word.startswith("--") or (len(word) == 2 and word[1] not in _SHORT_SWITCHES)


def without_other_tests(files: Mapping[str, bytes], test: str) -> dict[str, bytes]:
    """The test's own file loses its other tests. Their lines go, and nothing else changes."""
    path, *names = test.partition("[")[0].split("::")
    if not names:  # unittest's `package.module.Class.test`
        *module, owner, function = ["", "", *test.split(".")]
        path, names = f"{PurePosixPath(*module)}.py", [owner, function]
    try:
        body, lines = ast.parse(files[path]).body, files[path].splitlines(keepends=True)
    except (KeyError, SyntaxError, ValueError):
        return dict(files)
    used = {node.id for part in body for node in ast.walk(part) if isinstance(node, ast.Name)}
    others: list[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef] = []
    for name in names:
        defined = [
            n for n in body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        ]
        if not (wanted := [node for node in defined if node.name == name]):
            break  # It is inherited or generated.
        others += [n for n in defined if _is_test(n) and n.name not in {name, *used}]
        body = wanted[-1].body
    for node in sorted(others, key=lambda node: -node.lineno):
        start, end = min(n.lineno for n in (node, *node.decorator_list)) - 1, node.end_lineno
        while start and not lines[start - 1].strip():
            start -= 1
        del lines[start:end]
    return {**files, path: b"".join(lines)}


def _is_test(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(getattr(member, "name", "").startswith("test") for member in node.body)
    return node.name.startswith("test") and not any(
        "fixture" in ast.unparse(decorator) for decorator in node.decorator_list
    )
