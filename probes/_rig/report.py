"""A probe's start and end: its variables, its report and its exit status."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NoReturn

from _rig import gpu
from _rig.verdict import Fail, Stop, judge

CANNOT_JUDGE = 125

_OFFLINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "LMCACHE_TRACK_USAGE": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_DEFAULTS = {
    "VLLM_LOGGING_LEVEL": "WARNING",
    "LMCACHE_LOG_LEVEL": "WARNING",
    # The tensors are tiny, and a thread pool doesn't survive a fork.
    "OMP_NUM_THREADS": "1",
}


@dataclass
class Facts:
    stand_ins: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    device: dict[str, str] | None = None


facts = Facts()
before_leaving: list[Callable[[], None]] = []


def note(text: str) -> None:
    if text not in facts.notes:
        facts.notes.append(text)


def stand_in(text: str) -> None:
    if text not in facts.stand_ins:
        facts.stand_ins.append(text)


def ran_on_gpu() -> None:
    """Call it only in a process that has just done the probe's work on the GPU."""
    facts.device = gpu.describe()


def explain(error: BaseException) -> Stop:
    """The verdict for an exception, whose traceback goes to the log."""
    shown = error.__cause__ if isinstance(error, Stop) else error
    if shown:
        traceback.print_exception(type(shown), shown, shown.__traceback__)
    return judge(error, gpu.in_use())


def run(probe: Callable[[], None]) -> NoReturn:
    gc.set_threshold(100_000)  # imports make millions of objects, and little garbage
    os.environ.update({**_DEFAULTS, **os.environ, **_OFFLINE})
    if not os.environ.get("PYTHONHASHSEED"):
        # Python reads an empty value as unset, while vLLM would take it for a seed.
        os.environ.pop("PYTHONHASHSEED", None)
    path = os.environ.get("KNOWNGOOD_REPORT")
    path = path and os.path.abspath(path)
    scratch = os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(prefix="probe")
    stop = None
    try:
        probe()
    except (Exception, SystemExit) as error:
        stop = explain(error)
    finally:
        for step in before_leaving:
            step()
        shutil.rmtree(scratch, ignore_errors=True)

    if path:
        report = {**asdict(facts), "error": stop and str(stop), "owner": stop and stop.owner}
        Path(path).write_text(json.dumps({k: v for k, v in report.items() if v is not None}))
    for label, lines in ("stand-in", facts.stand_ins), ("note", facts.notes):
        print(*(f"{label}: {line}\n" for line in lines), sep="", end="")
    if stop is None:
        print(f"pass, on {facts.device['name'] if facts.device else 'a CPU'}")
        leave(0)
    print(f"{'fail' if isinstance(stop, Fail) else 'cannot judge'}: {stop}")
    leave(1 if isinstance(stop, Fail) else CANNOT_JUDGE)


def leave(status: int) -> NoReturn:
    """Without waiting for the threads that vLLM and LMCache leave running."""
    for stream in sys.stderr, sys.stdout:
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
