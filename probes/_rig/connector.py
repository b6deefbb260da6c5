"""The connector under test, as a user configures it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from _rig import servers
from _rig.upstream import lmcache_api
from _rig.verdict import Unjudged


def chosen() -> str:
    name = os.environ.get("KNOWNGOOD_CONNECTOR") or lmcache_api.IN_PROCESS
    if name not in (lmcache_api.IN_PROCESS, lmcache_api.MULTI_PROCESS):
        raise Unjudged(
            f"KNOWNGOOD_CONNECTOR is {name}; the probe knows "
            f"{lmcache_api.IN_PROCESS} and {lmcache_api.MULTI_PROCESS}"
        )
    return name


@dataclass(frozen=True)
class Connector:
    name: str
    extra: dict[str, object] = field(default_factory=dict)
    wrapped: bool = False
    """Inside vLLM's MultiConnector."""

    @classmethod
    def start(cls) -> Connector:
        """With its server, if it needs one."""
        if chosen() == lmcache_api.IN_PROCESS:
            return cls(chosen())
        return cls(chosen(), lmcache_api.server_address(servers.start_multi_process()))

    def transfer(self) -> dict[str, object]:
        """The value of vLLM's `--kv-transfer-config`."""
        own = _transfer(self.name, self.extra)
        return _transfer("MultiConnector", {"connectors": [own]}) if self.wrapped else own


def _transfer(name: str, extra: dict[str, object]) -> dict[str, object]:
    return {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": dict(extra)}
