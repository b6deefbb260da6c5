"""What a trial or a static check found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from knowngood.model.pins import Pins
from knowngood.model.target import Device
from knowngood.model.upgrade import Mix, Plan, plan

AFRESH = -1
"""The attempt of a trial that the ledger never answers."""


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNJUDGED = "unjudged"
    UNTESTED = "untested"


class Evidence(StrEnum):
    RESOLVED = "resolved"
    STATIC = "static"
    CPU = "cpu"
    GPU = "gpu"


@dataclass(frozen=True, slots=True)
class Feature:
    """One thing about a deployment that can break on its own."""

    name: str
    verdict: Verdict
    required: bool = False
    evidence: Evidence | None = None
    error: str = ""
    way_out: str = ""
    """Something else that was tried, and passed."""
    deployment: str = ""


@dataclass(frozen=True, slots=True)
class Outcome:
    """One probe, run once in one environment."""

    probe: str
    verdict: Verdict
    evidence: Evidence = Evidence.CPU
    error: str = ""
    """One line: why it failed, or why it couldn't be judged."""
    signature: str = ""
    """Equal for two runs that ended in the same way. Empty for a pass."""
    output: str = field(default="", repr=False)
    stand_ins: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    device: Device | None = None
    owner: str | None = None
    """The distribution that the probe says should hear of its failure."""
    seconds: float = 0
    timed_out: bool = False
    node: str = ""
    """The host that ran it, where that was not this one."""
    cached: bool = field(default=False, compare=False)
    """It came from the ledger."""
    cases: Mapping[str, str | None] = field(default_factory=dict, repr=False, hash=False)
    """Each named case that it ran, with its error. None for one that passed."""
    lost: tuple[str, ...] = ()
    """The cases that make it a failure. Unless they are tests, the probe itself exited 0."""
    runner: str = ""
    """`pytest` or `unittest`, where the cases are the tests that a command ran with it."""
    label: str = ""
    features: tuple[Feature, ...] = ()
    untested: tuple[str, ...] = ()
    """The parts of its deployment that it left out, each with the reason."""
    title: str = ""
    """What the deployment turned out to use, in place of the stack's title."""
    unused: tuple[str, ...] = ()
    """Distributions that the deployment never loads."""
    idle: str = ""
    """Why it had nothing to try, if so. Its pass then stops no search, and shows nothing."""
    mixes: tuple[Mix, ...] = ()
    """An upgrade probe's, from which its verdict follows."""
    measured: float | None = None
    """The number that a probe with a metric gave."""

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.PASS

    @property
    def shown(self) -> str:
        """The probe's name for people."""
        if self.idle:
            return f"{self.probe} (nothing to try)"
        return self.label if self.label and self.passed else self.probe


def upgrade_plan(outcomes: Iterable[Outcome]) -> Plan | None:
    """None if no upgrade probe ran."""
    mixes = [mix for outcome in outcomes for mix in outcome.mixes]
    return plan(mixes) if mixes else None


@dataclass(frozen=True, slots=True)
class Refutation:
    """Why every combination that holds these pins is known not to work."""

    pins: Pins
    """The fewest pins that it rests on."""
    evidence: Evidence
    kind: str
    """`conflict`, `wheel`, `module`, `name`, `symbol`, `cuda`, `gpu`, `glibc`, `trial`..."""
    reason: str
    """One sentence, with its details."""
    summary: str
    """A few words that are equal for every release refuted in the same way, so that they can be
    grouped: `kernels don't load on torch 2.11.0`."""
    rebuild: str | None = None
    """The package whose source build could fix it."""
