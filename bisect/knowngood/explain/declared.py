"""Any other error, where the package that raised it has a dependency outside what it declares.

A broken requirement alone proves nothing: many environments live with one. So the error must
name the dependency's version, or arise between the two: while a module is imported, or as a
TypeError or AttributeError.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.explain.caller import Caller
from knowngood.explain.findings import finding, quoting
from knowngood.explain.packages import Installed, Packages
from knowngood.explain.ranges import sample
from knowngood.index.threads import each
from knowngood.model.log import Crash, Frame, top_module
from knowngood.model.pins import Release
from knowngood.model.result import Finding

_NUMBER = r"(?<![\w.])v?(\d{1,6}\.\d{1,6}(?:\.\d{1,6}){0,2})"
_FOUND = re.compile(
    r"(?i)\b(?:found|installed|have|got|running|detected|using|is)\b"
    rf"(?:(?!requir|need|expect|least)[^\d<>]){{0,60}}{_NUMBER}"
    rf"|{_NUMBER}['\")]? (?:is |was |currently )*(?:installed|found|detected)"
)
_ABOUT_VERSIONS = re.compile(r"(?i)version|requir|needs|compatib|upgrade")
_MOST_RELEASES = 40


def explain_conflict(packages: Packages, crash: Crash) -> Finding | None:
    frames = [frame for frame in reversed(crash.frames) if packages.member(frame)]
    deepest: dict[str, Frame] = {}
    for frame in frames:
        deepest.setdefault(top_module(packages.member(frame) or ""), frame)
    importing = any(frame.function == "<module>" for frame in frames)
    between = importing or crash.kind in ("TypeError", "AttributeError")
    names_version = _ABOUT_VERSIONS.search(crash.message) and re.search(_NUMBER, crash.message)
    if not names_version and not between:
        return None
    callers = [Caller.at(packages, frame) for frame in list(deepest.values())[:3]]
    for caller in callers:
        for narrowed, found, wanted in (
            _named_conflicts(caller, crash.message) if names_version else ()
        ):
            return _finding(crash, narrowed, found, wanted)
    for caller in callers if between else ():
        for other in callers:
            declared = caller.declares(other.name) if other.name else []
            if other.package and declared and not caller.allows(other.package.name, other.versions):
                return _finding(crash, caller, other.package, declared[-1])
    return None


def _finding(crash: Crash, caller: Caller, dependency: Installed, wanted: SpecifierSet) -> Finding:
    requirement = dependency.name + ",".join(sorted(map(str, wanted), reverse=True))
    cause = f"{caller} requires {requirement}, but {dependency} is installed."
    return quoting(finding((dependency.name, caller.name), cause, requirement), crash, caller.frame)


def _named_conflicts(
    caller: Caller, message: str
) -> Iterator[tuple[Caller, Installed, SpecifierSet]]:
    """Each dependency that a message names at a version which the caller rules out. The other
    numbers in the message tell which of the caller's releases wrote it."""
    packages, text = caller.packages, re.sub(r"[-_.]", "-", message.lower())
    numbers = {Version(number) for number in re.findall(_NUMBER, message)}
    said = [Version(before or after) for before, after in _FOUND.findall(message)]
    releases = sample(caller.releases, _MOST_RELEASES)
    for name in caller.requires:
        if name == caller.name or not re.search(rf"(?<![\w-]){re.escape(name)}(?!-?\w)", text):
            continue
        stated = packages.stated.get(name, ())
        found = Installed(name, stated=tuple(said[-1:]) or stated)
        asked = each(partial(_asked, packages, name), releases)
        quoted = {
            release: (_quoted(wanted, numbers - set(found.versions)), wanted)
            for release, wanted in zip(releases, asked, strict=True)
            if found.versions and not any(wanted.contains(v, True) for v in found.versions)
        }
        best = max((score for score, _ in quoted.values()), default=None)
        if best or (quoted and len(quoted) == len(releases)):
            writers = tuple(release for release, (score, _) in quoted.items() if score == best)
            package = Installed(writers[0].name, writers)
            yield replace(caller, package=package), found, quoted[writers[-1]][1]


def _asked(packages: Packages, name: str, release: Release) -> SpecifierSet:
    """Under an extra too: a package that checks a version is using that dependency."""
    own = (r for r in packages.requirements(release) if r.name == name)
    return packages.declared(release, name) or next((r.specifier for r in own), SpecifierSet())


def _quoted(wanted: SpecifierSet, numbers: set[Version]) -> int:
    """How many of its bounds the message quotes."""
    bounds = (re.match(_NUMBER, specifier.version) for specifier in wanted)
    return sum(Version(bound[1]) in numbers for bound in bounds if bound)
