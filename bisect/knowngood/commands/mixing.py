"""A mixer of two environments, with uv and the wheels' contents behind it."""

import contextlib
from collections.abc import Sequence
from functools import partial

from knowngood.commands.mismatches import find_mismatch
from knowngood.commands.session import Session
from knowngood.host.uv import BlockedWheel, NoSolution
from knowngood.model.pins import Pins
from knowngood.search.mix import Mixer
from knowngood.search.protocols import CatalogView


def mixer_between(session: Session, releases: CatalogView, good: Pins, bad: Pins) -> Mixer:
    catalog = session.catalog

    def solve(exact: Pins, kept: Sequence[str], prefer: Pins) -> Pins | None:
        """With uv, as of the bad end's date, or that of the pins that move if it is later."""
        wanted = [*(catalog.line(name, exact) for name in exact), *map(catalog.named, kept)]
        with contextlib.suppress(NoSolution, BlockedWheel):
            day = catalog.last_upload({**bad, **exact})
            return session.resolver.resolve_requirements(wanted, exact, day, prefer)
        return None

    return Mixer(
        releases, good, bad, catalog.asked.values(), solve, partial(find_mismatch, catalog)
    )
