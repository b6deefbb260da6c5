"""A distinctive word of the error, such as a flag or a method's name, searched for in whole
releases. It needs no knowledge of where the word is defined, and so it comes after the rest."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from knowngood.explain.findings import finding, quoting
from knowngood.explain.lookup import found_in
from knowngood.explain.packages import Installed, Packages
from knowngood.explain.ranges import VersionRange, choose_range, in_words
from knowngood.model.log import USAGE_ERROR, Crash
from knowngood.model.pins import Release
from knowngood.model.result import Finding
from knowngood.wheels.wheel import Wheel

_NEAR = timedelta(days=550)
"""A word that came or went further from the installed release is taken for a coincidence."""
_RECENT = timedelta(days=3 * 365)
"""How far back to look where the installed release is unknown."""
_UNKNOWN = re.compile(r"(?i)unknown|unrecogni|not recogni|does not exist|invalid (?:choice|tool)")
_REFUSED = re.compile(
    r"(?i)unsupported|not (?:yet |currently )?supported|must be|invalid|not a valid"
)
_OF_A_VALUE = re.compile(r"(?:Value|Key|NotImplemented|Assertion|Validation)Error$")
_VALUE = re.compile(
    r"""[`'"]([A-Za-z][\w-]{3,60})[`'"]|: ([A-Za-z][\w-]{3,60})(?=[.,]? |\.?$)"""
    r"|(?<![\w/.-])([A-Z][a-z\d]+[A-Z]\w+)(?![\w/-])"
)
_FLAG = re.compile(r"(?<!\S)--[a-z][\w-]+")
_QUOTED = r"""^(?!\s*(?:>>>|\.\.\.|#)).*?["']{}["']|^class {}\b"""
_OPTION = r"""(?:^\s*|add_argument\(.*|option\(.*)["']{}["']"""
USED = r"\b{}\b"
_MOST_WORDS = 12
_MOST_WRITERS = 5


def explain_unknown_value(packages: Packages, crash: Crash) -> Finding | None:
    """A package refuses a value or a flag that its source doesn't hold, and another release's
    does."""
    message, usage = crash.message, crash.kind == USAGE_ERROR
    unknown = _UNKNOWN.search(message)
    if not (usage or _OF_A_VALUE.search(crash.kind)) or not (unknown or _REFUSED.search(message)):
        return None
    of_flags = "unrecognized arguments" in message
    flags = [flag.replace("_", "-") for flag in _FLAG.findall(message)]
    values = [next(filter(None, groups)) for groups in _VALUE.findall(message)]
    words = list(dict.fromkeys(flags if of_flags else values))[:_MOST_WORDS]
    form = _OPTION if of_flags else _QUOTED
    for name in _writers(packages, crash) if words else ():
        if installed := packages.likely(name):
            known = found_in(packages.wheel(installed[0]), words, form if of_flags else USED)
            strange = [word for word in words if word not in known]
        else:  # Then only the error says that it is strange, and it names that one first.
            strange = words[:1] if unknown else []
        strange = [word for word in strange if unknown or is_distinctive(word)]
        if found := other_release(packages, crash, name, strange, form, earlier_too=of_flags):
            return quoting(found, crash, *crash.frames[-1:])
    return None


def is_distinctive(word: str, length: int = 6) -> bool:
    """Whether it is made of several parts, so that two projects seldom choose it by chance."""
    return len(word) >= length and bool(re.search(r"[a-z][A-Z\d]|[A-Z]{2}[a-z]|[^_][_-][^_]", word))


def _writers(packages: Packages, crash: Crash) -> Iterator[str]:
    """The packages that may have written the message: by its frames, or else by its text."""
    if crash.frames:
        # A validator's frames are the last, and the package that set its rules comes before.
        yield from packages.in_frames(crash)[:2] if packages.member(crash.frames[-1]) else ()
        return
    program = crash.message.partition(":")[0]
    phrases = re.findall(r"(?=\b([A-Za-z]+ [a-z]+ [a-z]+)\b)", crash.message)[:_MOST_WORDS]
    for name in list(dict.fromkeys((*packages.named(), *packages.popular())))[:_MOST_WRITERS]:
        for release in (packages.likely(name) or packages.releases(name))[-1:]:
            wheel = packages.wheel(release)
            if crash.kind == USAGE_ERROR:
                wrote = program in wheel.tops or any(p.endswith(f"/{program}") for p in wheel.paths)
            else:
                wrote = 2 * len(found_in(wheel, phrases, USED)) > len(phrases)
            if wrote:
                yield name
                return


def other_release(
    packages: Packages,
    crash: Crash,
    name: str,
    words: Sequence[str],
    form: str,
    *,
    earlier_too: bool = False,
) -> Finding | None:
    """The nearest release that has all these words, where the installed one doesn't."""
    if not words:
        return None
    installed, releases = packages.likely(name), packages.releases(name)
    span = around(packages, name, installed)
    if installed and not earlier_too:
        span = [release for release in span if release.version >= installed[0].version]
    span = sorted({*span, *installed}, key=lambda release: release.version)

    def has_all(wheel: Wheel) -> bool:
        return len(found_in(wheel, words, form)) == len(words)

    having = packages.where(span, has_all, 3, installed[:1])
    failing = [r for r in installed or span if r not in having]
    # An open range installs the newest release, which may have lost the words again.
    later = [r for r in releases if r.version >= span[-1].version and span[-1] in having]
    beyond = packages.where(later, has_all, 2)[1:]
    before = [r for r in releases if r.version < span[0].version and span[0] in having]
    chosen = choose_range(packages.index, releases, [*before, *having, *beyond], failing)
    if chosen is None or not (chosen.upgrade or earlier_too):
        return None
    lacking = f"the installed {Installed(name, tuple(failing))}" if installed else "earlier ones"
    if not (installed or chosen.upgrade):
        lacking = "the others"
    return finding(
        (name,),
        f"{name} {in_words(releases, [*having, *beyond])} has {', '.join(words[:3])} in its "
        f"source, but not {lacking}.",
        chosen.requirement,
        fix=_advice(chosen, words[0]),
        confirm=packages.confirm(crash, chosen.nearest, chosen.failing),
    )


def _advice(chosen: VersionRange, word: str) -> str:
    return chosen.advice if chosen.upgrade else f"{chosen.advice} Or do without {word}."


def around(packages: Packages, name: str, installed: Sequence[Release]) -> list[Release]:
    """The releases from about the time of the installed one, or else the recent ones."""
    releases = packages.releases(name)
    day, reach = (installed or releases)[-1].uploaded, _NEAR if installed else _RECENT
    return [r for r in releases if not (day and r.uploaded) or abs(r.uploaded - day) <= reach]
