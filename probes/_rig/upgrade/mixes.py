"""Each mix of old and new that an upgrade passes through, and its verdict.

A mix is blamed only if each side does the same thing well by itself, and no stand-in is in doubt.
"""

from __future__ import annotations

import contextlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

from _rig import engine
from _rig.upgrade import steps
from _rig.upgrade.sides import Side
from _rig.upgrade.steps import Cache, Stored
from _rig.verdict import Fail, Stop, Unclear, Unjudged

SHARES, MISSES, CRASHES, WRONG = "shares", "misses", "crashes", "wrong"
UNJUDGED, NOT_APPLICABLE = "unjudged", "not_applicable"

_OWN_SECONDS = 240
"""The longest that an engine may take on its own side's cache."""
_SPARE_SECONDS, _SLOWER = 30, 3
"""In a mix it hangs after so many seconds, plus so many times what it took by itself."""


class Ending(NamedTuple):
    verdict: str
    detail: str = ""
    stored: Stored | None = None
    hung: bool = False

    @property
    def harmful(self) -> bool:
        return self.verdict in (CRASHES, WRONG)


class Place(NamedTuple):
    """A cache, and the side whose server holds it, if any."""

    cache: Cache
    host: Side | None = None


class Mixes:
    def __init__(self, old: Side, new: Side, blank: Cache, served: bool) -> None:
        """`served`: a server stands between the engines and the cache, even one on a disk."""
        self._old, self._new, self._blank, self._served = old, new, blank, served
        self._seconds: dict[Side, float] = {}
        self._disks: dict[Side, tuple[str, Stored]] = {}
        self._seeds = (f"upgrade {number}" for number in itertools.count())

    def on_servers(self) -> Iterator[tuple[str, str, Ending]]:
        """The mix's name, the server's side, and the ending."""
        old, new = self._old, self._new
        with self._server(old) as old_place, self._server(new) as new_place:
            places = {old: old_place, new: new_place}
            own = {side: self._shared_alone(side, place) for side, place in places.items()}
            for host, guest in (old, new), (new, old):
                place = places[host]
                joined = self._mixed(guest, place)
                yield f"{guest.name}_on_{host.name}_server", host.name, joined
                for writer, reader, stored in (
                    (host, guest, own[host]),
                    (guest, host, joined.stored),
                ):
                    if joined.harmful:
                        ending = Ending(NOT_APPLICABLE, "they can't both use one server")
                    elif stored and joined.verdict != UNJUDGED:
                        ending = self._mixed(reader, place, stored)
                    else:
                        ending = Ending(
                            UNJUDGED, f"{guest.name} engines stored nothing for certain"
                        )
                    yield f"{writer.name}_to_{reader.name}", host.name, ending

    def on_folder(self) -> Iterator[tuple[str, Ending]]:
        """A store that engines share, with no server of LMCache's."""
        old, new = self._old, self._new
        place = Place(self._blank._replace(folder=tempfile.mkdtemp(), shared_folder=True))
        own = {side: self._shared_alone(side, place) for side in (old, new)}
        for writer, reader in (old, new), (new, old):
            yield f"{writer.name}_to_{reader.name}", self._mixed(reader, place, own[writer])

    def disk(self, old_engines_too: bool) -> Ending:
        """The old side writes it and ends. The new side starts on it."""
        old, new = self._old, self._new
        self._written(new)
        ending = self._from_disk(old, new, new)
        if old_engines_too and not ending.harmful:
            early = self._from_disk(old, new, old)
            if early.harmful or early.verdict == UNJUDGED:
                ending = Ending(early.verdict, f"for old engines on the new server, {early.detail}")
        if ending.verdict in (SHARES, UNJUDGED):
            return ending
        for side in new, old:
            alone = self._from_disk(side, side, side)
            if alone.verdict == MISSES and not self._served:  # its index was only in memory
                if side is new and ending.verdict == MISSES:
                    return Ending(NOT_APPLICABLE, "LMCache doesn't read it again after a restart")
            elif alone.verdict != SHARES:
                raise _fails_alone(side, alone)
        return ending

    def _from_disk(self, writer: Side, host: Side, reader: Side) -> Ending:
        """On a copy, since a reader that misses writes too."""
        folder, stored = self._written(writer)
        copy = shutil.copytree(folder, tempfile.mkdtemp(), dirs_exist_ok=True)
        with self._opened(host, copy) as place:
            return self._mixed(reader, place, stored)

    def _written(self, writer: Side) -> tuple[str, Stored]:
        if writer not in self._disks:
            folder = tempfile.mkdtemp()
            with self._opened(writer, folder) as place:
                self._disks[writer] = folder, self._stored_alone(writer, place)
        return self._disks[writer]

    def _stored_alone(self, side: Side, place: Place) -> Stored:
        started = time.monotonic()
        ending = self._run(side, place, _OWN_SECONDS)
        if not ending.stored:
            raise _fails_alone(side, ending)
        self._seconds[side] = time.monotonic() - started
        return ending.stored

    def _shared_alone(self, side: Side, place: Place) -> Stored:
        """A second engine of the same side hits what the first stored."""
        stored = self._stored_alone(side, place)
        ending = self._run(side, place, _OWN_SECONDS, stored)
        if ending.verdict != SHARES:
            raise _fails_alone(side, ending)
        return stored

    def _mixed(self, side: Side, place: Place, stored: Stored | None = None) -> Ending:
        """A wait counts as a hang only if the same side is quick by itself just afterwards."""
        limit = _SPARE_SECONDS + _SLOWER * self._seconds[side]
        ending = self._run(side, place, limit, stored)
        if ending.hung:
            folder = place.cache.folder and tempfile.mkdtemp()
            serverless = contextlib.nullcontext(Place(place.cache._replace(folder=folder)))
            with self._server(side, folder) if place.host else serverless as own:
                self._stored_alone(side, own)
            if _SLOWER * self._seconds[side] > limit:
                return Ending(UNJUDGED, "it took too long, but this host has become slow")
        return ending

    def _run(
        self, side: Side, place: Place, seconds: float, stored: Stored | None = None
    ) -> Ending:
        """One engine, which loads `stored`, or else stores a new prompt."""
        involved = list(dict.fromkeys([place.host or side, side]))
        for each in involved:
            each.call(steps.aside)  # to forget what came before
        arguments = place.cache, seconds, next(self._seeds)
        try:
            if stored:
                side.call(steps.load, *arguments, stored)
            ending = Ending(SHARES, stored=None if stored else side.call(steps.store, *arguments))
        except Stop as stop:
            ending = _ending(stop)
        ended = place.host and place.host.call(steps.server_ended, place.cache.port)
        if ended and ending.verdict != UNJUDGED:
            ending = Ending(CRASHES, "the server ends")
        return _in_light_of([each.call(steps.aside) for each in involved], ending, stored)

    @contextlib.contextmanager
    def _server(self, host: Side, folder: str | None = None) -> Iterator[Place]:
        cache = self._blank._replace(folder=folder)
        try:
            port = host.call(steps.start_server, cache)
        except Stop as stop:
            raise Unjudged(f"the {host.name} server doesn't start ({stop})") from None
        try:
            yield Place(cache._replace(port=port), host)
        finally:
            host.call(steps.stop_server, port)

    def _opened(self, host: Side, disk: str) -> contextlib.AbstractContextManager[Place]:
        if self._served:
            return self._server(host, disk)
        return contextlib.nullcontext(Place(self._blank._replace(folder=disk)))


def _ending(stop: Stop) -> Ending:
    if isinstance(stop, engine.WrongKV):
        return Ending(WRONG, str(stop))
    if isinstance(stop, engine.Miss):
        return Ending(MISSES, str(stop))
    if isinstance(stop, engine.Stalled):
        return Ending(CRASHES, "the engine hangs", hung=True)
    return Ending(CRASHES if isinstance(stop, (Fail, Unclear)) else UNJUDGED, str(stop))


def _in_light_of(asides: list[steps.Aside], ending: Ending, loaded: Stored | None) -> Ending:
    """Unjudged where a stand-in may be at fault, and otherwise with LMCache's own words."""
    imitated = any(aside.imitated for aside in asides)
    if ending.verdict == SHARES:
        return ending._replace(stored=ending.stored and ending.stored._replace(imitated=imitated))
    if excuse := next((aside.excuse for aside in asides if aside.excuse), ""):
        return Ending(UNJUDGED, excuse)
    if ending.verdict == WRONG and loaded and loaded.imitated != imitated:
        return Ending(UNJUDGED, "the KV is wrong, but one side's copy kernel is an imitation")
    if error := next((aside.error for aside in asides if aside.error), ""):
        return ending._replace(detail=f"{ending.detail} (LMCache logs: {error})")
    return ending


def _fails_alone(side: Side, ending: Ending) -> Unjudged:
    return Unjudged(f"the {side.name} side doesn't pass by itself: {ending.detail}")
