"""Run the trials that a search is likely to ask for, on the jobs that it leaves idle."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from knowngood.host.process import ChildEvent
from knowngood.lab.lab import Lab
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.model.stack import Probe


class Lookahead:
    """A search sees only the outcomes that it asks for, so its answer doesn't depend on these."""

    def __init__(self, lab: Lab, label: Callable[[Pins], str], cancel: ChildEvent) -> None:
        self._lab, self._label, self._cancel = lab, label, cancel
        self._expected: list[tuple[Pins, Probe, int, ChildEvent]] = []

    def expect(
        self, pins: Pins, /, probe: str | None = None, attempt: int = 0
    ) -> Callable[[], None]:
        cancel = ChildEvent(self._cancel)
        self._expected += [(pins, own, attempt, cancel) for own in self._probes(probe)]
        return cancel.set

    def trial(
        self, pins: Pins, /, probe: str | None = None, attempt: int = 0, cases: Sequence[str] = ()
    ) -> Outcome:
        """What is expected starts once this trial has its environment, and so never delays it.

        Where the ledger has this trial, the search goes on at once, and needs no guesses.
        """
        lab, probes = self._lab, [replace(p, only_cases=tuple(cases)) for p in self._probes(probe)]
        unknown = (own for own in probes if not lab.knows(pins, own, attempt))
        if self._expected and (first := next(unknown, None)):
            lab.install(pins, first)
            for later in self._expected:
                lab.run_ahead(*later, self._label(later[0]))
            self._expected.clear()
        outcome = lab.trial(pins, probe, attempt, self._label(pins), cases)
        if outcome.cached:
            self._expected.clear()
        return outcome

    def close(self) -> None:
        self._cancel.set()

    def _probes(self, name: str | None) -> Sequence[Probe]:
        return [p for p in self._lab.probes if p.name == name] if name else self._lab.routine
