"""Which distribution should have met a need. An error names a class, but not where it lives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from packaging.utils import canonicalize_name

from knowngood.explain.caller import Caller
from knowngood.explain.lookup import Answer, definitions, file_of, follow, foreign_bases, meets
from knowngood.explain.ranges import newest_on
from knowngood.explain.words import is_distinctive
from knowngood.failures.needs import Need
from knowngood.index.threads import each
from knowngood.model.log import Crash, Frame, member_of, module_of, top_module
from knowngood.wheels.outline import is_standard
from knowngood.wheels.wheel import Wheel

_MOST_IMPORTS = 10
_MOST_SCANNED = 6
_MOST_HOMES = 2
_HOPS = 2
"""How many other distributions a class's bases are followed into."""


@dataclass(frozen=True, slots=True)
class Suspect:
    name: str
    places: tuple[str, ...] = ()
    """The dotted paths at which its releases may keep the class or function."""
    sure: bool = False
    """The error is about this package, and not about one that only has a similar name."""
    guessed: bool = False
    """Nothing in the log points to it: it is well known, and has a class of that name."""


def suspects(crash: Crash, need: Need, caller: Caller) -> Iterator[Suspect]:
    """The likeliest first. Later ones cost more to find."""
    members = filter(None, map(caller.packages.member, reversed(crash.frames)))
    in_frames = list(dict.fromkeys(map(top_module, members)))
    seen = set()
    for suspect in (_of_module if need.module else _of_definition)(need, caller, in_frames):
        if (suspect.name, suspect.places[:1]) not in seen:
            seen.add((suspect.name, suspect.places[:1]))
            yield suspect


def guesses(need: Need, caller: Caller) -> list[Suspect]:
    """The well-known packages that define the class or function. None where its name and the
    missing one are both so plain that anyone's code may have them."""
    packages, target = caller.packages, need.holder or need.function
    plain = not any(map(is_distinctive, (need.holder, need.function, need.name)))
    if need.module or target.startswith("__") or (plain and (caller.frame or not need.holder)):
        return []
    found: dict[str, Suspect] = {}
    for name in packages.defining(target, rare=is_distinctive(target))[:_MOST_SCANNED]:
        newest = packages.wheel(packages.releases(name)[-1])
        for module in definitions(newest, target)[:2]:
            if meets(newest, need, (f"{module}.{target}",)) is Answer.UNKNOWN:
                continue  # Its class has no such method.
            # A call's error names the class that has the method, and never a subclass.
            for suspect in islice(
                _at(need, caller, f"{module}.{target}"), 1 if need.function else 3
            ):
                found.setdefault(suspect.places[0], replace(suspect, guessed=True))
    return list(found.values())


def class_homes(crash: Crash, need: Need, caller: Caller) -> Iterator[tuple[str, str]]:
    """Each distribution and file that may define the class that an error names."""
    for suspect in islice(suspects(crash, need, caller), _MOST_HOMES):
        for wheel in _likely_wheels(caller, suspect.name)[:1]:
            home = follow(wheel, suspect.places[0])
            if home and (path := file_of(wheel, home[0]["module"], ".py")):
                yield suspect.name, path


def _of_module(need: Need, caller: Caller, in_frames: list[str]) -> Iterator[Suspect]:
    packages, top = caller.packages, top_module(need.module)
    installed = member_of(need.path) is not None
    checkout = packages.member(Frame(need.path.partition(")")[0], 0)) is not None
    if need.path and not installed and not checkout:
        return  # A file of the user's, which may hide a package of the same name.
    if need.kind == "module" and need.name == top and not _is_published(top, caller):
        return  # It may be the user's own, and a stranger's package must not be offered.
    imports = map(top_module, caller.outline["imports"]) if caller.outline else [top]
    near = (*imports, *in_frames, *caller.requires, *packages.hints.modules)
    if need.kind == "global" and top not in near:
        return  # A module object may have any name, as those that cffi makes do.
    if name := packages.distribution(need.module, caller.requires):
        shown = installed or name in packages.stated or top in in_frames
        yield Suspect(name, sure=shown or caller.package is not None)


def _is_published(top: str, caller: Caller) -> bool:
    """Whether a missing top-level module is known to be a distribution's. A loader, such as a
    web server or an unpickler, imports whatever the user's settings or data name."""
    hints = caller.packages.hints
    if top in hints.modules or canonicalize_name(top) in hints.popular:
        return True
    if caller.package is None:
        return False
    named = re.findall(r"""(?:import |from |["'])(\w+)""", caller.line)
    named += map(top_module, caller.outline["imports"] if caller.outline else [])
    return top in named or canonicalize_name(top) in caller.requires


def _of_definition(need: Need, caller: Caller, in_frames: list[str]) -> Iterator[Suspect]:
    """By how the failing line and its file name the class or function, and then by searching."""
    packages, outline, target = caller.packages, caller.outline, need.holder or need.function

    def distribution(module: str) -> str | None:
        return packages.distribution(module, caller.requires)

    imports = [path for path in (outline["imports"] if outline else ()) if not is_standard(path)]
    for dotted in re.findall(rf"(?<![\w.)\]])((?:[a-z]\w*\.)+){target}\b", caller.line)[:1]:
        first, _, rest = dotted.partition(".")
        if root := outline["names"].get(first) if outline else first != "self" and first:
            yield from _at(need, caller, f"{root}.{rest}{target}", sure=outline is not None)
    paths = [path for path in imports if path.endswith(f".{target}")]
    if caller.member and outline and target in outline["classes"]:
        paths.append(f"{module_of(caller.member)}.{target}")
    for path in paths:
        yield from _at(need, caller, path, sure=True)
    tops = list(dict.fromkeys(map(top_module, imports)))[:_MOST_IMPORTS]
    each(distribution, tops)  # Look them up side by side.
    for top in tops:
        yield from _at(need, caller, f"{top}.{target}")
    logging = (top_module(record.module) for record in packages.log.records)
    known = (name for name in packages.hints.versions if outline and name in packages.stated)
    near = [*map(distribution, dict.fromkeys([*in_frames[:3], *tops, *logging, *known]))]
    if not packages.log.listed and (caller.member or not caller.frame):
        # Too few for a package list, so the reporter chose them.
        near += [name for name in packages.stated if packages.releases(name)]
    for name in list(dict.fromkeys(filter(None, near)))[:_MOST_SCANNED]:
        for wheel in _likely_wheels(caller, name):
            if not (modules := definitions(wheel, target)):
                break
            for module in modules[:3]:
                yield from _at(need, caller, f"{module}.{target}")


def _at(
    need: Need, caller: Caller, path: str, *, sure: bool = False, hops: int = _HOPS
) -> Iterator[Suspect]:
    """The distribution that defines a dotted path, and those that define its base classes."""
    module, _, last = path.rpartition(".")
    if (name := caller.packages.distribution(module, caller.requires)) is None:
        return
    found = {w: home for w in _likely_wheels(caller, name) if (home := follow(w, path))}
    if not found:
        return
    # A package agrees with itself, so its own class can only lack what it inherits.
    # An abstract method is its base's to ask for, and the base may be the caller's.
    # Arguments that it only passes on may come from a file that another release wrote.
    foreign = name != caller.name or (need.kind == "keyword" and "**" in caller.line)
    if hops < _HOPS if need.kind == "abstract" else foreign:
        homes = (f"{outline['module']}.{defined}" for outline, defined in found.values())
        yield Suspect(
            name, tuple(dict.fromkeys((path, *homes, f"{top_module(path)}.{last}"))), sure
        )
    for base in foreign_bases(next(iter(found)), path)[:3] if hops else ():
        yield from _at(need, caller, base, sure=sure, hops=hops - 1)


def _likely_wheels(caller: Caller, name: str) -> list[Wheel]:
    """Releases in which to look for a class: the one installed, or else the likeliest."""
    packages, releases = caller.packages, caller.packages.releases(name)
    then = filter(None, [newest_on(caller.release_date, releases)])
    recent = [*releases[-1:], *releases[len(releases) * 3 // 4 :][:1]]
    chosen = [*packages.installed(name).releases[-1:], *then, *recent]
    return list(dict.fromkeys(map(packages.wheel, chosen[: 1 if name == caller.name else 2])))
