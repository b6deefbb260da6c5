"""JUnit XML, as CI systems read it."""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from knowngood.model.coverage import Coverage
from knowngood.model.outcome import Outcome, Verdict, upgrade_plan
from knowngood.model.result import Finding
from knowngood.outputs import upgrade
from knowngood.outputs.coverage import reason

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TAGS = {Verdict.FAIL: "failure", Verdict.UNJUDGED: "error", Verdict.UNTESTED: "skipped"}
_LONGEST_OUTPUT = 20_000


def junit(
    outcomes: Sequence[Outcome],
    audits: Mapping[str, Sequence[Finding]],
    coverage: Coverage | None = None,
    require_complete: bool = False,
) -> str:
    """A probe that couldn't judge is an error, so that no CI shows it as a pass."""
    suite = ElementTree.Element("testsuite", name="knowngood check")
    for name, findings in audits.items():
        case = _child(suite, "testcase", classname="knowngood.environment", name=name)
        text = "\n".join(f"{finding.cause} {finding.fix}" for finding in findings)
        if failed := [finding for finding in findings if finding.confidence == "confirmed"]:
            _child(case, "failure", text, message=failed[0].cause)
        elif findings:
            _child(case, "system-out", text)
    for outcome in outcomes:
        case = _child(suite, "testcase", classname="knowngood.probes", name=outcome.probe)
        case.set("time", str(outcome.seconds))
        if tag := _TAGS.get(outcome.verdict):
            _child(case, tag, outcome.output[-_LONGEST_OUTPUT:], message=outcome.error)
        elif outcome.idle:
            _child(case, "skipped", message=outcome.idle)
        if outcome.verdict is not Verdict.UNTESTED:
            stand_ins = (f"stand-in: {name}" for name in outcome.stand_ins)
            lines = [f"evidence: {outcome.evidence}", *stand_ins, *outcome.notes]
            lines += [f"covers: {outcome.label}"] * bool(outcome.label)
            if plan := upgrade_plan([outcome]):
                lines += [upgrade.answer(plan)]
                lines += [
                    f"{what}: {upgrade.VERDICTS[m.verdict]}" for what, m in upgrade.rows(plan)
                ]
            _child(case, "system-out", "\n".join(lines))
    _add_coverage(suite, coverage or Coverage(), require_complete)
    for count, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("tests", str(len(suite)))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add_coverage(suite: ElementTree.Element, coverage: Coverage, require_complete: bool) -> None:
    """A feature that fails and isn't required is skipped: neither a pass, nor a red build."""
    for feature in coverage.features:
        which = f" ({feature.deployment})" * (len(coverage.deployments) > 1)
        case = _child(suite, "testcase", classname="knowngood.features", name=feature.name + which)
        if feature.verdict is Verdict.PASS:
            _child(case, "system-out", f"evidence: {feature.evidence}")
        elif feature.required:
            _child(case, _TAGS[feature.verdict], message=reason(feature))
        else:
            fails = "fails, but is not required: " * (feature.verdict is Verdict.FAIL)
            _child(case, "skipped", message=fails + reason(feature))
    for part in coverage.untested:
        case = _child(suite, "testcase", classname="knowngood.deployment", name=part)
        _child(case, "error" if require_complete else "skipped", message="not tried")


def _child(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    clean = {name: _NOT_XML.sub("", value) for name, value in attributes.items()}
    child = ElementTree.SubElement(parent, tag, clean)
    child.text = _NOT_XML.sub("", text) or None
    return child
