"""How far down a package's releases one failure goes, in few and cheap trials.

The strides double. They start again, once, where a long one would be wasted: at the end of a
stretch that earlier results expect to fail, or on entering another *generation* of large wheels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice, pairwise

from knowngood.model.pins import Pins
from knowngood.search.boundary import first_change, gallop_anew
from knowngood.search.combinations import Combinations


class Steps:
    """Newest first. Filled only as far as it is read, since each item costs a static check."""

    def __init__(self, rest: Iterator[Pins]) -> None:
        self._read: list[Pins] = []
        self._rest = rest

    def get(self, position: int) -> Pins | None:
        self._read += islice(self._rest, max(0, position + 1 - len(self._read)))
        return self._read[position] if position < len(self._read) else None

    def drop(self, position: int) -> None:
        del self._read[position]


@dataclass(frozen=True, slots=True)
class Streak:
    combinations: Combinations
    steps: Steps
    start: int
    """The position of the step that failed."""
    environment_of: Callable[[Pins], Pins | None]
    fails_alike: Callable[[Pins], bool]
    """Runs a trial in an environment."""
    is_expected: Callable[[Pins], bool]
    """Whether earlier results expect a combination to fail alike."""
    expect: Callable[[Pins], object] | None = None
    """Hears of the environment that is likely to be tried after the next."""
    passed_end: Callable[[], None] = lambda: None
    """Hears that a trial didn't fail alike, so that no longer stride will follow."""
    leapt: Callable[[], None] = lambda: None
    """Hears that earlier results made a stride longer."""
    first_leap: int = 1
    """How far below the start they may begin to."""

    def end(self) -> int:
        """The first position that doesn't fail alike."""

        def same(position: int) -> bool:
            environment = self._environment(position)
            if not (alike := environment is not None and self.fails_alike(environment)):
                self.passed_end()
            return alike

        return first_change(self.start, same, strides=self._strides())

    def _strides(self) -> Iterator[int]:
        before = self.start
        for position, after in pairwise(gallop_anew(self.start, self._landing)):
            if self._expected(position) and position - before > before - self.start + 1:
                self.leapt()
            likely_to_pass = self._expected(before) and not self._expected(position)
            cheap = self._generation(position) == self._generation(after) if self.expect else False
            if self.expect and cheap and not likely_to_pass and (later := self._environment(after)):
                self.expect(later)
            yield (before := position)

    def _landing(self, position: int) -> int | None:
        if self._expected(position) and position - self.start >= self.first_leap:
            return next(last for last in count(position) if not self._expected(last + 1))
        return position if self._generation(position) != self._generation(self.start) else None

    def _environment(self, position: int) -> Pins | None:
        """For a step that can't be installed, the next older one answers."""
        while (step := self.steps.get(position)) is not None:
            if (environment := self.environment_of(step)) is not None:
                return environment
            position += 1
        return None

    def _combination(self, position: int) -> Pins:
        step = self.steps.get(position)
        return next(self.combinations.completions(step), {}) if step else {}

    def _expected(self, position: int) -> bool:
        combination = self._combination(position)
        return bool(combination) and self.is_expected(combination)

    def _generation(self, position: int) -> Pins:
        step = self.steps.get(position) or {}
        brought = {n: v for n, v in self._combination(position).items() if n not in step}
        return self.combinations.large_pins(brought)
