"""Run a check's probes in one environment, and say what follows from them."""

from collections.abc import Iterator, Mapping, Sequence

from knowngood.commands.check_upgrade import previous_notes
from knowngood.commands.check_variables import CheckVariables, ways_out
from knowngood.commands.coverage import coverage_of, subject, unused
from knowngood.commands.finish import evidence_phrase
from knowngood.commands.reports import draft_check_report, known_issues
from knowngood.commands.session import Session
from knowngood.inputs.limits import Limits
from knowngood.lab.environments import Venv
from knowngood.lab.evidence import overall_evidence, with_skipped
from knowngood.model.cases import failing_note
from knowngood.model.coverage import Coverage
from knowngood.model.outcome import Evidence, Outcome, Verdict, upgrade_plan
from knowngood.model.pins import Pins
from knowngood.model.result import Finding, Result, Status
from knowngood.model.stack import Probe
from knowngood.outputs.coverage import INCOMPLETE, spell_variables

Audits = dict[str, list[Finding]]


def failure(cause: str, fix: str) -> Finding:
    return Finding((), None, "confirmed", cause, fix)


def run_probes(
    session: Session,
    name: str,
    pins: Pins,
    audits: Audits,
    existing: Venv | None,
    limits: Limits | None,
    variables: CheckVariables,
) -> Result:
    """`audits` is brought up to date with what the probes show."""
    lab, options = session.lab, session.options

    def run(probes: Sequence[Probe]) -> list[Outcome]:
        return lab.check(pins, probes, existing, name)

    lacking = {probe.name: _lacking(probe, pins) for probe in lab.probes}
    ran = run([probe for probe in lab.probes if not lacking[probe.name]])
    if limits:
        ran = [limits.with_cases_required(outcome) for outcome in ran]
    # What no deployment loads can't fail it.
    idle = unused(session, ran)
    beside = {p.name for p in session.stack.probes if not p.deployment and idle & set(p.needs)}
    ran = [outcome for outcome in ran if outcome.probe not in beside]
    for audit, found in audits.items():
        audits[audit] = [finding for finding in found if idle.isdisjoint(finding.packages[:1])]
    untested = [
        Outcome(probe, Verdict.UNTESTED, error=f"it needs {' and '.join(needs)}")
        for probe, needs in lacking.items()
        if needs and probe not in beside
    ]
    why = f"the deployment doesn't use {' or '.join(sorted(idle))}"
    excused = [Outcome(probe, Verdict.UNTESTED, error=why) for probe in beside]

    failed = [outcome for outcome in ran if outcome.verdict is Verdict.FAIL and not outcome.mixes]
    retries = variables.retries(session, [outcome for outcome in failed if not outcome.lost])
    steps = list(ways_out(retries, run(list(retries))))
    if untested and not ran:
        steps.append(
            f"No probe of {session.stack.name} could run. "
            "To check other packages, name your stack file or end with `-- COMMAND`."
        )
    coverage = coverage_of(session, ran, lambda probe: run([probe])[0], _whole_table(session))
    counted = [probe for probe in session.stack.probes if probe.name not in beside]
    evidence = overall_evidence(ran, counted, session.target)
    phrase = evidence_phrase(session, evidence, ran)
    if options.require_gpu and evidence is not Evidence.GPU:
        cause = f"gpu evidence was required; this is {phrase}."
        audits["gpu"] = [failure(cause, "See each probe's stand-ins in result.json.")]
    findings = tuple(finding for found in audits.values() for finding in found)
    status, verb, proviso = _verdict(session, [*ran, *untested], findings, coverage, variables)
    scope = f" for {subject(session, ran)}" if session.deployments else ""
    notes = [*previous_notes(session), *variables.notes, *_notes(ran)]
    notes += [note for o in ran for note in failing_note(o, "and no lock says that they passed")]
    notes += known_issues(session, pins, "\n".join(outcome.output for outcome in failed))
    return Result(
        status,
        f"{name} {verb}{scope}{proviso} (evidence: {phrase})",
        evidence,
        pins,
        tuple(session.stack.packages),
        probes=with_skipped([*ran, *untested, *excused], session.stack.probes, lab.skipped),
        coverage=coverage,
        findings=findings,
        notes=tuple(notes),
        next_steps=(*steps, *_drafts(session, pins, failed, variables.usual, existing)),
    )


def _lacking(probe: Probe, pins: Pins) -> list[str]:
    """Only the probe can tell which of its needs a deployment has, so any one lets it start."""
    missing = [need for need in probe.needs if need not in pins]
    return [] if probe.deployment and len(missing) < len(probe.needs) else missing


def _whole_table(session: Session) -> bool:
    """A check of one thing stays quick. The probe of features, named alone, means all of them."""
    options = session.options
    if options.record:  # The lock's table is replaced.
        return True
    named = any(probe.features and probe.name in options.probes for probe in session.stack.probes)
    return not session.deployments and (not options.probes or (named and not options.features))


def _verdict(
    session: Session,
    outcomes: Sequence[Outcome],
    findings: Sequence[Finding],
    coverage: Coverage,
    variables: CheckVariables,
) -> tuple[Status, str, str]:
    """The status, and the headline's verb and proviso."""
    confirmed = any(finding.confidence == "confirmed" for finding in findings)
    if confirmed or any(o.verdict is Verdict.FAIL and not o.mixes for o in outcomes):
        return Status.FAIL, "fails", ""
    upgrade = upgrade_plan(outcomes)
    if upgrade and upgrade.harmful:
        return Status.FAIL, "can't simply be rolled out over the previous lock", ""
    if upgrade and not upgrade.known:
        return Status.INCONCLUSIVE, "could not be judged as an upgrade", ""
    if not (outcomes and all(outcome.passed for outcome in outcomes)):
        return Status.INCONCLUSIVE, "could not be judged", ""
    surveyed = any(feature.evidence for feature in coverage.features)
    if all(outcome.idle for outcome in outcomes) and not surveyed:
        return Status.INCONCLUSIVE, "could not be judged", ": no probe had anything to try"
    if session.options.require_complete and coverage.untested:
        return Status.INCONCLUSIVE, "could not be judged", f": {INCOMPLETE}"
    if all(outcome.mixes for outcome in outcomes):
        return Status.PASS, "can be rolled out over the previous lock", ""
    if given := {n: value for n, value in coverage.needs.items() if n in variables.supplied}:
        return Status.PASS, "passes", f", given {spell_variables(given)}, which only the stack sets"
    return Status.PASS, "passes", ""


def _notes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Each once, after the probes that made it."""
    for note in dict.fromkeys(note for outcome in outcomes for note in outcome.notes):
        yield f"{', '.join(o.probe for o in outcomes if note in o.notes)}: {note}"


def _drafts(
    session: Session,
    pins: Pins,
    failed: Sequence[Outcome],
    usual: Mapping[str, str],
    existing: Venv | None,
) -> Iterator[str]:
    """One report for each distinct failure."""
    distinct: dict[str, Outcome] = {}
    for outcome in failed:
        distinct.setdefault(outcome.signature, outcome)
    for outcome in distinct.values():
        with session.optional(f"The report on {outcome.probe}"):
            draft = draft_check_report(session, pins, outcome, usual, existing)
            yield f"Drafted a report for {draft.audience}: {session.folder.shown(draft.report)}"
