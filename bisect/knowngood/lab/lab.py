"""Trials: from the ledger where it has them, and from a runner where it doesn't."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from knowngood.host import process
from knowngood.host.files import write_whole
from knowngood.host.uv import Uninstallable
from knowngood.index.threads import Memo
from knowngood.lab import leftovers, reads
from knowngood.lab.environments import Venv
from knowngood.lab.keys import key_of
from knowngood.lab.ledger import Ledger, unfinished_key
from knowngood.lab.runner import Runner, TrialSpec
from knowngood.lab.runs import Run, judge
from knowngood.lab.upgrades import with_mixes
from knowngood.model.cases import requiring
from knowngood.model.environment import Environment
from knowngood.model.outcome import AFRESH, Outcome, Verdict
from knowngood.model.pins import Pins, PinSet, freeze, spell
from knowngood.model.progress import Progress
from knowngood.model.result import Tally
from knowngood.model.stack import Probe, routine_probes

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class TrialSettings:
    """What holds for every trial of a run."""

    env: Mapping[str, str]
    passed: Mapping[str, str] = field(repr=False)
    timeout: float
    jobs: int
    logs: Path
    dry_run: bool = False


class Lab:
    """Safe to share between threads. At most `settings.jobs` probes run at once."""

    def __init__(
        self,
        probes: Sequence[Probe],
        settings: TrialSettings,
        environment_of: Callable[[Pins], Environment],
        featured: Collection[str],
        runner: Runner,
        ledger: Ledger,
        progress: Progress,
        cancel: threading.Event,
    ) -> None:
        """The lab sets `cancel` at its end or on an error, to stop all that the run has started."""
        self.probes = tuple(p for p in probes if p.gpu != "needs" or runner.has_gpu())
        self.skipped = tuple(p for p in probes if p not in self.probes)
        """Those that need a GPU, where there is none."""
        self.routine = routine_probes(self.probes)
        self.commands = tuple(probe.name for probe in self.probes if probe.command)
        """The user's own probes, which may be flaky, and whose runs may share files."""
        self.settings, self.runner = settings, runner
        self._labels: dict[PinSet, str] = {}
        self._environment_of, self._ledger, self._progress = environment_of, ledger, progress
        self._featured = featured
        """The packages whose pins name a trial that is given no label."""
        self._outcomes: Memo[Outcome] = Memo()
        self._slots = threading.Semaphore(settings.jobs)
        self._lock, self._clearing = threading.Lock(), threading.Lock()
        self._tally = Tally()
        self._suspect = ""
        self._trusts_ledger = True
        self.feature_failure: tuple[Pins, Outcome] | None = None
        """The first trial in which a required feature failed."""
        self.doubts: list[str] = []
        """A note on the first pass that may rest on what another run left behind."""
        self._ahead = ThreadPoolExecutor(1)
        self._spare_jobs = ThreadPoolExecutor(max(1, settings.jobs - 1))
        self._cancel = cancel
        self._errors: list[BaseException] = []

    @property
    def tally(self) -> Tally:
        return replace(self._tally, environments=self.runner.built)

    def proved(self) -> None:
        """A boundary has just been proved."""
        self._tally.to_culprit = self._tally.run

    def expect(self, pins: Pins) -> None:
        """A trial of `pins` will follow. Their environment is built in the meantime."""

        def prepare() -> None:
            if not all(self.knows(pins, probe) for probe in self.routine):
                self.runner.prepare(self._spec(pins, self.probes[0]))

        if not self.settings.dry_run:
            self._ahead.submit(prepare)  # What goes wrong here will do so again, in the trial.

    def install(self, pins: Pins, probe: Probe) -> None:
        """Build the environment of a trial that follows at once."""
        with contextlib.suppress(Uninstallable):  # The trial will say so.
            self.runner.prepare(self._spec(pins, probe), needed=True)

    def run_ahead(
        self, pins: Pins, probe: Probe, attempt: int, cancel: threading.Event, label: str
    ) -> None:
        """Run a trial in the background, if the disk has room. Its errors are left to a retry."""

        def run() -> None:
            wanted = not (cancel.is_set() or self.knows(pins, probe, attempt))
            if wanted and self.runner.prepare(self._spec(pins, probe)):
                self._outcome(pins, probe, attempt, cancel, guess=True)

        self._label(pins, label)
        self._spare_jobs.submit(run)

    def show(self, pins: Pins, outcome: Outcome) -> None:
        """Announce a verdict that a search drew from many measured runs."""
        self._progress.trial(self._label(pins), outcome, False)

    def replace_probe(self, probe: Probe) -> None:
        """From now on, run this in place of the probe with its name."""
        self.probes = tuple(probe if own.name == probe.name else own for own in self.probes)
        self.routine = routine_probes(self.probes)

    def distrust_ledger(self) -> None:
        """Forget every outcome. From now on each trial is run, and replaces the ledger's."""
        self._trusts_ledger, self._outcomes = False, Memo()
        self._progress.say("A run disagrees with the ledger, so the search restarts without it.")

    def close(self) -> None:
        self._cancel.set()
        self._ahead.shutdown(cancel_futures=True)
        self._spare_jobs.shutdown(cancel_futures=True)

    def trial(
        self,
        pins: Pins,
        probe: str | None = None,
        attempt: int = 0,
        label: str = "",
        cases: Sequence[str] = (),
    ) -> Outcome:
        """One probe, for just `cases` if any are given, or the routine ones while they pass.

        `label` names the environment in the progress display, from now on.
        """
        self._label(pins, label)
        if probe is not None:
            named = next(p for p in self.probes if p.name == probe)
            return self._outcome(pins, replace(named, only_cases=tuple(cases)), attempt)
        outcome = self.outcomes(pins, attempt, first=self._suspect)[-1]
        if outcome.verdict is Verdict.FAIL:
            self._suspect = outcome.probe  # what failed last is likeliest to fail next
        return outcome

    def outcomes(self, pins: Pins, attempt: int = 0, first: str = "") -> list[Outcome]:
        """Cheapest first, up to one that doesn't pass. The same for any number of jobs."""
        probes = sorted(self.routine, key=lambda p: (p.name != first, bool(p.command), p.seconds))
        done: list[Outcome] = []
        for probe in probes:
            if self.settings.jobs > 1 and not self.knows(pins, probe, attempt):
                break
            done.append(self._outcome(pins, probe, attempt))
            if not done[-1].passed:
                return done
        rest = [(probe, process.ChildEvent(self._cancel)) for probe in probes[len(done) :]]

        def run(place: int) -> Outcome | None:
            probe, cancel = rest[place]
            outcome = None
            with contextlib.suppress(process.Cancelled):
                if not cancel.is_set():
                    outcome = self._outcome(pins, probe, attempt, cancel)
            if not (outcome and outcome.passed):
                for _, later in rest[place + 1 :]:
                    later.set()
            return outcome

        for outcome in self.side_by_side(run, range(len(rest))):
            if outcome is None:
                raise process.Cancelled
            done.append(outcome)
            if not outcome.passed:
                break
        return done

    def check(
        self, pins: Pins, probes: Sequence[Probe], existing: Venv | None = None, label: str = ""
    ) -> list[Outcome]:
        """Each of `probes`, whatever the others do and whatever the ledger holds."""
        self._label(pins, label)

        def run(probe: Probe) -> Outcome:
            try:
                spec = self._spec({} if existing else pins, probe)
            except Uninstallable as why:
                return judge(probe.name, Run(125, void=str(why)))
            ran = self._run(pins, replace(spec, existing=existing))
            return self._noted(pins, self._log(pins, spec, ran))

        longest_first = sorted(probes, key=lambda probe: -probe.seconds)
        outcomes = dict(zip(longest_first, self.side_by_side(run, longest_first), strict=True))
        return [outcomes[probe] for probe in probes]

    def survey(self, pins: Pins, probe: Probe, attempt: int = 0) -> Outcome:
        """A probe that is none of the lab's own, from the ledger where it is there."""
        return self._outcome(pins, probe, attempt)

    def run_repro(self, script: str, pins: Pins, probe: Probe) -> Outcome:
        """Run a PEP 723 script that should end as `probe` does under `pins`."""
        return self._outcome(pins, probe, 0, script=script)

    def knows(self, pins: Pins, probe: Probe, attempt: int = 0) -> bool:
        """Whether the outcome is to be had without running anything."""
        if self._outcomes.peek(
            (freeze(pins), probe.name, probe.only_cases, probe.suite, attempt, "")
        ):
            return True
        with contextlib.suppress(Uninstallable):
            return self._recall(self._key(self._spec(pins, probe)), probe, attempt) is not None
        return True

    def side_by_side(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map over as many threads as there are jobs. An error cancels the whole run."""
        if self.settings.jobs == 1 or len(items) < 2:
            return [function(item) for item in items]

        def watched(item: T) -> R:
            try:
                return function(item)
            except BaseException as error:
                self._abort(error)
                raise

        with ThreadPoolExecutor(self.settings.jobs) as pool:
            try:
                return list(pool.map(watched, items))
            except BaseException as error:
                self._abort(error)
                pool.shutdown(cancel_futures=True)
                raise self._errors[0] from None  # The others were only cancelled for it.

    def _abort(self, error: BaseException) -> None:
        self._errors.append(error)
        self._cancel.set()

    def _label(self, pins: Pins, given: str = "") -> str:
        """The last label that was given, or else the pins of the packages that were asked for."""
        if given:
            self._labels[freeze(pins)] = given
        asked = {name: pins[name] for name in self._featured if name in pins}
        return self._labels.get(freeze(pins)) or spell(asked or pins)

    def _spec(self, pins: Pins, probe: Probe) -> TrialSpec:
        environment, settings = self._environment_of(pins), self.settings
        return TrialSpec(
            probe,
            environment.files,
            environment.sources,
            probe.variables(settings.env),
            settings.passed,
            settings.timeout,
        )

    def _key(self, spec: TrialSpec) -> str | None:
        """None where it runs code that the key can't see, and that may change between runs."""
        probe, own_code = spec.probe, {**spec.env, **spec.passed}.get("PYTHONPATH")
        reusable = not own_code if probe.script else probe.inputs is not None
        if probe.metric or not (reusable or probe.resume_as):
            return None
        key = key_of(spec, self.runner.host(probe))
        return key if reusable else unfinished_key(probe.resume_as, key)

    def _recall(self, key: str | None, probe: Probe, attempt: int) -> Run | None:
        """An imported run is refused if it names a GPU that its key does not."""
        run = self._ledger.recall(key, attempt) if key and self._trusts_ledger else None
        if run and not reads.unchanged(run.read, probe.folder):
            return None
        device = judge(probe.name, run).device if run and run.gpu else None
        if device and device.name not in self.runner.host(probe)["gpu"].split(", "):
            return None
        return run

    def _outcome(
        self,
        pins: Pins,
        probe: Probe,
        attempt: int,
        cancel: threading.Event | None = None,
        script: str = "",
        guess: bool = False,
    ) -> Outcome:
        """A `guess` is one that no search has asked for yet."""

        def find() -> Outcome:
            try:
                spec = replace(self._spec(pins, probe), script=script)
            except Uninstallable as why:
                return judge(probe.name, Run(125, void=str(why)))
            key = None if attempt == AFRESH else self._key(spec)
            if run := self._recall(key, probe, attempt):
                return self._log(pins, spec, run, cached=True)
            run = self._run(pins, spec, cancel, guess)
            if key and run.lasting and key == self._key(spec):  # unless an input changed meanwhile
                self._ledger.record(key, attempt, probe.name, spell(pins), run)
            return self._log(pins, spec, run)

        asked = freeze(pins), probe.name, probe.only_cases, probe.suite, attempt, script
        # A measurement means something only beside its neighbours in time, so none is reused.
        outcome = find() if probe.metric else self._outcomes.get(asked, find)
        return outcome if guess else self._noted(pins, outcome)

    def _noted(self, pins: Pins, outcome: Outcome) -> Outcome:
        with self._lock:
            self.doubts = self.doubts or leftovers.doubts(outcome)
            if any(f.required and f.verdict is Verdict.FAIL for f in outcome.features):
                self.feature_failure = self.feature_failure or (pins, outcome)
        return outcome

    def _run(
        self,
        pins: Pins,
        spec: TrialSpec,
        cancel: threading.Event | None = None,
        guess: bool = False,
    ) -> Run:
        assert not self.settings.dry_run
        cancel = cancel or self._cancel
        if spec.probe.metric:  # An install beside it would slow it down.
            self._ahead.submit(lambda: None).result()
        with self._slots:
            if cancel.is_set():
                raise process.Cancelled
            self._progress.step(f"Running {spec.probe.name} on {self._label(pins)}")
            run = self.runner.run(spec, cancel)
        if run.starved or run.harmed or (run.crowded and self.settings.jobs > 1):
            if guess:  # It isn't worth keeping all others waiting.
                raise process.Cancelled
            self._log(pins, spec, run, again=True)
            with self._alone():
                run = self.runner.run(spec, cancel)
        return run

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._clearing, contextlib.ExitStack() as slots:
            for _ in range(self.settings.jobs):
                slots.enter_context(self._slots)
            yield

    def _log(
        self, pins: Pins, spec: TrialSpec, run: Run, cached: bool = False, again: bool = False
    ) -> Outcome:
        probe = spec.probe
        outcome = replace(judge(probe.name, run), label=probe.label, cached=cached)
        if probe.features and outcome.passed and not outcome.features:
            outcome = replace(outcome, idle="no feature is required")
        outcome = requiring(outcome, probe.only_cases)
        if probe.upgrade:
            outcome = with_mixes(outcome, run)
        if again:
            outcome = replace(
                outcome, error=f"{run.void or 'it was cut short'}; it runs again alone"
            )
        with self._lock:
            self._tally.cached += cached
            self._tally.run += not cached
            number, label = self._tally.run + self._tally.cached, self._label(pins)
        head = [
            f"probe: {probe.name}",
            f"verdict: {outcome.verdict}{' (from the ledger)' if cached else ''}",
            *([f"error: {outcome.error}"] if outcome.error else []),
            f"seconds: {outcome.seconds}",
            *([f"measured: {outcome.measured}"] if outcome.measured is not None else []),
            *([f"node: {outcome.node}"] if outcome.node else []),
            spec.script.partition("\n# ///\n")[0]
            or f"pins: {' '.join(f'{name}=={version}' for name, version in sorted(pins.items()))}",
        ]
        name = "".join(c if c.isalnum() else "_" for c in probe.name)
        write_whole(
            self.settings.logs / f"{number:03}-{name}.log", "\n".join([*head, "", outcome.output])
        )
        # A survey's pass would read as that of every feature, and one number is no verdict.
        if not probe.survey and outcome.measured is None:
            self._progress.trial(f"a repro of {label}" if spec.script else label, outcome, cached)
        return outcome
