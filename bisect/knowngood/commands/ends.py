"""A hunt's two ends on one Python, with what they lack: wheels to build, and tools to run."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from packaging.version import Version

from knowngood.commands.clues import find_clues
from knowngood.commands.metric import measures_of
from knowngood.commands.mixing import mixer_between
from knowngood.commands.session import Session
from knowngood.host.uv import NoSolution
from knowngood.model.errors import BadInput, KnowngoodError
from knowngood.model.outcome import Outcome
from knowngood.model.pins import ListedPin, PackageList, Pins, spell
from knowngood.outputs.again import amended
from knowngood.outputs.labels import hunt_label
from knowngood.resolve.missing import slid_back, without_wheel
from knowngood.resolve.resolver import Resolver
from knowngood.resolve.states import Ends, State
from knowngood.search.hunt import Hunt
from knowngood.search.protocols import suspecting
from knowngood.search.verdicts import Verdicts

_MOST_FAILED_BUILDS = 3
"""Of one package, for one end."""
_ABSENT = r"No module named '?(?:{0})'?\s|\b(?:{0}) is not (?:installed )?in the environment"
_RUNNERS = {
    "pytest": _ABSENT.format(r"pytest|py\.test"),
    "nose": _ABSENT.format("nose|nosetests"),
    "nose2": _ABSENT.format("nose2"),
    "coverage": _ABSENT.format("coverage"),
    "pytest-cov": r"unrecognized arguments:.* --cov\b",
}
"""What runs tests and is often left out of the requirements, and how its absence shows."""
_SEEDED = {"pip": _ABSENT.format("pip"), "setuptools": _ABSENT.format("setuptools|pkg_resources")}
"""The same for what `venv` installs unasked, and `pip freeze` leaves out."""


@dataclass(slots=True)
class HuntSetup:
    session: Session
    ends_with: Callable[[Resolver], Ends]
    good_state: State | None
    bad_state: State
    ends: Ends = field(init=False)
    tools: list[str] = field(default_factory=list)
    """What the command needs, and the good end lacked. Each end is given them."""
    suspects: dict[str, Version] = field(default_factory=dict)
    """The first bad releases that were found on other Pythons. They are tried first."""
    _tool_pins: dict[str, Pins] = field(default_factory=dict)
    _notes: list[str] = field(default_factory=list)
    unbuilt: Pins = field(default_factory=dict)
    """What the ends call for, and only `--build-missing` would give them."""

    def __post_init__(self) -> None:
        self.ends = self.ends_with(self.session.resolver)

    @property
    def notes(self) -> tuple[str, ...]:
        failed = self.session.catalog.unbuildable.items()
        stepped = (f"{n} {v} doesn't build, and was stepped over: {why}" for (n, v), why in failed)
        return tuple(dict.fromkeys((*self._notes, *stepped, *self.ends.notes)))

    def note(self, text: str) -> None:
        """For the last screen, the lock and the reports."""
        self._notes.insert(0, text)

    def at(self, good: State | None = None, bad: State | None = None) -> "HuntSetup":
        """With another end."""
        good, bad = good or self.good_state, bad or self.bad_state
        return replace(self, good_state=good, bad_state=bad, _notes=[])

    def is_blocked(self, good: bool = True, bad: bool = True) -> bool:
        """Whether a hunt would stop for want of `--build-missing`."""
        return not self.session.catalog.builds_missing and self.at().find_unbuilt(good, bad)

    def bad(self, state: State | None = None) -> Pins:
        chosen = state or self.bad_state
        return self.end(lambda: self.ends.bad(chosen, self.good_state), chosen)

    def good(self, bad: Pins, state: State | None = None) -> Pins:
        chosen = state or self.good_state
        assert chosen
        return self.end(lambda: self.ends.good(chosen, bad, self.bad_state), chosen)

    def earlier(self, bad: Pins, day: datetime) -> Pins | None:
        """The bad end's requirements on that day, if they can be installed."""
        with contextlib.suppress(BadInput):
            return self.end(lambda: self.ends.earlier(bad, day) or {}, day) or None
        return None

    def search(self, good: Pins, bad: Pins) -> Hunt:
        session, ends = self.session, self.ends
        lab, catalog = session.lab, session.catalog

        def trial(pins: Pins, probe: str | None = None, attempt: int = 0) -> Outcome:
            return lab.trial(
                pins, probe, attempt, hunt_label(pins, good, bad, catalog.requirements)
            )

        catalog.prefetch([*good.items(), *bad.items()])
        lab.expect(good)
        lab.expect(bad)
        mixer = mixer_between(session, ends.catalog, good, bad)
        verdicts = measures_of(session, trial, good) or Verdicts(trial, lab.commands, afresh=True)
        clues = suspecting(partial(find_clues, session), self.suspects)
        return Hunt(mixer, verdicts, good, bad, clues, lab.proved)

    def command(self, changes: Mapping[str, str | None]) -> str:
        """The command that was given, with `changes`."""
        session = self.session
        agreed = {"--build-missing": None} if session.catalog.builds_missing else {}
        return amended(
            session.options.arguments, {**changes, **agreed}, session.lab.settings.passed
        )

    def with_tools(self, make: Callable[[], Pins], label: str, good: bool = True) -> Pins:
        """An end that `make` resolves, once it has all that its command was seen to lack.

        A bad end may fail for the very reason that setuptools has gone from it.
        """
        session, known = self.session, dict(_RUNNERS)
        if good:
            known |= _SEEDED if session.target.python.minor < 12 else {"pip": _SEEDED["pip"]}
        pins = make()
        while not session.options.dry_run and session.lab.probes[0].command:
            outcome = session.lab.trial(pins, label=label)
            said = f"{outcome.error}\n{outcome.output}\n" * (not outcome.passed)
            absent = [name for name in known if name not in (*pins, *self.tools)]
            if not (lacking := [name for name in absent if re.search(known[name], said)]):
                break
            self.tools += lacking
            pins = make()
        return pins

    def take_tools(self, other: "HuntSetup") -> None:
        """Those of another Python. What `venv` installs unasked depends on the Python."""
        old = self.session.target.python.minor < 12
        wanted = [name for name in other.tools if old or name != "setuptools"]
        self.tools += [name for name in wanted if name not in self.tools]

    def end(self, make: Callable[[], Pins], state: State | None = None) -> Pins:
        """What `make` resolves, with its builds and the tools."""
        pins = self._built(make, listed_in(state))
        for name in self.tools if pins else ():
            pins = pins if name in pins else self._with_tool(pins, name, state)
        return pins

    def _with_tool(self, pins: Pins, name: str, state: State | None) -> Pins:
        """A test runner is as of the end's date. Otherwise nothing says that it differed between
        the ends, so it doesn't."""
        dated = isinstance(state, datetime) and name in _RUNNERS
        first = {} if dated else self._tool_pins.get(name, {})
        day = state if isinstance(state, datetime) else self.session.catalog.last_upload(pins)
        exact = [f"{n}=={version}" for n, version in pins.items()]
        for cutoff in (None,) if first else (day, None):
            with contextlib.suppress(NoSolution):
                resolve = self.session.resolver.resolve_requirements
                added = resolve([name], pins, cutoff, {**first, **pins}, exact)
                self._tool_pins.setdefault(name, added)
                self._notes.append(f"The command needs {name}, which an end lacks. It was added.")
                return {**added, **pins}
        return pins

    def _built(self, make: Callable[[], Pins], listed: Sequence[ListedPin] = ()) -> Pins:
        """What `make` resolves, once all of it that has no wheel is built."""
        catalog = self.session.catalog
        if not catalog.builds_missing:
            return make()
        catalog.needed |= without_wheel(catalog, _versions(listed)).items()
        first = pins = make()
        before = set(catalog.unbuildable)
        while self.session.builder.build_missing(pins):
            failed = [pin for pin in catalog.unbuildable if pin not in before]
            try:
                pins = make()
            except BadInput:
                if not failed:
                    raise
                raise self._unbuildable(failed[0]) from None
            tries = Counter(name for name, _ in failed)
            if hopeless := [pin for pin in failed if tries[pin[0]] >= _MOST_FAILED_BUILDS]:
                raise self._unbuildable(hopeless[0])
            if failed and not listed and slid_back(catalog, first, pins):
                raise self._unbuildable(failed[0])
        for (name, version), newer in catalog.spared.items():
            if pins.get(name) == version:
                said = f"{name} {newer} has no wheel and is slow to build; {version} stood in."
                self._notes.append(f"{said} To build it, add --build {name}.")
        return pins

    def _unbuildable(self, pin: tuple[str, Version]) -> BadInput:
        python, why = self.session.target.minor_python, self.session.catalog.unbuildable[pin]
        return BadInput(
            f"An end needs {pin[0]} {pin[1]}, which doesn't build on Python {python}: {why}.",
            "Install what its build lacks, give a wheel with --find-links, or choose another "
            "Python with --python or --good-python.",
        )

    def find_unbuilt(self, good: bool = True, bad: bool = True) -> bool:
        """Fill in `unbuilt`. Returns whether an end can't be had without them: it has no solution,
        or goes back by years."""
        catalog, twin = self.session.catalog, self.ends_with(self.session.resolver.as_if_building())
        good_state, bad_state, blocked = self.good_state, self.bad_state, False

        def resolve(ends: Ends, is_good: bool) -> Pins:
            if not (is_good and good_state):
                return ends.bad(bad_state, good_state)
            dated = isinstance(good_state, datetime)
            return ends.good(good_state, {} if dated else resolve(ends, False), bad_state)

        for is_good, state in (False, bad and bad_state), (True, good and good_state):
            wanted = _versions(listed_in(state)) if state else {}
            if state and not isinstance(state, PackageList):
                with contextlib.suppress(KnowngoodError):  # The real resolution will say it.
                    wanted = dict(resolve(twin, is_good))
            found = without_wheel(catalog, wanted).items()
            missing = {n: v for n, v in found if n not in catalog.index.sources.build}
            self.unbuilt = {**self.unbuilt, **missing}
            if not missing:
                continue
            try:
                got = resolve(self.ends_with(self.session.resolver), is_good)
            except BadInput:
                blocked = True
                continue
            if not isinstance(state, PackageList):
                blocked |= bool(slid_back(catalog, wanted, got))
                if older := {n: v for n, v in got.items() if v < wanted.get(n, v)}:
                    said = f"For want of a wheel of {spell(missing)}, {spell(older)} stood in."
                    self._notes.append(said)
        return blocked


def agree_on_builds(good: HuntSetup, bad: HuntSetup) -> None:
    """Find all that the ends would have built, and ask once. `good` may be on another Python."""
    session = bad.session
    if session.catalog.builds_missing or session.options.dry_run or session.options.platform:
        return
    before = list(good._notes), list(bad._notes)
    blocked = good.find_unbuilt(bad=False) | bad.find_unbuilt(good=False)
    if not (names := sorted({*good.unbuilt, *bad.unbuilt})):
        return
    said = f"{', '.join(names)} {'have' if names[1:] else 'has'} no wheel at the ends' versions."
    risk = "A build runs the package's own code on this host, without a sandbox."
    if session.progress.confirm(f"{said} {risk} Build from source?"):
        for setup, notes in zip((good, bad), before, strict=True):
            setup.session.catalog.builds_missing, setup.unbuilt, setup._notes = True, {}, notes
    elif blocked:
        command = bad.command({"--build-missing": None})
        raise BadInput(said, f"{risk} To allow it, run:\n  {command}")


def listed_in(state: State | None) -> Sequence[ListedPin]:
    return state.pins if isinstance(state, PackageList) else ()


def _versions(listed: Sequence[ListedPin]) -> dict[str, Version]:
    return {pin.name: pin.version for pin in listed if pin.version and not pin.location}
