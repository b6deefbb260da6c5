"""A stack, made ready for a search: its releases in range, and the judge of its combinations."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from packaging.requirements import Requirement

from knowngood.jobs.setting import Setting
from knowngood.model.errors import BadInput
from knowngood.model.outcome import Evidence, Outcome, Refutation, Verdict
from knowngood.model.pins import Pins, Release
from knowngood.screen.screen import Screen
from knowngood.search.judge import Judge
from knowngood.search.walk import Walk


def screen_of(setting: Setting) -> Screen:
    stack = setting.stack
    return Screen(setting.index, setting.target, stack.probes, packages=stack.packages)


def walk_of(setting: Setting, screen: Screen | None = None) -> Walk:
    packages = setting.stack.packages
    setting.progress.step(f"Listing the releases of {', '.join(packages)}")
    listed = setting.index.each(lambda name: _in_range(setting, name, packages[name]), packages)
    judge = Judge(setting.supply, packages, (screen or screen_of(setting)).refute)
    return Walk(dict(zip(packages, listed, strict=True)), judge)


def _in_range(setting: Setting, name: str, wanted: Requirement) -> list[Release]:
    """As installers choose: yanked releases and pre-releases only where they are asked for."""
    if wanted.url:
        wheel = setting.index.file_at(wanted.url)
        return [Release(name, wheel.version, wheel, uploaded=wheel.uploaded)]
    if not (releases := setting.supply.releases(name)):
        setting.index.releases(name)  # says so, if no source knows the package
    exact = any(s.operator in ("==", "===") and "*" not in s.version for s in wanted.specifier)
    offered = [release for release in releases if exact or not release.yanked]
    versions = set(wanted.specifier.filter(release.version for release in offered))
    if not versions:
        as_of = setting.stack.sources.as_of
        nearest = ", ".join(str(release.version) for release in offered[-3:])
        raise BadInput(
            f"No release fits {name}{wanted.specifier}"
            f"{f' as of {as_of:%Y-%m-%d}' if as_of else ''}.",
            f"Widen the range: the newest are {nearest}." if offered else "Give a later --as-of.",
        )
    return [release for release in offered if release.version in versions]


@dataclass(frozen=True, slots=True)
class Workshop:
    """What the stack search may do: close a graph with uv, and run trials in the lab."""

    setting: Setting

    def close(
        self,
        pins: Pins,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[Requirement] = (),
    ) -> Pins | Refutation:
        return self.setting.supply.close(pins, day, prefer, caps)

    def trial(self, pins: Pins, probe: str | None = None, attempt: int = 0) -> Outcome:
        return self.setting.lab.trial(pins, probe, attempt)


def overall_evidence(setting: Setting, outcomes: Sequence[Outcome]) -> Evidence:
    """`gpu` only if every probe that can use a GPU did, on each GPU that the target names."""
    probes = {probe.name: probe for probe in setting.stack.probes}
    on_gpu = [outcome for outcome in outcomes if outcome.evidence is Evidence.GPU]
    owed = {name for name, probe in probes.items() if probe.gpu != "no"}
    # A command that names its stand-ins has said that it would use a GPU.
    owed |= {o.probe for o in outcomes if o.stand_ins and probes[o.probe].command}
    covered = all(
        {o.device.capability for o in on_gpu if o.probe == name and o.device}
        >= set(setting.target.gpus)
        for name in owed | {outcome.probe for outcome in on_gpu}
    )
    reached = on_gpu and owed <= {outcome.probe for outcome in on_gpu} and covered
    return Evidence.GPU if reached else Evidence.CPU


def with_skipped(setting: Setting, outcomes: Sequence[Outcome]) -> tuple[Outcome, ...]:
    """One outcome for each probe, in the stack's order."""
    ran = {outcome.probe: outcome for outcome in outcomes}
    return tuple(
        ran.get(probe.name)
        or Outcome(
            probe.name,
            Verdict.UNTESTED,
            error="it needs a GPU" if probe in setting.lab.skipped else "it was not run",
        )
        for probe in setting.stack.probes
    )
