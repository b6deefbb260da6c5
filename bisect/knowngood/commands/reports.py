"""Draft a report, with its repro, for each culprit or failed check."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.commands.repros import Subject, make_repro
from knowngood.commands.session import Session
from knowngood.commands.triggers import Reduced, reduce_trigger
from knowngood.explain.clues import contents_of, used_by
from knowngood.failures.reader import installed_files
from knowngood.inputs.environment import read_environment
from knowngood.inputs.forms import read_forms
from knowngood.inputs.known_issues import read_known_issues
from knowngood.inputs.repro_files import repro_env
from knowngood.lab.environments import Venv
from knowngood.model.culprit import PYTHON, Culprit
from knowngood.model.known_issue import KnownIssue, citations, issue_behind
from knowngood.model.log import module_of
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.model.report import Audience, Report, Repro
from knowngood.model.result import Draft
from knowngood.model.stack import Probe
from knowngood.outputs.report import write_report
from knowngood.outputs.report_audience import audience


def draft_reports(
    session: Session, culprits: Sequence[Culprit], notes: Sequence[str] = ()
) -> dict[str, Draft]:
    def draft(culprit: Culprit) -> Draft | None:
        with session.optional(f"The report on {culprit.name}"):
            return _draft(session, culprit, notes)
        return None

    lab = session.lab
    drafts = map(draft, culprits) if lab.commands else lab.side_by_side(draft, culprits)
    return {culprit.name: made for culprit, made in zip(culprits, drafts, strict=True) if made}


def known_issues(session: Session, pins: Pins, failure: str = "") -> list[str]:
    found = citations(read_known_issues(), pins, session.variables, session.target, failure)
    return [f"Known issue: {citation}" for citation in found]


def draft_check_report(
    session: Session,
    pins: Pins,
    failure: Outcome,
    usual: Mapping[str, str],
    existing: Venv | None = None,
    passes_on: str = "",
) -> Draft:
    """For a failure whose boundary isn't known. `usual` holds the stack's own variables.

    With `passes_on`, the interpreter is the culprit, and that is the last Python that works.
    """
    contents = contents_of(session.catalog, {} if existing else pins)
    to = audience(failure, pins, contents.metadata, read_forms(), contents.modules)
    reduced, repro = Reduced(session.probe(failure.probe), failure), None

    def run(probe: Probe) -> Outcome:
        return session.lab.check(pins, [probe], existing)[0]

    def run_in_place(script: str) -> Outcome:
        (path := Path(scratch, "repro.py")).write_text(script, encoding="utf-8")
        unset = tuple(session.lab.settings.env)
        return run(Probe(f"a repro of {failure.probe}", script=path, unset=unset))

    with tempfile.TemporaryDirectory() as scratch:
        with session.optional(f"The repro of {failure.probe}"):
            reduced = reduce_trigger(session, failure, usual, run, Path(scratch))
            in_place = run_in_place if existing else None
            used = reduced.probe.needs or _from_an_index(session, pins, existing)
            repro = make_repro(session, Subject(reduced, pins, used, None, in_place))
        report = _report(session, to, reduced, pins, repro)
    report = replace(report, passes_on=passes_on)
    name = PYTHON if passes_on else re.sub(r"\W", "_", failure.probe)
    return write_report(session.folder, name, report)


def _from_an_index(session: Session, pins: Pins, existing: Venv | None) -> list[str]:
    """For any other package, an index may hold a stranger's of the same name."""
    listed = read_environment(existing.folder).pins if existing else ()
    located = {pin.name for pin in listed if pin.location}
    return [n for n in pins if n not in located and not session.catalog.is_direct(n, pins[n])]


def _draft(session: Session, culprit: Culprit, notes: Sequence[str]) -> Draft:
    contents = contents_of(session.catalog, {**culprit.passes, **culprit.fails})
    to = audience(culprit, culprit.fails, contents.metadata, read_forms(), contents.modules)
    sources = session.stack.sources
    elsewhere = sources.default_index or sources.indexes or sources.find_links
    wheels = [
        session.catalog.wheel(culprit.name, v) for v in (culprit.last_good, culprit.first_bad)
    ]
    lab, repro = session.lab, None
    reduced = Reduced(session.probe(culprit.failure.probe), culprit.failure)
    usual = {n: value for n, value in session.stack.env.items() if n not in session.options.env}
    with tempfile.TemporaryDirectory() as scratch:
        with session.optional(f"The repro for {culprit.name}"):
            if not culprit.metric:
                reduced = reduce_trigger(
                    session,
                    culprit.failure,
                    usual,
                    lambda probe: lab.survey(culprit.fails, probe),
                    Path(scratch),
                    lambda probe: lab.survey(culprit.passes, probe).passed,
                )
            used = used_by(reduced.probe, lab.settings.env, contents)
            frames = map(module_of, installed_files(culprit.failure.output))
            ran = [
                name for name in contents.owners([culprit.failure.runner, *frames]) if name in used
            ]
            repro = make_repro(session, Subject(reduced, culprit.fails, used, culprit, ran=ran))
        report = _report(session, to, reduced, culprit.fails, repro)
    report = replace(
        report,
        culprit=culprit,
        notes=tuple(notes),
        project=contents.metadata(culprit.name),
        release_links={
            w.version: w.origin or w.url for w in wheels if w and (elsewhere or w.direct)
        },
    )
    return write_report(session.folder, culprit.name, report)


def _report(
    session: Session, to: Audience, reduced: Reduced, pins: Pins, repro: Repro | None
) -> Report:
    return Report(
        to,
        reduced.probe,
        reduced.failure,
        pins,
        str(session.target.python),
        session.target.platform,
        repro=repro,
        projects=tuple(wheel.name for wheel in session.own.wheels),
        trigger=reduced.trigger,
        known=_known_issue(session, reduced, pins, repro),
        featured=tuple(session.stack.packages),
        env=repro_env(reduced.probe, session.lab.settings.env),
        passed=session.lab.settings.passed,
    )


def _known_issue(
    session: Session, reduced: Reduced, pins: Pins, repro: Repro | None
) -> KnownIssue | None:
    failure, env = reduced.failure, reduced.probe.variables(session.lab.settings.env)
    if failure.title:  # What a deployment turned out to use outranks what the stack asks for.
        env = {name: value for name, value in env.items() if not name.startswith("KNOWNGOOD_")}
    described = [failure.error, failure.title, *env.values()]
    described += reduced.trigger.names if reduced.trigger else ()
    described += [repro.shown.output] if repro and repro.shown else []
    issues, text = read_known_issues(), "\n".join(described)
    return issue_behind(issues, pins, env, session.target, failure.output, text)
