"""A failure's repro: the shortest kind of script, and the fewest pins, that still show it.

Each claim about a script rests on a run of it.
"""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from knowngood.commands.session import Session
from knowngood.commands.triggers import Reduced
from knowngood.failures.signatures import signature_of
from knowngood.host.uv import NoSolution
from knowngood.inputs.failing_test import only_test, without_other_tests
from knowngood.inputs.repro_files import repro_env, repro_files
from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins
from knowngood.model.redact import is_private, redact_excerpt
from knowngood.model.report import Repro
from knowngood.model.sources import Sources
from knowngood.model.stack import Probe
from knowngood.outputs.repro import repro_script, script_header
from knowngood.outputs.short_repro import MOST_LINES, MOST_LINES_ON_GPU, SWITCH, short_script
from knowngood.resolve.missing import without_wheel
from knowngood.search.repro import CHEAP_SECONDS, SHRINKING_SECONDS, ReproPins, fewest_pins


@dataclass(frozen=True, slots=True)
class Subject:
    """What a repro has to show."""

    reduced: Reduced
    fails: Pins
    used: Sequence[str]
    """The packages that its probe imports, or may import."""
    culprit: Culprit | None = None
    """None for a failed check, whose passing side is the same pins without the trigger."""
    run_in_place: Callable[[str], Outcome] | None = None
    """Runs a script in the user's own environment, which uv may be unable to build again."""
    ran: Sequence[str] = ()
    """Those of `used` that are in its traceback, or that ran its tests."""


def make_repro(session: Session, subject: Subject) -> Repro | None:
    """None where a command's files can't be copied."""
    probe, failure = subject.reduced.probe, subject.reduced.failure
    session.progress.step(f"Writing a repro of {probe.name}")
    for switch in _switches(subject):
        short = _Short(session, subject, switch)
        if short.body and (repro := short.reduced()):
            return repro
    repro = _carried(session, subject) if subject.culprit else _unrun(session, subject)
    if repro and probe.script:
        # A template that missed the fault on a CPU is no better on a GPU.
        gpu_script = "" if short.body and not failure.device else short.for_gpu(repro.fails)
        return replace(repro, short_tried=bool(short.body), gpu_script=gpu_script)
    return repro


def _switches(subject: Subject) -> tuple[bool, ...]:
    """Whether a short script's passing side is itself without the trigger: the ways to try."""
    trigger = subject.reduced.trigger
    if subject.culprit or not (trigger and trigger.names):
        return (False,)
    # A feature that was asked for may fail only because a plain request does.
    return (True,) if trigger.passes_without else (True, False)


def _carried(session: Session, subject: Subject) -> Repro | None:
    """A script that unpacks the probe's own files. Of a test suite, one test if that is enough."""
    probe, failure, env = subject.reduced.probe, subject.reduced.failure, session.lab.settings.env
    for test in failure.lost[:1] if failure.runner else ():
        one = only_test(probe, failure.runner, test)
        if one and (files := repro_files(one, env, session.own.scripts)):
            for kept in without_other_tests(files, test), files:
                if repro := _Carried(session, subject, one, kept).reduced():
                    return replace(repro, test=test)
    if (files := repro_files(probe, env, session.own.scripts)) is None:
        return None
    scripts = _Carried(session, subject, probe, files)
    repro = scripts.repro(scripts.fewest_pins())
    # Otherwise it needs something that wasn't copied, such as a file that it opens.
    return repro if probe.script or repro.seen_to_fail or repro.seen_to_pass else None


def _unrun(session: Session, subject: Subject) -> Repro | None:
    """For a failed check. Its environment may break what packages declare, so pins are forced."""
    probe, failure, settings = subject.reduced.probe, subject.reduced.failure, session.lab.settings
    if (files := repro_files(probe, settings.env)) is None:
        return None
    lines = {name: f"{name}=={version}" for name, version in subject.fails.items()}
    asked = tuple(lines[name] for name in session.stack.packages or subject.used if name in lines)
    python, sources = str(session.target.python), _sources(session, subject.fails)
    header = script_header(asked, python, settings.passed, None, sources, list(lines.values()))
    env, cases = repro_env(probe, settings.env), () if failure.runner else failure.lost
    script = repro_script(probe, files, header, env, settings.passed, sources, cases=cases)
    return Repro(script, asked, files=tuple(files))


class _Scripts(ABC):
    """Runs one kind of script on either side of a failure, under ever fewer pins."""

    def __init__(self, session: Session, subject: Subject) -> None:
        self.session, self.subject = session, subject
        self.probe, self.failure = subject.reduced.probe, subject.reduced.failure
        self.passing = subject.culprit.passes if subject.culprit else subject.fails
        ends = () if subject.run_in_place else (self.passing, subject.fails)
        self._day = max(filter(None, map(session.catalog.last_upload, ends)), default=None)
        self._ran_in_place: dict[str, Outcome] = {}

    @abstractmethod
    def text(self, pins: ReproPins, passing: bool) -> str: ...

    @abstractmethod
    def fails(self, pins: ReproPins) -> bool:
        """In the way that the probe did."""

    def passes(self, pins: ReproPins) -> bool:
        return self.run(pins, True).passed

    def reproduces(self, pins: ReproPins) -> bool:
        if self.subject.culprit and self.probe.script and self.session.lab.settings.jobs > 1:
            sides = self.fails, self.passes
            return all(self.session.lab.side_by_side(lambda side: side(pins), sides))
        return self.fails(pins) and self.passes(pins)

    def run(self, pins: ReproPins, passing: bool) -> Outcome:
        script, end = self.text(pins, passing), self.end(passing)
        if not self.subject.run_in_place:
            return self.session.lab.run_repro(script, end, self.probe)
        if script not in self._ran_in_place:
            self._ran_in_place[script] = self.subject.run_in_place(script)
        return self._ran_in_place[script]

    def end(self, passing: bool) -> Pins:
        return self.passing if passing else self.subject.fails

    def fewest_pins(self) -> ReproPins:
        subject, culprit = self.subject, self.subject.culprit
        asked_for = [name for name in self.session.stack.packages if name in subject.used]
        used = list(dict.fromkeys([*asked_for, *subject.used]))
        if subject.run_in_place:
            return ReproPins(tuple(used))
        if culprit and culprit.metric:  # No exit status can tell which pins matter.
            return ReproPins(tuple({**subject.fails, **self.passing}), forced=True)
        cheap, end = self.failure.seconds <= CHEAP_SECONDS, time.monotonic() + SHRINKING_SECONDS
        return fewest_pins(
            (culprit.name, *culprit.only_with) if culprit else tuple(used),
            subject.fails,
            self.passing,
            used,
            self.session.catalog.roots,
            self._resolve,
            self.reproduces,
            lambda: cheap and time.monotonic() < end,
            ran=subject.ran,
        )

    def repro(self, pins: ReproPins) -> Repro:
        measured = bool(self.subject.culprit and self.subject.culprit.metric)
        return Repro(
            self.text(pins, False),
            self._lines(pins.names, self.subject.fails),
            self._lines(pins.names, self.passing),
            seen_to_fail=not measured and self.fails(pins),
            seen_to_pass=self.passes(pins),
        )

    def reduced(self) -> Repro | None:
        """None unless it fails as the probe did, and passes on the other side."""
        pins = self.fewest_pins()
        return self.repro(pins) if self.reproduces(pins) else None

    def header(self, pins: ReproPins, passing: bool) -> str:
        session, end = self.session, self.end(passing)
        lines = self._lines(pins.names, end)
        return script_header(
            lines,
            session.target.minor_python,
            session.lab.settings.passed,
            None if session.index.undated & end.keys() else self._day,
            _sources(session, end),
            self._overrides(lines, end) if pins.forced else (),
        )

    def _resolve(self, names: Sequence[str]) -> Pins | None:
        fails = self.subject.fails
        with contextlib.suppress(NoSolution):
            return self.session.resolver.resolve_requirements(
                self._lines(names, fails), fails, self._day
            )
        return None

    def _lines(self, names: Sequence[str], end: Pins) -> tuple[str, ...]:
        if self.subject.run_in_place:
            return tuple(f"{name}=={end[name]}" for name in names if name in end)
        return tuple(self._line(name, end) for name in names if name in end)

    def _line(self, name: str, end: Pins) -> str:
        """A reader has the commit, and not our wheel of it. Only a pure one is quick to build."""
        catalog = self.session.catalog
        wheel = catalog.wheel(name, end[name], end)
        if wheel and wheel.origin and wheel.filename.endswith("-any.whl"):
            return f"{catalog.named(name)} @ {wheel.origin}"
        return catalog.line(name, end, "==")

    def _overrides(self, lines: Sequence[str], end: Pins) -> list[str]:
        """Every pin, and the absence of whatever the end's packages require and it lacks."""
        catalog = self.session.catalog
        lacking = {r.name for pin in end.items() for r in catalog.requirements(*pin)} - end.keys()
        dropped = [f"{name}; sys_platform == 'none'" for name in sorted(lacking)]
        return [*(line for line in lines if not Requirement(line).url), *dropped]


class _Carried(_Scripts):
    """The probe's own command and files, inside a script that unpacks them."""

    def __init__(
        self, session: Session, subject: Subject, probe: Probe, files: Mapping[str, bytes]
    ) -> None:
        super().__init__(session, subject)
        self._command, self._files = probe, files
        self._cases = () if self.failure.runner else self.failure.lost

    def text(self, pins: ReproPins, passing: bool) -> str:
        settings = self.session.lab.settings
        return repro_script(
            self._command,
            self._files,
            self.header(pins, passing),
            repro_env(self._command, settings.env),
            settings.passed,
            _sources(self.session, self.end(passing)),
            settings.timeout if self.failure.timed_out else None,
            self._cases,
        )

    def fails(self, pins: ReproPins) -> bool:
        outcome = self.run(pins, False)
        if self.failure.timed_out:
            return "repro.py: no answer after" in outcome.output
        if self._cases:
            return f"repro.py: failed case {self._cases[0]}" in outcome.output
        # A suite's error is its first test's, which may be another than the one that is run.
        one_test = self._command is not self.probe
        same = one_test or outcome.signature.startswith(self.failure.signature)
        return outcome.verdict is Verdict.FAIL and same

    def repro(self, pins: ReproPins) -> Repro:
        return replace(super().repro(pins), files=tuple(self._files))


class _Short(_Scripts):
    """A built-in probe's template. `body` is empty where it has no script for this failure."""

    def __init__(self, session: Session, subject: Subject, switch: bool) -> None:
        super().__init__(session, subject)
        self._switch = switch
        self.body = self._filled(gpu=False)

    def _filled(self, gpu: bool) -> str:
        trigger, passed = self.subject.reduced.trigger, self.session.lab.settings.passed
        # The probe leaves out what would reach beyond this host, and a short script would not.
        if not (self.probe.repro and trigger and trigger.minimal) or trigger.untested:
            return ""
        variables = {**trigger.usual, **trigger.variables}
        texts = *trigger.names, *trigger.files.values()
        if any(is_private(*variable, passed) for variable in variables.items()) or any(
            redact_excerpt(text, passed) != text for text in texts
        ):
            return ""
        return short_script(self.probe.repro, self.failure, trigger, self._switch, gpu)

    def text(self, pins: ReproPins, passing: bool) -> str:
        body = self.body.replace(*SWITCH) if passing and self._switch else self.body
        return self.header(pins, passing) + body

    def fails(self, pins: ReproPins) -> bool:
        """It words its errors as the probe does, which may say more before and after."""
        if self.text(pins, False).count("\n") > MOST_LINES:
            return False
        outcome, failure = self.run(pins, False), self.failure
        theirs = str(failure.cases[failure.lost[0]]) if failure.lost else failure.error
        if outcome.verdict is not Verdict.FAIL:
            return False
        if message := outcome.error.partition(": ")[2]:
            return signature_of(message)[:80] in signature_of(f": {theirs}")
        # For an error without a message, such as a bare assert's, the probe quotes the code.
        return (
            outcome.error in theirs and theirs.rpartition(": ")[2] in outcome.output + outcome.error
        )

    def passes(self, pins: ReproPins) -> bool:
        return self._has_passing_side() and super().passes(pins)

    def reproduces(self, pins: ReproPins) -> bool:
        return super().reproduces(pins) if self._has_passing_side() else self.fails(pins)

    def _has_passing_side(self) -> bool:
        return self._switch or self.subject.culprit is not None

    def repro(self, pins: ReproPins) -> Repro:
        repro = super().repro(pins)
        return replace(
            repro,
            switch=SWITCH if self._switch else None,
            in_place=self.subject.run_in_place is not None,
            shown=self.run(pins, False),
            gpu_script=self.for_gpu(repro.fails),
        )

    def for_gpu(self, requirements: Sequence[str]) -> str:
        session, body = self.session, self._filled(gpu=True)
        sources, passed = (
            _sources(session, self.subject.fails),
            session.lab.settings.passed,
        )
        header = script_header(
            requirements, session.target.minor_python, passed, self._day, sources
        )
        return header + body if body and (header + body).count("\n") <= MOST_LINES_ON_GPU else ""


def _sources(session: Session, pins: Pins) -> Sources:
    """With what `--build-missing` built, which the repro must be allowed to build too."""
    sources, catalog = session.stack.sources.under(pins), session.catalog
    built = without_wheel(catalog, pins) if catalog.builds_missing else {}
    return replace(sources, build=sources.build | set(built))
