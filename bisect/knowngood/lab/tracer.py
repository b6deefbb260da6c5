"""Runs at the start of each Python that a user's command starts, and logs what that one does.

It is copied beside the trial as `sitecustomize.py`, so it needs only the standard library, and
runs from Python 3.7 on. A record of the log is a letter, a path, and a zero byte:

    p   the prefix of a Python that started
    x   an installed module that it ran
    r   a file that it opened to read, or tried to
    w   a file that it opened to write, or renamed another to
    c   one of those that wasn't there before
    l   a folder that it listed

When that Python imports pytest or unittest, the tracer also loads `suite_hooks`.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "KNOWNGOOD_TRACE"
"""The log's path. This file's copy lies in the same folder."""
_TEST_RUNNERS = ("_pytest.config", "unittest.loader", "unittest.runner")


def start(log: str) -> None:
    seen: set[str] = set()

    def record(letter: str, path: object) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):  # such as a file descriptor
            return
        try:
            entry = letter + os.path.abspath(os.fsdecode(path))
            if entry not in seen:
                seen.add(entry)
                if letter == "w" and not access(entry[1:], os.F_OK):
                    entry += "\0c" + entry[1:]
                descriptor = open_file(log, os.O_WRONLY | os.O_APPEND)
                write(descriptor, os.fsencode(entry) + b"\0")
                close(descriptor)
        except Exception:  # The command must not fail for our sake, whatever it has mocked.
            return

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if path != log and not str(path).endswith(".pyc") and isinstance(flags, int):
                record("w" if flags & (os.O_WRONLY | os.O_RDWR) else "r", path)
        elif event == "os.rename":
            record("w", arguments[1])
        elif event == "import":  # It names the file only for a compiled module.
            record("x" if "-packages/" in str(arguments[1]) else "r", arguments[1])
        elif event == "exec":
            # Only importlib corrects the name in bytecode that another environment has cached.
            path = getattr(arguments[0], "co_filename", None)
            record("x" if "-packages/" in str(path) and by_importlib() else "r", path)
        elif (event == "os.listdir" or event == "os.scandir") and not by_importlib():
            record("l", arguments[0] or ".")

    def by_importlib() -> bool:
        caller = sys._getframe(1).f_back
        return caller is not None and "importlib._bootstrap" in caller.f_code.co_filename

    open_file, write, close, access = os.open, os.write, os.close, os.access
    record("p", sys.prefix)
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(on_event)


class _RunnerFinder:
    """Finds a test runner's module as the other finders would, and hooks it once it has run."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._hooks: dict[str, Any] = {"__name__": "knowngood_suite_hooks"}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _TEST_RUNNERS:
            return None
        others = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and type(spec.loader).__name__ == "SourceFileLoader":
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_hook(module: Any) -> None:
                execute(module)
                self._hook(name, module)

            loader.exec_module = execute_and_hook
        return spec

    def _hook(self, name: str, module: Any) -> None:
        try:
            if "HOOKS" not in self._hooks:
                with open(os.path.join(self._folder, "suite_hooks.py"), "rb") as file:
                    exec(compile(file.read(), "<knowngood>", "exec"), self._hooks)
            self._hooks["HOOKS"][name](module, self._folder)
        except Exception:  # Without the hooks, the command runs as it always does.
            return


def step_aside(folder: str) -> None:
    """Let the program see its own PYTHONPATH and `sitecustomize`. Its children still get ours."""
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    inherited = os.environ.pop("PYTHONPATH", "")
    own = [entry for entry in inherited.split(os.pathsep) if entry != folder]
    if own:
        os.environ["PYTHONPATH"] = os.pathsep.join(own)
    os.putenv("PYTHONPATH", inherited)
    del sys.modules["sitecustomize"]
    import sitecustomize  # type: ignore[import-not-found, unused-ignore]  # noqa: F401


if __name__ in ("sitecustomize", "knowngood_tracer") and os.environ.get(VARIABLE):
    if not hasattr(sys, "_knowngood_traced"):
        vars(sys)["_knowngood_traced"] = True
        start(os.environ[VARIABLE])
        sys.meta_path.insert(0, _RunnerFinder(os.path.dirname(os.environ[VARIABLE])))
    if __name__ == "sitecustomize":
        step_aside(os.path.dirname(__file__))
