"""From a culprit's two releases to their commits: the compare link, and with `--commits` more."""

import tempfile
from dataclasses import replace
from pathlib import Path

from knowngood.commands.commit_trials import CommitTrials
from knowngood.commands.session import Session
from knowngood.inputs.repositories import commit_index
from knowngood.model.commit import Commit, Forge
from knowngood.model.culprit import Culprit
from knowngood.model.origins import GitSource, is_commit, public_address
from knowngood.model.pins import File, differing
from knowngood.model.result import Result
from knowngood.model.wording import counted
from knowngood.outputs.report_audience import project_address
from knowngood.resolve.commit_wheels import CommitWheels
from knowngood.resolve.history import History
from knowngood.resolve.release_commits import release_revision, stated_commit
from knowngood.search.boundary import Side
from knowngood.search.commits import CommitBoundary, first_bad_commit
from knowngood.search.verdicts import Flaky
from knowngood.wheels.wheel import Wheel, Wheels

_MOST_LISTED = 500


class _NoCommit(Exception):
    """The message says why none can be named."""


def with_commits(session: Session, result: Result, runnable: bool = True) -> Result:
    """`runnable` is false where this host can't run the target's wheels."""
    if not runnable:
        note = "No commit is searched for: the target's wheels can't be run on this platform."
        return replace(result, notes=(note, *result.notes)) if session.options.commits else result
    culprits, notes = [], list[str]()
    for culprit in result.culprits:
        with session.optional(f"The search for {culprit.name}'s commit"):
            try:
                releases = _Releases(session, culprit)
                culprit = replace(culprit, compare_urls=releases.guess_compare_urls())
                if session.options.commits:
                    culprit = releases.bisect(culprit, notes)
            except _NoCommit as why:
                notes += [f"No commit of {culprit.name} is named: {why}."] * session.options.commits
        culprits.append(culprit)
    return replace(result, culprits=tuple(culprits), notes=(*notes, *result.notes))


class _Releases:
    """The two sides of a culprit's boundary, and their repository."""

    def __init__(self, session: Session, culprit: Culprit) -> None:
        if culprit.presence:
            raise _NoCommit("the fault comes and goes with the package, whatever its release")
        self._session, self._name = session, culprit.name
        self._wheels = [self._wheel(culprit, good=True), self._wheel(culprit, good=False)]
        from_git = (GitSource.parse(wheel.file.origin or "") for wheel in self._wheels[::-1])
        linked = (Forge.of(project_address(wheel.metadata)) for wheel in self._wheels[::-1])
        addresses = [
            *filter(None, [session.options.repositories.get(culprit.name)]),
            *(source.url for source in from_git if source),
            *(forge.url for forge in linked if forge),
        ]
        self._url = addresses[0] if addresses else ""
        self._forge = next(filter(None, map(Forge.of, addresses)), None)

    def guess_compare_urls(self) -> tuple[str, ...]:
        """Without git. Unless both wheels name their commits, the tags may or may not have a v."""
        if (forge := self._forge) is None:
            return ()
        sides = [(stated_commit(wheel), wheel.version.public) for wheel in self._wheels]
        guesses = ([sha or f"{v}{version}" for sha, version in sides] for v in ("v", ""))
        return tuple(dict.fromkeys(forge.compare(*guess) for guess in guesses))

    def bisect(self, culprit: Culprit, notes: list[str]) -> Culprit:
        session, hint = self._session, f"give it with --repo {self._name}=URL"
        if not self._url:
            raise _NoCommit(f"its wheels link to no repository; {hint}")
        history = History(session.repositories.clone(self._url))
        names = [self._revision(history, wheel) for wheel in self._wheels]
        good, bad = (history.find(name) or name for name in names)
        if self._forge:
            culprit = replace(culprit, compare_urls=(self._forge.compare(*names),))

        def build(commit: str, folder: str) -> File:
            tree = session.repositories.tree(self._name, GitSource(self._url, commit, folder))
            return session.builder.from_tree(tree, culprit.fails).wheel

        (builds := session.cache.root / "builds").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="commits-", dir=builds) as scratch:
            wheels = CommitWheels(
                session.index,
                history,
                dict(zip((good, bad), self._wheels, strict=True)),
                commit_index(self._name, session.options.commit_index),
                build,
                session.cache.facts,
                Path(scratch),
            )
            trials = CommitTrials(session, culprit, wheels.wheel)
            try:
                found = trials.repeated(lambda: self._search(history, trials, good, bad))
                culprit = self._described(culprit, history, trials, found, notes)
            except (_NoCommit, Flaky) as why:
                notes.append(f"No commit of {self._name} is named: {why}.")
            notes += wheels.notes
        return culprit

    def _wheel(self, culprit: Culprit, good: bool) -> Wheel:
        files = self._session.environment(culprit.passes if good else culprit.fails).files
        return Wheels(self._session.index).get(next(f for f in files if f.name == self._name))

    def _revision(self, history: History, wheel: Wheel) -> str:
        if wheel.file.origin and is_commit(stated := stated_commit(wheel) or ""):
            return self._session.repositories.commit(self._url, stated)
        if revision := release_revision(history, wheel):
            return revision
        raise _NoCommit(
            f"{public_address(self._url)} has no tag or commit for {wheel.version}; give a clone "
            f"in which it is tagged, with --repo {self._name}=FOLDER"
        )

    def _search(
        self, history: History, trials: CommitTrials, good: str, bad: str
    ) -> CommitBoundary:
        old, new = self._wheels
        if good == bad:
            raise _NoCommit("both releases come from one commit, so the fault is in the packaging")
        for commit, wheel, side in (good, old, Side.GOOD), (bad, new, Side.BAD):
            if trials.side(commit) is not side:
                trials.confirm(commit)
                raise _NoCommit(
                    f"commit {commit[:10]} doesn't behave as the wheel of {wheel.version} does "
                    f"({trials.what_happened(commit)})"
                )
        if (base := history.merge_base(good, bad)) is None:
            raise _NoCommit("the releases share no history here; is the clone shallow?")
        count = counted(len(history.between(base, bad)), "commit")
        self._session.progress.step(f"Bisecting {count} of {self._name}")
        if trials.side(base) is Side.BAD:
            raise _NoCommit(self._missing_fix(history, trials, base, good))
        found = first_bad_commit(history, base, bad, trials.side)
        if found.passes is None:
            raise _NoCommit(f"none from the merge base to {found.fails[:10]} could be judged")
        trials.confirm_boundary(found.passes, found.fails)
        return found

    def _missing_fix(self, history: History, trials: CommitTrials, base: str, good: str) -> str:
        """The fault is older than both releases, and only the good one's branch fixed it."""
        opposite = {Side.GOOD: Side.BAD, Side.BAD: Side.GOOD}
        fix = first_bad_commit(
            history, base, good, lambda c: opposite.get(trials.side(c), Side.SKIP)
        )
        said = f"the releases' merge base {base[:10]} fails too, so {self._wheels[1]} lacks a fix"
        if fix.passes is None or len(fix.suspects) > 1:
            return said
        trials.confirm_boundary(fix.fails, fix.passes)
        return f"{said}: {Commit(fix.fails, history.subjects([fix.fails])[fix.fails])}"

    def _described(
        self,
        culprit: Culprit,
        history: History,
        trials: CommitTrials,
        found: CommitBoundary,
        notes: list[str],
    ) -> Culprit:
        assert found.passes
        forge, name = self._forge, self._name
        commits = tuple(
            Commit(sha, subject, forge.commit(sha) if forge else None)
            for sha, subject in history.subjects(found.suspects[-_MOST_LISTED:]).items()
        )
        sides = trials.environment(found.passes), trials.environment(found.fails)
        if moved := differing(*sides, name):
            notes.append(
                f"With {found.fails[:10]}, {name}'s requirements also change {', '.join(moved)}."
            )
        if step := trials.step(found.passes, found.fails):
            notes.append(f"With {found.fails[:10]} of {name}, {step}.")
        if len(commits) == 1:
            return replace(culprit, commit=commits[0])
        first = next((sha for sha in found.suspects if trials.is_unjudged(sha)), None)
        why = f" {first[:10]} can't be judged: {trials.what_happened(first)}" if first else ""
        notes.append(
            f"The first bad commit of {name} is one of {len(found.suspects)}: "
            f"{found.passes[:10]} passes, and {found.fails[:10]} fails.{why}"
        )
        return replace(culprit, commit_range=commits)
