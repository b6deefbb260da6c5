"""The ways out of a break, as requirements."""

from dataclasses import dataclass

from packaging.version import Version

from knowngood.model.culprit import PYTHON, Culprit
from knowngood.model.pins import Pins, spell


@dataclass(frozen=True, slots=True)
class WayOut:
    sentence: str
    """What to do, and the version that a trial passed with."""
    requirements: tuple[str, ...]
    """Empty where a requirement can't say it."""


def ways_out(culprit: Culprit) -> tuple[WayOut, ...]:
    """Each rests on a trial that passed, and is enough by itself."""
    ways = [_beside(culprit, _undo(culprit), culprit.capped_with)]
    if culprit.vanished:
        added = ", ".join(f"{name} {version}" for name, version in culprit.vanished.items())
        ways.append(WayOut(f"Add what went missing: {added} passes.", tuple(culprit.vanished)))
    if culprit.fixed_in:
        name, version = culprit.fixed_in
        operator = "==" if version.local or culprit.breaks_again else ">="
        built = (name, version) in culprit.origins
        wanted = _pin(culprit, name, version) if built else f"{name}{operator}{version}"
        upgrade = WayOut(f"Upgrade {name}: {version} passes.", (wanted,))
        ways.append(_beside(culprit, upgrade, culprit.fixed_with))
    return tuple(ways)


def _beside(culprit: Culprit, way: WayOut, others: Pins) -> WayOut:
    """With the other pins that it needs, so that it resolves beside those that stay."""
    if not others:
        return way
    pinned = (_pin(culprit, *pin) for pin in others.items())
    return WayOut(f"{way.sentence[:-1]} with {spell(others)}.", (*way.requirements, *pinned))


def _pin(culprit: Culprit, name: str, version: Version) -> str:
    origin = culprit.origins.get((name, version))
    return f"{name} @ {origin}" if origin else f"{name}=={version}"


def _undo(culprit: Culprit) -> WayOut:
    name, bad = culprit.name, culprit.first_bad
    if name == PYTHON:
        return WayOut(f"Stay on Python {culprit.last_good}: it passes.", ())
    if culprit.presence == "added":
        return WayOut(f"Uninstall {name}: it passes without.", ())
    if culprit.presence == "removed":
        return WayOut(f"Install {name}: {culprit.last_good} passes.", (name,))
    good = culprit.cap or culprit.last_good
    if (name, good) in culprit.origins:
        return WayOut(f"Keep {name} where it was: {good} passes.", (_pin(culprit, name, good),))
    upward = culprit.last_good < bad
    if any(v.local and v.public == str(good) for v in (bad, *culprit.skipped)):
        # Even `==` would take the local build of the same version.
        return WayOut(f"Pin {name}: {good} passes.", (f"{name}==={good}",))
    if good.local or bad.local or (good < bad) != upward:
        # No range takes a local version, and none spans the failing releases to reach a later one.
        return WayOut(f"Pin {name}: {good} passes.", (f"{name}=={good}",))
    if not upward:
        return WayOut(f"Keep {name} new enough: {good} passes.", (f"{name}>={good}",))
    # `<` would let in the releases that couldn't be judged, or switch pre-releases on.
    exact = good != culprit.last_good or culprit.skipped or bad.is_prerelease or good.is_prerelease
    requirement = f"{name}<={good}" if exact else f"{name}<{bad}"
    return WayOut(f"Hold {name} back: {good} passes.", (requirement,))


def ranges(culprit: Culprit) -> str:
    """For the `[project]` table of a pyproject.toml. All but the first way out are comments."""
    lines = ["dependencies = ["]
    for number, way in enumerate(ways_out(culprit)):
        lines.append(f"    # {'Or: ' if number else ''}{way.sentence}")
        lines += [f'    {"# " if number else ""}"{wanted}",' for wanted in way.requirements]
    return "\n".join([*lines, "]"]) + "\n"
