"""What one engine stores on a cache server, an engine in another process must hit."""

import os
from functools import partial

from _rig import engine, given, report, servers, settings, setups
from _rig.connector import OFFLOADING, Connector
from _rig.upstream import lmcache_api
from _rig.verdict import Fail


def store(seed: str, connector: Connector) -> None:
    """It has no cache of its own, so its hit shows that the server holds the prompt."""
    running = engine.Engine(connector)
    engine.store_and_hit(running, *running.prompt_to_hit(seed))


def hits(seed: str, connector: Connector) -> bool:
    """It asks once: a second time it would hit what it stored itself."""
    running = engine.Engine(connector)
    prompt, hit = running.prompt_to_hit(seed)
    return (running.ask(prompt).hit or 0) >= hit


def main() -> None:
    engine.prepare()
    connector = setups.start_connector()
    if connector.name == OFFLOADING:
        report.facts.idle = f"{OFFLOADING} keeps its cache inside one engine"
        return
    if connector.name == lmcache_api.IN_PROCESS:
        if given.deployment() and not settings.shares_store():
            report.facts.idle = "the deployment names no store that engines share"
            return
        address = f"lm://127.0.0.1:{servers.start_remote()}"
        settings.apply({"remote_url": address, "local_cpu": False, "local_disk": None})
    engine.run(partial(store, "as given"), connector)
    if engine.run(partial(hits, "as given"), connector, fresh=True):
        return
    missed = "a second engine misses what the first stored"
    if not os.environ.get("PYTHONHASHSEED", "").isdigit():
        os.environ["PYTHONHASHSEED"] = "0"
        engine.run(partial(store, "seeded"), connector, fresh=True)
        if engine.run(partial(hits, "seeded"), connector, fresh=True):
            raise Fail(f"{missed}, and hits once both have the same PYTHONHASHSEED", "lmcache")
    raise Fail(f"{missed}, even with a fixed hash seed", "lmcache")


if __name__ == "__main__":
    report.run(main)
