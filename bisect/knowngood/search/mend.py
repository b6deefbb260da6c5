"""The other ways out of a break: the upgrade that mends it, or the package to add."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Verdict
from knowngood.model.pins import Pins
from knowngood.search.mix import Mixer
from knowngood.search.referee import Referee


def mend(
    culprit: Culprit, broken: Pins, callers: Sequence[str], mixer: Mixer, referee: Referee
) -> Culprit:
    """`culprit` with its verified ways out. `broken` fails because of it alone."""
    gone = {name: v for name, v in culprit.passes.items() if name not in culprit.fails}
    if not culprit.presence:
        for added in [*({name: v} for name, v in gone.items()), gone][: len(gone) + 1]:
            if added and referee.judge({**added, **broken}).passed:
                culprit = replace(culprit, vanished=added)
                break
    together = [name for name in (culprit.name, *culprit.only_with) if name in broken]
    for name in dict.fromkeys([*callers, *together]):
        held = {other: broken[other] for other in together if other != name}
        if name in broken and (version := _first_fix(name, broken, held, mixer, referee)):
            return replace(culprit, fixed_in=(name, version))
    return culprit


def _first_fix(
    name: str, broken: Pins, held: Pins, mixer: Mixer, referee: Referee
) -> Version | None:
    """Gallop up through newer releases to one that passes, then bisect back to the first."""
    newer = [
        r.version
        for r in mixer.catalog.releases(name)
        if r.version > broken[name] and r.wheel and not r.yanked and not r.version.is_prerelease
    ]
    failing, passing, stride = -1, None, 1
    while failing + 1 < (len(newer) if passing is None else passing):
        if passing is None:
            index = min(failing + stride, len(newer) - 1)
        else:
            index = (failing + passing) // 2
        pins = mixer.mix(broken, {**held, name: newer[index]})
        verdict = referee.judge(pins).verdict if pins else None
        if verdict is None:  # it refuses the culprit, which is a cap and no mend
            del newer[index]
            passing = None if passing is None else passing - 1
        elif verdict is Verdict.PASS:
            passing = index
        else:
            failing, stride = index, stride * 2
    return None if passing is None else newer[passing]
