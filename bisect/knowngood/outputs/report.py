"""`report.md`: a draft in its owner's issue form, for a failed trial or for a finding in a log."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from knowngood.model.log import EnvironmentFacts
from knowngood.model.report import Form, Report, Section
from knowngood.model.result import Draft, Finding, Result
from knowngood.outputs.markdown import code, fenced, folded, prose, shortened
from knowngood.outputs.report_parts import TrialReport
from knowngood.outputs.report_steps import Steps
from knowngood.outputs.run_folder import RunFolder

_PLAIN_FORM = Form(
    "",
    (
        Section("What happens", ("summary",)),
        Section("To reproduce", ("steps", "expected", "error")),
        Section("Ways out", ("ways_out",)),
        Section("Environment", ("environment",)),
    ),
)

_COMMENT = Form(
    "", (Section("", ("summary", "expected", "error", "steps", "ways_out", "environment")),)
)


def write_report(folder: RunFolder, name: str, report: Report) -> Draft:
    text, script = f"reports/{name}/report.md", f"reports/{name}/repro.py"
    folder.write(text, render_report(report))
    if report.repro:
        folder.write(script, report.repro.script)
        if report.repro.gpu_script:
            folder.write(f"reports/{name}/repro_gpu.py", report.repro.gpu_script)
    return Draft(text, script if report.repro else None, report.audience.name)


def write_finding_reports(
    folder: RunFolder, result: Result, facts: EnvironmentFacts, forms: Sequence[Form]
) -> Result:
    """Draft a report for each finding that has an owner and no known thread."""
    findings, steps, taken = [], [], set()
    for number, finding in enumerate(result.findings, 1):
        if finding.owner and "://" not in finding.source:
            name = finding.packages[0] + (f"-{number}" if finding.packages[0] in taken else "")
            taken.add(name)
            form = next((f for f in forms if f.repository.endswith(f"/{finding.owner}")), None)
            path = f"reports/{name}/report.md"
            shown = folder.write(path, _render_finding(finding, facts, form))
            steps.append(f"Drafted a report for {finding.owner}: {shown}")
            finding = replace(finding, report=path)
        findings.append(finding)
    return replace(result, findings=tuple(findings), next_steps=(*result.next_steps, *steps))


def render_report(report: Report) -> str:
    trial = TrialReport(report)
    parts = {
        "summary": trial.summary(),
        "steps": Steps(report).paragraphs(),
        "expected": trial.expected(),
        "error": trial.error(),
        "ways_out": trial.ways_out(),
        "environment": trial.environment(),
    }
    form = _COMMENT if trial.thread else report.audience.form
    return _fill(form, trial.title(), trial.addressee(), parts)


def _render_finding(finding: Finding, facts: EnvironmentFacts, form: Form | None) -> str:
    """`finding` is already redacted."""
    pins = [
        f"{name}=={found[0]}" if len(found) == 1 else f"# {name}: from {found[0]} to {found[-1]}"
        for name, found in sorted(facts.versions.items())
    ]
    parts = {
        "summary": [
            prose(finding.cause),
            f"This was read from a log and from released wheels ({finding.confidence}). "
            "Nothing was run.",
        ],
        "error": [fenced("\n".join(finding.lines))],
        "steps": ["This should confirm it:", fenced(finding.confirm, "sh")],
        "expected": ["Expected: it works, or the declared requirements rule this pair out."],
        "ways_out": [prose(finding.fix)],
        "environment": [
            folded("What the log shows", fenced("\n".join([f"# {describe(facts)}", *pins])))
        ],
    }
    error = re.sub(r" \(\S*[/\\].*", "", finding.lines[-1] if finding.lines else finding.cause)
    title = f"{code(shortened(error, 100))} with {' and '.join(finding.packages)}"
    first = "Search its issues before filing. If an upgrade fixes this, there is nothing to file."
    return _fill(form, title, f"For {finding.owner}. {first}", parts)


def _fill(form: Form | None, title: str, addressee: str, parts: Mapping[str, Iterable[str]]) -> str:
    """Put each part's paragraphs in the section of the form that asks for it."""
    form = form or _PLAIN_FORM
    blocks = [f"# {form.title}{title}", addressee]
    for section in form.sections:
        if body := [block for part in section.parts for block in parts[part]]:
            blocks += [section.heading and f"### {section.heading}", section.note, *body]
    blocks.append("<sub>Drafted by knowngood.</sub>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def describe(facts: EnvironmentFacts) -> str:
    """All but the packages, in a few words."""
    named = {"Python": facts.python, "CUDA": facts.cuda, "driver": facts.driver}
    words = [f"{name} {version}" for name, version in named.items() if version]
    words += facts.devices[:2]
    words += [f"compute capability {gpu}" for gpu in facts.gpus]
    words += [
        value if name.startswith("KNOWNGOOD_") else f"{name} set"
        for name, value in facts.env.items()
    ]
    return ", ".join(words)
