"""A prompt is stored, vLLM's cache is wiped, and a hit must bring every KV value back."""

from _rig import engine, report
from _rig.connector import Connector


def round_trip(connector: Connector) -> None:
    prompt, hit = engine.prompt_to_hit(connector, "round trip")
    engine.store_and_hit(engine.Engine(connector, engine.room_for(prompt)), prompt, hit)


def main() -> None:
    engine.prepare()
    engine.run(round_trip, Connector.start())


if __name__ == "__main__":
    report.run(main)
