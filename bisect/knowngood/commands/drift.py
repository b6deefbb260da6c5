"""For each culprit of a stack's search: the upgrade beyond the stack's ranges that fixes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.commands.fixes import with_fix
from knowngood.commands.mixing import mixer_between
from knowngood.commands.session import Session
from knowngood.model.culprit import Culprit
from knowngood.model.pins import Pins, Release
from knowngood.model.result import Status
from knowngood.search.cases import CaseTrial, trial_of_cases
from knowngood.search.combinations import Combinations
from knowngood.search.hunt import Hunt, HuntAnswer
from knowngood.search.protocols import CatalogView, is_offered
from knowngood.search.stack import StackAnswer
from knowngood.search.verdicts import Verdicts

_MOST_FOR_BUILT_IN = 8
"""How many releases are looked at for a built-in probe, whose trials cost gigabytes."""


@dataclass(frozen=True, slots=True)
class _Unsearched:
    """The releases up to the failing environment's, and those that the search never reached."""

    catalog: CatalogView
    fails: Pins
    searched: Mapping[str, Version]
    """The newest release that it considered. None up to it is a way out, or it would be locked."""
    most: int | None

    def releases(self, name: str) -> Sequence[Release]:
        releases, held = self.catalog.releases(name), self.fails.get(name)
        if held is None or name not in self.searched:
            return releases
        beyond = [r for r in releases if r.version > self.searched[name] and is_offered(r)]
        return [*(r for r in releases if r.version <= held), *beyond[: self.most]]

    def requirements(self, name: str, version: Version, extra: str = "") -> Sequence[Requirement]:
        return self.catalog.requirements(name, version, extra)


def with_upgrades(
    session: Session, combinations: Combinations, answer: StackAnswer, trial: CaseTrial
) -> StackAnswer:
    if (lock := answer.environment) is None or session.base.versions:
        return answer
    catalog, commands = combinations.catalog, session.lab.commands
    searched = {name: combinations.versions(name)[0] for name in combinations.names}
    if not any(
        release.version > newest and is_offered(release)
        for name, newest in searched.items()
        for release in catalog.releases(name)
    ):
        return answer
    for name in {culprit.name for culprit in answer.culprits} - searched.keys():
        searched[name] = catalog.releases(name)[-1].version

    def with_upgrade(culprit: Culprit) -> Culprit:
        """The probe that failed finds it, and then every probe must pass on it."""
        failure, fails = culprit.failure, culprit.fails
        most = None if failure.probe in commands else _MOST_FOR_BUILT_IN
        releases = _Unsearched(catalog, fails, searched, most)
        mixer = mixer_between(session, releases, culprit.passes, fails)
        one = trial_of_cases(trial, failure, mixer) if failure.lost else trial
        hunt = Hunt(mixer, Verdicts(one, commands, failure.probe), culprit.passes, fails)
        fixed = with_fix(session, hunt, HuntAnswer(Status.FOUND, (culprit,), lock), culprit)
        pins = fixed.fixed_in and mixer.mix(fails, dict([fixed.fixed_in]))
        return fixed if pins and trial(pins).passed else culprit

    return replace(answer, culprits=tuple(map(with_upgrade, answer.culprits)))
