"""A command's pytest or unittest tests as named cases: the plan goes in, and the log comes out."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from knowngood.lab.runs import RUNNER
from knowngood.lab.suite_hooks import LOG, PLAN
from knowngood.model.cases import CRASHED, EXCUSED, MIXED
from knowngood.model.suite import SuitePlan


def write_plan(folder: Path, plan: SuitePlan, only: Sequence[str]) -> None:
    """`folder` holds the copy of the hooks."""
    (folder / PLAN).write_text(json.dumps({**asdict(plan), "only": only}))


def with_tests(report: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A probe's report, with its tests if it names no cases itself. A skipped test is no case."""
    events: defaultdict[str, dict[str, str]] = defaultdict(dict)
    unfinished: dict[str, int] = defaultdict(int)
    runners: list[str] = []
    for runner, event, name, error in _records(folder / LOG):
        if name:
            runners.append(runner)
            events[name].setdefault(event, error)
            unfinished[name] += (event == "start") - (event == "end")
    cases: dict[str, str | None] = {}
    for name, seen in events.items():
        if unfinished[name] > 0:
            cases[name] = CRASHED
        elif "fail" in seen or "fail afterwards" in seen:
            mixed = "fail" in seen and "pass" in seen
            prefix = EXCUSED * ("excused" in seen) + MIXED * mixed
            cases[name] = prefix + seen.get("fail", seen.get("fail afterwards", ""))
        elif "pass" in seen:
            cases[name] = None
    return (
        {"cases": cases, RUNNER: runners[0], **report}
        if cases and "cases" not in report
        else report
    )


def _records(log: Path) -> Iterator[list[str]]:
    for line in log.read_bytes().splitlines() if log.exists() else ():
        with contextlib.suppress(ValueError):  # A crash may cut one short.
            yield json.loads(line)
