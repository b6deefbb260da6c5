"""The previous lock's engines, servers and disk cache, mixed with the new ones."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator

from _rig import given, report
from _rig.connector import OFFLOADING
from _rig.upgrade import sides, steps
from _rig.upgrade.mixes import MISSES, NOT_APPLICABLE, SHARES, UNJUDGED, Ending, Mixes
from _rig.upstream.lmcache_api import MULTI_PROCESS
from _rig.verdict import Stop, Unjudged

_ON_SERVER = "new_on_old_server", "old_on_new_server"
_BETWEEN_ENGINES = "old_to_new", "new_to_old"

Row = tuple[str, "str | None", Ending]
"""A mix, the side of its server, and how it ended."""


def each(names: tuple[str, ...], verdict: str, why: object) -> list[Row]:
    return [(name, None, Ending(verdict, str(why))) for name in names]


def shared_rows(mixes: Mixes, store: str | None) -> Iterator[Row]:
    if store == "lm":
        yield from mixes.on_servers()
    elif store is None:
        why = "the deployment has no remote store"
        yield from each((*_ON_SERVER, *_BETWEEN_ENGINES), NOT_APPLICABLE, why)
    else:
        yield from each(_ON_SERVER, NOT_APPLICABLE, f"the {store} store has no server in the lock")
        if store != "fs":
            report.stand_in(f"a folder that engines share, for the {store} store")
        for name, ending in mixes.on_folder():
            yield name, None, ending if store == "fs" else through_stand_in(store, ending)


def through_stand_in(store: str, ending: Ending) -> Ending:
    detail = f"{ending.detail} (with a folder in place of the {store} store)".strip()
    return Ending(UNJUDGED if ending.harmful else ending.verdict, detail)


def between_connectors(old: str, new: str) -> list[Row]:
    """They share nothing, but `lmcache server` must run for as long as any engine needs it."""
    why = f"old engines use {old}, and new ones {new}"
    rows = each((*_BETWEEN_ENGINES, "disk"), NOT_APPLICABLE, why)
    for name, connector in zip(_ON_SERVER, (new, old)):
        if connector == MULTI_PROCESS:
            rows += each((name,), UNJUDGED, "only their own side is known to run `lmcache server`")
        else:
            rows += each((name,), NOT_APPLICABLE, why)
    return rows


def all_rows(old: sides.Side, new: sides.Side) -> list[Row]:
    before, after = profile_of(old), profile_of(new)
    everything = *_ON_SERVER, *_BETWEEN_ENGINES, "disk"
    not_run = ", ".join(sorted({*before.not_run, *after.not_run}))
    if before.connector != after.connector:
        return between_connectors(before.connector, after.connector)
    if after.connector == OFFLOADING and not_run:
        unjudged = each(everything[2:], UNJUDGED, f"the probe can't run {not_run}")
        return [*each(_ON_SERVER, NOT_APPLICABLE, f"{OFFLOADING} has no server"), *unjudged]
    if after.connector == OFFLOADING:
        return each(everything, NOT_APPLICABLE, f"{OFFLOADING} keeps its cache inside one engine")
    report.note(f"Both sides ran {after.connector}, on the CPU.")
    served = after.connector == MULTI_PROCESS
    blank = steps.Cache(before.model, math.lcm(before.server_chunk, after.server_chunk))
    mixes, rows = Mixes(old, new, blank, served), list[Row]()
    try:
        for row in shared_rows(mixes, "lm" if served else after.remote or before.remote):
            rows.append(row)
    except Unjudged as why:
        tried = {name for name, _, _ in rows}
        rows += each(tuple(name for name in everything[:-1] if name not in tried), UNJUDGED, why)
    if not served and not_run:
        rows += each(_BETWEEN_ENGINES, UNJUDGED, f"the probe can't run {not_run}")
    if served or before.local_disk or after.local_disk:
        joins = served and any(n == _ON_SERVER[1] and e.verdict == SHARES for n, _, e in rows)
        try:
            rows.append(("disk", None, mixes.disk(old_engines_too=joins)))
        except Unjudged as why:
            rows += each(("disk",), UNJUDGED, why)
    else:
        rows += each(("disk",), NOT_APPLICABLE, "the deployment has no local disk")
    seeded = before.hash_seed == after.hash_seed and (after.hash_seed or "").isdigit()
    if not seeded and any(ending.verdict == MISSES for _, _, ending in rows):
        report.note("The sides have no PYTHONHASHSEED in common, which may be why they miss.")
    return rows


def profile_of(side: sides.Side) -> steps.Profile:
    try:
        return side.call(steps.profile)
    except Stop as stop:
        raise Unjudged(f"the {side.name} side doesn't start: {stop}") from None


def main() -> None:
    if sides.is_side():
        sides.serve(steps.prepare)
        return
    old = sides.Side("old", *given.previous())
    new = sides.Side("new", sys.executable, os.environ)
    report.facts.mixes = [
        {"name": name, "server": server, "verdict": ending.verdict, "detail": ending.detail}
        for name, server, ending in all_rows(old, new)
    ]
    for row in report.facts.mixes:
        print(*filter(None, row.values()), sep=": ")


if __name__ == "__main__":
    report.run(main)
