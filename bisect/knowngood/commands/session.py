"""What every command starts from: the target, the resolver, the lab and the run folder."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from knowngood.commands.deployments import with_deployments
from knowngood.commands.machine import Machine, open_machine
from knowngood.commands.options import Options
from knowngood.commands.projects import OwnCode, own_code, with_uv_source
from knowngood.commands.sources import sources_of
from knowngood.host.cache import Cache
from knowngood.index.client import Index
from knowngood.inputs.build_rules import read_build_rules
from knowngood.inputs.projects import Wanted
from knowngood.lab.lab import Lab, TrialSettings
from knowngood.lab.ledger import Ledger
from knowngood.model.base import Base, BaseList
from knowngood.model.deployment import Deployment
from knowngood.model.environment import Environment
from knowngood.model.errors import BadInput, KnowngoodError, explained
from knowngood.model.pins import File, ListedPin, Pins
from knowngood.model.progress import Progress
from knowngood.model.requirements import normalised
from knowngood.model.result import Result, Status
from knowngood.model.stack import Probe, Stack
from knowngood.model.target import Target
from knowngood.outputs.run_folder import RunFolder
from knowngood.resolve.base import on_base
from knowngood.resolve.builds import Builder
from knowngood.resolve.catalog import Catalog
from knowngood.resolve.locked import with_locked_files
from knowngood.resolve.repositories import Repositories
from knowngood.resolve.resolver import Resolver
from knowngood.resolve.sdists import Sdists
from knowngood.resolve.unpublished import Unpublished
from knowngood.screen.rebuilds import Rebuilds


@dataclass(frozen=True, slots=True)
class Session:
    options: Options
    stack: Stack
    """With the flags' variables and sources merged in."""
    machine: Machine
    cache: Cache
    ledger: Ledger
    resolver: Resolver
    builder: Builder
    repositories: Repositories
    own: OwnCode
    rebuilds: Rebuilds
    environment: Callable[[Pins], Environment]
    """The files that some pins mean, the same for the whole run. Raises `Uninstallable`."""
    lab: Lab
    folder: RunFolder
    progress: Progress
    cancel: threading.Event
    """Set to stop all that the run has started."""
    left_out: list[str] = field(default_factory=list)
    """A note for each `optional` step that failed."""

    @property
    def catalog(self) -> Catalog:
        return self.resolver.catalog

    @property
    def index(self) -> Index:
        return self.catalog.index

    @property
    def target(self) -> Target:
        return self.machine.target

    @property
    def base(self) -> Base:
        return self.catalog.base

    @property
    def no_gpu(self) -> str:
        """Why probes can't use a GPU. Empty if they can."""
        if self.lab.runner.has_gpu():
            return ""
        wanted = " or ".join(self.target.gpus)
        return self.machine.gpus.absence or f"no GPU here has capability {wanted}"

    @property
    def deployments(self) -> tuple[Deployment, ...]:
        named = {p.deployment.name: p.deployment for p in self.stack.probes if p.deployment}
        return tuple(named.values())

    @property
    def variables(self) -> Mapping[str, str]:
        """Those that hold for every probe. A deployment may overrule any of the stack's."""
        env = self.own.without_import_path(self.lab.settings.env)
        for probe in (probe for probe in self.stack.probes if probe.deployment):
            own = [name for name in self.stack.env if name.startswith("KNOWNGOOD_")]
            differ = [name for name, value in probe.env.items() if env.get(name) != value]
            env = {name: value for name, value in env.items() if name not in (*own, *differ)}
        return env

    def probe(self, name: str) -> Probe:
        return next(probe for probe in self.stack.probes if probe.name == name)

    @contextlib.contextmanager
    def optional(self, what: str) -> Iterator[None]:
        """A step after the answer is proved. If it fails, the answer stands without it."""
        try:
            yield
        except Exception as error:
            self.left_out.append(f"{what} was left out. {explained(error)}")
            self.cancel.clear()  # The lab sets it at an error, and the next step needs uv.

    def lacks_gpu(self) -> Result | None:
        """The early end of a run that requires a GPU where there is none."""
        if not (self.options.require_gpu and self.no_gpu):
            return None
        return Result(
            Status.FAIL,
            f"gpu evidence was required, but {self.no_gpu}. Nothing was run.",
            next_steps=("Run it on a host with the target's GPU, or drop --require gpu.",),
        )

    def lacks_probes(self, otherwise: str) -> Result | None:
        """The early end of a run in which no probe can run."""
        if self.lab.probes:
            return None
        return Result(
            Status.INCONCLUSIVE,
            f"Inconclusive: every probe needs a GPU, and {self.no_gpu}. Nothing was run.",
            next_steps=(f"Run it on a host with the target's GPU, or {otherwise}.",),
        )


@contextlib.contextmanager
def open_session(
    command: str,
    stack: Stack,
    options: Options,
    progress: Progress,
    base: BaseList | None = None,
    direct: Iterable[Requirement] = (),
    listed: Sequence[ListedPin] = (),
    wanted: Wanted | None = None,
    beside: Session | None = None,
) -> Iterator[Session]:
    """`direct` holds requirements that may name a wheel by its address, and `listed` holds pins
    whose lock may name their files. Trials install those files in place of the index's.
    `wanted` holds the user's projects and requirements, which join the stack.
    `beside` is the same run's session on another Python, whose run folder this one shares."""
    cache, cancel, wanted = Cache.open(), threading.Event(), wanted or Wanted()
    stack = with_deployments(stack, options, cache.root / "models")
    stack, passed = _with_flags(stack, options), _passed(options)
    with (
        cache.in_use(),
        open_machine(stack, options, cache, progress, cancel) as machine,
        contextlib.closing(Ledger(cache.ledger, progress, options.fresh)) as ledger,
    ):
        sources = sources_of(stack, options, machine.target, dated=command not in ("hunt", "check"))
        if options.dry_run and (sources.build or sources.build_missing):
            progress.say("A dry run builds nothing, so its plan leaves out what --build would add.")
            sources = replace(sources, build=frozenset(), build_missing=False)
        index = Index(sources, machine.target, cache.facts)
        index, locked = with_locked_files(index, listed, cache.facts)
        stack = replace(stack, sources=index.sources)
        sdists = Sdists(index, cache.root / "sdists")
        if command != "check":  # There, the lock or the environment says where each comes from.
            sourced = {name: with_uv_source(r, index) for name, r in stack.packages.items()}
            stack = replace(stack, packages=sourced)
        own = own_code(wanted, machine.uv, index, progress)
        stack, direct = own.in_stack(stack), list(direct)
        wheels = [*_direct_wheels(index, direct), *locked]
        catalog = Catalog(index, sdists, stack.packages, wheels, own=own.names)
        if base:
            catalog = on_base(catalog, base, cache, progress)
            stack = replace(stack, packages=catalog.asked)
        resolver = Resolver(catalog, machine.uv, ledger.memo, progress)
        rules = read_build_rules(options.env)
        builder = Builder(resolver, machine.uv, rules, progress)
        repositories = Repositories(cache.repositories, progress)
        unpublished = Unpublished(catalog, builder, repositories, cache.root, options.dry_run)
        # A lock's address for a package outranks the stack's.
        addressed = {**stack.packages, **{r.name: r for r in map(normalised, direct) if r.url}}
        unpublished.add_asked([*addressed.values(), *own.asked], labelled=command == "hunt")
        unpublished.add_listed(wanted.lists)
        unpublished.add_days(own.asked, wanted.days)
        rebuilds = Rebuilds(catalog, builder, stack.probes, lambda env: lab.check(env, lab.routine))

        def environment(pins: Pins) -> Environment:
            if isinstance(pins, Environment):
                return pins
            # A hunt or a check builds all that --build names; a search, only the wheels that fail.
            return (builder if command in ("hunt", "check") else rebuilds).environment(pins)

        folder = beside.folder if beside else RunFolder(command, options.run_dir)
        # The oldest GPU is the one that a library is likeliest to treat differently.
        gpu = {"KNOWNGOOD_GPU": min(index.target.gpus, key=float)} if index.target.gpus else {}
        env, logs = {**gpu, **stack.env}, folder.path / "trials"
        logs /= f"python-{index.target.python}" if beside else ""
        settings = TrialSettings(env, passed, options.timeout, machine.jobs, logs, options.dry_run)
        lab: Lab = Lab(
            stack.probes,
            settings,
            lambda pins: own.added_to(environment(pins)),
            stack.packages,
            machine.runner,
            ledger,
            progress,
            cancel,
        )
        with contextlib.closing(lab):
            yield Session(
                options,
                stack,
                machine,
                cache,
                ledger,
                resolver,
                builder,
                repositories,
                own,
                rebuilds,
                environment,
                lab,
                folder,
                progress,
                cancel,
                beside.left_out if beside else [],
            )


def _with_flags(stack: Stack, options: Options) -> Stack:
    """The stack, with the flags' variables merged in."""
    env = absolute_paths(stack.env, stack.folder) | absolute_paths(options.env, Path.cwd())
    return replace(stack, env=env)


def _direct_wheels(index: Index, requirements: Iterable[Requirement]) -> Iterator[File]:
    """One that can't be had is left for the command to report."""
    for url in (r.url for r in requirements if r.url and index.target.wants(r)):
        with contextlib.suppress(KnowngoodError):
            yield index.file_at(url)


def absolute_paths(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """A built-in probe runs in a folder of its own, so a file's name is made absolute."""
    return {
        name: str((folder / value).absolute())
        if ("." in value or os.sep in value) and os.path.isfile(folder / value)
        else value
        for name, value in env.items()
    }


def _passed(options: Options) -> dict[str, str]:
    for name in options.pass_env:
        if name not in os.environ:
            raise BadInput(f"--pass-env {name}: it is not set.", "Export it, or drop the flag.")
    return {name: os.environ[name] for name in options.pass_env}
