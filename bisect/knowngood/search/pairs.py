"""Statistics on pairs of measurements. They assume no distribution, and outliers weigh little."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median

_MEDIAN_OF_NEIGHBOURS = 0.954
"""The median distance between two draws of a normal distribution, in standard deviations."""


def chance_of_rise(differences: Sequence[float]) -> float:
    """Wilcoxon's signed-rank test, exact and one-sided.

    If the two sides are alike, and a coin chose which ran first, then each difference is as likely
    to have either sign, however the machine drifts. This is the chance of so much weight above 0.
    """
    ranked = list(enumerate(sorted(filter(None, differences), key=lambda d: (abs(d), -d)), 1))
    ways = [1]
    for rank, _ in ranked:
        padding = [0] * rank
        ways = [a + b for a, b in zip(ways + padding, padding + ways, strict=True)]
    seen = sum(rank for rank, difference in ranked if difference > 0)
    return sum(ways[seen:]) / sum(ways)


def noise_of(series: Iterable[Sequence[float]]) -> float:
    """The standard deviation within some series, whatever level each one has."""
    distances = [abs(a - b) for values in series for a, b in pairwise(values)]
    return median(distances) / _MEDIAN_OF_NEIGHBOURS if distances else 0.0
