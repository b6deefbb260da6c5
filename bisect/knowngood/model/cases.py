"""Named cases: a probe runs many and exits 0, and the engine says which of them must pass.

The tests of a hunt's command are cases too. There, the test runner is told which needn't pass.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.redact import redact
from knowngood.model.wording import first_few

LOST = "a required case fails"
"""The signature of every such failure, whichever cases it is and whatever their errors say."""
CRASHED = "the interpreter ended while it ran"
"""The error of a test that began, and has no result."""
EXCUSED = "excused: "
"""Starts the error of a test whose failure the runner didn't count."""
MIXED = "it also passed once: "
"""In the error of a test that one command ran more than once, with different results."""
_MOST_NAMED = 4


def passing(outcome: Outcome) -> list[str]:
    return [name for name, error in outcome.cases.items() if error is None]


def failing(outcome: Outcome) -> list[str]:
    return [name for name, error in outcome.cases.items() if error is not None]


def unexcused(outcome: Outcome) -> tuple[str, ...]:
    return tuple(n for n in failing(outcome) if not str(outcome.cases[n]).startswith(EXCUSED))


def requiring(outcome: Outcome, names: Collection[str]) -> Outcome:
    """A pass becomes a failure if any of these cases fails."""
    lost = tuple(name for name in failing(outcome) if name in names)
    if outcome.runner or not (outcome.passed and lost):  # A test runner judges for itself.
        return outcome
    by_error: dict[str | None, list[str]] = {}
    for name in lost:
        by_error.setdefault(outcome.cases[name], []).append(name)
    commonest_first = sorted(by_error.items(), key=lambda group: -len(group[1]))
    error = "; ".join(f"{spell_cases(group, 2)}: {text}" for text, group in commonest_first)
    return replace(outcome, verdict=Verdict.FAIL, error=error[:600], signature=LOST, lost=lost)


def spell_cases(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    return first_few([*map(written, names)], most)


def written(name: str) -> str:
    """A case's name as messages and locks give it."""
    return " ".join(redact(name).split())


def failing_note(outcome: Outcome, remark: str) -> list[str]:
    """A sentence on the cases that fail without making it a failure, if there are any."""
    if not (names := [name for name in failing(outcome) if name not in outcome.lost]):
        return []
    count = f"{len(names)} of {len(outcome.cases)} cases fail"
    return [f"{outcome.probe}: {count}, {remark}: {spell_cases(names)}."]
