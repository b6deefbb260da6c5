"""Lock files in TOML: pylock.toml, poetry.lock and pdm.lock here, and uv.lock beside it."""

import re
from collections import defaultdict
from typing import Any

from packaging.markers import default_environment
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from knowngood.inputs.lists import uv_lock
from knowngood.inputs.lists.entries import OTHER_TARGET, Entries
from knowngood.inputs.tables import parse_toml
from knowngood.model.origins import git_location
from knowngood.model.pins import ProjectPythons

_PACKAGE = re.compile(r"^[ \t]*+\[\[packages?\]\]", re.MULTILINE)
_TOML_LINE = re.compile(r"""\s*(?:\[\[?[\w."'-]+\]\]?\s*$|[\w."'-]+ ?= ?["'\[{\dtf]|[\]}]+\s*$)""")
_Packages = list[tuple[int, dict[str, Any]]]


def recognises(text: str) -> bool:
    return bool(_PACKAGE.search(text))


def read(text: str, entries: Entries) -> None:
    lines = _without_surrounding_text(text.split("\n"))
    lock = parse_toml("\n".join(lines), entries.origin)
    starts = [number for number, line in enumerate(lines, 1) if _PACKAGE.match(line)]
    line = starts[0] if starts else 1
    try:
        packages = list(zip(starts, lock.get("package") or lock["packages"], strict=False))
        for line, package in packages:  # noqa: B007  (the error names it)
            canonicalize_name(package["name"])
        line = starts[0]
        _python(lock, entries)
        if "packages" in lock:
            _pylock(lock, packages, entries)
        elif "metadata" not in lock and any(map(uv_lock.is_entry, lock["package"])):
            uv_lock.read(lock, packages, entries)
        else:
            _poetry(packages, entries)
    except (LookupError, TypeError, AttributeError):
        raise entries.error(
            line,
            "the packages from here on are not laid out as in a uv, Poetry, PDM or pylock file.",
            "Write the lock again with its tool, or export it as requirements.",
        ) from None


def _without_surrounding_text(lines: list[str]) -> list[str]:
    """Blank what comes before and after the TOML, so that line numbers stay true."""
    inside = [index for index, line in enumerate(lines) if _TOML_LINE.match(line)] or [0]
    end = inside[-1] + 1
    # A last line that was cut off is the file's own, and must still be an error.
    if end < len(lines) and re.match(r"\s*(?:\[\[|\{|[\w-]+ =|(?:nam|vers)\w*$)", lines[end]):
        end += 1
    return [""] * inside[0] + lines[inside[0] : end]


def _python(lock: dict[str, Any], entries: Entries) -> None:
    wanted = lock.get("requires-python") or lock.get("metadata", {}).get("python-versions", "")
    if only := re.fullmatch(r"(?:==)?(3\.\d+)\.(?:\*|\d+)|~=(3\.\d+)\.\d+", wanted.strip()):
        entries.set_python(only[1] or only[2])
    wanted = re.sub(r"^\^", ">=", wanted)  # Poetry's
    entries.pythons = ProjectPythons(wanted, entries.project.preferred_python())


def _pylock(lock: dict[str, Any], packages: _Packages, entries: Entries) -> None:
    groups = frozenset(lock.get("default-groups", ()))
    for line, package in packages:
        marker = package.get("marker")
        if not entries.holds(marker, line, extras=frozenset(), dependency_groups=groups):
            optional = re.search(r"\b(?:extras|dependency_groups)\b", marker or "")
            why = "left out, as they are not installed by default" if optional else OTHER_TARGET
            entries.note(why, package["name"])
            continue
        direct = package.get("directory") or package.get("archive") or package.get("vcs") or {}
        location = direct.get("url") or direct.get("path")
        if "vcs" in package:
            location = f"{direct['type']}+{location}@{direct['commit-id']}"
            location += f"#subdirectory={inside}" if (inside := direct.get("subdirectory")) else ""
        editable = bool(direct.get("editable"))
        locked = entries.locked(package, package.get("index", ""))
        entries.add(line, package["name"], package.get("version"), location, editable, locked)


def _poetry(packages: _Packages, entries: Entries) -> None:
    """Every group and extra is taken. Before Poetry 2, only dependencies carry markers."""
    wanted = [
        (n, p) for n, p in packages if _applies(p.get("markers") or p.get("marker"), n, entries)
    ]
    if not any("groups" in package for _, package in packages):
        wanted = _still_required(_one_version_each(wanted, entries), entries)
    for _, package in packages:
        entries.note(OTHER_TARGET, package["name"])  # Withdrawn for those that are added.
    for line, package in wanted:
        source = package.get("source", {})
        location = package.get("path") or package.get("url")
        if source.get("type") == "git":
            location = git_location(
                source["url"], source.get("resolved_reference", "HEAD"), source.get("subdirectory")
            )
        elif source.get("type") in ("directory", "file", "url"):
            location = source["url"]
        elif "git" in package:
            location = git_location(
                package["git"], package.get("revision", "HEAD"), package.get("subdirectory")
            )
        editable = bool(package.get("develop") or package.get("editable"))
        locked = entries.locked(package, source["url"] if source.get("type") == "legacy" else "")
        entries.add(line, package["name"], package.get("version"), location, editable, locked)


def _applies(marker: str | dict[str, str] | None, line: int, entries: Entries) -> bool:
    """Whether it holds in some group, with some extra."""
    if isinstance(marker, dict):
        return any(_applies(one, line, entries) for one in marker.values())
    extras = re.findall(r"""extra == ["']([\w.-]+)""", marker or "")
    return any(entries.holds(marker, line, extra=extra) for extra in ("", *extras))


def _one_version_each(packages: _Packages, entries: Entries) -> _Packages:
    """Of several versions, those that fit the target's Python and what requires them."""
    python = entries.markers.get("python_full_version") or default_environment()["python_version"]
    by_name: defaultdict[str, _Packages] = defaultdict(list)
    for line, package in packages:
        by_name[canonicalize_name(package["name"])].append((line, package))
    kept: _Packages = []
    for name, versions in by_name.items():
        if len(versions) > 1:
            ranges = [
                need.get("version", "*")
                for line, parent in packages
                for need in _needs(parent).get(name, ())
                if _applies(need.get("markers"), line, entries)
            ]
            versions = [
                (line, package)
                for line, package in versions
                if _within(python, package.get("python-versions", "*"))
                and all(_within(package["version"], text) for text in ranges)
            ] or versions
        kept += versions
    return kept


def _within(version: str, poetry_range: str) -> bool:
    try:
        choices = [re.sub(r"^(?=\d)", "==", part.strip()) for part in poetry_range.split("||")]
        return any(c == "*" or SpecifierSet(c).contains(version, True) for c in choices)
    except InvalidSpecifier:
        return True


def _needs(package: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    return {
        canonicalize_name(name): [
            {"version": need} if isinstance(need, str) else need
            for need in (needs if isinstance(needs, list) else [needs])
        ]
        for name, needs in package.get("dependencies", {}).items()
    }


def _still_required(packages: _Packages, entries: Entries) -> _Packages:
    """Without the packages that are required only under markers that don't hold."""
    needs = [
        (canonicalize_name(parent["name"]), name, _applies(need.get("markers"), line, entries))
        for line, parent in packages
        for name, several in _needs(parent).items()
        for need in several
    ]
    required = {name for _, name, _ in needs}
    gone: set[str] = set()
    while (now := required - {n for p, n, holds in needs if holds and p not in gone}) != gone:
        gone = now
    return [(line, p) for line, p in packages if canonicalize_name(p["name"]) not in gone]
