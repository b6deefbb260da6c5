"""Look for the upgrade that fixes a culprit, with what the wheels say about where to look."""

from bisect import bisect_left
from dataclasses import replace

from packaging.version import Version

from knowngood.commands.session import Session
from knowngood.explain.clues import contents_of, used_by, uses
from knowngood.failures.needs import need_of
from knowngood.failures.reader import crash_of, installed_files
from knowngood.model.culprit import Culprit
from knowngood.model.log import module_of
from knowngood.model.pins import Release
from knowngood.model.requirements import under_any_extra
from knowngood.resolve.catalog import Catalog
from knowngood.search.fix import find_fix, likely_callers
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.protocols import is_offered
from knowngood.wheels.contents import Contents
from knowngood.wheels.wheel import Wheels

_MOST_DEMANDED = 2


def with_fix(session: Session, search: Hunt, answer: HuntAnswer, culprit: Culprit) -> Culprit:
    built = session.index.built.values()
    culprit = replace(culprit, origins={(w.name, w.version): w.origin for w in built})
    session.progress.step(f"Looking for an upgrade that fixes {culprit.name}")
    with session.optional(f"The search for an upgrade that fixes {culprit.name}"):
        catalog, output = session.catalog, culprit.failure.output
        contents = contents_of(catalog, culprit.fails)
        in_traceback = contents.owners(map(module_of, installed_files(output)))
        imported = used_by(session.probe(culprit.failure.probe), session.lab.settings.env, contents)
        callers = likely_callers(search.mixer.catalog, culprit, in_traceback, imported)
        demanded = _newly_demanded(session, culprit, contents)
        seen = [name for name in demanded if name in imported or name in output.lower()]
        tried = (seen or list(demanded))[:_MOST_DEMANDED]
        hints = [*demanded.items(), *_where_callers_changed(catalog, culprit, contents, callers)]
        names = [*tried, *callers] if seen else [*callers, *tried]
        return find_fix(search, answer, culprit, names, hints)
    return culprit


def _newly_demanded(session: Session, culprit: Culprit, contents: Contents) -> dict[str, Version]:
    """Installed packages that an extra of the first bad release wants newer, and the first release
    that it accepts. An installer doesn't act on an extra that nobody asked for."""
    if culprit.presence:
        return {}
    before = contents_of(session.catalog, {culprit.name: culprit.last_good})

    def unmet(wheels: Contents) -> dict[str, Version]:
        firsts = {}
        for wanted in under_any_extra(wheels.metadata(culprit.name).requires, session.target):
            held = culprit.fails.get(wanted.name)
            if held and not wanted.specifier.contains(held, prereleases=True):
                newer = (release.version for release in _newer(session.catalog, wanted.name, held))
                if first := next(iter(wanted.specifier.filter(newer)), None):
                    firsts[wanted.name] = first
        return firsts

    already = unmet(before)
    return {name: first for name, first in unmet(contents).items() if name not in already}


def _where_callers_changed(
    catalog: Catalog, culprit: Culprit, contents: Contents, callers: list[str]
) -> list[tuple[str, Version]]:
    """For each caller: its first release that no longer has its innermost line of the traceback,
    and the first whose file there has changed how often it uses the name that the error misses."""
    lines: dict[str, tuple[str, str]] = {}
    need = need_of(crash := crash_of(culprit.failure))
    for frame in crash.frames:
        if frame.member and frame.source and frame.source in contents.text(frame.member):
            lines[contents.owner(module_of(frame.member)) or ""] = frame.member, frame.source
    wheels = Wheels(catalog.index)

    def changes(name: str, path: str, source: str) -> list[tuple[str, Version]]:
        releases = _newer(catalog, name, culprit.fails[name])
        newer = [wheels.get(release.wheel) for release in releases if release.wheel]
        firsts = {bisect_left(newer, True, key=lambda w: source not in (w.text(path) or ""))}
        if need and (now := uses(word := need.source_name, contents.text(path))):
            firsts.add(
                bisect_left(newer, True, key=lambda w: uses(word, w.text(path) or "") != now)
            )
        return [(name, newer[position].version) for position in firsts if position < len(newer)]

    return [hint for name in callers if name in lines for hint in changes(name, *lines[name])]


def _newer(catalog: Catalog, name: str, version: Version) -> list[Release]:
    return [r for r in catalog.releases(name) if r.version > version and is_offered(r)]
