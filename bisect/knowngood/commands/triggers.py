"""Reduce a failure's trigger: run its probe with ever fewer flags, variables and settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.commands.session import Session
from knowngood.inputs.triggers import Part, Parts
from knowngood.model.digest import digest
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.stack import Probe
from knowngood.model.trigger import Trigger
from knowngood.search.repro import fewest

_FEATURES = "KNOWNGOOD_FEATURES"


@dataclass(frozen=True, slots=True)
class Reduced:
    probe: Probe
    """With only the trigger."""
    failure: Outcome
    """How that ended."""
    trigger: Trigger | None = None
    """None for a command with no deployment, whose variables are left as they are."""


def reduce_trigger(
    session: Session,
    failure: Outcome,
    usual: Mapping[str, str],
    run: Callable[[Probe], Outcome],
    scratch: Path,
    passes: Callable[[Probe], bool] = lambda probe: True,
) -> Reduced:
    """`usual` holds the stack's own variables, and `run` runs a probe where it failed.

    `passes` says whether a probe passes on the good side, as the reduced one must.
    """
    probe = session.probe(failure.probe)
    if not (probe.script or probe.deployment):
        return Reduced(probe, failure)
    env = probe.variables(session.lab.settings.env)
    feature = next((f.name for f in failure.features if f.verdict is Verdict.FAIL), "")
    asked_for = feature in env.pop(_FEATURES, "").split(",") and bool(feature)
    env |= {_FEATURES: feature} if asked_for else {}
    parts = Parts(replace(probe, only_cases=failure.lost if probe.script else ()), env, usual)
    tried: dict[tuple[Part, ...], tuple[Probe, Outcome]] = {
        parts.all: (parts.probe(parts.all, scratch / "all"), failure)
    }

    def fails(kept: Sequence[Part]) -> bool:
        if tuple(kept) not in tried:
            # The lab tells a run's probes apart by name.
            mark = digest(feature, [parts.all.index(part) for part in kept])[:4]
            name = f"a reduced {probe.name} ({len(kept)} of {len(parts.all)} settings, {mark})"
            fewer = replace(parts.probe(kept, scratch / str(len(tried))), name=name, label="")
            tried[tuple(kept)] = fewer, run(fewer)
        outcome = tried[tuple(kept)][1]
        return (outcome.verdict, outcome.signature) == (failure.verdict, failure.signature)

    kept, minimal = fewest(parts.all, fails)
    if kept != parts.all and not passes(tried[kept][0]):
        kept, minimal = parts.all, False
    (reduced, outcome), bare = tried[kept], tried[()][1]
    trigger = parts.trigger(kept)
    trigger = replace(
        trigger,
        feature=feature,
        names=(feature,) * asked_for + trigger.names,
        minimal=minimal,
        passes_without=bare.passed,
        untested=bool(set(outcome.untested) - set(bare.untested)),
    )
    return Reduced(replace(reduced, name=probe.name), replace(outcome, probe=probe.name), trigger)
