"""How a probe's process ended, and the verdict that follows from it."""

import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from knowngood.failures.reader import error_in
from knowngood.failures.signatures import signature_of
from knowngood.model.cases import unexcused
from knowngood.model.outcome import Evidence, Feature, Outcome, Verdict
from knowngood.model.redact import redact_excerpt
from knowngood.model.target import Device

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGBUS, signal.SIGFPE)
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_NO_MEMORY = re.compile(
    r"MemoryError\b|Cannot allocate memory|out of memory|can't allocate memory"
    r"|died with <Signals.SIGKILL"  # the kernel chose a child of the probe
)
_TAKEN = re.compile(r"(?i)address already in use|can't start new thread|database is locked")
HARMED = "the environment under test was changed while it ran"
RUNNER = "test runner"
"""The key in a run's report that names it, where the cases are tests."""
MEASURED = "measured"
"""The key in a run's report under which the runner leaves the metric's number."""


@dataclass(frozen=True, slots=True)
class Run:
    """What the ledger keeps. Its text holds no credentials, passed values or home paths."""

    status: int
    output: str = ""
    seconds: float = 0
    report: Mapping[str, Any] = field(default_factory=dict)
    """What the probe wrote to $KNOWNGOOD_REPORT."""
    gpu: Mapping[str, str] | None = None
    """The `Device` that it was given."""
    timed_out: bool = False
    void: str = ""
    """Why it says nothing about the pins, if so."""
    node: str = ""
    read: Mapping[str, str] = field(default_factory=dict)
    """The stamp of each file that it was seen to read. 0.1.0 kept none."""

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Run":
        """From its JSON. A later knowngood may have added fields."""
        return cls(**{name: fields[name] for name in cls.__slots__ if name in fields})

    @property
    def died_of(self) -> signal.Signals | None:
        """A shell reports the death of its child as 128 plus the signal."""
        if self.status < 0 and -self.status in set(signal.Signals):
            return signal.Signals(-self.status)
        return next((s for s in (*_CRASHES, *_FROM_OUTSIDE) if self.status == 128 + s), None)

    @property
    def starved(self) -> bool:
        """Killed from outside, or out of memory. That may be the host's doing."""
        if self.status == 0 or self.timed_out or self.void:
            return False
        return self.died_of in _FROM_OUTSIDE or bool(_NO_MEMORY.search(self.error))

    @property
    def crowded(self) -> bool:
        """It ended in a way that a probe beside it could have caused."""
        return self.timed_out or bool(self.status and _TAKEN.search(self.output + self.error))

    @property
    def harmed(self) -> bool:
        """By the probe, or by one beside it: environments share their files."""
        return self.void.startswith(HARMED)

    @property
    def error(self) -> str:
        stated = self.report.get("error")
        return (
            " ".join(stated.split())
            if stated and isinstance(stated, str)
            else error_in(self.output)
        )

    @property
    def lasting(self) -> bool:
        return not (self.void or self.timed_out or self.starved)


def judge(probe: str, run: Run) -> Outcome:
    """Its text is safe to show. The signature is taken first, so that redaction can't blur it."""
    stand_ins, owner = texts(run.report.get("stand_ins")), run.report.get("owner")
    device = _device(run)
    outcome = Outcome(
        probe,
        Verdict.PASS,
        Evidence.GPU if device and not stand_ins else Evidence.CPU,
        output=redact_excerpt(run.output),
        stand_ins=stand_ins,
        notes=texts(run.report.get("notes")),
        device=device,
        owner=owner if isinstance(owner, str) else None,
        seconds=run.seconds,
        timed_out=run.timed_out,
        node=run.node,
        cases=_cases(run.report.get("cases")),
        runner=" ".join(texts(run.report.get(RUNNER))),
        features=_features(run.report.get("features")),
        untested=texts(run.report.get("untested")),
        title=" ".join(texts(run.report.get("title"))),
        unused=texts(run.report.get("unused")),
    )
    if run.status == 0 and run.lasting:
        idle, number = " ".join(texts(run.report.get("idle"))), run.report.get(MEASURED)
        return replace(outcome, idle=idle, measured=number if isinstance(number, float) else None)
    verdict, error, signature = _failure(run)
    outcome = replace(outcome, lost=unexcused(outcome)) if outcome.runner else outcome
    return replace(outcome, verdict=verdict, error=redact_excerpt(error)[:600], signature=signature)


def _failure(run: Run) -> tuple[Verdict, str, str]:
    if run.void:
        return Verdict.UNJUDGED, run.void, "void"
    if run.timed_out:
        return Verdict.UNJUDGED, f"it was still running after {run.seconds:.0f} s", "timed out"
    if run.starved:
        return Verdict.UNJUDGED, "it was killed, or ran out of memory, even when alone", "killed"
    if death := run.died_of:
        return Verdict.FAIL, f"it died of {death.name}", death.name
    error, last = run.error, run.output.strip().rpartition("\n")[2].strip()
    if run.status == 125:
        why = error or last or "it exited with status 125"
        return Verdict.UNJUDGED, why, f"cannot judge ({signature_of(why)})"
    if error:
        return Verdict.FAIL, error, signature_of(error)
    status = f"exit status {run.status}"
    return Verdict.FAIL, f"{status}: {last}" if last else status, status


def texts(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value] if value else []
    return tuple(redact_excerpt(" ".join(str(item).split())) for item in items)


def _features(value: object) -> tuple[Feature, ...]:
    rows = [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []
    return tuple(
        Feature(
            " ".join(texts(row["name"])),
            Verdict(row["verdict"]),
            row.get("required") is True,
            error=" ".join(texts(row.get("error")))[:600],
            way_out=" ".join(texts(row.get("way_out"))),
        )
        for row in rows
        if row.get("name") and row.get("verdict") in list(Verdict)
    )


def _cases(reported: object) -> dict[str, str | None]:
    """Only null is a pass."""
    return {
        name: None if error is None else texts([error])[0][:300] or "it failed"
        for name, error in (reported.items() if isinstance(reported, dict) else ())
    }


def _device(run: Run) -> Device | None:
    """A probe's word counts only for a device that NVML showed us and that we gave it."""
    claimed = run.report.get("device")
    if not claimed or run.gpu is None:
        return None
    given = Device(**run.gpu)
    if isinstance(claimed, dict):
        uuid = str(claimed.get("uuid") or given.uuid).removeprefix("GPU-")
        capability = str(claimed.get("capability") or given.capability)
        name = str(claimed.get("name", given.name)).partition(" MIG ")[0]  # less a slice's size
        ids = given.uuid, given.uuid.removeprefix("GPU-").removeprefix("MIG-")
        same = uuid in ids and (name, capability) == (given.name, given.capability)
        return given if same else None
    return given if claimed in (given.name, given.uuid) else None
