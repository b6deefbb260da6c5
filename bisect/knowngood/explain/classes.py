"""Errors about a class whose own releases give no answer: it is the user's, a model's, or new.
Whole releases of the packages around it are searched for the error's words."""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from knowngood.explain.caller import Caller
from knowngood.explain.findings import finding, pip_install, quoting
from knowngood.explain.lookup import definitions, found_in
from knowngood.explain.packages import Packages
from knowngood.explain.ranges import newest_on
from knowngood.explain.words import USED, around, is_distinctive, other_release
from knowngood.failures.needs import Need, asker, caller_of, need_of
from knowngood.model.log import Crash, top_module
from knowngood.model.result import Finding

_DEFINED = r"def {}\(|\bself\.{}(?:: [^=\n]+)? = |^    {}(?:: | = )"
_CLASS = r"^class {}\b"
_MOST_HOMES = 5
_MOST_BELOW_HOSTED = 2


def explain_inherited(packages: Packages, crash: Crash) -> Finding | None:
    """An attribute of a class that can't be looked up, such as a model's own code. A package on
    the way to the error defined it in other releases, so the class was to inherit it."""
    need = need_of(crash)
    if need is None or need.kind != "attribute" or not is_distinctive(need.name, 12):
        return None
    for name in dict.fromkeys((*packages.named()[:2], *packages.in_frames(crash)[:3])):
        installed = packages.likely(name)
        if installed and not found_in(packages.wheel(installed[-1]), [need.name], _DEFINED):
            found = other_release(packages, crash, name, [need.name], _DEFINED, earlier_too=True)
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
    if caller.wheel and need.name not in (caller.wheel.text(caller.member or "") or ""):
        return None  # It only passed on what its own caller gave it.
    last = (installed or packages.releases(name))[-1]
    own = need.holder and definitions(packages.wheel(last), need.holder)
    if own or (crash.frames and not installed):
        return None
    span = [r for r in around(packages, name, installed) if r.version <= last.version]
    having = packages.where(span, lambda wheel: found_in(wheel, [need.name], USED), 2)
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


def explain_new_class(packages: Packages, crash: Crash) -> Finding | None:
    """A package trips over a class that a dependency added after it was released."""
    need = need_of(crash)
    if need and need.kind == "attribute" and is_distinctive(need.holder):
        caller, word = Caller.at(packages, asker(crash, need)), need.holder
        hidden = word.startswith("_")
        homes = packages.defining(word, rare=True) if hidden or caller.releases else []
    elif not need and any(frame.member and frame.function == "<module>" for frame in crash.frames):
        caller, hidden = Caller.at(packages, caller_of(crash)), True
        word = next(iter(re.findall(r"(?<= )'?([A-Z][a-z]\w{4,})'?$", crash.message)), "")
        homes = _imported_with(caller, word) if word else []
    else:
        return None
    if len(homes) != 1 or (name := homes[0]) == caller.name:
        return None
    releases, installed = packages.releases(name), packages.likely(name)
    first = newest_on(caller.release_date, releases) or around(packages, name, releases)[0]
    last = (installed or releases)[-1]
    span = [r for r in releases if first.version <= r.version <= last.version]
    having = packages.where(span, lambda wheel: found_in(wheel, [word], _CLASS), 2)
    if not having or span[0] in having:
        return None
    bad = having[0]
    cause = f"{caller} fails on {word}, which is new in {name} {bad.version}."
    if hidden:  # No one asked for an object of that class, so an earlier release does without it.
        confirm = packages.confirm(crash, span[span.index(bad) - 1], bad)
        found = finding((name, caller.name), cause, f"{name}<{bad.version}", confirm=confirm)
    elif later := caller.name and other_release(packages, crash, caller.name, [word], USED):
        found = replace(later, cause=f"{cause} {later.cause}")
    else:
        return None
    return quoting(found, crash, caller.frame)


def explain_hosted(packages: Packages, crash: Crash) -> Finding | None:
    """Code that a package downloaded and ran, such as a model's own, declares no requirements.
    It is written against that package's insides, which change from release to release."""
    if not crash.kind.endswith(("AttributeError", "TypeError")):
        return None
    need = need_of(crash)
    for name, hosted in packages.hints.hosted.items():
        if need and need.module and top_module(need.module) != name:
            continue  # The error says which other package lacks something.
        frames = [frame for frame in crash.frames if not frame.standard][-_MOST_BELOW_HOSTED:]
        if frame := next((f for f in reversed(frames) if hosted["folder"] in f.path), None):
            found = finding(
                (name,),
                f"Code that {name} downloaded fails on an object or a call that isn't as it "
                f"expects. Most often it was written for another release of {name}.",
                fix=hosted["fix"],
                confirm=hosted["confirm"],
            )
            return quoting(found, crash, frame)
    return None


def _imported_with(caller: Caller, name: str) -> list[str]:
    """Of the requirements that the failing file imports, those that have a class of this name."""
    packages, imports = caller.packages, caller.outline["imports"] if caller.outline else ()
    tops = {canonicalize_name(top_module(path)) for path in imports}
    names = [required for required in caller.requires if required in tops][:_MOST_HOMES]
    newest = (release for one in names for release in packages.releases(one)[-1:])
    return [r.name for r in newest if definitions(packages.wheel(r), name)]


def _overridden(packages: Packages, need: Need) -> str | None:
    """The one well-known package that has both this method and this argument."""
    if not (need.holder and is_distinctive(need.function)):
        return None
    names = packages.defining(f".{need.function}", rare=True)[:_MOST_HOMES]
    newest = (packages.wheel(packages.releases(name)[-1]) for name in names)
    having = [wheel.name for wheel in newest if found_in(wheel, [need.name], USED)]
    return having[0] if len(having) == 1 else None
