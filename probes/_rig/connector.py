"""The connector under test: the one that vLLM picks for the deployment, kept on this machine."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from _rig import backends, deployment, report, servers, settings
from _rig.upstream import lmcache_api
from _rig.upstream.lmcache_api import IN_PROCESS, MULTI_PROCESS
from _rig.verdict import Unjudged

OFFLOADING = "OffloadingConnector"
NAMES = IN_PROCESS, MULTI_PROCESS, OFFLOADING
_EXTRA = "kv_connector_extra_config"
_KEPT = "kv_connector", "kv_connector_module_path", "kv_load_failure_policy"
_SERVER_ADDRESS = "lmcache.mp.host", "lmcache.mp.port", "lmcache.mp.server_urls"


@dataclass(frozen=True)
class Connector:
    name: str
    """One of NAMES."""
    extra: dict[str, object] = field(default_factory=dict)
    wrapped: bool = False
    """Inside vLLM's MultiConnector."""
    options: dict[str, object] = field(default_factory=dict)
    """Other fields of `--kv-transfer-config`."""

    @classmethod
    def start(
        cls,
        name: str | None = None,
        gigabytes: float = settings.MOST_GB,
        chunk: int = lmcache_api.SERVER_CHUNK,
        disk: str | None = None,
    ) -> Connector:
        """The deployment's, unless another is named; with its server, if it needs one.

        The sizes and the disk are for the stores that LMCache's settings don't govern.
        """
        connector = _picked() if name in (None, chosen()) else cls(str(name))
        ours: dict[str, object] = {}
        if connector.name == MULTI_PROCESS:
            ours = lmcache_api.server_address(servers.start_multi_process(gigabytes, chunk, disk))
        elif connector.name == OFFLOADING:
            size = int(gigabytes * 2**30)
            # The first releases count blocks, of a size that isn't known yet.
            ours = {"cpu_bytes_to_use": size, "num_cpu_blocks": size // 2**16}
            if connector.options:  # the user's own, which must fail if it gives no size
                sizes = {**ours, "kv_bytes_per_rank": size}
                ours = {key: sizes[key] for key in sizes if key in connector.extra}
        return replace(connector, extra={**connector.extra, **ours})

    @classmethod
    def joining(cls, port: int | None) -> Connector:
        """The deployment's. If it needs `lmcache server`, that already runs on `port`."""
        connector = _picked()
        if port is None or connector.name != MULTI_PROCESS:
            return connector
        return replace(connector, extra={**connector.extra, **lmcache_api.server_address(port)})

    @property
    def owner(self) -> str:
        return "vllm" if self.name == OFFLOADING else "lmcache"

    def transfer(self) -> dict[str, object]:
        """The value of vLLM's `--kv-transfer-config`."""
        own = {"kv_connector": self.name, "kv_role": "kv_both", _EXTRA: dict(self.extra)}
        if not self.wrapped:
            return {**own, **self.options}
        inner = {"connectors": [{**own, **self.options}]}
        return {**own, "kv_connector": "MultiConnector", _EXTRA: inner}

    def arguments(self) -> dict[str, Any]:
        """The deployment's keywords of `EngineArgs`, with this connector."""
        return {**deployment.current().arguments, "kv_transfer_config": self.transfer()}


def chosen() -> str:
    return _picked().name


def default() -> str:
    name = os.environ.get("KNOWNGOOD_CONNECTOR") or IN_PROCESS
    if name not in NAMES:
        raise Unjudged(f"KNOWNGOOD_CONNECTOR is {name}; the probe knows {', '.join(NAMES)}")
    return name


@functools.cache
def _picked() -> Connector:
    current = deployment.current()
    if current.transfer:
        connector = from_transfer(current.transfer)
    else:
        connector = Connector(default())
        if current.given:
            report.note(f"The command names no connector, so {connector.name} was tried.")
    if current.given:
        report.facts.title = connector.name
        if connector.name == OFFLOADING and "lmcache" not in str(current.transfer).lower():
            report.facts.unused = ["lmcache"]
    if connector.name == IN_PROCESS:
        backends.check_settings(settings.left_out)
    return connector


def from_transfer(transfer: Mapping[str, Any]) -> Connector:
    """The first connector that can run here. The others have their imports checked."""
    found = None
    for member in _members(transfer):
        name = str(member["kv_connector"]).removesuffix("Dynamic")
        if name in NAMES and not found:
            found = _kept_local(name, member)
        else:
            backends.check_connector(member)
            why = "one cache is tried at a time" if name in NAMES else "the probe can't run it"
            report.untested(f"{member['kv_connector']}: {why}")
    if not found:
        names = ", ".join(str(member["kv_connector"]) for member in _members(transfer))
        raise Unjudged(f"the probe can't run {names or 'an empty MultiConnector'}")
    return replace(found, wrapped=transfer["kv_connector"] == "MultiConnector")


def _members(transfer: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Dynamo's wrapper has its members where MultiConnector has them."""
    inner = (transfer.get(_EXTRA) or {}).get("connectors")
    if inner is None:
        yield transfer
        return
    if transfer["kv_connector"] != "MultiConnector":
        backends.check_connector(transfer)
        report.untested(f"{transfer['kv_connector']}: the probe can't run it")
    for member in inner:
        yield from _members(member)


def _kept_local(name: str, transfer: Mapping[str, Any]) -> Connector:
    if transfer.get("kv_role") not in (None, "kv_both"):
        report.untested(f"kv_role {transfer['kv_role']}: needs a second engine, so kv_both ran")
    extra = dict(transfer.get(_EXTRA) or {})
    if name == MULTI_PROCESS:
        address = [extra.pop(key, None) for key in _SERVER_ADDRESS]
        if "," in str(address[-1]):
            report.untested("lmcache.mp.server_urls: one server ran in place of several")
        report.note(
            "The probe started its own `lmcache server`; your server's flags are not known."
        )
    elif name == IN_PROCESS:
        # These outrank LMCache's file and variables, so they get the same limits.
        theirs = [key for key in extra if key.startswith("lmcache.")]
        if theirs:
            settings.apply(added={key.partition(".")[2]: extra.pop(key) for key in theirs})
    elif extra.get("spec_name", "CPUOffloadingSpec") != "CPUOffloadingSpec":
        report.untested(f"{extra.pop('spec_name')}: only the store in memory was tried")
        extra.pop("secondary_tiers", None)
    options = {key: transfer[key] for key in _KEPT if transfer.get(key)}
    return Connector(name, settings.clean(extra), options=options)
