"""Work out what an answer covers, and try the features that its probes didn't: the survey."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from knowngood.commands.session import Session
from knowngood.lab.evidence import overall_evidence
from knowngood.model.coverage import Coverage
from knowngood.model.outcome import Feature, Outcome, Verdict
from knowngood.model.pins import Pins
from knowngood.model.stack import Probe

Survey = Callable[[Probe], Outcome | None]


def survey_in(session: Session, pins: Pins, run: bool = True) -> Survey:
    """Without `run`, only what the ledger has."""
    lab = session.lab
    return lambda probe: lab.survey(pins, probe) if run or lab.knows(pins, probe) else None


def coverage_of(
    session: Session,
    outcomes: Sequence[Outcome],
    survey: Survey | None = None,
    whole: bool = True,
) -> Coverage:
    """The survey looks for a way out of each failed feature, and if `whole`, tries all the rest."""
    ran = {o.probe: o for o in outcomes if o.verdict is not Verdict.UNTESTED}
    features: list[Feature] = []
    stand_ins: list[str] = []
    for probe in session.stack.probes:
        outcome = ran.get(probe.name)
        rows = _rows(session, probe, outcome)
        wanted = [
            name
            for name in probe.features
            if (rows[name].verdict is Verdict.FAIL if name in rows else whole)
        ]
        missing = Feature("", Verdict.UNTESTED, error="not required; --feature NAME tries one")
        if outcome is None:
            missing = replace(missing, error="the probe was not run")
        elif not outcome.passed and not rows:
            missing = replace(missing, error="the probe ended before it tried any feature")
        elif survey and wanted and (surveyed := _survey(session, survey, probe, wanted, whole)):
            stand_ins += surveyed.stand_ins
            rows = _merged(rows, _rows(session, probe, surveyed))
            if whole and surveyed.error:
                missing = Feature("", Verdict.UNJUDGED, error=surveyed.error)
        features += [
            replace(
                rows.get(name) or replace(missing, required=name in session.options.features),
                name=name,
                deployment=probe.deployment.name if probe.deployment else "",
            )
            for name in dict.fromkeys((*probe.features, *rows))
        ]
    return Coverage(
        session.deployments,
        tuple(features),
        tuple(dict.fromkeys(_untested(session, ran))),
        _needs(session),
        tuple(dict.fromkeys(stand_ins)),
    )


def subject(session: Session, outcomes: Sequence[Outcome]) -> str:
    """What an answer is for: the stack's title, or each deployment and what it really uses."""
    names = []
    for deployment in session.deployments:
        own = [o for o in outcomes if session.probe(o.probe).deployment == deployment]
        title = next((outcome.title for outcome in own if outcome.title), "")
        names.append(f"{deployment.name} with {title}" if title else deployment.name)
    return " and ".join(names) or session.stack.title or session.stack.name


def unused(session: Session, outcomes: Sequence[Outcome]) -> set[str]:
    """The distributions that no deployment loads."""
    each = [
        {n for o in outcomes if session.probe(o.probe).deployment == deployment for n in o.unused}
        for deployment in session.deployments
    ]
    return set.intersection(*each) if each else set()


def _survey(
    session: Session, survey: Survey, probe: Probe, wanted: Sequence[str], whole: bool
) -> Outcome | None:
    session.progress.step("Trying the other features" if whole else "Looking for a way out")
    skip = ",".join(name for name in probe.features if name not in wanted)
    env = {**probe.env, "KNOWNGOOD_SURVEY": "1", "KNOWNGOOD_SURVEY_SKIP": skip}
    return survey(replace(probe, name=f"survey of {probe.name}", env=env, survey=True))


def _rows(session: Session, probe: Probe, outcome: Outcome | None) -> dict[str, Feature]:
    if outcome is None:
        return {}
    evidence = overall_evidence([replace(outcome, probe=probe.name)], [probe], session.target)
    return {
        row.name: replace(row, evidence=None if row.verdict is Verdict.UNTESTED else evidence)
        for row in outcome.features
    }


def _merged(decided: dict[str, Feature], surveyed: dict[str, Feature]) -> dict[str, Feature]:
    """A verdict that decided the answer stands. The survey adds only the way out."""
    ways = {name: row.way_out for name, row in surveyed.items()}
    return surveyed | {
        name: replace(row, way_out=ways.get(name) or row.way_out) for name, row in decided.items()
    }


def _untested(session: Session, ran: dict[str, Outcome]) -> Iterator[str]:
    several = len(session.deployments) > 1
    for probe in session.stack.probes:
        outcome, deployment = ran.get(probe.name), probe.deployment
        parts = [*(outcome.untested if outcome else ())]
        parts += deployment.untested if deployment else ()
        yield from (
            f"{part} ({deployment.name})" if deployment and several else part for part in parts
        )
    probes = [probe for probe in session.stack.probes if probe.name in ran]
    if session.deployments and not probes:
        yield "the deployment: no probe ran on the target's own files"
    elif any(p.deployment and p.script for p in probes) and not any(p.features for p in probes):
        yield "the deployment's features: their probe was not run"


def _needs(session: Session) -> dict[str, str]:
    deployed = [probe for probe in session.stack.probes if probe.deployment]
    return {
        name: value
        for name, value in session.own.without_import_path(session.stack.env).items()
        if not name.startswith("KNOWNGOOD_")
        and not (deployed and all(name in probe.env for probe in deployed))
    }
