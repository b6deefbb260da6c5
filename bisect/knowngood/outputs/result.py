"""result.json. A field, once released, keeps its name and its meaning."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Feature, Outcome, upgrade_plan
from knowngood.model.pins import as_text
from knowngood.model.redact import redact
from knowngood.model.result import Draft, Finding, Result
from knowngood.outputs import upgrade

SCHEMA = 1


def redacted(result: Result, passed: Mapping[str, str]) -> Result:
    """Messages quote the user's own paths and arguments, and result files get passed on."""
    coverage = result.coverage
    features = (replace(f, deployment=redact(f.deployment, passed)) for f in coverage.features)
    untested = (redact(part, passed) for part in coverage.untested)
    return replace(
        result,
        coverage=replace(coverage, features=tuple(features), untested=tuple(untested)),
        headline=redact(result.headline, passed),
        notes=tuple(redact(note, passed) for note in result.notes),
        findings=tuple(redacted_finding(finding, passed) for finding in result.findings),
    )


def redacted_finding(finding: Finding, passed: Mapping[str, str]) -> Finding:
    return replace(finding, cause=redact(finding.cause, passed), fix=redact(finding.fix, passed))


def result_json(result: Result) -> str:
    plan = upgrade_plan(result.probes)
    document = {
        "schema": SCHEMA,
        "status": result.status,
        "headline": result.headline,
        "evidence": result.evidence,
        "pins": as_text(result.pins),
        "caps": [{"name": name, "reason": reason} for name, reason in result.caps.items()],
        "culprits": [_culprit(c, result.drafts.get(c.name)) for c in result.culprits],
        "rejected": [
            {"pins": as_text(why.pins), "evidence": why.evidence, "reason": why.reason}
            for why in result.rejected
        ],
        "untested": [{"pins": as_text(pins)} for pins in result.untested],
        "probes": [_probe(outcome) for outcome in result.probes],
        "features": [_feature(feature) for feature in result.coverage.features],
        "not_tried": list(result.coverage.untested),
        "upgrade": plan and upgrade.as_json(plan),
        "cells": [
            {
                "pins": as_text(c.pins),
                "verdict": c.verdict,
                "evidence": c.evidence,
                "reason": c.reason,
            }
            for c in (result.matrix.cells() if result.matrix else ())
        ],
        "changes": [
            {"name": c.name, "from": c.before and str(c.before), "to": c.after and str(c.after)}
            for c in result.changes
        ],
        "findings": [_finding(finding) for finding in result.findings],
        "trials": asdict(result.trials),
        "notes": list(result.notes),
    }
    return json.dumps(document, indent=2) + "\n"


def _culprit(culprit: Culprit, draft: Draft | None) -> dict[str, Any]:
    fix = culprit.fixed_in
    return {
        "name": culprit.name,
        "last_good": None if culprit.presence == "added" else str(culprit.last_good),
        "first_bad": None if culprit.presence == "removed" else str(culprit.first_bad),
        "skipped": [str(version) for version in culprit.skipped],
        "error": culprit.failure.error,
        "cases": [redact(name) for name in culprit.failure.lost],
        "moves_with": list(culprit.moves_with),
        "only_with": list(culprit.only_with),
        "fixed_in": fix
        and {"name": fix[0], "version": str(fix[1]), "with": as_text(culprit.fixed_with)},
        "vanished": as_text(culprit.vanished),
        "metric": culprit.metric and {"good": culprit.metric.good, "bad": culprit.metric.bad},
        "commit": culprit.commit and asdict(culprit.commit),
        "commit_range": [asdict(commit) for commit in culprit.commit_range],
        "report": draft.report if draft else None,
        "repro": draft.repro if draft else None,
    }


def _probe(outcome: Outcome) -> dict[str, Any]:
    device = outcome.device
    return {
        "name": outcome.probe,
        "verdict": outcome.verdict,
        "evidence": None if outcome.verdict == "untested" else outcome.evidence,
        "stand_ins": list(outcome.stand_ins),
        "error": outcome.error or None,
        "idle": outcome.idle or None,
        "notes": list(outcome.notes),
        "device": {"name": device.name, "capability": device.capability} if device else None,
        "node": outcome.node or None,
        "cases": {redact(name): error for name, error in outcome.cases.items()},
    }


def _feature(feature: Feature) -> dict[str, Any]:
    return {name: None if value == "" else value for name, value in asdict(feature).items()}


def _finding(finding: Finding) -> dict[str, Any]:
    return {name: value for name, value in asdict(finding).items() if value != ""}
