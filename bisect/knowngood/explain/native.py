"""Compiled modules that don't load: a symbol or a shared library is missing."""

import posixpath
import re
import shlex
from dataclasses import replace

from knowngood.explain.caller import Caller
from knowngood.explain.findings import finding, pip_install, pip_show, quoting
from knowngood.explain.linking import Extension, installed_provider, is_pin
from knowngood.explain.lookup import file_of
from knowngood.explain.packages import Packages
from knowngood.explain.ranges import choose_range, in_words, newest_on, sample
from knowngood.model.log import Crash, member_of, module_of, top_module
from knowngood.model.pins import Release
from knowngood.model.result import Finding
from knowngood.wheels.mangling import demangle

_SYMBOL = re.compile(r"([^\s'\"(]+\.so[.\d]*): undefined symbol: (\w+)")
_OF_LIBRARY = re.compile(r"undefined symbol: (\w+), version (lib[\w+-]+\.so[.\d]*)")
_LIBRARY = re.compile(r"(?<![\w.+-])(lib[\w.+-]+\.so[.\d]*): cannot open shared object file")
_TOO_OLD = re.compile(
    r"version `((?:GLIBC|GLIBCXX|CXXABI)_[\d.]+)' not found \(required by (\S+)\)"
)
_OF_CUDA = re.compile(r"lib(?:cu(?!da\.so)|nv|nccl)")
_IMPORT = re.compile(r"(?:from (\.*)([\w.]*) )?import \(?([\w.]*)")
_REBUILD = "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps --no-binary"
_INSTALLED_VERSION = "$(pip show {} | sed -n 's/^Version: \\([^+]*\\).*/\\1/p')"
_NEW_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_RECENT = 12
"""How many of a provider's releases are searched for a symbol. Each may cost megabytes."""


def is_native(crash: Crash) -> bool:
    return any(form.search(crash.message) for form in (_SYMBOL, _LIBRARY, _TOO_OLD))


def explain_native(packages: Packages, crash: Crash) -> Finding | None:
    if not is_native(crash):
        return None
    frame = next((frame for frame in reversed(crash.frames) if not frame.standard), None)
    caller = Caller.at(packages, frame)
    if match := _SYMBOL.search(crash.message):
        found = _missing_symbol(caller, match[1], match[2]) or _older_copy(crash.message)
    elif match := _LIBRARY.search(crash.message):
        found = _other_build(caller, match[1]) or _missing_library(caller, match[1])
    elif match := _TOO_OLD.search(crash.message):
        path = member_of(match[2]) or match[2]
        found = finding(
            (),
            f"{path} needs {match[1]}, and the system's is older.",
            fix="Use a newer base image, or build that package from source on this one.",
            confirm=f"ldd {shlex.quote(path)}  # in site-packages",
        )
    return found and quoting(found, crash, frame)


def _missing_symbol(caller: Caller, path: str, symbol: str) -> Finding | None:
    packages, installed = caller.packages, member_of(posixpath.normpath(path))
    member = installed or path.rpartition("/")[2]
    module, provider = module_of(member), _known_provider(packages, symbol)
    if not provider and (found := _another_copy_loaded(caller, member, symbol)):
        return found
    name = packages.distribution(module) if installed else None
    extension = Extension(packages, name, module, symbol) if name and name != provider else None
    failing = extension.installed.releases if extension else ()
    if failing and not provider:
        provider = _named_after(packages, failing[-1], symbol)
    if provider is None or provider == name:
        return None
    name = name or next(iter(packages.hints.modules.get(top_module(member), ())), None)
    found = finding(
        (name, provider),
        f"{module} was compiled against another {provider}: it needs {demangle(symbol)}."
        + _other_abi(packages, provider, symbol),
        fix=_rebuild(packages, name, provider),
        confirm=f"python -c 'import {provider.replace('-', '_')}, {module}'"
        if provider in packages.hints.libraries.values()
        else "python -m pip check",
    )
    if extension and failing:
        return _with_releases(found, packages, extension, module, provider, symbol)
    return found


def _older_copy(message: str) -> Finding | None:
    """The loader says which library was to have the symbol, so it found one that doesn't."""
    if (match := _OF_LIBRARY.search(message)) is None:
        return None
    symbol, library = match.groups()
    return finding(
        (),
        f"The {library} that was loaded lacks {symbol}. Most often an older copy on the system "
        "hides the one that was installed with the package.",
        fix="Take that copy's folder off LD_LIBRARY_PATH. If there is none, run pip check.",
        confirm=f"echo $LD_LIBRARY_PATH; ldconfig -p | grep {library}",
    )


def _other_abi(packages: Packages, provider: str, symbol: str) -> str:
    """Whether the provider has the same function, with the std::string of before C++11."""
    release = packages.exact_release(provider)[0] if _NEW_STRING in symbol else None
    if release and packages.wheel(release).defines(symbol.replace(_NEW_STRING, "Ss")):
        return f" It uses the C++11 ABI, and {provider} {release.version} doesn't."
    return ""


def _rebuild(packages: Packages, name: str | None, provider: str) -> str:
    """Of the release that is installed: without a pin, pip would build the newest."""
    start = f"Build it against the installed {provider}"
    published = [r for r in packages.published(name) if not r.version.is_prerelease] if name else []
    stated = [version.public for version in packages.stated.get(name or "", ())]
    possible = [r for r in published if not stated or r.version.public in stated]
    if not name or not any(release.sdist for release in possible):
        return f"{start}, from its repository."
    version = stated[0] if len(stated) == 1 else _INSTALLED_VERSION.format(name)
    command = f"{packages.hints.rebuild.get(name, '')} {_REBUILD} {name} {name}=={version}".strip()
    release = packages.exact_release(provider)[0] if name in packages.hints.rebuild else None
    later = (
        r
        for r in packages.releases(provider)
        if release and r.version.release[:2] > release.version.release[:2]
    )
    then = newest_on(next((r.uploaded for r in later), None), published) if release else None
    if release and then and stated and then.version.public not in stated:
        return (
            f"{start}: {command}. Or try the last release from the time of {provider} "
            f"{release.version}: pip install --no-build-isolation {name}=={then.version}"
        )
    return f"{start}: {command}"


def _with_releases(
    found: Finding,
    packages: Packages,
    extension: Extension,
    module: str,
    provider: str,
    symbol: str,
) -> Finding:
    """Where the module is a released wheel's, name releases that link, in place of a rebuild."""
    installed, name = extension.installed, extension.installed.name
    release, why = packages.exact_release(provider)
    defined = packages.wheel(release).defines(symbol) if release else None
    cause = (
        f"{installed} was compiled against another {provider}: {module} needs {demangle(symbol)}"
    )
    if release and defined is False:
        cause += f", which {provider} {release.version}{why} doesn't have"
    found = replace(found, cause=f"{cause}.")

    def fixed_by(requirement: str, fix: str, remark: str) -> Finding:
        sure = replace(found, confidence="confirmed") if defined is False else found
        return replace(sure, cause=f"{cause}. {remark}", fix=fix, requirements=(requirement,))

    asked = {str(packages.declared(r, provider) or "") for r in sample(installed.releases, 2)}
    if not all(map(is_pin, asked)):
        found = replace(found, owner=None if any(asked) else packages.project(name))
        # If the provider has the symbol, it is not the release or the build that we think.
        if release and not defined:
            chosen, fitting = extension.alternatives(release)
            if chosen:
                remark = f"The wheels of {name} {fitting} link against it."
                return fixed_by(chosen.requirement, chosen.advice, remark)
    elif len(asked) == 1:
        pin = provider + asked.pop()
        return fixed_by(pin, pip_install(pin), f"It requires {pin}.")
    else:
        fix = f"Install the {provider} that {name} pins, which `python -m pip check` names."
        found = replace(found, fix=fix)
    return _move_provider(found, packages, provider, symbol)


def _move_provider(found: Finding, packages: Packages, provider: str, symbol: str) -> Finding:
    releases = packages.releases(provider)[-_RECENT:]
    having = packages.where(releases, lambda wheel: wheel.defines(symbol), 5)
    lacking = [release for release in releases if release not in having]
    if (chosen := choose_range(packages.index, releases, having, lacking)) is None:
        return found
    recent = f"Of the recent releases, {provider} {in_words(releases, having)} has it."
    fix = f"{pip_install(chosen.requirement)}. Or: {found.fix}"
    return replace(
        found, cause=f"{found.cause} {recent}", fix=fix, requirements=(chosen.requirement,)
    )


def _another_copy_loaded(caller: Caller, member: str, symbol: str) -> Finding | None:
    """A symbol of a dependency that the importing package pins. No binary need be read."""
    name = _named_after(caller.packages, caller.releases[-1], symbol) if caller.releases else None
    pins = set(caller.declares(name)) if name else set()
    if not name or len(pins) != 1 or not is_pin(pin := pins.pop()):
        return None
    needs = f"{member} needs {demangle(symbol)}"
    cause = f"{needs}. {caller} requires {name}{pin}, and another copy of it was loaded."
    other = "take the other copy's folder off LD_LIBRARY_PATH and LD_PRELOAD"
    if (stated := caller.packages.stated.get(name)) and caller.allows(name, stated):
        return finding((), cause, fix=f"No pin is at fault: {other}.", confirm=pip_show(name))
    fix = f"{pip_install(f'{name}{pin}')}. If that is installed already, {other}."
    return finding((name, caller.name), cause, f"{name}{pin}", fix=fix, confirm=pip_show(name))


def _known_provider(packages: Packages, name: str) -> str | None:
    return next(
        (p for start, p in packages.hints.libraries.items() if name.startswith(start)), None
    )


def _named_after(packages: Packages, release: Release, symbol: str) -> str | None:
    """The declared dependency that a symbol is named after."""
    start = re.sub(r"^(?:_ZN?K?\d*|_+)", "", symbol).lower()
    for requirement in packages.requirements(release):
        if any(len(word) > 3 and start.startswith(word) for word in requirement.name.split("-")):
            return requirement.name
    return None


def _other_build(caller: Caller, library: str) -> Finding | None:
    """A release of the module's package that was built against another version of the library."""
    if not library[-1].isdigit() or library.startswith("libcuda.so"):
        return None
    packages = caller.packages
    for module in _being_imported(caller):
        name = packages.distribution(module, caller.requires)
        if name is None or not _is_compiled(packages, name, module):
            continue
        extension = Extension(packages, name, module, library)
        provider, why = installed_provider(packages, name)
        if not extension.installed.releases:
            continue
        chosen, fitting = extension.alternatives(provider)
        if chosen:
            beside = (
                f", and link against {provider.name} {provider.version}{why}" if provider else ""
            )
            return finding(
                (name,),
                f"{module} of {extension.installed} needs {library}, which isn't here. "
                f"The wheels of {name} {fitting} don't need it{beside}.",
                chosen.requirement,
                fix=f"{chosen.advice} Or install what provides {library}.",
                owner=packages.project(name),
                confirmed=True,
                confirm=f"python -c 'import {f'{provider.name}, ' if provider else ''}{module}'",
            )
    return None


def _missing_library(caller: Caller, library: str) -> Finding | None:
    if caller.member is None and (caller.frame or _OF_CUDA.match(library)):
        return None  # Only the module that wanted it would show whether another release is due.
    if provider := _known_provider(caller.packages, library):
        return finding(
            (provider,),
            f"{caller} needs {library}, which is part of some builds of {provider}.",
            fix=f"Install the build of {provider} that has it, and import that first.",
            confirm=f"{pip_show('-f', provider)} | grep {library}",
        )
    return finding(
        (),
        f"{caller} loads {library}, which the loader can't find.",
        fix="Run it where the NVIDIA driver is, as with docker run --gpus all."
        if library.startswith("libcuda.so")
        else f"Install the system package with {library}, or add its folder to LD_LIBRARY_PATH.",
        confirm=f"ldconfig -p | grep {library.partition('.so')[0]}",
    )


def _is_compiled(packages: Packages, name: str, module: str) -> bool:
    releases = packages.installed(name).releases or packages.releases(name)
    return any(file_of(packages.wheel(release), module, ".so") for release in sample(releases, 6))


def _being_imported(caller: Caller) -> list[str]:
    """The modules that the failing line may have been importing."""
    if (found := _IMPORT.match(caller.line)) is None:
        return []
    above = (caller.member or "").split("/")[: -len(found[1])] if found[1] else []
    package = ".".join([*above, *filter(None, [found[2]])])
    return list(filter(None, dict.fromkeys((f"{package}.{found[3]}".strip("."), package))))
