"""The hunt for a number that got worse: the usual hunt, on the verdicts of `Measures`."""

from collections.abc import Iterator
from dataclasses import replace

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Verdict
from knowngood.model.result import Status
from knowngood.model.wording import counted
from knowngood.search.boundary import Bisection, Side
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.measures import Measures, NoNumber
from knowngood.search.protocols import is_offered
from knowngood.search.verdicts import Flaky

_MOST_OF_THE_GAP = 0.8


def hunt_metric(hunt: Hunt) -> HuntAnswer:
    measures = hunt.verdicts
    assert isinstance(measures, Measures)
    try:
        differ = measures.compare_ends(hunt.bad)
    except NoNumber as missing:
        return _without_number(hunt, missing)
    ends = measures.step(hunt.good, hunt.bad)
    if not differ:
        why = f"No step, so no culprit: between the ends {ends}, which may be noise."
        return HuntAnswer(Status.BAD_PASSES, why=why)
    answer = hunt.run()
    if answer.pins is None:
        return replace(answer, notes=(*answer.notes, "It may have changed in many small steps."))
    culprits = tuple(_with_step(measures, culprit) for culprit in answer.culprits)
    notes = [f"Between the ends, {ends}."]
    for culprit in culprits:
        notes += _later_steps(hunt, measures, culprit)
    if remainder := measures.remainder(answer.pins):
        notes.append(f"Some of the change remains in the lock, where {remainder}.")
    if measures.crashes:
        notes.append(f"{counted(measures.crashes, 'run')} gave no number, and had to be repeated.")
    return replace(answer, culprits=culprits, notes=(*answer.notes, *notes))


def _without_number(hunt: Hunt, why: NoNumber) -> HuntAnswer:
    end = "good" if why.pins == hunt.good else "bad"
    if why.outcome.verdict is not Verdict.FAIL:
        return HuntAnswer(Status.INCONCLUSIVE, why=f"The {end} end gives no number: {why}")
    if end == "good":
        return HuntAnswer(Status.GOOD_FAILS, why=f"The good end fails: {why}")
    hint = "To find what makes it fail, run without --metric."
    return HuntAnswer(Status.INCONCLUSIVE, why=f"The bad end gives no number: {why}", notes=(hint,))


def _with_step(measures: Measures, culprit: Culprit) -> Culprit:
    step = measures.step(culprit.passes, culprit.fails)
    return replace(culprit, metric=step, failure=replace(culprit.failure, error=str(step)))


def _later_steps(hunt: Hunt, measures: Measures, culprit: Culprit) -> Iterator[str]:
    """A cap removes the culprit's later releases too, so the hunt doesn't see what they add."""
    name, last = culprit.name, hunt.bad.get(culprit.name)
    share = measures.share_of_gap(culprit.passes, culprit.fails)
    if culprit.presence or not last or last <= culprit.first_bad or share > _MOST_OF_THE_GAP:
        return
    offered = (r.version for r in hunt.mixer.catalog.releases(name) if is_offered(r))
    later = [*(v for v in offered if culprit.first_bad < v < last), last]
    mixes = (hunt.mixer.mix(culprit.fails, {name: version}) for version in later)
    candidates = [culprit.fails, *filter(None, mixes)]
    further = measures.starting_from(culprit.fails)
    try:
        if len(candidates) == 1 or not further.compare_ends(candidates[-1]):
            return
        passes, fails = Bisection(candidates, lambda pins: Side.of(further.judge(pins))).boundary()
        assert passes is not None  # The first is the good end.
        further.confirm_boundary(passes, fails)
    except NoNumber:
        return
    except Flaky:
        rest = further.step(culprit.fails, candidates[-1])
        yield f"From {name} {culprit.first_bad} to {candidates[-1][name]}, {rest}."
    else:
        yield f"{name} {fails[name]} adds a second step: {further.step(passes, fails)}."
