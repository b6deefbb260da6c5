"""Draft a report, with its repro, for each culprit or failed check."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.inputs.carried import carried_env, carried_files
from knowngood.inputs.forms import read_forms
from knowngood.inputs.known_issues import read_known_issues
from knowngood.jobs.clues import used_by
from knowngood.jobs.contents import Contents
from knowngood.jobs.repros import make_repro
from knowngood.jobs.setting import Setting
from knowngood.model.culprit import Culprit
from knowngood.model.known_issue import citations
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.model.report import Audience, Report, Repro
from knowngood.model.result import Draft
from knowngood.outputs.report import audience, render_report
from knowngood.outputs.repro import repro_script


def draft_reports(
    setting: Setting, culprits: Sequence[Culprit], notes: Sequence[str] = ()
) -> dict[str, Draft]:
    return {culprit.name: _draft(setting, culprit, notes) for culprit in culprits}


def known_issues(setting: Setting, pins: Pins, failure: str = "") -> list[str]:
    found = citations(read_known_issues(), pins, setting.lab.terms.env, setting.target, failure)
    return [f"Known issue: {citation}" for citation in found]


def draft_check_report(setting: Setting, pins: Pins, failure: Outcome, offline: bool) -> Draft:
    """For a failure whose boundary isn't known. Its repro is not run, and the report says so."""
    contents = Contents(setting.supply, {} if offline else pins)
    to = audience(failure, pins, contents.metadata, read_forms(), contents.modules)
    report = _report(setting, to, failure, pins, ())
    if (files := carried_files(report.probe, setting.lab.terms.env)) is not None:
        # The environment may break what its packages declare, so every pin is forced.
        lines = {name: f"{name}=={version}" for name, version in pins.items()}
        asked = tuple(lines[name] for name in setting.stack.packages if name in lines)
        script = repro_script(
            report.probe,
            files,
            asked,
            report.python,
            report.env,
            report.passed,
            sources=setting.stack.sources.under(pins),
            overrides=list(lines.values()),
            home=report.home,
        )
        report = replace(report, repro=Repro(script, asked, files=tuple(files)))
    return _write(setting, re.sub(r"\W", "_", failure.probe), report)


def _draft(setting: Setting, culprit: Culprit, notes: Sequence[str]) -> Draft:
    contents = Contents(setting.supply, {**culprit.passes, **culprit.fails})
    to = audience(culprit, culprit.fails, contents.metadata, read_forms(), contents.modules)
    sources = setting.stack.sources
    elsewhere = sources.default_index or sources.indexes or sources.find_links
    wheels = [setting.supply.wheel(culprit.name, v) for v in (culprit.last_good, culprit.first_bad)]
    report = replace(
        _report(setting, to, culprit.failure, culprit.fails, [*_company(culprit), *notes]),
        culprit=culprit,
        repro=make_repro(setting, culprit, used_by(setting, culprit.failure.probe, contents)),
        project=contents.metadata(culprit.name),
        release_links={w.version: w.url for w in wheels if w and (elsewhere or w.direct)},
    )
    return _write(setting, culprit.name, report)


def _company(culprit: Culprit) -> list[str]:
    name, passes, fails = culprit.name, culprit.passes, culprit.fails
    if not culprit.apart:
        return [f"No trial could part {name} from the other pins that differ: any may be at fault."]
    moved = any(
        fails.get(other, passes[other]) != passes[other] for other in passes.keys() - {name}
    )
    return [f"A further trial, with only {name} moved, puts the fault in it."] * moved


def _report(
    setting: Setting, to: Audience, failure: Outcome, pins: Pins, notes: Sequence[str]
) -> Report:
    return Report(
        to,
        setting.probe(failure.probe),
        failure,
        pins,
        str(setting.target.python),
        setting.target.platform,
        featured=tuple(setting.stack.packages),
        env=carried_env(setting.probe(failure.probe), setting.lab.terms.env),
        passed=setting.lab.terms.passed,
        home=str(Path.home()),
        notes=(*notes, *known_issues(setting, pins, failure.output)),
    )


def _write(setting: Setting, name: str, report: Report) -> Draft:
    text, script = f"reports/{name}/report.md", f"reports/{name}/repro.py"
    setting.folder.write(text, render_report(report))
    if report.repro:
        setting.folder.write(script, report.repro.script)
    return Draft(text, script if report.repro else None, report.audience.name)
