"""Progress on standard error: a live line on a terminal, and plain lines anywhere else."""

import contextlib
import re
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.prompt import Confirm
from rich.status import Status
from rich.text import Text

from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.progress import Progress
from knowngood.model.redact import redact

MARKS = {
    Verdict.PASS: ("✓", "green"),
    Verdict.FAIL: ("✗", "red"),
    Verdict.UNJUDGED: ("?", "yellow"),
    Verdict.UNTESTED: ("-", "dim"),
}


def plain(text: str) -> str:
    """Safe to show: a probe's words can't move the cursor, or give away a password."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", redact(text))


class _Shown(Progress):
    def __init__(self, console: Console, status: Status | None) -> None:
        self._console, self._status = console, status
        self._last = ""
        self._trial: tuple[str, ...] = ()

    def step(self, text: str) -> None:
        if self._status:
            self._status.update(Text(plain(text), no_wrap=True, overflow="ellipsis"))
        elif text != self._last and not text.startswith(("Running ", "Installing ", "Resolving ")):
            self.say(text)
        self._last = text

    def say(self, text: str) -> None:
        self._console.print(Text(plain(text)), soft_wrap=True)

    def confirm(self, question: str) -> bool:
        # Beside a spinner, sys.stderr is rich's proxy, which in older releases is no terminal.
        if not (self._status and sys.stdin and sys.stdin.isatty() and self._console.file.isatty()):
            return False
        self._status.stop()
        try:
            return Confirm.ask(Text(plain(question)), console=self._console, default=False)
        except EOFError:
            return False
        finally:
            self._status.start()

    def trial(self, label: str, outcome: Outcome, cached: bool) -> None:
        said, self._trial = self._trial, (label, outcome.probe, outcome.verdict, outcome.error)
        if said == self._trial:  # a rerun that agrees
            return
        cost = "ledger" if cached else f"{outcome.seconds:.1f} s"
        cost += f", {plain(outcome.node)}" if outcome.node else ""
        mark = MARKS[Verdict.UNTESTED if outcome.idle else outcome.verdict]
        line = Text.assemble(mark, plain(f" {outcome.shown} on {label} "))
        line.append(f"({cost})", "dim")
        if outcome.error:
            line.append(plain(f"  {outcome.error[:160]}"), "dim")
        self._console.print(line, soft_wrap=True)


@contextlib.contextmanager
def shown_on(console: Console) -> Iterator[Progress]:
    with console.status("Starting") if console.is_terminal else contextlib.nullcontext() as status:
        yield _Shown(console, status)
