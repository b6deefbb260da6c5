"""Search a stack under the caps that an earlier lock needed for named cases, and then lift them.

Otherwise every probe runs twice on the answer: once before the caps are found again, and once
after. The short cut stands only if lifting the caps loses cases, and the search for what broke
them comes back to the very same environment. If not, the whole search is made without it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from packaging.requirements import Requirement

from knowngood.model.outcome import Refutation
from knowngood.model.pins import Pins, PinSet, freeze
from knowngood.search.cases import CaseSearch
from knowngood.search.environments import resolved
from knowngood.search.protocols import Resolve
from knowngood.search.stack import StackAnswer


def search_stack(
    newest: Callable[[Resolve], StackAnswer], cases: CaseSearch, resolve: Resolve
) -> StackAnswer:
    """`newest` makes a stack search that resolves its environments in the way that it is given."""
    lifted: dict[PinSet, Pins] = {}

    def held(
        pins: Pins,
        day: datetime | None = None,
        prefer: Pins | None = None,
        caps: Sequence[Requirement] = (),
    ) -> Pins | Refutation:
        answer = resolve(pins, day, prefer, caps)
        today = None if day or prefer else resolved(answer)
        if today is None or (capped := cases.as_locked_before(today, caps)) is None:
            return answer
        lifted[freeze(capped)] = today
        return capped

    answer = newest(held)
    if not lifted:
        return cases.run(answer)
    today = lifted.get(freeze(answer.environment or {}))
    if today and cases.loses_cases(today):
        found = cases.run(replace(answer, environment=today))
        if found.environment == answer.environment:
            return found
    return cases.run(newest(resolve))
