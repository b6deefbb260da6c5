"""Failures that wheel contents can't show, and when each applies.

An issue's conditions are each true, false or unknown. Its text, once seen, is enough unless a
condition is false. Without its text, it applies only if it is `always` there and every condition
is true.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.model.log import EnvironmentFacts, LineMatch, opening_text
from knowngood.model.pins import Pins
from knowngood.model.target import Target

Seen = Mapping[str, Sequence[LineMatch]]


@dataclass(frozen=True, slots=True)
class KnownIssue:
    name: str
    source: str
    owner: str
    packages: tuple[str, ...]
    summary: str
    """One sentence, for citations."""
    cause: str
    fix: str
    confirm: str
    requirements: tuple[str, ...] = ()
    details: str = ""
    """The cause as a maintainer needs it, in Markdown."""
    in_probes: tuple[str, ...] = ()
    """Patterns that a probe's error, its trigger and its repro's output must all match together."""

    pins: tuple[Requirement, ...] = ()
    unless_pins: tuple[Requirement, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """Each variable with a pattern for its whole value."""
    unset: tuple[str, ...] = ()
    gpu: SpecifierSet | None = None
    cpu: str | None = None
    always: bool = False
    """The fault is there whenever the conditions hold, shown or not."""

    text: tuple[tuple[str, ...], ...] = ()
    """Groups of patterns for one line. One of each group must be seen."""
    fatal: bool = False
    """The first group is an error that the program doesn't get past."""
    setting: bool = False
    """The text is a setting that brings the fault on, so it explains no crash."""
    twice: str | None = None
    """A pattern that two processes must both have written, with equal groups."""
    unless_text: tuple[str, ...] = ()

    @property
    def patterns(self) -> tuple[str, ...]:
        groups = (*self.text, self.unless_text, (self.twice,) if self.twice else ())
        return tuple(pattern for group in groups for pattern in group)

    def conditions(self, facts: EnvironmentFacts) -> bool | None:
        """Whether all hold. None if none is false, but some are unknown."""
        answers = [_within(facts, pin) for pin in self.pins]
        answers += [_within(facts, pin) is not True for pin in self.unless_pins]
        answers += [name not in facts.env for name in self.unset]
        answers += [
            re.fullmatch(value, facts.env[name]) is not None if name in facts.env else None
            for name, value in self.env.items()
        ]
        if self.gpu is not None:
            answers.append(any(gpu in self.gpu for gpu in facts.gpus) if facts.gpus else None)
        if self.cpu:
            answers.append(facts.cpu == self.cpu if facts.cpu else None)
        if False in answers:
            return False
        return None if None in answers else True

    def shown_by(self, seen: Seen, facts: EnvironmentFacts) -> tuple[str, ...]:
        """The lines that show this issue. Empty if they don't."""
        if self.conditions(facts) is False or any(seen.get(p) for p in self.unless_text):
            return ()
        found = [[s.line for p in group for s in seen.get(p, ())][:1] for group in self.text]
        if self.twice:
            found.append(_same_in_two_processes(seen.get(self.twice, ())))
        return tuple(dict.fromkeys(line for lines in found for line in lines)) if all(found) else ()

    def present_in(self, facts: EnvironmentFacts) -> bool:
        return self.always and self.conditions(facts) is True

    @property
    def citation(self) -> str:
        return f"{self.summary.removesuffix('.')} ({self.source})."


def citations(
    issues: Iterable[KnownIssue],
    pins: Pins,
    env: Mapping[str, str],
    target: Target,
    failure: str = "",
) -> list[str]:
    """One sentence, with its source, for each issue that applies. None stands in for a trial."""
    facts = facts_of(pins, env, target)
    return [
        issue.citation
        for issue in issues
        if issue.present_in(facts) or issue.shown_by(_matches_in(issue.patterns, failure), facts)
    ]


def issue_behind(
    issues: Iterable[KnownIssue],
    pins: Pins,
    env: Mapping[str, str],
    target: Target,
    output: str,
    described: str,
) -> KnownIssue | None:
    """The one that a trial's failure is. One that is merely present in these pins doesn't count.

    `output` is the trial's, and `described` is what `in_probes` is matched with.
    """
    facts = facts_of(pins, env, target)
    for issue in (issue for issue in issues if issue.conditions(facts) is not False):
        if issue.in_probes and all(re.search(pattern, described) for pattern in issue.in_probes):
            return issue
        if not issue.setting and issue.shown_by(_matches_in(issue.patterns, output), facts):
            return issue
    return None


def facts_of(pins: Pins, env: Mapping[str, str], target: Target) -> EnvironmentFacts:
    return EnvironmentFacts(
        versions={name: (version,) for name, version in pins.items()},
        env=env,
        cpu=target.platform.partition("-")[0],
        gpus=target.gpus,
    )


def _matches_in(patterns: Iterable[str], text: str) -> Seen:
    return {
        pattern: [LineMatch(line) for line in text.splitlines() if re.search(pattern, line)]
        for pattern in patterns
        if opening_text(pattern) in text
    }


def _within(facts: EnvironmentFacts, pin: Requirement) -> bool | None:
    versions: Sequence[Version] = facts.versions.get(canonicalize_name(pin.name), ())
    answers = {pin.specifier.contains(version, prereleases=True) for version in versions}
    return answers.pop() if len(answers) == 1 else None


def _same_in_two_processes(sightings: Iterable[LineMatch]) -> list[str]:
    alike: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for sighting in sightings:
        by_process = alike[sighting.groups]
        by_process.setdefault(sighting.process, sighting.line)
        if len(set(by_process.values())) == 2:
            return list(dict.fromkeys(by_process.values()))
    return []
