"""Trials of a culprit's commits, held to the same standard as those of its releases."""

from collections.abc import Callable
from typing import TypeVar

from knowngood.commands.metric import measures_of
from knowngood.commands.session import Session
from knowngood.commands.stacks import restarting_if_stale
from knowngood.host.uv import Uninstallable
from knowngood.model.culprit import Culprit
from knowngood.model.environment import Environment
from knowngood.model.metric import Step
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import File, Pins
from knowngood.resolve.commit_environments import with_commit
from knowngood.search.boundary import Side
from knowngood.search.measures import Measures, NoNumber
from knowngood.search.verdicts import Flaky, Verdicts

T = TypeVar("T")

_SIGNATURE_RUNS = 3


class CommitTrials:
    _verdicts: Verdicts
    _signature: str | None
    """The release's, unless that varies from run to run. Another failure is another fault."""

    def __init__(self, session: Session, culprit: Culprit, wheel: Callable[[str], File]) -> None:
        self._session, self._culprit, self._wheel = session, culprit, wheel
        self._environments: dict[str, Environment] = {}
        self._unbuilt: dict[str, Outcome] = {}
        self._labels: dict[Environment, str] = {}

    def repeated(self, search: Callable[[], T]) -> T:
        """Run a search, and again if the command proves flaky. Raises `Flaky` if that is no use."""

        def run() -> T:
            self._start()
            while True:
                try:
                    return search()
                except Flaky as flaky:
                    if counts := self._verdicts.adapt(self._culprit.passes, self._culprit.fails):
                        raise Flaky(f"the runs disagree: {flaky}; {counts}") from None

        return restarting_if_stale(self._session.lab, run)

    def side(self, commit: str) -> Side:
        outcome = self._outcome(commit)
        if outcome.verdict is Verdict.FAIL and self._signature not in (None, outcome.signature):
            return Side.OTHER
        return Side.of(outcome)

    def is_unjudged(self, commit: str) -> bool:
        """Whether it was tried, to no use."""
        tried = commit in self._environments or commit in self._unbuilt
        return tried and self.side(commit) in (Side.SKIP, Side.OTHER)

    def what_happened(self, commit: str) -> str:
        outcome = self._outcome(commit)
        if outcome.verdict is Verdict.FAIL:
            return f"it fails with “{outcome.error}”"
        return "it passes" if outcome.passed else outcome.error

    def environment(self, commit: str) -> Environment:
        """Of a commit that has been judged."""
        return self._environments[commit]

    def confirm(self, commit: str) -> None:
        """Raises `Flaky` unless its verdict holds."""
        if self._outcome(commit).passed:
            self._verdicts.confirm_pass(self.environment(commit))
        if commit in self._environments:
            self._verdicts.rerun(self.environment(commit))

    def confirm_boundary(self, passes: str, fails: str) -> None:
        self._verdicts.confirm_boundary(self.environment(passes), self.environment(fails))
        self._verdicts.confirm_pass(self.environment(passes))

    def step(self, passes: str, fails: str) -> Step | None:
        """With `--metric`, at a boundary that has been confirmed."""
        if not isinstance(self._verdicts, Measures):
            return None
        return self._verdicts.step(self.environment(passes), self.environment(fails))

    def _start(self) -> None:
        culprit, self._signature = self._culprit, None
        if measures := measures_of(self._session, self._trial, culprit.passes):
            self._verdicts = measures
            try:
                if not measures.compare_ends(culprit.fails):
                    raise Flaky("the releases no longer differ beyond the noise")
            except NoNumber as why:
                raise Flaky(f"a release no longer gives a number: {why}") from None
            return
        probe = self._session.probe(culprit.failure.probe)
        self._verdicts = Verdicts(self._trial, [probe.name] if probe.command else [], probe.name)
        if culprit.failure.timed_out:
            self._verdicts.count_timeouts_as_failures()
        attempts = range(_SIGNATURE_RUNS if probe.command else 1)
        seen = {culprit.failure.signature}
        seen |= {self._trial(culprit.fails, None, attempt).signature for attempt in attempts}
        self._signature = culprit.failure.signature if len(seen - {""}) == 1 else None

    def _trial(self, pins: Pins, probe: str | None = None, attempt: int = 0) -> Outcome:
        failure = self._culprit.failure
        label = self._labels.get(pins, "") if isinstance(pins, Environment) else ""
        return self._session.lab.trial(pins, failure.probe, attempt, label, failure.lost)

    def _outcome(self, commit: str) -> Outcome:
        if commit not in self._environments and commit not in self._unbuilt:
            session, label = self._session, f"{self._culprit.name} at {commit[:10]}"
            try:
                wheel = self._wheel(commit)
                made = with_commit(session.resolver, session.environment, self._culprit, wheel)
                self._environments[commit], self._labels[made] = made, label
            except Uninstallable as why:
                outcome = Outcome(self._culprit.failure.probe, Verdict.UNJUDGED, error=str(why))
                self._unbuilt[commit] = outcome
                session.progress.trial(label, outcome, False)
        return self._unbuilt.get(commit) or self._verdicts.judge(self._environments[commit])
