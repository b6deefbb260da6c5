"""A missing module, name, attribute or argument: which releases have it, and so which pins fit.

A package is named only if some of its releases meet the need and others don't, and nothing in
the input shows that one of the first is installed.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from itertools import islice

from packaging.specifiers import SpecifierSet

from knowngood.explain import absent
from knowngood.explain.caller import Caller
from knowngood.explain.findings import bisect_command, code_for, finding, pip_install, quoting
from knowngood.explain.linking import is_pin, links_loosely, loadable
from knowngood.explain.lookup import Answer, file_of, follow, meets
from knowngood.explain.packages import Installed, Packages
from knowngood.explain.ranges import VersionRange, choose_range, in_words, newest_on, sample
from knowngood.explain.suspects import Suspect, guesses, suspects
from knowngood.explain.words import is_distinctive
from knowngood.failures.needs import Need, asker, need_of
from knowngood.failures.owners import owner_of
from knowngood.model.log import Crash
from knowngood.model.pins import Release
from knowngood.model.result import Finding
from knowngood.wheels.wheel import Wheel

_GUESS_SAMPLES, _SAMPLES, _MORE_SAMPLES = 8, 10, 30
_MOST_SUSPECTS = 6
_MOST_OTHER_IMPORTS = 30
_LONG_AGO = timedelta(days=6 * 365)
"""An application's error that only an older release would have spared is taken for its own bug."""
_ANCIENT = timedelta(days=5 * 365)
"""A release this much older than the code that failed is not taken to be the one installed."""
_BEFORE_ITS_TIME = timedelta(days=3 * 365)
"""A package wasn't written for what a class lost this long before it came out."""
_VERBS = {"module": "imports", "name": "imports", "global": "uses", "attribute": "uses"}
_PRESENT = {Answer.YES, Answer.GUARDED}


def explain_need(packages: Packages, crash: Crash) -> Finding | None:
    if (need := need_of(crash)) is None:
        return None
    caller = Caller.at(packages, asker(crash, need))
    found = absent.from_python(caller, need)
    located = False
    for suspect in islice(suspects(crash, need, caller), _MOST_SUSPECTS):
        located = True
        stated = packages.installed(suspect.name)
        if stated.stated and not stated.releases:
            packages.add_sdists(suspect.name)
        found = _Mismatch(need, caller, suspect).explain()
        if not found and suspect.sure and not stated.versions and packages.add_sdists(suspect.name):
            found = _Mismatch(need, caller, suspect).explain()
        if found:
            break
    if not (found or located):
        every = (_Mismatch(need, caller, guess).explain() for guess in guesses(need, caller))
        by_package = {one.packages[0]: one for one in reversed(list(every)) if one}
        found = by_package.popitem()[1] if len(by_package) == 1 else None
    if found is None and need.kind == "global":
        found = absent.upgrade_caller(caller, need, "that module")
    return found and quoting(found, crash, caller.frame)


class _Mismatch:
    """One need, compared with every release of one suspect."""

    def __init__(self, need: Need, caller: Caller, suspect: Suspect) -> None:
        self.need, self.caller, self.suspect = need, caller, suspect
        self.packages, self.name = caller.packages, suspect.name
        self.releases = self.packages.releases(self.name)
        self.installed = self.packages.installed(self.name)
        self.answers = self._survey()
        self.having = self._having()
        having = set(self.having)
        self.lacking = [release for release in self.releases if release not in having]
        self.failing = self._failing()

    def _survey(self) -> dict[Release, Answer]:
        need, releases, places = self.need, self.releases, self.suspect.places
        likely = sample(self.installed.releases or self.packages.mentioned(self.name), _SAMPLES)
        likely += filter(None, [newest_on(self.caller.release_date, releases)])
        recent = [releases[max(0, len(releases) - 2**power)] for power in range(1, 6)]
        rounds = [(_SAMPLES, likely), (_MORE_SAMPLES, likely + recent)]
        for samples, also in [(_GUESS_SAMPLES, likely)] if self.suspect.guessed else rounds:
            answers = self.packages.survey(
                releases, lambda w: meets(w, need, places), samples, also
            )
            if _PRESENT & set(answers.values()) and Answer.NO in answers.values():
                break
        return answers

    def _having(self) -> list[Release]:
        present = [release for release, answer in self.answers.items() if answer in _PRESENT]
        newest = self.answers[self.releases[-1]]
        if present or (not self.caller.package and newest is not Answer.NO):
            return present
        return [release for release, answer in self.answers.items() if answer is Answer.HINTED]

    def _failing(self) -> list[Release]:
        """The releases that may be installed, given that the error arose."""
        lacking, installed = self.lacking, self.installed
        if installed.releases:
            return [release for release in lacking if release in installed.releases]
        if installed.stated:  # A build that was never released lies between two that were.
            below = sum(release.version < installed.stated[-1] for release in self.releases)
            return [r for r in self.releases[max(0, below - 1) : below + 1] if r in lacking]
        lacking = [release for release in lacking if self.answers[release] is not Answer.UNKNOWN]
        if mentioned := [r for r in self.packages.mentioned(self.name) if r in lacking]:
            return mentioned
        declared = self.caller.declares(self.name)
        if declared and (allowed := [r for r in lacking if any(r.version in s for s in declared)]):
            lacking = allowed  # Nothing shows that the install overrode its requirement.
        now = self.caller.release_date or self.releases[-1].uploaded
        recent = [r for r in lacking if not (now and r.uploaded and now - r.uploaded > _ANCIENT)]
        return [r for r in recent or lacking if self.answers[r] is Answer.NO] or recent or lacking

    def explain(self) -> Finding | None:
        need, caller, name = self.need, self.caller, self.name
        top, dotted, _ = need.name.partition(".")
        whole = need.kind == "module" and (not dotted or top in self.packages.hints.namespaces)
        if whole and self.releases[-1] in self.having and not self.installed.versions:
            return absent.not_installed(caller, need, name)
        if need.flat and not self._may_be_one_file():
            return absent.shadowed(need.flat, name) if self.having else None
        if not self.failing:
            return absent.damaged(need, self.installed) if self.having else None
        if not self.installed.versions and self._may_only_be_unimported():
            return None
        if name == caller.name and not self.installed.releases:
            return None
        if (chosen := self._range()) is None or self._never_meant(chosen):
            return absent.upgrade_caller(caller, need, name) if self.suspect.sure else None
        then, now = chosen.nearest.uploaded, self.failing[-1].uploaded
        if not caller.member and then and now and now - then > _LONG_AGO and not need.module:
            return None
        if self.suspect.guessed and self._may_be_chance(chosen):
            return None
        return self._finding(chosen)

    def _never_meant(self, chosen: VersionRange) -> bool:
        """The class had the attribute only in releases that the caller wasn't written for. More
        likely, the caller was handed an object of another class than it expects."""
        if self.need.kind != "attribute" or chosen.upgrade:
            return False
        then, written = chosen.nearest.uploaded, self.caller.release_date
        too_old = bool(then and written and written - then > _BEFORE_ITS_TIME)
        return too_old or not self.caller.allows(self.name, [chosen.nearest.version])

    def _may_be_chance(self, chosen: VersionRange) -> bool:
        """For a guess: the change is old, or the class may still get the attribute another way."""
        then, now = chosen.nearest.uploaded, self.releases[-1].uploaded
        if then and now and now - then > _ANCIENT:
            return True
        name, text = self.need.name, self._source_of_class(chosen.failing)
        if not text or self.need.kind != "attribute":
            return not text
        # A plain name that the class only inherited may never have worked on it.
        own = re.search(rf"(?:def |self\.){name}\b", self._source_of_class(chosen.nearest))
        set_elsewhere = re.search(rf"""(?:self\.|["']){name}\b(?!\()""", text)
        return bool(set_elsewhere) or not (own or is_distinctive(name))

    def _source_of_class(self, release: Release) -> str:
        wheel = self.packages.wheel(release)
        home = next(filter(None, (follow(wheel, place) for place in self.suspect.places)), None)
        return (home and wheel.text(file_of(wheel, home[0]["module"], ".py") or "")) or ""

    def _may_only_be_unimported(self) -> bool:
        """No release that has the submodule imports it, so any of them may have failed."""
        if self.need.kind != "global" or _PRESENT & set(self.answers.values()):
            return False
        return any(self.packages.wheel(r).files_of(self.need.dotted) for r in self.having[-1:])

    def _may_be_one_file(self) -> bool:
        """Whether a release that may be installed is one file, as the error says."""
        wheels = map(self.packages.wheel, sample(self.installed.releases or self.lacking, 3))
        return any(f"{self.need.flat}.py" in wheel.files_of(self.need.flat) for wheel in wheels)

    def _range(self) -> VersionRange | None:
        """Each further condition narrows the choice, unless it would leave nothing."""
        packages, caller, declared = self.packages, self.caller, self.caller.declares(self.name)
        fitting = _allowed(self.having, *declared) or self.having
        fitting = self._with_other_imports(fitting) or fitting
        for asked in caller.listed_constraints(self.name).values():
            fitting = _allowed(fitting, asked) or fitting
        fitting = loadable(packages, fitting) or fitting
        then = newest_on(caller.release_date, fitting)
        chosen = choose_range(packages.index, self.releases, fitting, self.failing, then)
        if chosen is None or declared or self.name == caller.name or not caller.release_date:
            return chosen
        # Nothing says which releases the caller was made for. Where both are compiled, those that
        # were out on its release date are the safest.
        both = caller.wheel and caller.wheel.compiled and packages.wheel(chosen.nearest).compiled
        if both and (then or chosen.upgrade):
            older = [r for r in fitting if r.version <= (then or chosen.nearest).version]
            capped = choose_range(packages.index, self.releases, older, self.failing, then)
            if capped and capped != chosen:
                note = f" Later ones came out after this {caller.name}, and may not load with it."
                return replace(capped, note=note)
        return chosen

    def _with_other_imports(self, fitting: list[Release]) -> list[Release]:
        """Those that also have all else that the failing file always imports from the suspect."""
        outline = self.caller.outline
        if outline is None or self.name == self.caller.name or not fitting:
            return fitting
        newest, namespaces = self.packages.wheel(fitting[-1]), self.packages.hints.namespaces
        others = [
            Need("name", name, module) if name else Need("module", module)
            for module, name in outline["unconditional"]
            if (top := module.partition(".")[0]) not in namespaces and newest.files_of(top)
        ][:_MOST_OTHER_IMPORTS]

        def has_all(wheel: Wheel) -> bool:
            return all(meets(wheel, other) is not Answer.NO for other in others)

        then = newest_on(self.caller.release_date, fitting)
        return self.packages.where(fitting, has_all, 4, [then]) if others else fitting

    def _finding(self, chosen: VersionRange) -> Finding:
        caller, name = self.caller, self.name
        cause, declared = self._cause(), caller.declares(name)
        overridden = not caller.allows(name, [release.version for release in self.failing])
        if overridden:
            last = f"{caller.name} {caller.releases[-1].version}"
            cause += f" {last} requires {name}{declared[-1]}, and the install overrode that."
        requirement, fix = self._fix(chosen, move_caller=not overridden and caller.name != name)
        if whole := self._metapackage(chosen):
            requirement, fix = whole, f"{pip_install(whole)}, which brings {name} with it."
        code = code_for(self.need, next(iter(self.suspect.places), ""))
        return finding(
            (name, caller.name),
            cause,
            requirement,
            fix=fix,
            owner=None if overridden else self._owner(),
            confirmed=self._certain(chosen),
            confirm=bisect_command(
                self.packages.index.target, chosen.nearest, chosen.failing, code
            ),
        )

    def _cause(self) -> str:
        need, name, known = self.need, self.name, self.installed
        if len(self.failing) < len(known.releases):
            known = Installed(name, tuple(self.failing))
        private = ", which is private" if need.private and self.caller.name != name else ""
        verb = "makes a" if need.kind == "abstract" else _VERBS.get(need.kind, "calls")
        has, has_not = ("is in", "not in") if need.kind in _VERBS else ("fits", "not")
        bad = f"the installed {known}" if known.versions else in_words(self.releases, self.failing)
        return (
            f"{self.caller} {verb} {need.shown}{private}. "
            f"That {has} {name} {in_words(self.releases, self.having)}, but {has_not} {bad}."
        )

    def _fix(self, chosen: VersionRange, *, move_caller: bool) -> tuple[str, str]:
        """The requirement and the advice. Moving the caller may be a second way, or the better."""
        caller, clash = self.caller, self._clash(chosen)
        fix = f"{chosen.advice} But {clash}" if clash else chosen.advice
        other = caller.release_without(self.need, later=not chosen.upgrade) if move_caller else None
        if other is None:
            return chosen.requirement, fix
        if chosen.upgrade:
            fix += f" Or go back to {other.name} {other.version}, which doesn't do that."
        elif clash and not self.packages.wheel(other).compiled:
            later = f"{other.name}>={other.version}"
            return later, f"{pip_install(later)}, which no longer does that there. Or: {fix}"
        elif not caller.declares(self.name) and (ahead := _upgrade_plugin(caller, other)):
            fix = f"{ahead.advice} Those link against what is installed. Or: {fix}"
            return ahead.requirement, fix
        else:
            fix += f" Or upgrade {other.name}: {other.version} no longer does that there."
        return chosen.requirement, fix

    def _metapackage(self, chosen: VersionRange) -> str | None:
        """Where a listed package of the same project pins the suspect, that one must move."""
        packages = self.packages
        for other in (n for n in packages.stated if self.name.startswith(f"{n}-")):
            own = packages.installed(other).releases
            if own and other != self.caller.name and is_pin(packages.declared(own[-1], self.name)):
                for release in packages.releases(other):
                    same = release.version == chosen.nearest.version
                    if same and _allowed(
                        [chosen.nearest], packages.declared(release, self.name) or SpecifierSet()
                    ):
                        return f"{other}=={release.version}"
        return None

    def _clash(self, chosen: VersionRange) -> str:
        """Another package's requirement that the fix would break, in words."""
        name, caller = self.name, self.caller
        for release, asked in caller.listed_constraints(name).items():
            if not _allowed([chosen.nearest], asked):
                return f"{release.name} {release.version} requires {name}{asked}, so move that too."
        for release, asked in ({} if chosen.upgrade else caller.guessed_constraints(name)).items():
            if not _allowed([chosen.nearest], asked):
                return f"the newest {release.name} requires {name}{asked}, so yours may too."
        return ""

    def _certain(self, chosen: VersionRange) -> bool:
        """Whether the wheels leave no other reading of the error."""
        need, answers, known = self.need, self.answers, bool(self.installed.releases)
        if self.suspect.guessed:
            return False
        if any(answers[r] is not Answer.NO for r in (self.failing if known else [chosen.failing])):
            return False
        if answers[chosen.nearest] is Answer.HINTED or (self.installed.stated and not known):
            return False
        if len(self.failing) == len(self.installed.releases):
            return self.suspect.sure or (bool(self.caller.package) and need.kind != "attribute")
        # The error is then the only sign that the installed release lacks it. An instance may
        # lack what its class sets, and a module what it defines under a condition.
        plain = Answer.GUARDED not in answers.values() and (
            need.kind != "attribute" or need.mangled
        )
        whole = need.kind == "module" and "." not in need.name
        return plain and not whole and (self.suspect.sure or need.mangled)

    def _owner(self) -> str | None:
        """Who should hear of it."""
        name, caller, having, failing = self.name, self.caller.name, self.having, self.failing
        restored = (
            having[0].version < failing[0].version <= failing[-1].version < having[-1].version
        )
        restored &= bool(self.installed.releases)
        if caller is None:  # An installed package whose distribution we can't name, or the user.
            unnamed = str(self.caller) if self.caller.member else None
            return self.packages.project(name) if restored else unnamed
        asks_for_caller = self.packages.declared(failing[-1], caller) is not None
        plug_in = asks_for_caller and name not in self.caller.requires
        return self.packages.project(owner_of(caller, name, restored=restored, plug_in=plug_in))


def _upgrade_plugin(caller: Caller, fixed: Release) -> VersionRange | None:
    """For a compiled plug-in that fell behind: its fixed releases that load here. Moving it is a
    smaller step than downgrading the program that it plugs into, and what both link against."""
    packages = caller.packages
    if links_loosely(packages, fixed) is None:
        return None
    releases = packages.releases(fixed.name)
    later = loadable(packages, [r for r in releases if r.version >= fixed.version])
    return choose_range(packages.index, releases, later, caller.releases)


def _allowed(releases: Iterable[Release], *asked: SpecifierSet) -> list[Release]:
    return [r for r in releases if all(s.contains(r.version, prereleases=True) for s in asked)]
