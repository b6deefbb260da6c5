"""Generated worlds in which a number gets worse, on a machine that measures it badly."""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace

from knowngood.model.metric import Metric
from knowngood.search.hunt import Hunt
from knowngood.search.measures import Measures
from knowngood.search.metric import hunt_metric
from knowngood.search.mix import Mixer
from support.worlds import World, fails, passes, v


@dataclass(frozen=True)
class Conditions:
    steps: tuple = (0.2,)
    """What each slow release adds to the time. Each is in a package chosen at random."""
    noise: float = 0.05
    drift: float = 0.0
    """The machine's speed takes a random walk with this stride, and slows by a tenth of it."""
    outliers: float = 0.0
    """The share of runs that take up to three times as long."""
    crashes: float = 0.0


def hunt(sizes, time_of, seed=0, conditions=Conditions(noise=0), number=lambda seconds: seconds):
    """The answer, and how many runs it took. `time_of` gives None for a crash."""
    rng, world, load = random.Random(seed), World(sizes), [0.0]

    def trial(pins, probe=None, attempt=0):
        world.trials.append(pins)
        load[0] += rng.gauss(conditions.drift / 10, conditions.drift)
        seconds = time_of({name: version.minor for name, version in pins.items()})
        if seconds is None or rng.random() < conditions.crashes:
            return fails("it crashed")
        seconds *= math.exp(load[0]) * rng.gauss(1, conditions.noise)
        seconds *= rng.uniform(1, 3) if rng.random() < conditions.outliers else 1
        return replace(passes(), measured=number(seconds))

    good = dict.fromkeys(sizes, v(0))
    bad = {name: v(size - 1) for name, size in sizes.items()}
    search = Hunt(Mixer(world, good, bad), Measures(trial, Metric(), good), good, bad)
    return hunt_metric(search), len(world.trials)


def one_world(seed, conditions):
    """`right`, `wrong` or `declined`, and the runs. Odd seeds measure a rate, which falls."""
    rng = random.Random(f"world {seed}")
    sizes = {f"p{n}": rng.randint(3, 20) for n in range(rng.randint(1, 8))}
    releases = [(name, number) for name, size in sizes.items() for number in range(1, size)]
    slow = dict(zip(rng.sample(releases, len(conditions.steps)), conditions.steps, strict=True))

    def time_of(numbers):
        return math.prod(1 + step for (name, n), step in slow.items() if numbers[name] >= n)

    number = (lambda seconds: 1000 / seconds) if seed % 2 else float
    answer, runs = hunt(sizes, time_of, seed, conditions, number)
    blamed = {(culprit.name, culprit.first_bad.minor) for culprit in answer.culprits}
    firsts = {min(pin for pin in slow if pin[0] == name) for name, _ in slow}
    return "right" if blamed == firsts else "wrong" if blamed else "declined", runs


def simulate(seeds, conditions):
    """How many hunts ended in each way, and under `runs` their runs in all."""
    counts = Counter()
    for seed in seeds:
        verdict, runs = one_world(seed, conditions)
        counts.update({verdict: 1, "runs": runs})
    return counts
