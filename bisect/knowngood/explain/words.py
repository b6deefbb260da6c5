"""A distinctive word of the error, such as a flag or a method's name, searched for in whole
releases. It needs no knowledge of where the word is defined, and so it comes after the rest."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from knowngood.explain.caller import Caller
from knowngood.explain.findings import finding, pip_install, quoting
from knowngood.explain.lookup import definitions, found_in
from knowngood.explain.packages import Packages
from knowngood.explain.ranges import VersionRange, choose_range, in_words
from knowngood.failures.needs import Need, asker, need_of
from knowngood.model.log import USAGE_ERROR, Crash
from knowngood.model.pins import Release
from knowngood.model.result import Finding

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
_DEFINED = r"def {}\(|\bself\.{}(?:: [^=\n]+)? = |^    {}(?:: | = )"
_USED = r"\b{}\b"
_MOST_WORDS = 12
_MOST_WRITERS = 5


def explain_unknown_value(packages: Packages, crash: Crash) -> Finding | None:
    """A package refuses a value or a flag that its source doesn't hold, and another release's
    does."""
    message, usage = crash.message, crash.kind == USAGE_ERROR
    unknown = _UNKNOWN.search(message)
    if not (usage or _OF_A_VALUE.search(crash.kind)) or not (unknown or _REFUSED.search(message)):
        return None
    flags = _FLAG.findall(message) if "unrecognized arguments" in message else []
    values = [next(filter(None, groups)) for groups in _VALUE.findall(message)]
    words = [flag.replace("_", "-") for flag in flags] if "arguments:" in message else values
    words = list(dict.fromkeys(words))[:_MOST_WORDS]
    for name in _writers(packages, crash) if words else ():
        if installed := packages.likely(name):
            known = found_in(packages.wheel(installed[-1]), words, _USED if not flags else _QUOTED)
            strange = [word for word in words if word not in known]
        else:  # Then only the error says that it is strange, and it names that one first.
            strange = words[:1] if unknown else []
        strange = [word for word in strange if unknown or is_distinctive(word)]
        if strange and (found := _other_release(packages, crash, name, strange, _QUOTED, flags)):
            return quoting(found, crash, *crash.frames[-1:])
    return None


def explain_inherited(packages: Packages, crash: Crash) -> Finding | None:
    """An attribute of a class that can't be looked up, such as a model's own code. A package on
    the way to the error defined it in other releases, so the class was to inherit it."""
    need = need_of(crash)
    if need is None or need.kind != "attribute" or not is_distinctive(need.name, 12):
        return None
    for name in packages.in_frames(crash)[:3] or packages.named()[:3]:
        installed = packages.likely(name)
        if installed and not found_in(packages.wheel(installed[-1]), [need.name], _DEFINED):
            found = _other_release(packages, crash, name, [need.name], _DEFINED, earlier_too=True)
            if found:
                return quoting(found, crash, asker(crash, need))
    return None


def explain_new_request(packages: Packages, crash: Crash) -> Finding | None:
    """A package began to ask for an argument or attribute of a class that isn't its own, such as
    a subclass with an override that was written earlier."""
    need = need_of(crash)
    if need is None or need.kind not in ("keyword", "attribute") or not is_distinctive(need.name):
        return None
    caller = Caller.at(packages, asker(crash, need))
    name = caller.name if crash.frames else _overridden(packages, need)
    if name is None:
        return None
    installed = packages.likely(name)
    last = (installed or packages.releases(name))[-1]
    own = need.holder and definitions(packages.wheel(last), need.holder)
    if own or (crash.frames and not installed):
        return None
    span = [r for r in _around(packages, name, installed) if r.version <= last.version]
    having = packages.where(span, lambda wheel: found_in(wheel, [need.name], _USED), 2)
    if last not in having or span[0] in having:
        return None
    bad = having[0]
    requirement = f"{name}<{bad.version}"
    theirs = "that base class" if need.holder == "super" else need.holder or need.function
    verb = "calls" if need.function else "uses"
    found = finding(
        (name,),
        f"{name} {verb} {need.shown}. {need.name} came with {name} {bad.version}, and {theirs} "
        "is other code, which doesn't have it.",
        requirement,
        fix=f"{pip_install(requirement)}. Or update the code that defines {theirs}.",
        confirm=packages.confirm(crash, span[span.index(bad) - 1], bad),
    )
    return quoting(found, crash, caller.frame)


def is_distinctive(word: str, length: int = 6) -> bool:
    """Whether it is made of several parts, so that two projects seldom choose it by chance."""
    return len(word) >= length and bool(re.search(r"[a-z][A-Z\d]|[A-Z]{2}[a-z]|[^_][_-][^_]", word))


def _overridden(packages: Packages, need: Need) -> str | None:
    """The one well-known package that has both this method and this argument."""
    if not (need.holder and is_distinctive(need.function)):
        return None
    names = packages.defining(f".{need.function}", rare=True)[:_MOST_WRITERS]
    newest = (packages.wheel(packages.releases(name)[-1]) for name in names)
    having = [wheel.name for wheel in newest if found_in(wheel, [need.name], _USED)]
    return having[0] if len(having) == 1 else None


def _writers(packages: Packages, crash: Crash) -> Iterator[str]:
    """The packages that may have written the message: by its frames, or else by its text."""
    if crash.frames:
        # A validator's frames are the last, and the package that set its rules comes before.
        yield from packages.in_frames(crash)[:2] if packages.member(crash.frames[-1]) else ()
        return
    program = crash.message.partition(":")[0].split()[0]
    phrases = re.findall(r"(?=\b([A-Za-z]+ [a-z]+ [a-z]+)\b)", crash.message)[:_MOST_WORDS]
    for name in list(dict.fromkeys((*packages.named(), *packages.popular())))[:_MOST_WRITERS]:
        for release in (packages.likely(name) or packages.releases(name))[-1:]:
            wheel = packages.wheel(release)
            if crash.kind == USAGE_ERROR:
                wrote = program in wheel.tops or any(p.endswith(f"/{program}") for p in wheel.paths)
            else:
                wrote = 2 * len(found_in(wheel, phrases, _USED)) > len(phrases)
            if wrote:
                yield name
                return


def _other_release(
    packages: Packages,
    crash: Crash,
    name: str,
    words: Sequence[str],
    form: str,
    earlier_too: object,
) -> Finding | None:
    installed, releases = packages.likely(name), packages.releases(name)
    span = _around(packages, name, installed)
    if installed and not earlier_too:
        span = [release for release in span if release.version >= installed[-1].version]
    having = packages.where(
        span, lambda wheel: len(found_in(wheel, words, form)) == len(words), 3, installed[-1:]
    )
    failing = [r for r in installed[-1:] or span if r not in having]
    # Beyond the span, releases are taken to be as its end is.
    beyond = [r for r in releases if r.version > span[-1].version and span[-1] in having]
    before = [r for r in releases if r.version < span[0].version and span[0] in having]
    chosen = choose_range(packages.index, releases, [*before, *having, *beyond], failing)
    if chosen is None or not (chosen.upgrade or earlier_too):
        return None
    lacking = f"the installed {name} {chosen.failing.version}" if installed else "the others"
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


def _around(packages: Packages, name: str, installed: Sequence[Release]) -> list[Release]:
    """The releases from about the time of the installed one, or else the recent ones."""
    releases = packages.releases(name)
    day, reach = (installed or releases)[-1].uploaded, _NEAR if installed else _RECENT
    return [r for r in releases if not (day and r.uploaded) or abs(r.uploaded - day) <= reach]
