"""Each mix of old and new that an upgrade passes through, and its verdict.

A mix is blamed only if each side does the same thing well by itself, and no stand-in is in doubt.
"""

from __future__ import annotations

import contextlib
import functools
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from _rig import engine
from _rig.upgrade import steps
from _rig.upgrade.sides import Side
from _rig.upgrade.steps import Cache, Stored
from _rig.verdict import Fail, Stop, Unclear, Unjudged

SHARES, MISSES, CRASHES, WRONG = "shares", "misses", "crashes", "wrong"
UNJUDGED, NOT_APPLICABLE = "unjudged", "not_applicable"

_FIRST_PATIENCE = 240
"""In seconds, for an engine on its own side's cache."""
_SPARE_SECONDS, _SLOWER = 20, 3
"""In a mix it hangs after so many seconds, plus so many times what it took by itself."""


class Ending(NamedTuple):
    verdict: str
    detail: str = ""
    value: Any = None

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
        self.old, self.new, self._blank, self._served = old, new, blank, served
        self._seconds: dict[Side, float] = {}
        self._prompts = 0

    def on_servers(self) -> Iterator[tuple[str, str, Ending]]:
        """The mix's name, the server's side, and the ending."""
        with self._server(self.old) as old_place, self._server(self.new) as new_place:
            places = {self.old: old_place, self.new: new_place}
            own = {side: self._control(side, place) for side, place in places.items()}
            for host, guest in (self.old, self.new), (self.new, self.old):
                place = places[host]
                joined = self._store(guest, place)
                yield f"{guest.name}_on_{host.name}_server", host.name, joined
                for writer, reader in (host, guest), (guest, host):
                    if joined.verdict == SHARES:
                        stored = own[host] if writer is host else joined.value
                        ending = self._shared(writer, reader, place, stored)
                    elif joined.harmful:
                        ending = Ending(NOT_APPLICABLE, f"{guest.name} engines fail on that server")
                    else:
                        ending = self._unstored(guest, place, own[host], writer is host)
                    yield f"{writer.name}_to_{reader.name}", host.name, ending

    def on_folder(self) -> Iterator[tuple[str, Ending]]:
        """A store that engines share, with no server of LMCache's."""
        place = Place(self._blank._replace(folder=tempfile.mkdtemp(), shared_folder=True))
        own = {side: self._control(side, place) for side in (self.old, self.new)}
        for writer, reader in (self.old, self.new), (self.new, self.old):
            yield (
                f"{writer.name}_to_{reader.name}",
                self._shared(writer, reader, place, own[writer]),
            )

    def disk(self, old_engines_too: bool) -> Ending:
        """The old side writes it and ends. The new side starts on it."""
        ending = self._from_disk(self.old, self.new, self.new)
        if old_engines_too and not ending.harmful:
            early = self._from_disk(self.old, self.new, self.old)
            if early.harmful or early.verdict == UNJUDGED:
                ending = Ending(early.verdict, f"for old engines on the new server: {early.detail}")
        if ending.verdict in (SHARES, UNJUDGED):
            return ending
        for side in self.new, self.old:
            alone = self._from_disk(side, side, side)
            if alone.verdict == MISSES and not self._served:  # it keeps its index in memory
                if side is self.new and ending.verdict == MISSES:
                    return Ending(NOT_APPLICABLE, "LMCache doesn't read it again after a restart")
            elif alone.verdict != SHARES:
                return _fails_alone(side, alone)
        return ending

    def _from_disk(self, writer: Side, host: Side, reader: Side) -> Ending:
        folder, stored = self._written(writer)
        copy = shutil.copytree(folder, tempfile.mkdtemp(), dirs_exist_ok=True)
        with self._disk(host, copy) as place:
            return self._load(writer, reader, place, stored)

    @functools.cache  # noqa: B019  (there is one instance)
    def _written(self, writer: Side) -> tuple[str, Stored]:
        folder = tempfile.mkdtemp()
        with self._disk(writer, folder) as place:
            return folder, self._control(writer, place)

    def _shared(self, writer: Side, reader: Side, place: Place, stored: Stored) -> Ending:
        ending = self._load(writer, reader, place, stored)
        if ending.verdict in (SHARES, UNJUDGED):
            return ending
        for side in writer, reader:
            with self._like(place, side) as own:
                alone = self._load(side, side, own, self._control(side, own))
            if alone.verdict != SHARES:
                return _fails_alone(side, alone)
        return ending

    def _unstored(self, guest: Side, place: Place, stored: Stored, guest_reads: bool) -> Ending:
        """The guest's own prompt never hit on this server. It may still read the host's."""
        assert place.host
        if guest_reads:
            return self._shared(place.host, guest, place, stored)
        return Ending(UNJUDGED, f"nothing that {guest.name} engines store is known to get there")

    def _control(self, side: Side, place: Place) -> Stored:
        started = time.monotonic()
        ending = self._run(side, place, _FIRST_PATIENCE, steps.store, self._seed())
        if ending.verdict != SHARES:
            raise Unjudged(_fails_alone(side, ending).detail)
        self._seconds[side] = time.monotonic() - started
        stored: Stored = ending.value
        return stored

    def _store(self, side: Side, place: Place) -> Ending:
        return self._timed(side, place, steps.store, self._seed())

    def _load(self, writer: Side, reader: Side, place: Place, stored: Stored) -> Ending:
        ending = self._timed(reader, place, steps.load, stored)
        if ending.verdict != SHARES:
            return ending
        loaded: steps.Loaded = ending.value
        if (loaded.hit or loaded.wrong) and loaded.samples != stored.samples:
            return Ending(UNJUDGED, "it hits, but the probe can't compare the two sides' layouts")
        if loaded.wrong:
            if writer.call(steps.imitated_kernel) != reader.call(steps.imitated_kernel):
                return Ending(UNJUDGED, "the KV is wrong, but one side's copy kernel is imitated")
            return Ending(WRONG, "it hits, and attention would read other values than were stored")
        if loaded.hit < stored.hit:
            return Ending(MISSES, f"{loaded.hit} of {stored.hit} stored tokens hit")
        return Ending(SHARES)

    def _timed(self, side: Side, place: Place, step: Callable[..., Any], what: object) -> Ending:
        """A wait counts as a hang only if the same side is quick by itself just afterwards."""
        limit = _SPARE_SECONDS + _SLOWER * max(self._seconds.values())
        ending = self._run(side, place, limit, step, what)
        if ending.value is engine.Stalled:
            with self._like(place, side) as own:
                self._control(side, own)
            if _SLOWER * self._seconds[side] > limit:
                return Ending(UNJUDGED, "it took too long, but this host has become slow")
        return ending

    def _run(
        self, side: Side, place: Place, seconds: float, step: Callable[..., Any], what: object
    ) -> Ending:
        """SHARES here means only that the step ended well."""
        sides = list(dict.fromkeys([place.host or side, side]))
        for each in sides:
            each.call(steps.logged)
        try:
            ending = Ending(SHARES, value=side.call(step, place.cache, seconds, what))
        except Stop as stop:
            ending = _ending(stop)
        if place.host and place.host.call(steps.server_ended, place.cache.port):
            ending = ending if ending.verdict == UNJUDGED else Ending(CRASHES, "the server ends")
        logs = [each.call(steps.logged) for each in sides]
        faultless = ending.verdict == SHARES and not getattr(ending.value, "wrong", False)
        if excuse := next((log.excuse for log in logs if log.excuse), ""):
            return ending if faultless and _whole(ending.value, what) else Ending(UNJUDGED, excuse)
        if not faultless and (error := next((log.error for log in logs if log.error), "")):
            return ending._replace(detail=f"{ending.detail} (LMCache logs: {error})")
        return ending

    def _seed(self) -> str:
        self._prompts += 1
        return f"upgrade {self._prompts}"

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

    def _disk(self, host: Side, folder: str) -> contextlib.AbstractContextManager[Place]:
        if self._served:
            return self._server(host, folder)
        return contextlib.nullcontext(Place(self._blank._replace(folder=folder)))

    def _like(self, place: Place, side: Side) -> contextlib.AbstractContextManager[Place]:
        """An empty cache of the same kind, which only `side` has a hand in."""
        folder = place.cache.folder and tempfile.mkdtemp()
        if place.host:
            return self._server(side, folder)
        return contextlib.nullcontext(Place(place.cache._replace(folder=folder)))


def _whole(value: object, asked: object) -> bool:
    """Whether a load hit all that was stored. A store that ends well always has."""
    return not isinstance(asked, Stored) or getattr(value, "hit", 0) >= asked.hit


def _ending(stop: Stop) -> Ending:
    if isinstance(stop, engine.WrongKV):
        return Ending(WRONG, str(stop))
    if isinstance(stop, engine.Miss):
        return Ending(MISSES, str(stop))
    if isinstance(stop, engine.Stalled):
        return Ending(CRASHES, "the engine hangs", engine.Stalled)
    return Ending(CRASHES if isinstance(stop, (Fail, Unclear)) else UNJUDGED, str(stop))


def _fails_alone(side: Side, ending: Ending) -> Ending:
    return Ending(UNJUDGED, f"the {side.name} side doesn't pass by itself: {ending.detail}")
