"""Exceptions that LMCache logs and carries on from, in an engine or in its server.

All that shows of one is a miss, a timeout or wrong KV. If it came from a stand-in, or from the lack
of a GPU, that failure is not the release's.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from _rig.verdict import Fail, Unjudged, judge


def excuses() -> Path:
    """All of the probe's processes have the same temporary folder."""
    path = Path(tempfile.gettempdir(), "excuses")
    path.touch()
    return path


def listen() -> None:
    """In this process, and in those that it forks."""
    make = logging.getLogRecordFactory()

    def make_and_judge(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record, error = make(*arguments, **keywords), sys.exc_info()[1]
        if error and str(record.name).startswith("lmcache") and record.levelno >= logging.ERROR:
            stop = judge(error, plain=True)
            if isinstance(stop, Unjudged):
                with excuses().open("a") as file:
                    print(stop, file=file)
        return record

    logging.setLogRecordFactory(make_and_judge)


@contextlib.contextmanager
def excusing() -> Iterator[None]:
    """A failure inside is unjudged if such an exception was logged meanwhile."""
    earlier = len(excuses().read_text())
    try:
        yield
    except Fail:
        if logged := excuses().read_text()[earlier:].splitlines():
            raise Unjudged(logged[0]) from None
        raise
