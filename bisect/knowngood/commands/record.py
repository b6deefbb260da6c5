"""`check --record`: write what a check showed into the lock that it checked.

A lock's evidence holds for its pins, variables, deployments and target together. So the check must
repeat all of them, and it changes only the comments that say what ran.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.commands.coverage import coverage_of, subject
from knowngood.commands.session import Session
from knowngood.host.files import write_whole
from knowngood.inputs.text import read_text
from knowngood.lab.evidence import not_run
from knowngood.model.errors import BadInput
from knowngood.model.lock import Lock
from knowngood.model.lock_header import LockHeader, with_evidence
from knowngood.model.outcome import Evidence
from knowngood.model.result import Result, Status
from knowngood.outputs.lock import case_fields, condition_fields, evidence_fields, header_of
from knowngood.outputs.run_folder import shown
from knowngood.outputs.summary import write_record_summary

_TITLE = re.compile(
    r"^# (?:Known good|Resolved(?: and screened on \S+)?) for (.*?)( on this base)?$", re.MULTILINE
)
_GIT_PIN = re.compile(r"^([\w.-]+) @ git\+", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Recorder:
    session: Session
    path: Path
    text: str
    header: LockHeader

    @classmethod
    def open(cls, session: Session, path: Path, existing: bool) -> "Recorder":
        """Refuses, before any probe runs, a check that would not be evidence for this lock."""
        text = read_text(path)
        recorder = cls(session, path, text, LockHeader.parse(text))
        for why, step in recorder._objections(existing):
            raise BadInput(f"--record can't write to {shown(path)}: {why}.", step)
        return recorder

    def _objections(self, existing: bool) -> Iterator[tuple[str, str]]:
        session, header = self.session, self.header
        same_flags = "Give the check the stack and the flags that made the lock."
        if not header.is_full_lock:
            yield "it is not a full lock by knowngood", "Give the constraints.txt of a search."
        if header.get("base") and not existing:
            yield "it needs its base's own files", "Run it in the image, with --environment."
        if existing and (git := _GIT_PIN.search(self.text)):
            yield f"no version shows which commit of {git[1]} is installed", "Drop --environment."
        if header.python != session.target.minor_python:
            yield f"it is for Python {header.python}", "Check it on that Python."
        if header.get("platform").split("-")[0] != session.target.platform.split("-")[0]:
            yield f"it is for {header.get('platform')}", "Run the check on such a machine."
        title, stack = _TITLE.search(self.text), subject(session, ())
        deployed = session.deployments or header.get("deployment")
        if title and not deployed and Path(title[1]).name != Path(stack).name:
            yield f"it is for {title[1]}, not {stack}", same_flags
        probes = {probe.name for probe in session.stack.probes}
        if left_out := {*header.passed, *header.skipped} - probes:
            yield f"this check leaves out {', '.join(sorted(left_out))}", same_flags
        planned = Result(Status.PLANNED, coverage=coverage_of(session, ()))
        ours = header_of(condition_fields(self._lock(planned)))
        if header.all("deployment") != ours.all("deployment"):
            yield "it names other deployments than this check", same_flags
        if other := _settings(header).items() ^ _settings(ours).items():
            yield f"this check differs from it in {', '.join(sorted(dict(other)))}", same_flags

    def record(self, result: Result) -> Result:
        """The check's result, with what became of the lock."""
        name, before = shown(self.path), self.header
        if result.status is not Status.PASS:
            return _with_step(result, f"Nothing was recorded in {name}.")
        if result.changes:
            headline = f"Nothing was recorded: the environment passes, but differs from {name}"
            return replace(result, status=Status.INCONCLUSIVE, headline=headline)
        from_gpu = before.gpus_passed or before.evidence == Evidence.GPU
        if from_gpu and result.evidence is not Evidence.GPU:
            return _with_step(result, f"{name} keeps its evidence, which came from a GPU.")
        lock = self._lock(result)
        passed = LockHeader.of_gpus(self._gpus_passed(result))
        fields = header_of((*evidence_fields(lock), *passed.fields))
        if failed := ", ".join(filter(fields.features.get, before.required)):
            headline = f"Nothing was recorded: {name} requires {failed}, which fails"
            return replace(result, status=Status.FAIL, headline=headline)
        text = with_evidence(self.text, fields, case_fields(lock))
        write_whole(self.path.resolve(), _TITLE.sub(r"# Known good for \1\2", text, count=1))
        write_record_summary(self.session.folder, before, fields)
        return _with_step(result, f"Recorded in {name}: evidence {fields.get('evidence')}")

    def _gpus_passed(self, result: Result) -> set[str]:
        """A host has one kind of GPU, so a lock for several gathers them from several checks."""
        devices = [o.device for o in result.probes if o.device and result.evidence is Evidence.GPU]
        return {*self.header.gpus_passed, *(device.capability for device in devices)}

    def _lock(self, result: Result) -> Lock:
        """The evidence as a search for the lock's own target would state it."""
        session, header = self.session, self.header
        settings, coverage = session.lab.settings, result.coverage
        gpus, passed = header.gpus or session.target.gpus, self._gpus_passed(result)
        target = replace(session.target, gpus=tuple(gpu for gpu in gpus if gpu not in passed))
        if header.cuda:
            target = replace(target, cuda=header.cuda, driver=header.driver)
        driver, local = session.machine.gpus.driver, not session.options.ray
        unrun = list(not_run(result.probes, session.stack.probes, target, driver, local))
        if (platform := header.get("platform")) != target.platform:
            unrun.append(f"anything on {platform}: the check ran on {target.platform}")
        on_gpu = result.evidence is Evidence.GPU and not target.gpus
        return Lock(
            "",
            (),
            target,
            session.stack.sources,
            Evidence.GPU if on_gpu else Evidence.CPU,
            result.probes,
            {**session.variables, **coverage.needs},
            tuple(settings.passed),
            unrun=tuple(unrun),
            coverage=coverage,
        )


def _settings(header: LockHeader) -> dict[str, str]:
    """The variables that a server would be given. An image keeps their files in its own folder."""
    stated = header.variables.items()
    return {name: os.path.basename(v) for name, v in stated if not name.startswith("KNOWNGOOD_")}


def _with_step(result: Result, step: str) -> Result:
    return replace(result, next_steps=(step, *result.next_steps))
