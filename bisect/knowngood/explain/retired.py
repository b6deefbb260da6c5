"""A package says in its own words that something was removed, or now works another way."""

import re

from packaging.version import Version

from knowngood.explain.caller import Caller
from knowngood.explain.dating import without_spaces
from knowngood.explain.demands import known_name
from knowngood.explain.findings import finding, pip_install, quoting
from knowngood.explain.lookup import found_in
from knowngood.explain.packages import Packages
from knowngood.model.log import Crash
from knowngood.model.pins import Release
from knowngood.model.result import Finding

_RETIRED = re.compile(
    r"(?i)\b(?:was|were|is|are|been)(?: now)? (?:removed|renamed|replaced)\b|been moved\b"
    r"|no longer (?:supported|accepted|allowed)|changed the default"
)
_SINCE = re.compile(
    r"\b(?:[Ii]n|[Ss]ince|[Aa]s of|[Ff]rom|[Ss]tarting with) (?:the )?(?P<name>[A-Za-z][\w-]+?)??"
    r" ?(?:>= ?|version |[vV])?(?<![A-UW-Za-uw-z\d])(?P<version>\d+(?:\.\d+)+|(?<=[vV])\d+)\b"
    r"(?!\.\d| ?(?:m?s|sec|second|minute|hour|day)s?\b)"
)
_NOT_THAT = re.compile(r"(?i)(?:deprecated|added|introduced|will be \w+) $")


def explain_retired(packages: Packages, crash: Crash) -> Finding | None:
    text = re.sub(r"""[`'"]""", "", f"{crash.message} {crash.more}")
    sentence = next((s for s in re.split(r"(?<=[.!]) ", text) if _RETIRED.search(s)), None)
    if sentence is None or crash.kind.endswith(("OSError", "FileNotFoundError", "Warning")):
        return None
    raiser = Caller.at(packages, crash.frames[-1] if crash.frames else None)
    if raiser.frame and not raiser.member:
        return None
    change = _as_told(raiser, sentence) or _by_its_line(raiser, crash.message)
    if change is None:
        return None
    good, bad = change
    outside = (f for f in reversed(crash.frames) if not f.standard)
    user = Caller.at(
        packages, next((f for f in outside if packages.package_of(f) != bad.name), None)
    )
    requirement = f"{bad.name}<{bad.version}"
    other = f"try a later {user.name}" if user.name else "change the code as the error says"
    found = finding(
        (bad.name, user.name),
        f"{user} relies on something that {bad.name} {bad.version} removed or changed, as the "
        "error says.",
        requirement,
        fix=f"{pip_install(requirement)}. Or {other}.",
        confirm=packages.confirm(crash, good, bad),
    )
    return quoting(found, crash, user.frame)


def _as_told(raiser: Caller, sentence: str) -> tuple[Release, Release] | None:
    """The releases on either side of the version that the sentence gives."""
    packages = raiser.packages
    for told in _SINCE.finditer(sentence):
        name = known_name(raiser, told["name"]) if told["name"] else raiser.name
        if name is None or _NOT_THAT.search(sentence[: told.start()]):
            continue
        since, releases = Version(told["version"]), packages.releases(name)
        before = [r for r in releases if r.version < since]
        installed = packages.installed(name).versions
        earlier = installed and max(installed) < since  # Then holding it back changes nothing.
        if before and len(before) < len(releases) and not earlier:
            return before[-1], releases[len(before)]
    return None


def _by_its_line(raiser: Caller, message: str) -> tuple[Release, Release] | None:
    """The releases on either side of the first that has the message."""
    if not (raiser.name and raiser.wheel and without_spaces(raiser.line).startswith("raise")):
        return None
    packages = raiser.packages
    phrases = re.findall(r"(?=(?<!\S)(\S+ \S+ \S+))", message)
    phrases = [phrase for phrase in phrases if _RETIRED.search(phrase)][:3]
    if not (phrases := found_in(raiser.wheel, phrases)):
        return None
    releases = [r for r in packages.releases(raiser.name) if r.version <= raiser.wheel.version]
    having = packages.where(releases, lambda wheel: found_in(wheel, phrases) == phrases, 3)
    before = [r for r in releases if r not in having]
    return (before[-1], releases[releases.index(before[-1]) + 1]) if before else None
