"""A process in each of the two environments, and calls to it."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from _rig import report
from _rig.verdict import Unjudged

T = TypeVar("T")
_PIPE = "KNOWNGOOD_RIG_SIDE"
_PROTOCOL = 4
"""The two sides' Pythons may differ."""


class Side:
    """It runs the probe's own script again, which must then call `serve`."""

    def __init__(self, name: str, python: str, env: Mapping[str, str]) -> None:
        self.name = name
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = subprocess.Popen(
            [python, os.path.abspath(sys.argv[0])],
            env={**env, _PIPE: str(theirs.fileno()), "KNOWNGOOD_REPORT": ""},
            pass_fds=[theirs.fileno()],
        )
        theirs.close()
        report.before_leaving.append(self._stop)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Its verdict is raised here, and its facts join ours."""
        try:
            self._pipe.send_bytes(pickle.dumps(partial(function, *arguments), _PROTOCOL))
            while not self._pipe.poll(0.5):  # a server that it forked may hold the pipe open
                if self._process.poll() is not None:
                    raise EOFError
            value: T
            value, stop, facts = self._pipe.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            raise Unjudged(f"the {self.name} side's process ended with status {status}") from None
        report.absorb(facts)
        if stop:
            raise stop
        return value

    def _stop(self) -> None:
        self._pipe.close()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()


def is_side() -> bool:
    return _PIPE in os.environ


def serve(prepare: Callable[[], None]) -> None:
    """Answers calls until the other end closes. If `prepare` fails, so does each of them."""
    pipe = Connection(int(os.environ[_PIPE]))
    _, unprepared = _attempt(prepare)
    while True:
        try:
            work = pipe.recv()
        except EOFError:
            break
        value, stop = (None, unprepared) if unprepared else _attempt(work)
        pipe.send_bytes(pickle.dumps((value, stop, report.facts), _PROTOCOL))
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115  (the verdict is not this process's to print)


def _attempt(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except (Exception, SystemExit) as error:
        return None, report.explain(error)
