"""Whether a command can do without the project in whose folder it happens to run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from knowngood.host.projects import import_folder, project_name
from knowngood.host.run_tools import Invocation
from knowngood.inputs.probes import local_imports

_STARTS_OTHER_CODE = {"subprocess", "system", "popen", "runpy", "pytest", "unittest", "doctest"}
_READS_METADATA = {"entry_points", "iter_entry_points"}


def may_use(invocation: Invocation, project: Path) -> bool:
    """False only for `python -c CODE` or `python FILE` whose code never mentions the project."""
    match invocation.command:
        case [python, "-c", code, *rest] if _is_python(python):
            script, texts = None, [code, *rest]
        case [python, file, *rest] if _is_python(python) and os.path.isfile(file):
            script = Path(os.path.abspath(file))
            files = script, *local_imports(script)
            texts = [*(path.read_text("utf-8", "replace") for path in files), *rest]
        case _:
            return True
    words = {word for text in texts for word in re.findall(r"\w+", text.replace("-", "_"))}
    names = {project_name(project).replace("-", "_"), *_modules(project, script)}
    return not invocation.is_plain or bool(words & (names | _STARTS_OTHER_CODE | _READS_METADATA))


def _is_python(word: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(word)))


def _modules(project: Path, script: Path | None) -> Iterator[str]:
    """Any name that its code may be imported by. Only its build backend knows which are."""
    top = import_folder(project)
    yield from (path.stem for path in top.glob("*.py") if path != script)
    yield from (path.parent.name for path in top.glob("*/*.py"))
    for depth in 1, 2, 3:
        for mark in project.glob("*/" * depth + "__init__.py"):
            if not (mark.parent.parent / "__init__.py").exists():
                yield from mark.parent.relative_to(project).parts
