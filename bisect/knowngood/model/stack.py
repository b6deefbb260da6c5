"""A stack: the packages to choose, and the probes that say whether a choice works."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from knowngood.model.deployment import Deployment, DeploymentSource
from knowngood.model.metric import Metric
from knowngood.model.sources import Sources
from knowngood.model.suite import SuitePlan
from knowngood.model.upgrade import Sides


@dataclass(frozen=True, slots=True)
class Probe:
    name: str
    command: tuple[str, ...] = ()
    """A user's command. Empty for a built-in probe."""
    folder: Path = Path()
    """Where a command runs, and what `inputs` are relative to."""
    inputs: tuple[str, ...] | None = None
    """Globs for the files that a command reads. None: unknown, so no verdict outlives the run."""
    loads: tuple[str, ...] = ()
    """Globs, relative to site-packages, for compiled modules that the probe loads."""
    imports: tuple[str, ...] = ()
    """Modules that the probe imports."""

    script: Path | None = None
    """A built-in probe's file."""
    support: tuple[Path, ...] = ()
    """The files, under the script's folder, that it imports."""
    repro: Path | None = None
    """The template of its short repro."""
    needs: tuple[str, ...] = ()
    """Distributions that a built-in probe can't run without."""
    gpu: Literal["no", "uses", "needs"] = "no"
    seconds: float = 0
    has_cases: bool = False
    """It is declared to report named cases, so a search runs it only on the pins that it chose."""
    only_cases: tuple[str, ...] = ()
    """The cases that this run asks for. Empty: all of them."""
    suite: SuitePlan | None = None
    """Given for a hunt's command, whose pytest or unittest tests are then its cases."""
    resume_as: str = ""
    """For a command without `inputs`: the ledger keeps its runs under this name, until it ends."""
    label: str = ""
    """How a pass is shown, where the name could mislead."""
    reads_deployment: bool = False
    features: tuple[str, ...] = ()
    """Those that it can judge."""
    upgrade: bool = False
    """It tries the previous lock beside the new one, so only `check --previous` runs it."""

    deployment: Deployment | None = field(default=None, hash=False)
    """The one that it runs on. With several, each has its own copy of the probe."""
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Its own variables, which outrank the run's."""
    unset: tuple[str, ...] = ()
    """Those of the run's variables that it goes without."""
    sides: Sides | None = field(default=None, hash=False)
    """For an upgrade probe, the old environment and each lock's variables."""
    survey: bool = False
    """It only reports features: its exit status decides nothing."""
    metric: Metric | None = None
    """What is measured in each run. Such a run is never stored, and never traced."""

    def variables(self, of_run: Mapping[str, str]) -> dict[str, str]:
        return {n: value for n, value in {**of_run, **self.env}.items() if n not in self.unset}


def routine_probes(probes: Sequence[Probe]) -> tuple[Probe, ...]:
    """Those that run on every candidate: all but the sweeps of named cases, if that leaves any."""
    return tuple(probe for probe in probes if not probe.has_cases) or tuple(probes)


@dataclass(frozen=True, slots=True)
class Stack:
    name: str
    """As the user named it: a shipped stack's name, or a path."""
    packages: Mapping[str, Requirement]
    """By normalised name, most important first. Each may have extras, and a range or an address."""
    probes: tuple[Probe, ...]
    upgrade_probes: tuple[Probe, ...] = ()
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    folder: Path = Path()
    sources: Sources = field(default_factory=Sources)
    cuda: str | None = None
    driver: str | None = None
    gpus: tuple[str, ...] = ()
    platform: str | None = None
    title: str = ""
    if_held_back: str = ""
    """Shown when newer releases of the first package were rejected."""
    notes: tuple[str, ...] = ()
    """Sentences for the lock's header."""
    deployments: tuple[DeploymentSource, ...] = ()
    env_prefixes: tuple[str, ...] = ()
    """A variable whose name starts with one of these is a setting of the stack's packages."""
