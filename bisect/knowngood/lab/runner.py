"""Run one probe in one environment, on this host."""

import contextlib
import errno
import json
import re
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from uv import find_uv_bin

from knowngood.host import gpus, process
from knowngood.host.cache import Cache
from knowngood.host.platforms import host_platform
from knowngood.host.pythons import Python
from knowngood.host.run_folders import run_folders_under
from knowngood.host.uv import NO_ROOM, NoSolution, Uninstallable
from knowngood.index.threads import Memo
from knowngood.lab import bytecode, isolation, reads, suites, traces
from knowngood.lab.environments import Environments, Venv, venv_in
from knowngood.lab.leftovers import Leftovers, in_doubt
from knowngood.lab.runs import MEASURED, Run
from knowngood.model.errors import FREE_DISK, ToolError
from knowngood.model.pins import File
from knowngood.model.redact import redact, redact_excerpt, redact_output, secrets_of
from knowngood.model.sources import Sources
from knowngood.model.stack import Probe
from knowngood.model.target import Device
from knowngood.model.upgrade import LockVariables

_LARGEST_REPORT = 1 << 20
_NEARLY_FULL, _LOW = 1 << 20, 256 << 20
_RAN_OUT = re.compile(
    r"(?!AssertionError).*(?:No space left on device|Disk quota exceeded)(?:: .*| \(.*\)|\W*)"
)
"""As an error states it. A test of a full disk only mentions it."""
_HIDDEN = " [redacted "
"""Marks a case whose name held a secret. Its probe can't be asked for it, and runs them all."""
_HOST_IS_SHORT = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


@dataclass(frozen=True, slots=True)
class TrialSpec:
    """Everything that a host needs to know to run a probe."""

    probe: Probe
    files: tuple[File, ...]
    sources: Sources
    env: Mapping[str, str]
    passed: Mapping[str, str] = field(repr=False)
    timeout: float
    existing: Venv | None = None
    """An existing environment of the user's, to use in place of `files`."""
    script: str = ""
    """A PEP 723 script that repeats the probe, to be run by `uv run` in its place."""


class Runner(Protocol):
    """Where trials are run."""

    @property
    def built(self) -> int:
        """How many environments it has installed."""

    def host(self, probe: Probe) -> Mapping[str, str]:
        """What a verdict depends on besides the spec: interpreter, platform, driver, GPU."""

    def has_gpu(self) -> bool: ...

    def run(self, spec: TrialSpec, cancel: threading.Event | None = None) -> Run: ...

    def prepare(self, spec: TrialSpec, needed: bool = False) -> bool:
        """Get its environment ready, if that is likely to save time. Returns whether it is.

        Unless it is `needed`, there must be room to spare on the disk.
        """

    def missing(self, files: Sequence[File]) -> Sequence[File]:
        """Those that would have to be downloaded."""

    def clear(self, names: Iterable[str]) -> None:
        """Free the disk that these packages take, unless the user's own uv cache holds them."""


def facts_of(python: Python) -> dict[str, str]:
    return {"python": python.build, "platform": host_platform()}


def devices_for(probe: Probe, devices: Sequence[Device]) -> Sequence[Device]:
    return devices if probe.command or probe.gpu != "no" else ()


def host_of(
    probe: Probe, facts: Mapping[str, str], devices: Sequence[Device], driver: str
) -> dict[str, str]:
    names = sorted({device.name for device in devices_for(probe, devices)})
    return {**facts, "driver": driver, "gpu": ", ".join(names)}


@dataclass(frozen=True, slots=True)
class LocalRunner:
    cache: Cache
    environments: Environments
    facts: Mapping[str, str]
    """The interpreter and the platform."""
    devices: Sequence[Device] = ()
    """The GPUs that are like the target's."""
    driver: str = ""
    _guards: Memo[Path] = field(default_factory=Memo)
    _leftovers: Leftovers = field(default_factory=Leftovers)
    _run_folders: Memo[list[Path]] = field(default_factory=Memo)

    @property
    def built(self) -> int:
        return self.environments.built

    def host(self, probe: Probe) -> Mapping[str, str]:
        return host_of(probe, self.facts, self.devices, self.driver)

    def has_gpu(self) -> bool:
        return bool(self.devices)

    def run(self, spec: TrialSpec, cancel: threading.Event | None = None) -> Run:
        if spec.existing:
            return self._run_in(spec.existing, spec, cancel)
        try:
            if spec.script:
                return self._run_script(spec, cancel)
            with self.environments.lease(spec.files, spec.sources) as lease:
                run_in = self._measure if spec.probe.metric else self._run_in
                run = run_in(lease.environment, spec, cancel)
        except (Uninstallable, NoSolution) as why:
            return Run(125, void=f"it can't be installed: {why}")
        return replace(run, void=lease.harm or run.void)

    def prepare(self, spec: TrialSpec, needed: bool = False) -> bool:
        return self.environments.prepare(spec.files, spec.sources, needed)

    def missing(self, files: Sequence[File]) -> Sequence[File]:
        return self.environments.missing(files)

    def clear(self, names: Iterable[str]) -> None:
        self.environments.clear(names)

    def _run_script(self, spec: TrialSpec, cancel: threading.Event | None) -> Run:
        """As the script's reader will run it: in an empty folder, with none of our variables."""
        with self.environments.for_script(spec.script, spec.files, spec.sources) as made:
            environment, folder = made
            command = (find_uv_bin(), "run", "--offline", "--active", "repro.py")
            env = {"UV_NO_SYNC": "0", "UV_NO_PROGRESS": "1"}
            env |= {} if devices_for(spec.probe, self.devices) else {"CUDA_VISIBLE_DEVICES": ""}
            probe = Probe(spec.probe.name, command, folder)
            # For a hang the script has a time limit of its own, which must come first.
            inner = replace(spec, probe=probe, env=env, timeout=spec.timeout + 30)
            return self._run_in(environment, inner, cancel)

    def _measure(self, environment: Venv, spec: TrialSpec, cancel: threading.Event | None) -> Run:
        """An ordinary, traced run comes first in each environment, and its number isn't used.

        It compiles the bytecode, which is this environment's own: where uv copies files, two
        environments that take turns would each replace what the other had compiled.
        """
        assert environment.bytecode
        own = environment.bytecode.with_name("own-bytecode")
        environment = replace(environment, bytecode=own)
        if not (warm := own.with_name("warm")).exists():
            plain = replace(spec, probe=replace(spec.probe, metric=None))
            if (first := self._run_in(environment, plain, cancel)).status or not first.lasting:
                return first
            warm.touch()
        self.environments.settle()
        return self._run_in(environment, spec, cancel)

    def _run_in(self, environment: Venv, spec: TrialSpec, cancel: threading.Event | None) -> Run:
        run = self._run_once(environment, spec, cancel)
        if run.status and environment.bytecode and bytecode.DAMAGED.search(run.output + run.error):
            bytecode.forget(environment.bytecode)
            run = self._run_once(environment, spec, cancel)
        if spec.probe.suite:  # A hunt runs its command in one environment at a time.
            again = partial(self._run_once, environment, spec, cancel)
            run = self._leftovers.without(run, spec.files, self.environments.scratch, again)
        if sides := spec.probe.sides:
            run = replace(run, void=self.environments.harm_to(sides.old_place) or run.void)
        return run

    def _run_once(self, environment: Venv, spec: TrialSpec, cancel: threading.Event | None) -> Run:
        probe, shared = spec.probe, self.environments.scratch
        with contextlib.ExitStack() as stack:
            scratch, device = self._scratch(stack), None
            if devices := devices_for(probe, self.devices):
                device = stack.enter_context(gpus.lease(devices, self.cache.root, cancel))
            places = {"<tmp>": scratch, "<env>": environment.folder}
            if sides := probe.sides:
                old, its_scratch = venv_in(sides.old_place), self._scratch(stack)
                places |= {"<old tmp>": its_scratch, "<old env>": old.folder}
                its_spec = replace(_under(sides.old_variables, spec), existing=None)
                its_env = self._variables(old, its_spec, its_scratch, device)
                previous = {"python": str(old.python), "env": its_env}
                (scratch / "previous.json").write_text(json.dumps(previous))
                spec = _under(sides.new_variables, spec)
            env = self._variables(environment, spec, scratch, device)
            if sides:
                env["KNOWNGOOD_PREVIOUS"] = str(scratch / "previous.json")
            if spec.existing:
                env["KNOWNGOOD_EXISTING"] = "1"
            only = () if any(_HIDDEN in name for name in probe.only_cases) else probe.only_cases
            if probe.suite:
                suites.write_plan(scratch / "trace", probe.suite, only)
            elif only:
                env["KNOWNGOOD_CASES"] = str(scratch / "cases.json")
                (scratch / "cases.json").write_text(json.dumps(only))
            if probe.script:
                command, folder = [str(environment.python), str(probe.script)], scratch / "tmp"
            elif found := isolation.program(probe.command[0], probe.folder, env):
                command, folder = [found, *probe.command[1:]], probe.folder
            else:
                why = f"{probe.command[0]} is not in the environment, or on PATH"
                quoted = len(probe.command) == 1 and " " in probe.command[0]
                return Run(125, void=why + ". Give each word on its own, or use `sh -c`." * quoted)
            started = time.time_ns()
            try:
                ended = process.run(command, env, folder, spec.timeout, cancel)
            except OSError as error:
                if error.errno in _HOST_IS_SHORT:
                    raise
                return Run(125, void=f"it can't be started: {error.strerror}")
            places |= {"<probes>": probe.script.parent} if probe.script else {}
            scrub = _Scrub(places, secrets_of(spec.env, spec.passed))
            run = Run(
                ended.status,
                scrub(ended.output),
                round(ended.seconds, 2),
                scrub.report(
                    suites.with_tests(_report(scratch / "report.json"), scratch / "trace")
                ),
                asdict(device) if device else None,
                ended.timed_out,
            )
            if run.status:
                _refuse_if_full(run, (scratch, self.cache.root), folder)
            if spec.script:
                return run
            if probe.metric:  # The output is read before redaction, which might hide the number.
                return _with_number(run, probe.metric.read(ended.output, ended.seconds))
            trace = traces.read(scratch, None if spec.existing else environment.bytecode)
            isolation.refuse_escape(probe, environment, trace, scratch)
            if leftover := self._leftovers.read_by(trace, spec.files, folder):
                run = in_doubt(run, scrub(leftover))
            if probe.inputs is None and not probe.resume_as:
                return run
            ours = (shared, shared.resolve(), self.cache.root, environment.folder)
            return replace(run, read=reads.stamps(trace.read, folder, ours, started, scrub.passed))

    def _scratch(self, stack: contextlib.ExitStack) -> Path:
        shared = self.environments.scratch
        made = tempfile.TemporaryDirectory(prefix="", dir=shared, ignore_cleanup_errors=True)
        return Path(stack.enter_context(made))

    def _variables(
        self, environment: Venv, spec: TrialSpec, scratch: Path, device: Device | None
    ) -> dict[str, str]:
        env = isolation.variables(environment, scratch, own=spec.existing is not None)
        env["CUDA_VISIBLE_DEVICES"] = device.uuid if device else ""
        env |= {**spec.env, **spec.passed, "KNOWNGOOD_REPORT": str(scratch / "report.json")}
        if spec.probe.deployment:
            env["KNOWNGOOD_DEPLOYMENT"] = str(scratch / "deployment.json")
            (scratch / "deployment.json").write_text(spec.probe.deployment.as_json())
        folder = spec.probe.folder.absolute()
        outer = isolation.outer_path(env.get("PATH"), folder)
        guard = self._guards.get(outer, lambda: isolation.make_guard(scratch.parent, outer))
        env["PATH"] = isolation.search_path(environment, guard, outer)
        if spec.probe.command and not spec.script:
            run_folders = self._run_folders.get(folder, lambda: run_folders_under(folder))
            keep_unset = "PYTHONPATH" not in env and isolation.has_default_python_path(spec.probe)
            env |= isolation.without_results(run_folders, env)
            if not spec.probe.metric:  # The tracer slows the code that it watches.
                env |= traces.variables(scratch, env)
                if keep_unset:
                    del env["PYTHONPATH"]
        return env


@dataclass(frozen=True, slots=True)
class _Scrub:
    """Replaces this run's paths with placeholders and hides secrets, in text or in JSON."""

    places: Mapping[str, Path]
    passed: Mapping[str, str]

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        if not isinstance(value, str):
            return value
        for name, path in self.places.items():
            if len(path.parts) > 2:
                value = re.sub(rf"{re.escape(str(path))}(?![\w-])", name, value)
        return redact_output(value, self.passed)

    def report(self, report: dict[str, Any]) -> Any:
        """The names of its cases too. They are numbered, so that two can't become one."""
        if not isinstance(cases := report.get("cases"), dict):
            return self(report)
        # A short value, such as 1, is in many a test's name by chance.
        long = {name: value for name, value in self.passed.items() if len(value) > 8}
        names, counts = {}, Counter[str]()
        for name in sorted(cases):
            public = redact_excerpt(redact(name, self.passed), long)
            counts[public] += 1
            names[name] = name if public == name else f"{public}{_HIDDEN}{counts[public]}]"
        return self({**report, "cases": {names[name]: error for name, error in cases.items()}})


def _under(lock: LockVariables, spec: TrialSpec) -> TrialSpec:
    """A deployment's variables outrank a lock's."""
    return replace(spec, env={**lock.over(spec.env), **spec.probe.env})


def _with_number(run: Run, number: float | None) -> Run:
    if number is None and run.status == 0:
        return replace(run, void="the group of --metric matches no number in its output")
    return replace(run, report={**run.report, MEASURED: number})


def _report(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            report = json.loads(file.read(_LARGEST_REPORT))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError):
        report = None
    return report if isinstance(report, dict) else {"notes": ["its report was not a JSON object"]}


def _refuse_if_full(run: Run, ours: Sequence[Path], its_own: Path) -> None:
    """The probe may have deleted what filled the disk, so its error counts too."""
    error = run.error or run.output.strip().rpartition("\n")[2]
    folders, least = (
        ((*ours, its_own), _LOW) if NO_ROOM.search(run.output) else (ours, _NEARLY_FULL)
    )
    if _RAN_OUT.fullmatch(error) or any(shutil.disk_usage(f).free < least for f in folders):
        raise ToolError(
            "The disk was full while a probe ran, so its failure says nothing.",
            FREE_DISK,
        )
