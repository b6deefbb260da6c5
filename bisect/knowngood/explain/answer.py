"""A diagnosis as the result that the user sees. Text from the log is redacted here."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from knowngood.explain.diagnose import Diagnosis
from knowngood.explain.findings import failed_import, replay
from knowngood.explain.packages import Installed, OutOfTime
from knowngood.failures.needs import need_of
from knowngood.model.log import Log, top_module
from knowngood.model.outcome import Evidence
from knowngood.model.pins import Pins
from knowngood.model.redact import redact
from knowngood.model.result import Finding, Result, Status
from knowngood.outputs.markdown import excerpt, printable, shortened
from knowngood.outputs.report import describe

_FREEZE = "python -m pip freeze > freeze.txt"


def replayable(diagnosis: Diagnosis) -> tuple[Pins, str] | None:
    """Without a finding: pins, and code that should fail with them on any machine."""
    packages = diagnosis.packages
    crashes = (crash for crash in packages.log.crashes if crash.kind and not crash.handled)
    module = next(filter(None, map(failed_import, crashes)), None)
    if diagnosis.findings or diagnosis.error or module is None:
        return None
    pins = {name: versions[-1] for name, versions in diagnosis.facts.versions.items()}
    name = packages.distribution(top_module(module))
    if name not in pins and name and (likely := packages.likely(name)):
        pins[name] = likely[-1].version
    return (pins, f"import {module}") if name in pins else None


def result_of(diagnosis: Diagnosis, hunt: Sequence[str] = ()) -> Result:
    """`hunt` holds the arguments of a hunt that is ready to run."""
    packages, error = diagnosis.packages, diagnosis.error
    findings, log = tuple(map(_redacted, diagnosis.findings)), packages.log
    notes = [*_versions_shown(diagnosis), *log.notes, *packages.notes]
    headline, steps = (findings[0].cause, []) if findings else _unknown(log, hunt)
    if isinstance(error, OutOfTime):
        notes.append(str(error))
    elif error:
        notes.append(f"Offline, so only known issues and cached facts were used. {error.cause}")
        steps = [] if findings else ["Run this again with the index in reach.", *steps]
    elif packages.index.stale:
        notes.append("Offline, so releases are as they were last seen; there may be newer ones.")
    if not log.facts.python and any(not finding.source for finding in findings):
        python = packages.index.target.minor_python
        notes.append(f"No Python is named, so wheels for {python} were read; see --python.")
    return Result(
        Status.FOUND if findings else Status.INCONCLUSIVE,
        headline=excerpt(headline),
        evidence=Evidence.STATIC if any(f.confidence == "confirmed" for f in findings) else None,
        findings=findings,
        notes=tuple(map(excerpt, notes)),
        next_steps=tuple(steps),
    )


def _redacted(finding: Finding) -> Finding:
    lines = tuple(shortened(excerpt(line)) for line in finding.lines)
    # The command is our own, and `token=0` in it is no secret. A path in it may be the log's.
    confirm = redact(printable(finding.confirm))
    cause, fix = excerpt(finding.cause), redact(printable(finding.fix))
    return replace(finding, lines=lines, cause=cause, fix=fix, confirm=confirm)


def _versions_shown(diagnosis: Diagnosis) -> list[str]:
    packages, versions = diagnosis.packages, diagnosis.facts.versions
    featured = [
        *(name for f in diagnosis.findings for name in f.packages),
        *packages.hints.versions,
    ]
    shown = [n for n in dict.fromkeys(featured) if n in versions and n not in packages.dated]
    words = [str(Installed(name, stated=versions[name])) for name in shown]
    if others := len(versions) - len(shown) - len(packages.dated):
        words.append(f"{others}{' other' * bool(words)} package{'s' * (others > 1)}")
    stated = ", ".join(filter(None, [*words, describe(diagnosis.facts)]))
    dated = ", ".join(map(str, packages.dated.values()))
    return [
        *([f"The input shows {stated}."] if stated else []),
        *([f"Its line numbers fit {dated}."] if dated else []),
    ]


def _unknown(log: Log, hunt: Sequence[str]) -> tuple[str, list[str]]:
    """The headline without a finding, and what to collect next."""
    crashes = [crash for crash in log.crashes if not crash.handled]
    whole = [crash for crash in crashes if crash.kind]
    steps = []
    if not crashes:
        steps.append("Add the log of the run that failed, with its standard error (2>&1).")
        steps.append("For a fault that leaves no error, probe the environment: knowngood check")
        passed = (
            f" It got past {shortened(excerpt(log.crashes[0].error), 120)}" if log.crashes else ""
        )
        return f"There is no crash in the input, and no known issue shows in it.{passed}", steps
    if not whole:
        steps.append("Add the lines that follow the traceback: its last line names the error.")
        return "I don't know: the traceback is cut off before its error.", steps
    first = next((crash for crash in whole if crash.frames), whole[0])
    need = need_of(first)
    if need and need.kind == "module" and "." not in need.name:
        steps.append(f"If {need.name} is a package, install it in the environment that ran.")
    if not first.frames:
        steps.append("Add the traceback above the error: its frames give away versions.")
    if not log.listed:
        steps.append(f"Add the package list: {_FREEZE}")
    python = log.facts.python
    option = f" --python {python.major}.{python.minor}" if python else ""
    command = redact(printable(replay(first, log.commands) or "YOUR_COMMAND"))
    command = f"knowngood bisect{option} --bad freeze.txt -- {command}"
    command = shlex.join(["knowngood", *hunt]) if hunt else f"{_FREEZE} && {command}"
    steps.append(f"If it used to work, this finds the release that broke it: {command}")
    error = shortened(excerpt(first.error), 200)
    return f"I don't know: nothing ties this to a release. {error}", steps
