"""The last screen: the answer first, then why, then what to do."""

import sys
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from knowngood.cli.heatmap import heatmap
from knowngood.cli.progress import MARKS, plain
from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Verdict, upgrade_plan
from knowngood.model.result import Finding, Result, Status
from knowngood.model.wording import first_few
from knowngood.outputs import upgrade
from knowngood.outputs.coverage import coverage_rows, spell_variables
from knowngood.outputs.result import result_json
from knowngood.outputs.ways_out import ways_out
from knowngood.outputs.why_not import why_not

_MOST_NOTES = 12
_LONGEST_ERROR = 300
_MARGIN = 11
_HEADINGS = {"Works": "bold green", "Don't use": "bold red", "Not tried": "bold yellow"}


def show(result: Result, as_json: bool, errors: Console, explained: bool = False) -> int:
    """Returns the exit status. With `as_json`, result.json alone goes to standard output.

    `explained` says that the findings are the answer, and not remarks beside it.
    """
    console = errors if as_json else Console(highlight=False)
    if explained and result.findings:
        blocks = [_explanation(finding, console) for finding in result.findings]
    else:
        blocks = list(_blocks(result, console))
    blocks += [_notes(result), map(_text, result.next_steps)]
    if not explained:
        errors.print()  # to set it off from the trials' lines
    for number, block in enumerate(filter(None, map(list, blocks))):
        if number:
            console.print()
        for line in block:
            console.print(line, soft_wrap=True)
    if as_json:
        sys.stdout.write(result_json(result))
    return result.status.exit_status


def _blocks(result: Result, console: Console) -> Iterator[Iterator[Text]]:
    if result.matrix:
        yield heatmap(result.matrix, console.width if console.is_terminal else sys.maxsize)
    yield _answer(result)
    yield _upgrade(result)
    yield _coverage(result)
    yield _why_not(result)
    # A stack's own boundaries are already among the reasons above.
    rejected = {name for why in result.rejected for name in why.pins}
    more = {c.name for c in result.culprits if c.commit or c.commit_range or c.fixed_in}
    shown = (c for c in result.culprits if c.name not in rejected - more)
    yield from map(_culprit, shown)
    yield _findings(result)


def _text(line: str, style: str = "") -> Text:
    return Text(plain(line), style)


def _answer(result: Result) -> Iterator[Text]:
    yield _text(result.headline, "bold green" if result.status.exit_status == 0 else "bold red")
    featured = [
        f"{name} {result.pins[name]}{' (capped)' if name in result.caps else ''}"
        for name in result.featured
        if name in result.pins
    ]
    if featured:
        yield _text(f"  {'   '.join(featured)}", "bold")
    if result.coverage.needs and result.status is Status.FOUND:
        yield _text(f"  Needs {spell_variables(result.coverage.needs)}", "bold")
    passed = [
        Text.assemble("  ", MARKS[o.verdict], plain(f" {o.shown}"))
        for o in result.probes
        if o.passed and not o.idle
    ]
    if passed:
        yield Text().join(passed)
    for outcome in result.probes:
        if not outcome.passed:
            said = plain(f" {outcome.probe}: {outcome.error[:_LONGEST_ERROR]}")
            yield Text.assemble("  ", MARKS[outcome.verdict], said)
        elif outcome.idle:
            said = plain(f" {outcome.probe}: {outcome.idle}")
            yield Text.assemble("  ", MARKS[Verdict.UNTESTED], said)


def _upgrade(result: Result) -> Iterator[Text]:
    if not (plan := upgrade_plan(result.probes)):
        return
    yield _text(upgrade.answer(plan), "bold")
    rows = list(upgrade.rows(plan))
    width = max(len(what) for what, _ in rows)
    for what, mix in rows:
        verdict = upgrade.VERDICTS[mix.verdict], "red" if mix.verdict.harmful else ""
        detail = f": {mix.detail[:_LONGEST_ERROR]}" if mix.detail else ""
        yield Text.assemble(plain(f"  {what:<{width}}   "), verdict, plain(detail))


def _coverage(result: Result) -> Iterator[Text]:
    rows, last = coverage_rows(result.coverage), ""
    width = max((len(row.subject) for row in rows if row.heading == "Don't use"), default=0)
    for row in rows:
        heading = "" if row.heading == last else row.heading
        text = f"{row.subject:<{width}}   {row.detail}" if row.heading == "Don't use" else row.text
        yield Text.assemble((f"{heading:<13}", _HEADINGS.get(heading, "bold")), plain(text))
        last = row.heading


def _why_not(result: Result) -> Iterator[Text]:
    if rows := why_not(result):
        yield _text("Why not newer" if result.pins else "Why not", "bold")
        width = max(len(subject) for subject, _ in rows)
        yield from (_text(f"  {subject:<{width}}   {reason}") for subject, reason in rows)


def _culprit(culprit: Culprit) -> Iterator[Text]:
    fails = "is worse" if culprit.metric else "fails"
    boundary = f"{culprit.last_good} passes, {culprit.first_bad} {fails}"
    if culprit.presence:
        boundary = f"it {fails} once {culprit.first_bad} is {culprit.presence}"
    yield _text(f"{culprit.name}: {boundary}", "bold")
    yield _text(f"  {culprit.failure.error[:_LONGEST_ERROR]}")
    if commit := culprit.commit:
        yield _text(f"  First bad commit: {commit}", "bold")
        yield from [_text(f"  {commit.url}")] if commit.url else []
    for label, names in (
        ("Only together with", culprit.only_with),
        ("Moves with it", culprit.moves_with),
        ("Could not be judged", tuple(map(str, culprit.skipped))),
        ("The first bad commit is one of", [commit.sha[:10] for commit in culprit.commit_range]),
    ):
        if names:
            yield _text(f"  {label}: {first_few(names, 8)}")
    for way in ways_out(culprit):
        yield _text(f"  {way.sentence}  {' '.join(way.requirements)}".rstrip())


def _findings(result: Result) -> Iterator[Text]:
    for finding in result.findings:
        mark = ("✗", "red") if finding.confidence == "confirmed" else ("!", "yellow")
        yield Text.assemble(mark, plain(f" {finding.cause}"))
        yield _text(f"  {finding.fix}")


def _explanation(finding: Finding, console: Console) -> Iterator[Text]:
    def row(label: str, lines: Iterable[str], style: str = "") -> Iterator[Text]:
        for number, line in enumerate(lines):
            start = f"  {'' if number else label}".ljust(_MARGIN)
            yield Text.assemble((start, "cyan"), (plain(line), style))

    def wrapped(text: str) -> list[str]:
        width = max(30, min(console.width, 100) - _MARGIN)
        return [line.plain.rstrip() for line in Text(text).wrap(console, width)]

    how = "confirmed by wheel contents" if finding.confidence == "confirmed" else "likely"
    what = " and ".join(finding.packages) or "No pin is at fault"
    owner = finding.owner or "no upstream project: it is this environment or its own code"
    yield Text.assemble((what, "bold"), f" ({how}{', a known issue' * bool(finding.source)})")
    yield from row("Cause", wrapped(finding.cause))
    yield from row("Fix", wrapped(finding.fix), "bold")
    yield from row("Owner", [owner])
    yield from row("Source", [finding.source] if finding.source else [])
    yield from row("Lines", finding.lines, "dim")
    yield from row("Confirm", [finding.confirm])


def _notes(result: Result) -> Iterator[Text]:
    yield from (_text(note, "dim") for note in result.notes[:_MOST_NOTES])
    if len(result.notes) > _MOST_NOTES:
        yield _text(f"{len(result.notes) - _MOST_NOTES} more notes are in result.json.", "dim")
