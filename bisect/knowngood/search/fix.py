"""The ways out of a break other than a cap: the upgrade that fixes it, or the package to add."""

import contextlib
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import filterfalse

from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Verdict
from knowngood.model.pins import Pins
from knowngood.search.boundary import first_change
from knowngood.search.caps import moved_pins
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.protocols import CatalogView, is_offered
from knowngood.search.verdicts import Flaky

_MOST_CALLERS = 2
_MOST_TRIED_SINGLY = 2
"""More packages that vanished are first added all at once."""
_MANY_RELEASES = 8
"""From here on, the newest is tried before a gallop through them all."""


def likely_callers(
    catalog: CatalogView, culprit: Culprit, in_traceback: Sequence[str], imported: Sequence[str]
) -> list[str]:
    """Whose upgrade might fix it: the code that ran last, then what requires the culprit.

    `in_traceback` has the innermost package first. `imported` is what the probe itself imports.
    """
    if culprit.name in in_traceback[:1]:
        in_traceback = in_traceback[:1]
    parents = [
        name
        for name in imported
        if any(r.name == culprit.name for r in catalog.requirements(name, culprit.fails[name]))
    ]
    return list(dict.fromkeys([*in_traceback, *parents] or imported))[:_MOST_CALLERS]


def find_fix(
    hunt: Hunt,
    answer: HuntAnswer,
    culprit: Culprit,
    callers: Sequence[str],
    hints: Sequence[tuple[str, Version]] = (),
) -> Culprit:
    """`culprit` with its verified ways out. Upgrades of `callers` are tried before its own.

    `hints` holds the releases that are likeliest to be a first fix.
    """
    hunt = replace(hunt, verdicts=answer.short_cut or hunt.verdicts)
    with contextlib.suppress(Flaky):  # An upgrade that passes only at times is no way out.
        broken = _broken_by(hunt, answer, culprit)
        vanished = _packages_to_add(hunt, culprit, broken)
        together = [name for name in (culprit.name, *culprit.only_with) if name in broken]
        for name in dict.fromkeys([*callers, *together]):
            likely = {version for package, version in hints if package == name}
            if name in broken and (fixed := _first_fix(hunt, name, broken, together, likely)):
                return replace(
                    culprit,
                    vanished=vanished,
                    fixed_in=(name, fixed[name]),
                    fixed_with=moved_pins(broken, fixed, name),
                    breaks_again=_newest_fails(hunt, name, fixed, culprit.failure.probe),
                )
        return replace(culprit, vanished=vanished)
    return culprit


def _broken_by(hunt: Hunt, answer: HuntAnswer, culprit: Culprit) -> Pins:
    """The environment nearest to the bad end that fails because of this culprit alone."""
    assert answer.pins
    names = (culprit.name, *culprit.only_with)
    broken: Pins | None = hunt.bad
    if len(answer.culprits) != len(names):
        broken = hunt.mixer.mix(answer.pins, {name: hunt.bad.get(name) for name in names})
    if broken is None or hunt.verdicts.judge(broken).verdict is not Verdict.FAIL:
        return culprit.fails
    return broken


def _packages_to_add(hunt: Hunt, culprit: Culprit, broken: Pins) -> Pins:
    """Of those that the culprit stopped requiring: one that fixes the failure, or else all."""
    gone = {name: v for name, v in culprit.passes.items() if name not in culprit.fails}
    if culprit.presence or not gone:
        return {}

    def mends(added: Pins) -> bool:
        return hunt.verdicts.judge({**added, **broken}).passed

    if len(gone) > _MOST_TRIED_SINGLY and not mends(gone):
        return {}
    return next(filter(mends, [*({name: version} for name, version in gone.items()), gone]), {})


def _newest_fails(hunt: Hunt, name: str, fixed: Pins, probe: str) -> bool:
    """`>=` would install that one. A built-in probe's environments are too large to find out."""
    if not hunt.verdicts.is_command(probe):
        return False
    newest = max(r.version for r in hunt.mixer.catalog.releases(name) if is_offered(r))
    pins = hunt.mixer.mix(fixed, {name: newest})
    return pins is not None and hunt.verdicts.judge(pins).verdict is Verdict.FAIL


def _first_fix(
    hunt: Hunt, name: str, broken: Pins, culprits: Sequence[str], hints: Container[Version]
) -> Pins | None:
    """The environment of the first newer release of `name` that passes."""
    releases = hunt.mixer.catalog.releases(name)
    newer = [r.version for r in releases if r.version > broken[name] and is_offered(r)]
    # A release that pulls the culprit back is a cap, and not a fix. Nor is one that needs anything
    # older than the user has had.
    oldest = {n: v if n in culprits else min(v, hunt.good.get(n, v)) for n, v in broken.items()}

    def upgraded(position: int) -> Pins | None:
        return hunt.mixer.mix(broken, {name: newer[position]})

    def still_broken(position: int) -> bool:
        pins = upgraded(position)
        if pins is None or any(pins.get(n, version) < version for n, version in oldest.items()):
            return True
        return not hunt.verdicts.judge(pins).passed

    def never_fixed() -> bool:
        """Neither the next release fixes it, nor does the newest fail in any other way."""
        failure = hunt.verdicts.judge(broken)
        if len(newer) < _MANY_RELEASES or not hunt.verdicts.is_command(failure.probe):
            return False
        newest = upgraded(len(newer) - 1) if still_broken(0) else None
        return newest is not None and hunt.verdicts.judge(newest).signature == failure.signature

    hinted = (position for position, version in enumerate(newer) if version in hints)
    if (first := next(filterfalse(still_broken, hinted), None)) is None:
        first = len(newer) if never_fixed() else first_change(-1, still_broken, len(newer))
    elif first > 0 and not still_broken(first - 1):
        first = first_change(-1, still_broken, first)
    if first == len(newer) or (fixed := upgraded(first)) is None:
        return None
    hunt.verdicts.confirm_fix(fixed)
    return fixed
