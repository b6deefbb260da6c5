"""Rank the packages that changed by what their wheels show. Clues only order the trials."""

import io
import re
import tokenize
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from packaging.version import Version

from knowngood.failures.needs import need_of
from knowngood.failures.reader import crash_of, installed_files
from knowngood.index.threads import each
from knowngood.inputs.repro_files import repro_files
from knowngood.model.log import module_of
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins
from knowngood.model.stack import Probe
from knowngood.resolve.catalog import Catalog
from knowngood.search.protocols import Clues
from knowngood.wheels.contents import Contents
from knowngood.wheels.wheel import Wheel, Wheels

_VANISHED, _NAMED, _IMPORTED_THERE, _FRAME, _USED = 10, 4, 2.5, 1.5, 1.5
_MAJOR_STEP, _MINOR_STEP, _SMALL_STEP = 2.0, 1.0, 0.3
_MOST_READ = 6 << 20
"""Of one wheel's changed sources, compressed."""

_Lacks = Callable[[Wheel], bool]


def contents_of(catalog: Catalog, pins: Pins) -> Contents:
    files = each(lambda name: catalog.wheel(name, pins[name], pins), pins)
    return Contents(map(Wheels(catalog.index).get, filter(None, files)))


def used_by(probe: Probe, env: Mapping[str, str], contents: Contents) -> list[str]:
    """The distributions that a probe's own code imports, or that its command names."""
    if probe.script:
        return [name for name in probe.needs if name in contents.wheels]
    files = repro_files(probe, env) or repro_files(probe) or {}
    sources = [text for name, text in files.items() if name.endswith(".py")]
    sources += [word.encode() for word in probe.command if "import " in word]
    named = contents.owners([*probe.command[:3], *probe.imports])
    named += [word for word in probe.command[:1] if word in contents.wheels]
    return list(dict.fromkeys([*named, *(n for s in sources for n in contents.imported_by(s))]))


class Comparison:
    """The wheels of a good and a bad environment, beside the bad one's failure."""

    def __init__(self, catalog: Catalog, good: Pins, bad: Pins, failure: Outcome) -> None:
        self._catalog, self._good, self._bad, self._failure = catalog, good, bad, failure
        self._before, self._after = contents_of(catalog, good), contents_of(catalog, bad)
        self._need = need_of(crash_of(failure))

    def clues(self, probe: Probe, env: Mapping[str, str]) -> Clues:
        good, bad, after = self._good, self._bad, self._after
        changed = [name for name in good if bad.get(name, good[name]) != good[name]]
        words = re.findall(r"[A-Za-z_][\w.]*", re.sub(r"\S*/\S*", "", self._failure.error))
        named, files = self._before.owners(words), installed_files(self._failure.output)
        in_frames, used = after.owners(map(module_of, files)), used_by(probe, env, after)
        there = [name for path in files[:2] for name in after.imported_by(after.text(path))]
        distances = self._distances([*in_frames, *used])
        scores = {name: _step(good[name], bad[name]) for name in changed}
        for name in changed:
            nearness = 3 / (2 + distances[name]) if name in distances else -3
            scores[name] += _NAMED * (name in named or name in words)
            scores[name] += _IMPORTED_THERE * (name in there) + _FRAME * (name in in_frames)
            scores[name] += _USED * (name in used) + nearness
        likeliest = sorted(changed, key=lambda name: -scores[name])[:12]
        found = zip(likeliest, each(self._first_without, likeliest), strict=True)
        first_bad = {name: version for name, version in found if version}
        scores |= {name: scores[name] + _VANISHED for name in first_bad}
        return Clues(scores | {name: _VANISHED for name in named if name not in bad}, first_bad)

    def _distances(self, starts: Iterable[str]) -> dict[str, int]:
        """How many requirements lie between the code that ran and each package."""
        distances = dict.fromkeys(starts, 0)
        waiting = list(distances)
        for name in waiting:
            for needed in self._catalog.requirements(name, self._bad[name]):
                if needed.name in self._bad and needed.name not in distances:
                    distances[needed.name] = distances[name] + 1
                    waiting.append(needed.name)
        return distances

    def _first_without(self, name: str) -> Version | None:
        """If its bad release lost what the error misses: the first release that did."""
        before, after = self._before.wheels.get(name), self._after.wheels.get(name)
        if not (before and after):
            return None
        tests = (test for test in self._tests(before, after) if test(after) and not test(before))
        if (lacks := next(tests, None)) is None:
            return None
        low, high, wheels = self._good[name], self._bad[name], Wheels(self._catalog.index)
        between = [
            wheels.get(r.wheel)
            for r in self._catalog.releases(name)
            if low < r.version < high and r.wheel and not r.version.is_prerelease
        ]
        position = bisect_left(between, True, key=lacks)
        return between[position].version if position < len(between) else high

    def _tests(self, before: Wheel, after: Wheel) -> Iterator[_Lacks]:
        """Ways for a wheel to lack what is missing: a module, a dependency, or a word in a file."""
        need, requirements = self._need, self._catalog.requirements
        if need and need.kind in ("module", "name"):
            module, owner = need.dotted, self._before.owner(need.dotted)
            if owner == before.name:
                yield lambda wheel: module not in map(module_of, wheel.paths)
            elif owner and owner not in self._bad:
                yield lambda w: all(r.name != owner for r in requirements(w.name, w.version))
        if need and need.kind in ("name", "global", "attribute", "keyword"):
            paths = _edited_files_using(need.source_name, before, after)
            for path in [p for p in paths if module_of(p) == need.module] or paths[:2]:
                yield _without(need.source_name, path)


def _edited_files_using(word: str, before: Wheel, after: Wheel) -> list[str]:
    """Those that used it most come first."""
    edited = [
        path
        for path in before.paths
        if path.endswith(".py")
        and (path not in after.paths or after.entry(path).crc != before.entry(path).crc)
    ]
    if sum(before.entry(path).packed for path in edited) > _MOST_READ:
        return []
    texts = before.read_many(edited).items()
    counts = Counter({path: uses(word, text.decode(errors="replace")) for path, text in texts})
    return [path for path, count in counts.most_common() if count]


def _without(word: str, path: str) -> _Lacks:
    return lambda wheel: not uses(word, wheel.text(path) or "")


def uses(word: str, source: str) -> int:
    """How often it stands in code. A changelog in a docstring names what was removed, too."""
    if word not in source:
        return 0
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    try:
        return sum(token.string in (word, f'"{word}"', f"'{word}'") for token in tokens)
    except (SyntaxError, ValueError, tokenize.TokenError):
        return 1


def _step(one: Version, other: Version) -> float:
    if one.major > 1990 or (one.major, one.minor) == (other.major, other.minor):
        return _SMALL_STEP  # A calendar version says nothing about breaks.
    return _MAJOR_STEP if one.major != other.major else _MINOR_STEP
