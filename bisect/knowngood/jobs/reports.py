"""Draft a report, with its repro, for each culprit."""

from collections.abc import Sequence
from pathlib import Path

from knowngood.inputs.forms import read_forms
from knowngood.inputs.known_issues import read_known_issues
from knowngood.jobs.clues import used_by
from knowngood.jobs.contents import Contents
from knowngood.jobs.repros import make_repro
from knowngood.jobs.setting import Setting
from knowngood.model.culprit import Culprit
from knowngood.model.known_issue import citations
from knowngood.model.pins import Metadata, Pins
from knowngood.model.report import Audience, Report
from knowngood.model.result import Draft
from knowngood.outputs.report import audience, render_report


def draft_reports(
    setting: Setting, culprits: Sequence[Culprit], notes: Sequence[str] = ()
) -> dict[str, Draft]:
    return {culprit.name: _draft(setting, culprit, notes) for culprit in culprits}


def known_issues(setting: Setting, pins: Pins, failure: str = "") -> list[str]:
    found = citations(read_known_issues(), pins, setting.lab.terms.env, setting.target, failure)
    return [f"Known issue: {citation}" for citation in found]


def _draft(setting: Setting, culprit: Culprit, notes: Sequence[str]) -> Draft:
    contents = Contents(setting.supply, {**culprit.passes, **culprit.fails})
    failure, terms = culprit.failure, setting.lab.terms
    repro = make_repro(setting, culprit, used_by(setting, failure.probe, contents))

    def metadata(name: str) -> Metadata:
        wheel = contents.wheels.get(name)
        return setting.index.metadata(wheel) if wheel else Metadata()

    to: Audience = audience(culprit, culprit.fails, metadata, read_forms(), contents.modules)
    sources = setting.stack.sources
    elsewhere = sources.default_index or sources.indexes or sources.find_links
    wheels = [setting.supply.wheel(culprit.name, v) for v in (culprit.last_good, culprit.first_bad)]
    report = Report(
        to,
        next(probe for probe in setting.stack.probes if probe.name == failure.probe),
        failure,
        culprit.fails,
        str(setting.target.python),
        setting.target.platform,
        culprit,
        repro,
        tuple(setting.stack.packages),
        metadata(culprit.name),
        {w.version: w.url for w in wheels if w and (elsewhere or w.direct)},
        terms.env,
        terms.passed,
        str(Path.home()),
        (*notes, *known_issues(setting, culprit.fails, failure.output)),
    )
    folder = f"reports/{culprit.name}"
    setting.folder.write(f"{folder}/report.md", render_report(report))
    if repro:
        setting.folder.write(f"{folder}/repro.py", repro.script)
    return Draft(f"{folder}/report.md", f"{folder}/repro.py" if repro else None, to.name)
