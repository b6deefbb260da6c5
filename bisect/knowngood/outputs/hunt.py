"""The wording of a hunt's last screen."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Outcome
from knowngood.model.wording import first_few

_LACKS_A_PACKAGE = re.compile(r"No module named|is not (installed )?in the environment")


def what_broke(culprits: Sequence[Culprit]) -> str:
    named = " and ".join(culprit.change for culprit in culprits)
    together = len(culprits) > 1 and all(c.only_with for c in culprits)
    effect = "made it worse" if any(culprit.metric for culprit in culprits) else "broke it"
    return f"{named} {effect}{' together' if together else ''}"


def no_good_day(oldest: datetime | None, failure: Outcome) -> str:
    """`oldest` is the earliest day that could be installed."""
    said = "Its requirements can't be installed as of any earlier day, and the bad end fails"
    if oldest:
        said = f"It passes on none of the earlier days that were tried, back to {oldest:%Y-%m-%d}"
    return f"{said}: {failure.error}"


def not_as_listed(names: Sequence[str], seen: str) -> str:
    """`seen` is what the trials showed, where that blames nobody."""
    which = f"{', '.join(names)} couldn't be installed as listed"
    return f"Inconclusive: {which}, and that may be the cause. {seen}".rstrip()


def advice(
    without_wheel: Sequence[str], build: str, left_out: Sequence[str], outcome: Outcome
) -> Iterator[str]:
    """For an end that doesn't behave as claimed. The likeliest reason is how it was rebuilt.

    `build` is the command that would build what has no wheel, if there is one. `left_out` is what
    one list requires, and only the other holds.
    """
    if without_wheel:
        yield (
            f"Not as given, for want of a wheel: {', '.join(without_wheel[:8])}"
            f"{' and more' if without_wheel[8:] else ''}. Give the end's own Python with "
            f"--python{', or allow source builds:' if build else '.'}"
        )
        yield from [f"  {build}"] if build else []
    if left_out and _LACKS_A_PACKAGE.search(outcome.error):
        yield (
            f"One list lacks {first_few(left_out, 8)}, which its packages require. The other has "
            "that, so it was taken as a difference. If it was installed, add it to the list."
        )
    elif _LACKS_A_PACKAGE.search(outcome.error):
        yield (
            "A trial holds only its end's pins. Name what else the command needs in a file "
            "given with -r, or your own code's folder with --env PYTHONPATH=FOLDER."
        )
