"""Find blame that rests on a pin that knowngood left out of an end, or replaced in it."""

from collections.abc import Sequence

from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.origins import is_labelled
from knowngood.model.pins import ListedPin, Pins
from knowngood.model.result import Status
from knowngood.search.hunt import HuntAnswer


def answer_rests_on(
    ends: tuple[Pins, Pins], answer: HuntAnswer, good: Sequence[ListedPin], bad: Sequence[ListedPin]
) -> list[str]:
    """The packages that aren't installed as the user listed them, and that decide the answer.

    An end that doesn't behave as claimed may lack the very change that the two lists differ in.
    """
    names = []
    for listed, other, end, is_bad in (good, bad, ends[0], False), (bad, good, ends[1], True):
        if other and answer.status is (Status.BAD_PASSES if is_bad else Status.GOOD_FAILS):
            names += list(_not_as_listed([pin for pin in listed if pin not in other], end))
        for culprit in answer.culprits:
            names += blame_rests_on(culprit, listed, end, is_bad)
    return list(dict.fromkeys(names))


def _not_as_listed(listed: Sequence[ListedPin], end: Pins) -> dict[str, Version | None]:
    """The listed version of each package that the end lacks, or holds at another version."""
    return {
        pin.name: pin.version
        for pin in listed
        if pin.name not in end or not _is_as_listed(pin, end[pin.name])
    }


def _is_as_listed(pin: ListedPin, version: Version) -> bool:
    return pin.version in (None, version) or bool(pin.location and is_labelled(version))


def blame_rests_on(
    culprit: Culprit, listed: Sequence[ListedPin], end: Pins, bad: bool
) -> list[str]:
    """The packages that this end doesn't hold as listed, and on which the blame rests."""
    names = []
    for name, version in _not_as_listed(listed, end).items():
        if name not in end:
            comes_or_goes = name == culprit.name and bool(culprit.presence)
            rests_on_it = comes_or_goes or (bad and name in culprit.vanished)
        elif name == culprit.name and version and not culprit.presence:
            # The user's own release must be on the same side of the boundary as its stand-in.
            # A local build has its release's source; a pre-release doesn't.
            own, good, first_bad = (
                Version(v.public) for v in (version, culprit.last_good, culprit.first_bad)
            )
            past = own >= first_bad if good < first_bad else own <= first_bad
            rests_on_it = past != bad or good == first_bad
        else:
            rests_on_it = False
        names += [name] * rests_on_it
    return names
