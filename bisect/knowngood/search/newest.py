"""From a stack to the newest combination of its packages that passes.

One package at a time, most important first, newest release first. Below a failing release, older
ones usually fail in the same way. The end of that streak is found by galloping (`streaks`),
with only the probe that failed. The releases inside it stay untested. The next is tried in full.

A release can fail because of what is installed beside it, so it is tried in several environments:

- *today*: everything else at its newest.
- *release date*: everything else as it was when the release came out.
- *like the best*: everything else as in the best environment that has passed so far.
- *oldest*: the stack's other packages at their oldest. Only for the release just above the best.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import takewhile
from math import ceil
from typing import TypeAlias

from packaging.version import Version

from knowngood.model.dates import versions_on
from knowngood.model.outcome import Outcome, Refutation, Verdict
from knowngood.model.pins import Pins, PinSet, freeze
from knowngood.search.combinations import Combinations
from knowngood.search.environments import on_release_date, resolved
from knowngood.search.guide import NO_GUIDE, Guide
from knowngood.search.past import passing_day_between
from knowngood.search.protocols import Expect, Resolve, Trial, release_of
from knowngood.search.streaks import Steps, Streak

_MOST_DAYS_BETWEEN = 6
_MOST_SAMPLES = 16
"""How many untested combinations are tried before we say that none was found."""

_Strategy: TypeAlias = Callable[[Pins], Pins | None]
"""One of the four ways to put an environment around a prefix. None if it can't be installed."""


@dataclass(frozen=True, slots=True)
class Tried:
    pins: Pins
    """The stack's packages."""
    environment: Pins
    outcome: Outcome


class NewestSearch:
    def __init__(
        self,
        combinations: Combinations,
        resolve: Resolve,
        trial: Trial,
        guide: Guide = NO_GUIDE,
        expect: Expect | None = None,
        on_best: Callable[[Pins], None] = lambda environment: None,
    ) -> None:
        self._combinations, self._resolve, self._trial = combinations, resolve, trial
        self._guide, self._expect, self._on_best = guide, expect, on_best
        self._names = combinations.names
        self.best: Tried | None = None
        """The newest combination that has passed so far."""
        self.guided: set[str] = set()
        """The packages of which the guide chose to step over releases."""
        self._failures: dict[PinSet, Tried] = {}
        self._searched: dict[PinSet, Tried] = {}
        """For each prefix, what the best was when the search of its next package ended."""

    @property
    def failures(self) -> list[Tried]:
        """Each environment that was tried and did not pass, in order."""
        return list(self._failures.values())

    def run(self, exhaustive: bool = False) -> Tried | None:
        """`exhaustive` tries every combination in turn, and skips none."""
        if exhaustive:
            self._try_until_one_passes(self._combinations.completions({}))
            return self.best
        self._find_any({})
        self._sample_untested()
        self._try_release_dates()
        self._try_days_between()
        for depth in range(len(self._names) if self.best else 0):
            prefix = self._best_prefix(depth)
            if self._searched.get(freeze(prefix)) != self.best:
                self._search_package(prefix)
        return self.best

    def untested(self, prefix: Pins | None = None) -> Iterator[Pins]:
        """The combinations newer than the best that nothing has ruled out.

        One that names only some packages (two at least) stands for all its completions.
        """
        combinations = self._combinations
        tried = [failure.pins for failure in self.failures]
        tried += [self.best.pins] if self.best else []
        for step in combinations.steps(prefix or {}):
            floor = combinations.order(self._best_prefix(len(step))) if self.best else ()
            if combinations.order(step) < floor:
                return
            partly_tried = any(step.items() <= pins.items() for pins in tried)
            if len(step) < len(self._names) and (partly_tried or len(step) < 2):
                yield from () if combinations.refute(step) else self.untested(step)
            elif not partly_tried and combinations.survives(step):
                yield step

    def newer_than_best(self, prefix: Pins) -> Iterator[Pins]:
        """`prefix` with each release of the next package that would beat the best, newest first."""
        order = self._combinations.order
        floor = order(self._best_prefix(len(prefix) + 1)) if self.best else ()
        return takewhile(lambda step: order(step) > floor, self._combinations.steps(prefix))

    def attempt(self, environment: Pins, probe: str | None = None) -> Tried:
        """Run a trial and record it. Only a pass of every probe can become the best."""
        pins, order = self._combinations.prefix(environment), self._combinations.order
        likely = None if probe else self._guide.failing_probe(pins)
        if likely and (tried := self.attempt(environment, likely)).outcome.verdict is Verdict.FAIL:
            return tried
        tried = Tried(pins, environment, self._trial(environment, probe))
        if not tried.outcome.passed:
            self._failures[freeze(environment)] = tried
        elif probe is None and (self.best is None or order(pins) > order(self.best.pins)):
            self.best = tried
            self._on_best(environment)
        return tried

    def _best_prefix(self, length: int) -> Pins:
        assert self.best
        return self._combinations.prefix(self.best.pins, length)

    def _find_any(self, prefix: Pins) -> None:
        """Find anything that passes. If no release of the next package does, vary the one after."""
        for failed in self._search_package(prefix):
            if self.best is None and len(failed) < len(self._names):
                self._find_any(failed)

    def _sample_untested(self) -> None:
        """If nothing has passed, try an even sample of what galloping stepped over."""
        left = _MOST_SAMPLES
        while self.best is None and left and (untested := list(self.untested())):
            sample = untested[:: ceil(len(untested) / left)]
            left -= len(sample)
            self._try_until_one_passes(iter(sample))

    def _try_until_one_passes(self, steps: Iterator[Pins]) -> None:
        for step in steps:
            tried = self._try(step, (self._today, self._on_release_date))
            if tried and tried[-1][1].outcome.passed:
                return

    def _try_release_dates(self) -> None:
        """If nothing has passed: what galloping tried only today may have worked in its day."""
        newest_first = sorted(
            (tried.pins for tried in self.failures), key=self._combinations.order, reverse=True
        )
        for pins in newest_first:
            if self.best is None:
                self._try(pins, (self._on_release_date,))

    def _try_days_between(self) -> None:
        """If nothing has passed, try the newest pins with the dependencies of other days.

        Where they fail in one way today and in another on their release date, they may have
        worked for a while in between.
        """
        combinations, catalog = self._combinations, self._combinations.catalog
        pins = next(combinations.completions({}), None)
        if self.best or pins is None or (start := combinations.release_date(pins)) is None:
            return
        then = self._failures.get(freeze(self._on_release_date(pins) or {}))
        now = self._failures.get(freeze(self._today(pins) or {}))
        if not (then and now) or not then.outcome.verdict is now.outcome.verdict is Verdict.FAIL:
            return
        releases = (release_of(catalog, *pin) for pin in now.environment.items())
        end = max((r.uploaded for r in releases if r and r.uploaded), default=start)
        names = sorted({*then.environment, *now.environment})

        def try_day(days: int) -> Outcome | None:
            prefer = versions_on(catalog.releases, names, start + timedelta(days))
            environment = resolved(self._resolve(pins, prefer=prefer))
            return self.attempt(environment).outcome if environment else None

        ends = {0: then.outcome, (end - start).days + 1: now.outcome}
        passing_day_between(ends, try_day, _MOST_DAYS_BETWEEN)

    def _search_package(self, prefix: Pins) -> list[Pins]:
        """Find the newest release of the next package that passes with `prefix`.

        Returns the first release of each streak of failures.
        """
        while True:
            before = self.best
            streaks = self._search_down(Steps(self._candidates(prefix)))
            found = self.best
            if found is None:
                return streaks
            # The release just above the best gets every chance. If it passes, so may newer ones.
            oldest_first = reversed(list(self._candidates(prefix)))
            if just_above := next(filter(self._today, oldest_first), None):
                self._try(just_above, (self.like_best, self._today, self._oldest))
            # A new best that has older dependencies is worth a second round: the releases above
            # it have not yet been tried with those.
            if self.best is found and (
                before is found
                or self._today(self._best_prefix(len(prefix) + 1)) == found.environment
            ):
                self._searched[freeze(prefix)] = found
                return streaks

    def _candidates(self, prefix: Pins) -> Iterator[Pins]:
        return filter(self._combinations.survives, self.newer_than_best(prefix))

    def _search_down(self, steps: Steps) -> list[Pins]:
        """Go down `steps` to one that passes. Returns the first of each streak of failures."""
        first_round = self.best is None
        strategies = (self.like_best, self._today)
        if first_round:
            strategies = (self._today, self._on_release_date)
        streaks, position = [], 0
        while (step := steps.get(position)) is not None:
            if not (tried := self._try(step, strategies)):
                steps.drop(position)
                continue
            first, last = tried[0][1].outcome, tried[-1][1].outcome
            if last.passed:
                break
            streaks.append(step)
            # Follow the environment with the least drift, which could hide a release's own fault.
            drifted = first_round and first.signature != last.signature
            strategy, failure = tried[-1 if drifted else 0]
            position = self._end_of_streak(steps, position, failure, strategy)
        return streaks

    def _end_of_streak(self, steps: Steps, start: int, failed: Tried, strategy: _Strategy) -> int:
        failure = failed.outcome

        def fails_alike(environment: Pins) -> bool:
            return self.attempt(environment, failure.probe).outcome.signature == failure.signature

        with ExitStack() as guesses:
            return Streak(
                self._combinations,
                steps,
                start,
                lambda step: strategy(step) or self._today(step),
                fails_alike,
                partial(self._guide.expects, failed.environment, failure),
                partial(self._guess, guesses, failure.probe) if self._expect else None,
                guesses.close,
                lambda: self.guided.add(self._names[len(steps.get(start) or {}) - 1]),
                first_leap=2 if failure.probe in self._guide.commands else 1,
            ).end()

    def _guess(self, guesses: ExitStack, probe: str, environment: Pins) -> None:
        """Expect a trial until `guesses` is closed."""
        assert self._expect
        guesses.callback(self._expect(environment, probe))

    def _try(self, step: Pins, strategies: Sequence[_Strategy]) -> list[tuple[_Strategy, Tried]]:
        """Each environment that can be installed, up to the first that passes."""
        tried = []
        with ExitStack() as guesses:
            if self._expect and (likely := self._guide.failing_probe(step)):
                for later in filter(None, (strategy(step) for strategy in strategies[1:])):
                    self._guess(guesses, likely, later)
            for strategy in strategies:
                if (environment := strategy(step)) is not None:
                    tried.append((strategy, self.attempt(environment)))
                    if tried[-1][1].outcome.passed:
                        break
        return tried

    def _today(self, step: Pins) -> Pins | None:
        return self._first_that_resolves(step, self._combinations.versions)

    def _on_release_date(self, step: Pins) -> Pins | None:
        dated = on_release_date(self._combinations, self._resolve, step)
        return dated.pins if dated else None

    def like_best(self, step: Pins) -> Pins | None:
        assert self.best
        best = self.best

        def best_first(name: str) -> list[Version]:
            return sorted(self._combinations.versions(name), key=lambda v: v != best.pins[name])

        return self._first_that_resolves(step, best_first, best.environment)

    def _oldest(self, step: Pins) -> Pins | None:
        assert self.best
        prefer = self.best.environment
        return self._first_that_resolves(
            step, lambda n: self._combinations.versions(n)[::-1], prefer
        )

    def _first_that_resolves(
        self, step: Pins, versions: Callable[[str], Sequence[Version]], prefer: Pins | None = None
    ) -> Pins | None:
        """For each completion that doesn't, its shortest prefix that doesn't is ruled out."""
        for pins in self._combinations.completions(step, versions):
            answer = self._resolve(pins, prefer=prefer)
            if not isinstance(answer, Refutation):
                return answer
            prefixes = (self._combinations.prefix(pins, length) for length in range(1, len(pins)))
            causes = (why for why in map(self._resolve, prefixes) if isinstance(why, Refutation))
            self._combinations.learn(next(causes, answer))
        return None
