"""summary.md: what changed since the previous lock, for a pull request."""

from collections.abc import Iterator, Mapping, Sequence

from knowngood.model.lock import Lock
from knowngood.model.lock_header import LockHeader
from knowngood.model.outcome import Refutation, upgrade_plan
from knowngood.model.pins import spell
from knowngood.model.redact import redact
from knowngood.model.result import Change, Result, Status
from knowngood.model.wording import counted
from knowngood.outputs import upgrade
from knowngood.outputs.coverage import coverage_rows
from knowngood.outputs.lock import case_fields, condition_fields, evidence_fields, header_of
from knowngood.outputs.markdown import code, prose, shortened, table
from knowngood.outputs.run_folder import RunFolder
from knowngood.outputs.why_not import why_not

_MOST_REJECTED = 10


def write_summary(
    folder: RunFolder,
    result: Result,
    rejected: Sequence[Refutation],
    before: LockHeader,
    lock: Lock | None,
) -> list[str]:
    """Returns its lines for the last screen. `rejected` has the new releases that were refused."""
    path = folder.write("summary.md", _summary(result, rejected, before, lock))
    return [
        f"Since the previous lock: {_title(result, rejected)}",
        *(f"  {c.name} {c.before or 'none'} -> {c.after or 'none'}" for c in result.changes[:20]),
        f"  For a pull request: {path}",
    ]


def write_record_summary(folder: RunFolder, before: LockHeader, after: LockHeader) -> None:
    """What `check --record` adds to the pull request."""
    lines = [f"- Evidence: {prose(after.get('evidence'))}", f"- Passed: {after.get('passed')}"]
    lines += [f"- Not run: {prose(part)}" for part in after.all("not run")]
    lines += _feature_changes(before, after)
    blocks = "### Recorded in the lock", "This replaces the search's evidence.", "\n".join(lines)
    folder.write("summary.md", "\n\n".join(blocks) + "\n")


def write_upgrade_summary(folder: RunFolder, result: Result) -> None:
    """What `check --previous` adds to the pull request."""
    if plan := upgrade_plan(result.probes):
        lines = [
            f"- {prose(name)}: **{upgrade.VERDICTS[mix.verdict]}**"
            + (f", {code(shortened(mix.detail))}" if mix.detail else "")
            for name, mix in upgrade.rows(plan)
        ]
        blocks = "### Rolling upgrade", upgrade.answer(plan), "\n".join(lines)
        folder.write("summary.md", "\n\n".join(blocks) + "\n")


def _title(result: Result, rejected: Sequence[Refutation]) -> str:
    """One line, which starts with the kind of refresh that this was."""
    if result.status is not Status.FOUND:
        return "No lock: nothing passed"
    featured = _featured(result)
    refused = f"new release was rejected ({_first_three([spell(why.pins) for why in rejected])})"
    if not result.changes:
        return f"A {refused}" if rejected else "Unchanged"
    up = [bool(c.after and (not c.before or c.after > c.before)) for c in featured]
    kind = "Upgraded" if up[:1] == [True] else "Downgraded" if featured else "Changed"
    moved = _first_three([f"{c.name} to {c.after or 'none'}" for c in featured or result.changes])
    return f"{kind} {moved}{f'; a {refused}' if rejected else ''}"


def _summary(
    result: Result, rejected: Sequence[Refutation], before: LockHeader, lock: Lock | None
) -> str:
    blocks = [f"## {_title(result, rejected)}", f"{result.headline}."]
    featured = _featured(result)
    others = [change for change in result.changes if change not in featured]
    blocks += [_table(featured)] if featured else []
    if others:
        count = counted(len(others), "other pin")
        blocks.append(f"<details><summary>{count}</summary>\n\n{_table(others)}\n\n</details>")
    if rejected:
        blocks += ["### Rejected", "\n".join(_rejected(rejected))]
    if held := [_held_row(releases, why) for releases, why in _held_back(result)]:
        blocks += ["### Held back", table(["Package", "Not taken", "Why"], held)]
    if lock and result.status is Status.FOUND:
        after = header_of((*condition_fields(lock), *evidence_fields(lock)))
        if variables := list(_variable_changes(before, after)):
            blocks += ["### Variables", "Change these where you set them:", "\n".join(variables)]
        if lost := list(_lost_cases(before, case_fields(lock))):
            blocks += ["### Cases that no longer pass", "\n".join(lost)]
        if before.features or after.features:
            changes = "\n".join(_feature_changes(before, after))
            blocks += ["### Features", changes or "No feature's verdict changed."]
    if result.probes:
        unrun = lock.unrun if lock else ()
        passed = ", ".join(outcome.shown for outcome in result.probes if outcome.passed)
        skipped = [f"{o.probe}: {o.error}" for o in result.probes if not o.passed]
        lines = [f"- Passed: {passed}"] * bool(passed)
        lines += [f"- Not run: {part}" for part in (*skipped, *unrun)]
        lines += [f"- {row.heading}: {prose(row.text)}" for row in coverage_rows(result.coverage)]
        blocks += ["### Evidence", "\n".join(lines)]
    return redact("\n\n".join(blocks)) + "\n"


def _held_back(result: Result) -> Iterator[tuple[str, str]]:
    """Each run of releases that is newer than the lock's, with the reason."""
    if result.status is Status.FOUND:
        yield from why_not(result)
        rejected = {name for why in result.rejected for name in why.pins}
        for culprit in (c for c in result.culprits if c.name not in rejected):
            failure = culprit.failure
            yield culprit.change, shortened(f"{failure.probe} fails: {failure.error}")


def _held_row(releases: str, why: str) -> list[str]:
    name, _, versions = releases.rpartition(" ")
    return [name, versions, code(why).replace("|", r"\|")]


def _variable_changes(before: LockHeader, after: LockHeader) -> Iterator[str]:
    old, new = before.variables, after.variables
    for name in sorted({*old, *new}) if before.is_full_lock else ():
        if old.get(name) != new.get(name) and not name.startswith("KNOWNGOOD_"):
            values = (code(side[name]) if side.get(name) else "unset" for side in (old, new))
            yield f"- `{name}`: {' -> '.join(values)}"


def _lost_cases(before: LockHeader, after: LockHeader) -> Iterator[str]:
    """A new release may need the very dependency that a cap held back for them."""
    for probe, names in before.cases.items():
        if lost := sorted(set(names) - set(after.cases.get(probe, ()))):
            yield f"- **{prose(probe)}**: {', '.join(map(code, lost))}"


def _feature_changes(before: LockHeader, after: LockHeader) -> Iterator[str]:
    """New failures first."""
    old, new = before.features, after.features

    def state(side: Mapping[str, str], name: str) -> str:
        return "not tried" if name not in side else "fails" if side[name] else "works"

    for name in sorted({*old, *new}, key=lambda name: (not new.get(name), name)):
        if state(old, name) != state(new, name):
            why = f": {code(new[name])}" if new.get(name) else ""
            yield f"- **{prose(name)}**: {state(old, name)} -> {state(new, name)}{why}"


def _featured(result: Result) -> list[Change]:
    return [change for name in result.featured for change in result.changes if change.name == name]


def _first_three(items: Sequence[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3} more" if len(items) > 3 else "")


def _table(changes: Sequence[Change]) -> str:
    rows = ([c.name, str(c.before or "none"), str(c.after or "none")] for c in changes)
    return table(["Package", "From", "To"], rows)


def _rejected(rejected: Sequence[Refutation]) -> Iterator[str]:
    for why in rejected[:_MOST_REJECTED]:
        # As code, so that a probe's error can't mention a person or break the page.
        yield f"- **{spell(why.pins)}** ({why.evidence}): {code(shortened(why.reason))}"
    if len(rejected) > _MOST_REJECTED:
        yield f"- {len(rejected) - _MOST_REJECTED} more are in result.json."
