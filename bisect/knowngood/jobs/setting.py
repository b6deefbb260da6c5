"""What every job starts from: the target, the sources, the lab and the run folder."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from knowngood.index.client import Index
from knowngood.jobs.folder import RunFolder
from knowngood.jobs.options import Options as Options
from knowngood.jobs.sources import sources_of
from knowngood.lab import process
from knowngood.lab.bench import LocalBench
from knowngood.lab.cache import Cache
from knowngood.lab.environments import Environments
from knowngood.lab.gpus import Gpus, read_gpus
from knowngood.lab.lab import Lab, Terms
from knowngood.lab.ledger import Ledger
from knowngood.lab.platforms import host_platform
from knowngood.lab.pythons import Python, find_python
from knowngood.lab.supply import Supply
from knowngood.lab.targets import choose_target
from knowngood.lab.uv import Uv
from knowngood.model.errors import BadInput
from knowngood.model.progress import Progress
from knowngood.model.result import Result, Status
from knowngood.model.stack import Probe, Stack
from knowngood.model.target import Target

_MEMORY_PER_JOB = 4 << 30


@dataclass(frozen=True, slots=True)
class Setting:
    options: Options
    stack: Stack
    """With the flags' variables and sources merged in."""
    python: Python
    target: Target
    gpus: Gpus
    cache: Cache
    index: Index
    ledger: Ledger
    supply: Supply
    environments: Environments
    lab: Lab
    folder: RunFolder
    progress: Progress

    @property
    def no_gpu(self) -> str:
        """Why probes can't use a GPU. Empty if they can."""
        if self.lab.bench.has_gpu():
            return ""
        return self.gpus.absence or f"no GPU here has capability {' or '.join(self.target.gpus)}"

    def probe(self, name: str) -> Probe:
        return next(probe for probe in self.stack.probes if probe.name == name)

    def lacks_gpu(self) -> Result | None:
        """The early end of a run that requires a GPU where there is none."""
        if not (self.options.require_gpu and self.no_gpu):
            return None
        return Result(
            Status.FAIL,
            f"gpu evidence was required, but {self.no_gpu}. Nothing was run.",
            next_steps=("Run it on a host with the target's GPU, or drop --require gpu.",),
        )


@contextlib.contextmanager
def open_setting(
    command: str, stack: Stack, options: Options, progress: Progress
) -> Iterator[Setting]:
    process.halt.clear()
    cache, gpus = Cache.open(), read_gpus()
    stack = replace(stack, env=_variables(stack, options), sources=sources_of(stack, options))
    passed = _passed(options)
    with cache.in_use(), contextlib.ExitStack() as cleanup:
        python = find_python(options.python or stack.python, cache, progress)
        stated = options if options.cuda or options.driver else stack
        target = choose_target(
            python.version,
            gpus,
            stated.cuda,
            stated.driver,
            options.gpus or stack.gpus,
            options.platform or stack.platform,
        )
        ledger = Ledger(cache.ledger, progress, options.fresh)
        cleanup.callback(ledger.close)
        index, uv = Index(stack.sources, target, cache.facts), Uv(cache, python, target.platform)
        supply = Supply(index, uv, ledger, progress, stack.packages.values())
        environments = Environments(cache, uv, python, progress)
        cleanup.callback(environments.close)
        bench = LocalBench(
            cache,
            environments,
            {"python": python.build, "platform": host_platform()},
            [device for device in gpus.devices if device.capability in target.gpus],
            str(gpus.driver or ""),
        )
        folder = RunFolder(command, options.run_dir)
        # The oldest GPU is the one that a library is likeliest to treat differently.
        told = {"KNOWNGOOD_GPU": min(target.gpus, key=float)} if target.gpus else {}
        jobs = options.jobs or _default_jobs(stack)
        terms = Terms({**told, **stack.env}, passed, options.timeout, jobs, folder.path / "trials")
        lab = Lab(stack.probes, terms, supply, bench, ledger, progress)
        yield Setting(
            options,
            stack,
            python,
            target,
            gpus,
            cache,
            index,
            ledger,
            supply,
            environments,
            lab,
            folder,
            progress,
        )


def _variables(stack: Stack, options: Options) -> dict[str, str]:
    """A built-in probe runs in a folder of its own, so the name of a file becomes absolute."""

    def settled(env: Mapping[str, str], folder: Path) -> dict[str, str]:
        return {
            name: str((folder / value).absolute())
            if ("." in value or os.sep in value) and os.path.isfile(folder / value)
            else value
            for name, value in env.items()
        }

    return settled(stack.env, stack.folder) | settled(options.env, Path.cwd())


def _passed(options: Options) -> dict[str, str]:
    for name in options.pass_env:
        if name not in os.environ:
            raise BadInput(f"--pass-env {name}: it is not set.", "Export it, or drop the flag.")
    return {name: os.environ[name] for name in options.pass_env}


def _default_jobs(stack: Stack) -> int:
    """A user's commands may share files or ports, so only --jobs runs them side by side."""
    if any(probe.command for probe in stack.probes):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, psutil.virtual_memory().available // _MEMORY_PER_JOB))
