"""A rolling upgrade: what each mix of old and new does, and the order that follows from that.

Engines are the clients of a cache server, and there are two ways to roll them out:

    server first    old engines on the new server, then old and new engines together on it
    engines first   old and new engines together on the old server, then the new server

A way is open only if every mix on it is known to do no harm. A miss costs time, and is no harm.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from knowngood.model.pins import File


@dataclass(frozen=True, slots=True)
class LockVariables:
    """How one side's variables differ from the check's."""

    stated: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()

    def over(self, env: Mapping[str, str]) -> dict[str, str]:
        return {**{name: env[name] for name in env if name not in self.unset}, **self.stated}


@dataclass(frozen=True, slots=True)
class Sides:
    """What an upgrade probe needs besides the new environment."""

    old_files: tuple[File, ...]
    old_python: str
    """The interpreter's build."""
    old_place: Path
    """Where the files are installed for as long as the check runs."""
    old_variables: LockVariables
    new_variables: LockVariables


class MixVerdict(StrEnum):
    """From best to worst."""

    NOT_APPLICABLE = "not_applicable"
    SHARES = "shares"
    MISSES = "misses"
    UNJUDGED = "unjudged"
    CRASHES = "crashes"
    WRONG = "wrong"

    @property
    def harmful(self) -> bool:
        return self in (MixVerdict.CRASHES, MixVerdict.WRONG)


MIXES = {
    "new_on_old_server": "new engines on the old server",
    "old_on_new_server": "old engines on the new server",
    "old_to_new": "new engines read what old ones stored",
    "new_to_old": "old engines read what new ones stored",
    "disk": "the old disk cache, after the upgrade",
}
BETWEEN_ENGINES = "old_to_new", "new_to_old"


@dataclass(frozen=True, slots=True)
class Mix:
    name: str
    """One of MIXES."""
    verdict: MixVerdict
    detail: str = ""
    server: str | None = None
    """For a mix between engines: `old` or `new`, if the verdict holds only on that server."""
    probe: str = ""


class Order(StrEnum):
    ANY = "any"
    SERVER_FIRST = "server_first"
    ENGINES_FIRST = "engines_first"
    TOGETHER = "together"
    """Old and new must never meet."""
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Plan:
    order: Order
    flush: bool | None
    """Whether what the old side stored must be deleted first. None: not known."""
    cold: bool
    """Some requests will miss on the way."""
    mixes: tuple[Mix, ...]

    @property
    def harmful(self) -> bool:
        """Whether no rolling upgrade that keeps the cache is safe."""
        return self.order is Order.TOGETHER or self.flush is True

    @property
    def known(self) -> bool:
        return self.order is not Order.UNKNOWN and self.flush is not None


def plan(mixes: Sequence[Mix]) -> Plan:
    """The mixes of several probes give the one plan that suits them all."""
    on_new, on_old = (
        _way(mixes, "old_on_new_server", "new"),
        _way(mixes, "new_on_old_server", "old"),
    )
    best = min(on_new, on_old, key=list(MixVerdict).index)
    if best.harmful:
        order = Order.TOGETHER
    elif best is MixVerdict.UNJUDGED:
        order = Order.UNKNOWN
    elif on_new is on_old:
        order = Order.ANY
    else:
        order = Order.SERVER_FIRST if best is on_new else Order.ENGINES_FIRST
    kept = _worst(mix.verdict for mix in mixes if mix.name == "disk")
    if order in (Order.TOGETHER, Order.UNKNOWN):  # A shared store may outlive the old engines.
        kept = _worst([kept, *(mix.verdict for mix in mixes if mix.name == "old_to_new")])
    flush = None if kept is MixVerdict.UNJUDGED else kept.harmful
    return Plan(order, flush, MixVerdict.MISSES in (best, kept), tuple(mixes))


def _way(mixes: Sequence[Mix], first_step: str, server: str) -> MixVerdict:
    """The worst that happens while the engines are replaced on one server."""
    return _worst(
        mix.verdict
        for mix in mixes
        if mix.name == first_step or (mix.name in BETWEEN_ENGINES and mix.server in (None, server))
    )


def _worst(verdicts: Iterable[MixVerdict]) -> MixVerdict:
    return max([MixVerdict.SHARES, *verdicts], key=list(MixVerdict).index)


def completed(reported: Sequence[Mix], why: str) -> list[Mix]:
    """In order, and with each mix that a probe left out as unjudged."""
    mixes = []
    for name in MIXES:
        own = [mix for mix in reported if mix.name == name]
        servers = {mix.server for mix in own}
        mixes += own or [Mix(name, MixVerdict.UNJUDGED, why)]
        if name in BETWEEN_ENGINES and servers in ({"old"}, {"new"}):
            (other,) = {"old", "new"} - servers
            mixes.append(Mix(name, MixVerdict.UNJUDGED, why, other))
    return mixes
