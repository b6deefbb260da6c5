"""A hunt on more than one Python. Each has a session of its own, opened when it is first needed."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace

from packaging.version import Version

from knowngood.commands.ends import HuntSetup
from knowngood.commands.options import Options
from knowngood.commands.suites import excuse_failures, run_with_tests
from knowngood.host.pythons import find_python, installed_python
from knowngood.model.culprit import PYTHON
from knowngood.model.errors import BadInput
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins, freeze
from knowngood.model.progress import Progress
from knowngood.model.result import Result, Tally
from knowngood.outputs.labels import hunt_label
from knowngood.resolve.carry import carry, is_slow_to_build
from knowngood.search.verdicts import StaleLedger, Verdicts

Opener = Callable[[Options, HuntSetup], contextlib.AbstractContextManager[HuntSetup]]
"""Opens the same hunt with other options, in the run folder of the one that is given."""


class _Labelled(Progress):
    def __init__(self, progress: Progress, python: str) -> None:
        self._progress, self._python = progress, python

    def step(self, text: str) -> None:
        self._progress.step(text)

    def say(self, text: str) -> None:
        self._progress.say(text)

    def trial(self, label: str, outcome: Outcome, cached: bool) -> None:
        where = f"on Python {self._python}"
        self._progress.trial(label if where in label else f"{label}, {where}", outcome, cached)


def labelled(progress: Progress, python: str | None) -> Progress:
    """Its trials say which Python they ran on, if one is given."""
    return _Labelled(progress, python) if python else progress


class Pythons:
    """They are named as `3.12`, unless the two ends differ only in the last number."""

    def __init__(self, bad: HuntSetup, opener: Opener, cleanup: contextlib.ExitStack) -> None:
        self._opener, self._cleanup = opener, cleanup
        self.bad = self.good = bad
        self.answered = bad
        """The one that the lock is for."""
        self._same_minor = self._stale = False
        self._open = {self.name(bad): bad}
        self._carried: dict[object, Pins | None] = {}
        self.ends: tuple[Pins, Pins] = {}, {}
        """The good and the bad end, once they are resolved."""
        self.verdicts = self._new_verdicts()
        """For pins that hold `python` as one of them."""

    def name(self, setup: HuntSetup) -> Version:
        target = setup.session.target
        return target.python if self._same_minor else Version(target.minor_python)

    def restarting_if_stale(self, search: Callable[[], Result]) -> Result:
        """A rerun may show that the ledger no longer holds. Then start again without it."""
        try:
            return search()
        except StaleLedger:
            self._stale, self.verdicts = True, self._new_verdicts()
            for setup in self._open.values():
                setup.session.lab.distrust_ledger()
            return search()

    @property
    def tally(self) -> Tally:
        tallies = (astuple(setup.session.lab.tally) for setup in self._open.values())
        return Tally(*map(sum, zip(*tallies, strict=True)))

    def choose_good(self, wanted: str) -> None:
        session = self.bad.session
        python = find_python(wanted, session.cache, session.progress)
        if python.build == session.machine.uv.python.build:
            return
        if python.version == session.target.python:
            raise BadInput(
                f"Both Pythons are {python.version}, and a hunt can't tell two builds of it apart.",
                "Drop --good-python, or run `knowngood check` on each.",
            )
        self._same_minor = python.version.minor == session.target.python.minor
        self._open = {self.name(self.bad): self.bad}
        self.good = self._start(wanted)

    def on(self, python: Version) -> HuntSetup:
        return self._open.get(python) or self._start(str(python))

    def installed(self, minors: range) -> Iterator[Version]:
        """Those that this machine has. None is fetched."""
        for python in (Version(f"3.{minor}") for minor in minors):
            if python in self._open or installed_python(str(python), self.bad.session.cache):
                yield python

    def between(self) -> list[Version]:
        """From the good end's to the bad end's."""
        first, last = self.name(self.good), self.name(self.bad)
        step = 1 if first < last else -1
        return [first, *self.installed(range(first.minor + step, last.minor, step)), last]

    def excuse_failures(self, setup: HuntSetup, good: Pins) -> list[str]:
        """Excuse, on every Python, the tests that fail at this good end. Returns a note on them."""

        def run_bad() -> Outcome:
            self._share_probes(setup)
            return self.judge(self.name(self.bad), self.ends[1], once=True)

        notes = excuse_failures(setup.session, good, run_bad, setup.session.lab.trial(good))
        self._share_probes(setup)
        return notes

    def judge(self, python: Version, pins: Pins, once: bool = False) -> Outcome:
        """`once` is for a trial that no verdict rests on."""
        whole = {**pins, PYTHON: python}
        return self._trial(whole) if once else self.verdicts.judge(whole)

    def carry(self, pins: Pins, source: Version, target: Version) -> Pins | None:
        setup, origin = self.on(target), self.on(source)
        without = [name for name in origin.tools if name not in setup.tools]

        def make() -> Pins:
            catalog, resolver = origin.session.catalog, setup.session.resolver
            there = carry(pins, catalog, resolver, self.ends[1], without) or {}
            return {} if is_slow_to_build(resolver.catalog, there) else there

        if (key := (freeze(pins), source, target)) not in self._carried:
            self._carried[key] = None
            with contextlib.suppress(BadInput):  # Something doesn't build there.
                self._carried[key] = setup.end(make) or (None if set(pins) - set(without) else {})
        return self._carried[key]

    def mend(self, python: Version, good: Pins, bad: Pins) -> Pins | None:
        setup = self.on(python)
        answer = run_with_tests(setup.session, replace(setup.search(good, bad), confirms=False))
        if answer.pins is not None and not self.judge(python, answer.pins).passed:
            answer = run_with_tests(setup.session, setup.search(good, bad))  # Other tests fail too.
        self.bad.suspects |= {c.name: c.first_bad for c in answer.culprits if not c.presence}
        return answer.pins

    def _new_verdicts(self) -> Verdicts:
        commands = self.bad.session.lab.commands
        return Verdicts(self._trial, commands, afresh=True)

    def _trial(self, pins: Pins, /, probe: str | None = None, attempt: int = 0) -> Outcome:
        session = self.on(pins[PYTHON]).session
        packages = {name: version for name, version in pins.items() if name != PYTHON}
        label = hunt_label(packages, *self.ends, session.catalog.requirements)
        return session.lab.trial(packages, probe, attempt, label)

    def _start(self, wanted: str) -> HuntSetup:
        main = self.bad.session
        fresh, builds = main.options.fresh or self._stale, main.catalog.builds_missing
        options = replace(main.options, python=wanted, build_missing=builds, fresh=fresh)
        setup = self._cleanup.enter_context(self._opener(options, self.bad))
        setup.take_tools(self.good)
        setup.suspects = self.bad.suspects
        self._open[self.name(setup)] = setup
        self._share_probes(self.bad)
        return setup

    def _share_probes(self, source: HuntSetup) -> None:
        probes = source.session.lab.probes
        for setup in self._open.values():
            for probe in probes:
                setup.session.lab.replace_probe(probe)
            stack = setup.session.stack
            shared = {probe.name: probe for probe in probes}
            stack = replace(stack, probes=tuple(shared.get(p.name, p) for p in stack.probes))
            setup.session = replace(setup.session, stack=stack)
