"""Releases on either side of a change, and the pins that `explain` offers."""


def publish(world, name, old, new):
    for month, version in enumerate(("1.0", "1.1", "2.0", "2.1"), 1):
        world.add(name, version, old if version < "2" else new, uploaded=f"2024-0{month}-01")


def pins(world, *texts):
    return [pin for found in world.explain(*texts)["findings"] for pin in found["requirements"]]
