"""A probe's start and end: its variables, its report and its exit status."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import re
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
_ELSEWHERE = re.compile(
    r"VLLM_(\w+_)?(PORT|HOST|ADDR|IP|URL|DIR|PATH|FOLDER)|VLLM_DP_\w+|VLLM_USE_MODELSCOPE"
    r"|PROMETHEUS_MULTIPROC_DIR|OTEL_\w+|RAY_ADDRESS"
)
"""A deployment's variables that name its own machines, ports and folders."""


@dataclass
class Facts:
    stand_ins: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    device: dict[str, str] | None = None
    idle: str | None = None
    """Why the probe had nothing to try."""
    features: list[dict[str, object]] | None = None
    cases: dict[str, str | None] | None = None
    mixes: list[dict[str, str | None]] | None = None
    title: str | None = None
    """The connector that a user's deployment turned out to use."""
    unused: list[str] | None = None
    """Distributions that this deployment never loads."""


facts = Facts()
before_leaving: list[Callable[[], None]] = []


def note(text: str) -> None:
    if text not in facts.notes:
        facts.notes.append(text)


def stand_in(text: str) -> None:
    if text not in facts.stand_ins:
        facts.stand_ins.append(text)


def untested(text: str) -> None:
    """A part of the deployment that the probe leaves out, and why."""
    if text not in facts.untested:
        facts.untested.append(text)


def absorb(theirs: Facts) -> None:
    """Adds a child process's facts to ours."""
    for text in theirs.stand_ins:
        stand_in(text)
    for text in theirs.notes:
        note(text)
    for text in theirs.untested:
        untested(text)
    facts.device = theirs.device or facts.device
    if theirs.title:
        facts.title, facts.unused = theirs.title, theirs.unused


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
    if os.environ.get("VLLM_DP_SIZE", "1") != "1":
        untested("VLLM_DP_SIZE: data parallelism is not run")
    for name in filter(_ELSEWHERE.fullmatch, list(os.environ)):
        del os.environ[name]
    for name in "KNOWNGOOD_DEPLOYMENT", "KNOWNGOOD_CASES":  # children work in other folders
        if os.environ.get(name):
            os.environ[name] = os.path.abspath(os.environ[name])
    os.environ.update({**_DEFAULTS, **os.environ, **_OFFLINE})
    if not os.environ.get("PYTHONHASHSEED"):
        # Python reads an empty value as unset, while vLLM would take it for a seed.
        os.environ.pop("PYTHONHASHSEED", None)
    path = os.environ.get("KNOWNGOOD_REPORT")
    path = path and os.path.abspath(path)
    scratch = os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(prefix="probe")
    os.environ["VLLM_CACHE_ROOT"] = os.path.join(scratch, "vllm")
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
    said = {"stand-in": facts.stand_ins, "note": facts.notes, "untested": facts.untested}
    for label, lines in said.items():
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
