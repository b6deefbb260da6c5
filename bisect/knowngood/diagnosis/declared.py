"""Any other error, where the package that raised it has a dependency outside what it declares."""

import re
import shlex
from collections.abc import Iterator

from packaging.version import Version

from knowngood.diagnosis.caller import Caller
from knowngood.diagnosis.shelf import Installed, Shelf
from knowngood.model.log import Crash, Frame, top_module
from knowngood.model.result import Finding

_NUMBER = re.compile(r"(?<![\w.])(?<![<>!~]=)(?<![<>])v?(\d{1,6}\.\d{1,6}(?:\.\d{1,6})?)")
_ABOUT_VERSIONS = re.compile(r"(?i)version|requir|needs|compatib|upgrade")


def explain_conflict(shelf: Shelf, crash: Crash) -> Finding | None:
    """A broken requirement alone proves nothing: many environments live with one. So the error
    must name the dependency's version, or arise between the two while a module is imported."""
    frames = [frame for frame in reversed(crash.frames) if shelf.member(frame)]
    deepest: dict[str, Frame] = {}
    for frame in frames:
        deepest.setdefault(top_module(shelf.member(frame) or ""), frame)
    importing = any(frame.function == "<module>" for frame in frames)
    spoken = _ABOUT_VERSIONS.search(crash.message) and _NUMBER.search(crash.message)
    if not spoken and not importing:
        return None
    callers = [Caller.at(shelf, frame) for frame in list(deepest.values())[:3]]
    for caller in callers:
        others = [other.package for other in callers if other.package and other is not caller]
        for found in [*(_spoken(caller, crash.message) if spoken else ()), *(others * importing)]:
            declared = caller.declares(found.name)
            allowed = (s.contains(v, prereleases=True) for s in declared for v in found.versions)
            if caller.name and caller.frame and declared and found.versions and not any(allowed):
                requirement = f"{found.name}{declared[-1]}"
                return Finding(
                    packages=(found.name, caller.name),
                    owner=None,
                    confidence="likely",
                    cause=f"{caller} requires {requirement}, but {found} is installed.",
                    fix=f"pip install {shlex.quote(requirement)}",
                    requirements=(requirement,),
                    lines=(*caller.frame.shown, crash.error),
                    confirm="python -m pip check",
                )
    return None


def _spoken(caller: Caller, message: str) -> Iterator[Installed]:
    """The dependencies that a message names, at each released version that it names."""
    text = re.sub(r"[-_.]", "-", message.lower())
    for name in caller.requires:
        if re.search(rf"(?<![\w-]){re.escape(name)}(?!-?\w)", text):
            if stated := caller.shelf.log.setting.versions.get(name):
                yield Installed(name, stated=stated)
                continue
            released = {release.version for release in caller.shelf.releases(name)}
            for number in reversed(_NUMBER.findall(message)):
                if (version := Version(number)) in released:
                    yield Installed(name, stated=(version,))
