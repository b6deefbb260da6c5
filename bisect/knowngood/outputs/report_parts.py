"""The paragraphs of a report on a failed trial. They state what was run, and nothing more."""

import re
import shlex
from collections.abc import Iterator
from urllib.parse import urljoin

from packaging.version import Version

from knowngood.index.listings import public_index
from knowngood.model.commit import Commit
from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Evidence
from knowngood.model.pins import Pins, differing
from knowngood.model.redact import without_credentials
from knowngood.model.report import Report
from knowngood.model.trigger import Trigger
from knowngood.model.wording import counted, first_few
from knowngood.outputs.evidence import observed, relevant_log, without_paths
from knowngood.outputs.markdown import code, excerpt, fenced, folded, prose, shortened, table
from knowngood.outputs.report_audience import is_link, project_address
from knowngood.outputs.report_steps import shown_command
from knowngood.outputs.repro import split_env
from knowngood.outputs.ways_out import ranges, ways_out

_MOST_NAMED = 3
_WORDS = re.compile(r"[A-Za-z][\w']*(?: [\w',-]+){2,}")
"""An error that is a plain sentence, which a built-in probe words itself."""


class TrialReport:
    """Each part that an issue form can ask for is a method that yields its paragraphs."""

    def __init__(self, report: Report) -> None:
        self.report, self.culprit = report, report.culprit
        self.env, _ = split_env(report.env, report.passed)
        self.message = self._safe(_message(report)).strip() or "no message"
        self.probe = (
            f"the probe {code(report.probe.name)}"
            if report.probe.script
            else code(shortened(shown_command(report), 80))
        )
        self.short_run = report.repro.shown if report.repro else None
        self.trigger = [self._safe(name) for name in report.trigger.names] if report.trigger else []
        known = report.known
        self.thread = known.source if known and is_link(known.source) else None
        """Where the failure is already being discussed."""

    def _safe(self, text: str) -> str:
        return without_paths(excerpt(text, self.report.passed))

    def _error(self, most: int = 300) -> str:
        plain = self.report.probe.script and _WORDS.fullmatch(self.message)
        return (prose if plain else code)(shortened(self.message, most))

    def _versions(self, *names: str | None) -> str:
        pins = self.report.pins
        return ", ".join(
            f"{name} {pins[name]}" for name in dict.fromkeys(names) if name and name in pins
        )

    def _involved(self) -> str:
        report = self.report
        return self._versions(report.audience.package, *(report.probe.needs or report.featured))

    def _cases(self, most: int) -> str:
        names = [code(shortened(self._safe(name), 80)) for name in self.report.failure.lost]
        return first_few(names, most)

    def _with_trigger(self, most: int, width: int = 60) -> str:
        return first_few([code(shortened(name, width)) for name in self.trigger], most)

    def title(self) -> str:
        owner, cases = self.report.audience.package, self._cases(1)
        trigger = self._with_trigger(_MOST_NAMED)
        if self.culprit is None:
            error = f"{cases}: {self._error(100)}" if cases else self._error(100)
            if self.report.passes_on:
                return f"On Python {self.report.python}: {error}"
            if trigger:
                return f"With {trigger}: {error} ({self._involved()})"
            return f"{error} with {self._involved()}" if self._involved() else error
        victim = self._versions(owner) if owner != self.culprit.name else ""
        victim = " in ".join(filter(None, (cases, victim)))
        breaks = f" breaks {victim}" if victim else ""
        return f"{self.culprit.change}{breaks}{trigger and f' with {trigger}'}: {self._error(100)}"

    def addressee(self) -> str:
        to, culprit = self.report.audience, self.culprit
        name = f"[{to.name}]({to.address})" if to.address else to.name
        addressee = f"For {name}. {to.reason}"
        if culprit and culprit.fixed_in and not culprit.breaks_again:
            fixed = " ".join(map(str, culprit.fixed_in))
            return f"**There is nothing to file:** upgrading to {fixed} fixes it.\n\n{addressee}"
        if self.thread:
            return (
                f"This is a known issue. Post this as a comment on {self.thread}; open no new one."
            )
        return addressee

    def summary(self) -> Iterator[str]:
        culprit, trigger = self.culprit, self._with_trigger(len(self.trigger), 300)
        what = "gets worse" if culprit and culprit.metric else "fails"
        what += f" in {cases}" if (cases := self._cases(_MOST_NAMED)) else ""
        ending = f"{self.probe} {what}: {self._error()}"
        if self.report.probe.script and _WORDS.fullmatch(self.message):
            ending = f"{self._error()}."
        if culprit:
            after = "After" if culprit.presence else "With"
            yield f"{after} {culprit.change}{trigger and f' and {trigger}'}, {ending}"
            yield self._table(culprit)
            yield " ".join(self._boundary(culprit))
        else:
            pins = self._involved() or "the environment below"
            yield f"With {pins}{trigger and f' and {trigger}'}, {ending}"
            reduced, repro = self.report.trigger, self.report.repro
            if (reduced and reduced.passes_without) or (repro and repro.switch):
                sides = ("Passes", self._without_trigger()), ("Fails", trigger)
                rows = [[side, text.replace("|", "\\|")] for side, text in sides]
                yield table(["", "Trigger"], rows)
            yield (
                f"The same releases pass on Python {self.report.passes_on}, and fail on Python "
                f"{self.report.python}: the interpreter is the cause."
                if self.report.passes_on
                else "Only this environment was tried, so no release is singled out as the cause."
            )
        yield " ".join(self._deployment())
        yield from self._cause()

    def _without_trigger(self) -> str:
        """Where the trigger changes one of the stack's variables, it passes with that value."""
        trigger = self.report.trigger or Trigger()
        changed = [n for n in (*trigger.variables, *trigger.unset) if n in trigger.usual]
        usual = [code(self._safe(f"{name}={trigger.usual[name]}")) for name in changed]
        return f"Without it, and with {', '.join(usual)}" if usual else "Without it"

    def _deployment(self) -> Iterator[str]:
        trigger = self.report.trigger
        if deployment := self.report.probe.deployment:
            command = code(without_paths(shlex.join(deployment.public().command)))
            yield f"The deployment can be cut down to {command}."
        if trigger and not trigger.minimal:
            yield "Some of the flags and variables that are named here may not be needed."
        elif trigger and len(trigger.names) > 1:
            yield "Each flag and setting that is named above is needed: trials left each out."

    def _cause(self) -> Iterator[str]:
        culprit, known = self.culprit, self.report.known
        if known:
            yield f"**Cause**, from earlier work: {known.details or prose(known.cause)}"
        if culprit and culprit.commit:
            yield f"**First bad commit:** {_commit(culprit.commit)}"
        elif culprit and culprit.commit_range:
            yield "**The first bad commit** is one of these. All but the last couldn't be judged."
            yield "\n".join(f"- {_commit(commit)}" for commit in culprit.commit_range)

    def _table(self, culprit: Culprit) -> str:
        suspects = () if culprit.apart else culprit.moves_with[:4]
        beside = (self.report.audience.package or "", *culprit.only_with, *suspects)
        names = [
            name
            for name in dict.fromkeys((culprit.name, *beside, *culprit.vanished))
            if name in culprit.passes or name in culprit.fails
        ]

        def cell(name: str, pins: Pins) -> str:
            if name not in pins:
                return "not installed"
            return self._release(name, pins[name]) if name == culprit.name else str(pins[name])

        good, bad = ("Better", "Worse") if culprit.metric else ("Passes", "Fails")
        rows = [
            [good, *(cell(name, culprit.passes) for name in names)],
            [bad, *(cell(name, culprit.fails) for name in names)],
        ]
        return table(["", *names], rows)

    def _release(self, name: str, version: Version) -> str:
        page = "" if version.local else urljoin(public_index(), f"/project/{name}/{version}/")
        link = without_credentials(self.report.release_links.get(version, page))
        return f"[{version}]({link})" if is_link(link) else str(version)

    def _boundary(self, culprit: Culprit) -> Iterator[str]:
        others = differing(culprit.passes, culprit.fails, culprit.name)
        if len(others) > _MOST_NAMED:
            yield f"The environments also differ in {counted(len(others), 'pin')}, listed below."
        elif others:
            yield f"The two environments also differ in {', '.join(others)}."
        else:
            yield "Nothing else differs between the two environments."
        if culprit.only_with:
            yield f"It fails only together with the change to {', '.join(culprit.only_with)}."
        if culprit.skipped:
            yield f"Between them, {', '.join(map(str, culprit.skipped))} couldn't be judged."
        yield from _isolation(culprit)
        if links := [url for url in culprit.compare_urls if is_link(url)]:
            other = "".join(f" (or [with its other form of tags]({url}))" for url in links[1:])
            yield f"[The commits between them]({links[0]}){other}."
        if address := project_address(self.report.project):
            yield f"Project: [{culprit.name}]({address})."
        for label, url in self.report.project.urls:
            if re.search(r"(?i)change|release|history|news", label) and is_link(url):
                yield f"[Release notes]({without_credentials(url)})."
                break

    def _limits(self) -> Iterator[str]:
        failure, passed = self.report.failure, self.report.passed
        if failure.evidence is Evidence.GPU and failure.device:
            device = f"{prose(failure.device.name)}, compute capability {failure.device.capability}"
            yield f"Evidence: `gpu` ({device})."
        elif failure.evidence is Evidence.CPU:
            yield "Evidence: `cpu` (it was run, but is not verified on a GPU)."
        else:
            yield f"Evidence: `{failure.evidence}`."
        if failure.stand_ins:
            yield f"Stand-ins: {prose(excerpt('; '.join(failure.stand_ins), passed)).rstrip('.')}."
        # A probe's notes are about its own run, which a short script has replaced.
        for note in (*(() if self.short_run else failure.notes), *self.report.notes):
            yield prose(self._safe(note)).rstrip(".") + "."

    def expected(self) -> Iterator[str]:
        seen = observed(self._safe(self.short_run.output)) if self.short_run else {}
        lines = [f"- {label}: {prose('; '.join(seen[label]))}" for label in seen]
        if "Expected" not in seen:
            culprit, before = self.culprit, ""
            if culprit:
                word = "without" if culprit.presence == "added" else "with"
                before = f", as it does {word} {culprit.name} {culprit.last_good}"
            subject = "`repro.py`" if self.short_run else self.probe
            verb = "does as well" if culprit and culprit.metric else "passes"
            lines.append(f"{'- ' * bool(lines)}Expected: {subject} {verb}{before}.")
        yield "\n".join(lines)

    def error(self) -> Iterator[str]:
        run, built_in = self.short_run or self.report.failure, bool(self.report.probe.script)
        error = run.error if self.short_run else _message(self.report)
        passed = self.report.passed
        log = relevant_log(excerpt(run.output, passed), excerpt(error, passed), built_in)
        if log or not self.short_run:
            yield fenced(log or shortened(self.message))

    def ways_out(self) -> Iterator[str]:
        if known := self.report.known:
            yield f"Workaround: {prose(known.fix)}"
        if self.culprit is None:
            return
        several = len(ways_out(self.culprit)) > 1
        yield (
            "Each of these ways out was tried at the version named. For a `pyproject.toml`:"
            if several
            else "This way out was tried at the version named, and no upgrade is known to fix it. "
            "For a `pyproject.toml`:"
        )
        yield fenced(ranges(self.culprit), "toml")

    def environment(self) -> Iterator[str]:
        report = self.report
        yield " ".join(self._limits())
        lines = [f"# Python {report.python} on {report.platform}"]
        lines += [f"# {name}={' '.join(value.splitlines())}" for name, value in self.env.items()]
        lines = list(map(without_paths, lines))
        lines += [f"{name}=={version}" for name, version in sorted(report.pins.items())]
        body = [fenced("\n".join(lines))]
        if self.culprit:
            passes = self.culprit.passes
            changes = [
                f"{name}=={passes[name]}" if name in passes else f"# without {name}"
                for name in differing(passes, self.culprit.fails)
            ]
            body += ["The environment that passes differs in:", fenced("\n".join(changes))]
        summary = f"Python {report.python}, {report.platform}, and the pins in full"
        yield folded(summary, "\n\n".join(body))


def _message(report: Report) -> str:
    """The failure's error, less the name of the case or the feature that it starts with."""
    failure = report.failure
    if failure.lost and not failure.runner:
        return failure.cases.get(failure.lost[0]) or failure.error
    feature = report.trigger.feature if report.trigger else ""
    return failure.error.removeprefix(f"{feature}: ")


def _commit(commit: Commit) -> str:
    sha = code(commit.sha[:10])
    link = f"[{sha}]({commit.url})" if commit.url and is_link(commit.url) else sha
    return f"{link} {prose(commit.subject)}"


def _isolation(culprit: Culprit) -> Iterator[str]:
    """Where other pins moved with the culprit: whether a trial told it apart from them."""
    name, passes, fails = culprit.name, culprit.passes, culprit.fails
    if not culprit.apart:
        yield f"No trial could part {name} from the other pins that differ: any may be at fault."
    elif any(other in passes and other in fails for other in differing(passes, fails, name)):
        yield f"A further trial, with only {name} moved, shows that it sets the failure off."
