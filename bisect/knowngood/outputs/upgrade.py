"""An upgrade's plan, in words and for result.json."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from knowngood.model.upgrade import MIXES, Mix, MixVerdict, Order, Plan

VERDICTS = {
    MixVerdict.SHARES: "shares safely",
    MixVerdict.MISSES: "only misses",
    MixVerdict.CRASHES: "crashes",
    MixVerdict.WRONG: "wrong KV",
    MixVerdict.UNJUDGED: "not judged",
    MixVerdict.NOT_APPLICABLE: "not applicable",
}
_ORDERS = {
    Order.ANY: "Upgrade in any order.",
    Order.SERVER_FIRST: "Upgrade the cache server first, then the engines.",
    Order.ENGINES_FIRST: "Upgrade the engines first, then the cache server.",
    Order.TOGETHER: (
        "No rolling order is safe: replace everything at once, "
        "or give the new engines a cache of their own."
    ),
    Order.UNKNOWN: "No order is known to be safe.",
}
_FLUSHES = {
    True: "Flush the cache first.",
    None: "The old cache is not known to be safe to keep.",
    False: "",
}


def answer(plan: Plan) -> str:
    cold = "Expect misses until the cache has refilled." * (plan.cold and not plan.harmful)
    return " ".join(filter(None, [_FLUSHES[plan.flush], _ORDERS[plan.order], cold]))


def rows(plan: Plan) -> Iterator[tuple[str, Mix]]:
    """Each mix after its description. One that ends alike on both servers stands once."""
    several = len({mix.probe for mix in plan.mixes}) > 1
    alike: dict[tuple[object, ...], list[Mix]] = {}
    for mix in plan.mixes:
        alike.setdefault((mix.probe, mix.name, mix.verdict, mix.detail), []).append(mix)
    for mix, *others in alike.values():
        where = f", on the {mix.server} server" if mix.server and not others else ""
        yield f"{f'{mix.probe}: ' * several}{MIXES[mix.name]}{where}", mix


def as_json(plan: Plan) -> dict[str, Any]:
    mixes = [{**asdict(mix), "detail": mix.detail or None} for mix in plan.mixes]
    return {"order": plan.order, "flush": plan.flush, "answer": answer(plan), "mixes": mixes}
