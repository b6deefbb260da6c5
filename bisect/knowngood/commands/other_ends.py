"""Where an end isn't as claimed: look for one that would do, and give the command that uses it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from pathlib import Path

from packaging.version import Version

from knowngood.commands.ends import HuntSetup
from knowngood.commands.pythons import Pythons
from knowngood.host.git import GitError, git
from knowngood.inputs.states import read_state
from knowngood.model.errors import BadInput, ToolError
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import PackageList, Pins, freeze
from knowngood.resolve.states import State

_MOST_TRIED = 6
_DAYS_BACK = (30, 180, 730)
_PINNED_FILES = ("uv.lock", "poetry.lock", "Pipfile.lock", "pylock.toml", "requirements.txt")
_OLDEST_PYTHON, _NEWEST_PYTHON = 7, 20


@dataclass(frozen=True, slots=True)
class _End:
    what: str
    setup: HuntSetup
    pins: Pins
    flags: Mapping[str, str]


def other_good_end(
    pythons: Pythons, given: tuple[str, str], requirements: Path | None
) -> list[str]:
    """The last screen's lines. `given` holds the words of `--good` and `--bad`."""
    setup, (good, bad) = pythons.good, pythons.ends
    if pythons.judge(pythons.name(pythons.bad), bad, once=True).passed:
        flags = {"--good": given[1], "--bad": given[0]}
        if setup is not pythons.bad:
            names = str(pythons.name(pythons.bad)), str(pythons.name(setup))
            flags |= {"--good-python": names[0], "--python": names[1]}
        return ["With the ends swapped, they are as claimed:", f"  {setup.command(flags)}"]
    day = setup.ends.day(good, setup.good_state or setup.bad_state)
    ways = [_in_git(pythons, given[0], requirements, day), _further_back(pythons, day)]
    older = _on_older_pythons(pythons, day)
    # A Python that is younger than the good end is the likeliest reason.
    ways = [older, *ways] if _python_of(day) < setup.session.target.python.minor else [*ways, older]
    tried = []
    for end in _new(chain(*ways), setup, good):
        outcome = end.setup.session.lab.trial(end.pins, label=end.what)
        if outcome.passed or pythons.excuse_failures(end.setup, end.pins):
            return [
                f"It passes with {end.what}. To hunt from there:",
                f"  {setup.command(end.flags)}",
            ]
        tried.append(end.what)
    return [f"It doesn't pass with {' or '.join(tried)} either."] if tried else []


def other_bad_end(pythons: Pythons) -> tuple[bool, list[str]]:
    """Whether one was found, and the last screen's lines."""
    setup, tried = pythons.bad, []
    for end in _new(chain(_on_newer_pythons(pythons), _today(setup)), setup, pythons.ends[1]):
        outcome: Outcome = end.setup.session.lab.trial(end.pins, label=end.what)
        if outcome.verdict is Verdict.FAIL:
            said = f"It fails with {end.what} ({outcome.error[:200]}). To hunt that:"
            return True, [said, f"  {setup.command(end.flags)}"]
        tried.append(end.what)
    return False, [f"It doesn't fail with {' or '.join(tried)} either."] if tried else []


def _new(ends: Iterator[_End], setup: HuntSetup, known: Pins) -> Iterator[_End]:
    """The first few that differ from each other, and from `known`."""
    seen = {(id(setup), freeze(known))}

    def is_new(end: _End) -> bool:
        before = len(seen)
        seen.add((id(end.setup), freeze(end.pins)))
        return len(seen) > before

    return islice(filter(is_new, ends), _MOST_TRIED)


def _python_of(day: datetime) -> int:
    """The minor number of the newest Python on that day. One comes out each October."""
    return day.year - 2011 - (day.month <= 10)


def _in_git(
    pythons: Pythons, given: str, requirements: Path | None, day: datetime
) -> Iterator[_End]:
    """The newest commits that pinned the requirements, and the last ones before the good end."""
    setup = pythons.good
    named = [given.partition(":")[2], str(requirements or "")]
    files = [
        name for name in dict.fromkeys([*named, *_PINNED_FILES]) if name and Path(name).is_file()
    ]
    found = 0
    for name in files:
        for revision in dict.fromkeys(
            [*_revisions(name, "-2"), *_revisions(name, "-1", f"--before={day.isoformat()}")]
        ):
            with contextlib.suppress(BadInput):  # It pins nothing, or can't be installed.
                text = f"{revision}:{name}"
                state = read_state(text, setup.session.target.markers)
                if not isinstance(state, PackageList) or found == 2:
                    continue
                pins = setup.good(pythons.ends[1], state)
                if pins not in pythons.ends:
                    found += 1
                    yield _End(f"the pins in {text}", setup, pins, {"--good": text})


def _revisions(name: str, *choice: str) -> list[str]:
    with contextlib.suppress(GitError, ToolError):
        return git(Path(), "log", *choice, "--format=%h", "--", name).split()
    return []


def _further_back(pythons: Pythons, day: datetime) -> Iterator[_End]:
    setup = pythons.good
    for days in _DAYS_BACK if setup.session.catalog.asked else ():
        text = f"{day - timedelta(days):%Y-%m-%d}"
        state = read_state(text, setup.session.target.markers)
        if (pins := _good_end(setup, pythons.ends[1], state)) is not None:
            yield _End(f"the requirements of {text}", setup, pins, {"--good": text})


def _on_older_pythons(pythons: Pythons, day: datetime) -> Iterator[_End]:
    current = pythons.good.session.target.python.minor
    of_day = pythons.installed(range(min(_python_of(day), current - 1), _OLDEST_PYTHON - 1, -1))
    previous = pythons.installed(range(current - 1, _OLDEST_PYTHON - 1, -1))
    for python in dict.fromkeys([*islice(of_day, 1), *islice(previous, 1)]):
        setup = _opened(pythons, python)
        if setup and (pins := _good_end(setup, pythons.ends[1])) is not None:
            flags = {"--good-python": str(python), "--python": _spelled(pythons.bad)}
            yield _End(f"the good end on Python {python}", setup, pins, flags)


def _on_newer_pythons(pythons: Pythons) -> Iterator[_End]:
    """The newest of the bad end's day. A date gives newer releases on a newer Python too."""
    main = pythons.bad
    day = main.ends.day(pythons.ends[1], main.bad_state)
    newest = min(_python_of(day), _NEWEST_PYTHON)
    for python in islice(pythons.installed(range(newest, main.session.target.python.minor, -1)), 1):
        with contextlib.suppress(BadInput):
            if (setup := _opened(pythons, python)) and not setup.is_blocked(good=False):
                flags = {"--python": str(python), "--good-python": _spelled(pythons.good)}
                yield _End(f"the bad end on Python {python}", setup, setup.bad(), flags)


def _today(setup: HuntSetup) -> Iterator[_End]:
    text = f"{datetime.now(UTC):%Y-%m-%d}"
    with contextlib.suppress(BadInput):
        if isinstance(setup.bad_state, datetime):
            state = read_state(text, setup.session.target.markers)
            if not setup.at(bad=state).is_blocked(good=False):
                yield _End("today's requirements", setup, setup.bad(state), {"--bad": text})


def _good_end(setup: HuntSetup, bad: Pins, state: State | None = None) -> Pins | None:
    """None where the hunt would refuse it."""
    with contextlib.suppress(BadInput):
        if not setup.at(good=state).is_blocked(bad=False):
            return setup.good(bad, state)
    return None


def _opened(pythons: Pythons, python: Version) -> HuntSetup | None:
    """None where the inputs don't fit that Python, or trials run on a cluster."""
    with contextlib.suppress(BadInput):
        return None if pythons.bad.session.options.ray else pythons.on(python)
    return None


def _spelled(setup: HuntSetup) -> str:
    return setup.session.options.python or setup.session.target.minor_python
