"""`knowngood check`: every probe, in an environment that exists or in one built from a lock."""

from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.commands import dry_run
from knowngood.commands.check_command import for_lock
from knowngood.commands.check_probes import Audits, failure, run_probes
from knowngood.commands.check_upgrade import beside_previous, with_upgrade_probes
from knowngood.commands.check_variables import CheckVariables
from knowngood.commands.deployments import only_probes, with_features
from knowngood.commands.finish import finish
from knowngood.commands.options import Options
from knowngood.commands.record import Recorder
from knowngood.commands.session import Session, open_session
from knowngood.commands.sources import source_notes
from knowngood.host.existing import active_environment, python_in
from knowngood.host.uv import NoSolution, Uninstallable
from knowngood.inputs.environment import read_environment, site_folders
from knowngood.inputs.limits import Limits, read_limits
from knowngood.lab.bytecode import prefix_for
from knowngood.lab.environments import Venv
from knowngood.model.errors import BadInput
from knowngood.model.outcome import Evidence
from knowngood.model.pins import Pins, spell
from knowngood.model.progress import Progress
from knowngood.model.requirements import with_extras
from knowngood.model.result import Result, Status
from knowngood.model.stack import Stack, routine_probes
from knowngood.outputs.junit import junit
from knowngood.outputs.result import redacted, redacted_finding
from knowngood.outputs.run_folder import shown
from knowngood.outputs.summary import write_upgrade_summary
from knowngood.screen.audit import Audit


@dataclass(frozen=True, slots=True)
class CheckOptions:
    """The flags of this command alone."""

    environment: Path | None = None
    constraints: Path | None = None
    previous: str | None = None


def check(stack: Stack, request: CheckOptions, options: Options, progress: Progress) -> Result:
    limits = read_limits(request.constraints, options.python) if request.constraints else None
    folder = request.environment or (None if limits else active_environment())
    wanted = None
    if limits and not folder:
        stack, limits, wanted = for_lock(stack, limits)
    variables = CheckVariables.of(stack, options, existing=folder is not None)
    if request.previous is not None:
        stack, options = with_upgrade_probes(stack, options)
    # A deployment may set those of the stack's variables that the check runs without.
    stack = replace(
        stack, env=variables.env, env_prefixes=(*stack.env_prefixes, *variables.offered)
    )
    stack = _for_check(_only(stack, options), folder, limits, options)
    direct = limits.requirements if limits and not folder else ()
    listed = limits.listed if limits and not folder else ()
    built = None if folder else limits
    with (
        beside_previous(
            stack, request.previous, built, variables, options, progress, _pins_under
        ) as stack,
        open_session(
            "check", stack, options, progress, direct=direct, listed=listed, wanted=wanted
        ) as session,
    ):
        if options.dry_run:
            return finish(session, _dry_run(session, folder, limits))
        lock = request.constraints if options.record else None
        recorder = Recorder.open(session, lock, existing=folder is not None) if lock else None
        if refused := session.lacks_gpu():
            result, audits = refused, {"gpu": [failure(refused.headline, refused.next_steps[0])]}
        elif folder:
            result, audits = _check_existing(session, folder, limits, variables)
        else:
            assert limits
            result, audits = _check_lock(session, limits, variables)
        result = recorder.record(result) if recorder else result
        passed = session.lab.settings.passed
        audits = {n: [redacted_finding(f, passed) for f in found] for n, found in audits.items()}
        coverage = redacted(result, passed).coverage
        cases = junit(result.probes, audits, coverage, options.require_complete)
        junit_path = session.folder.write("junit.xml", cases)
        steps = (*result.next_steps, f"Wrote {junit_path}")
        result = finish(session, replace(result, trials=session.lab.tally, next_steps=steps))
        write_upgrade_summary(session.folder, result)
        return result


def _for_check(stack: Stack, folder: Path | None, limits: Limits | None, options: Options) -> Stack:
    """The stack, on the Python of the environment or of the lock."""
    if folder is None:
        return replace(stack, python=(limits and limits.python) or stack.python)
    if options.python or options.platform:
        raise BadInput(
            "An environment that exists has its own Python and platform.",
            "Drop --python and --platform, or build one with --constraints alone.",
        )
    bare = {name: _bare(requirement) for name, requirement in stack.packages.items()}
    return replace(stack, packages=bare, python=str(python_in(folder)), platform=None)


def _only(stack: Stack, options: Options) -> Stack:
    """The stack with just the probes of `--probe`, and just the packages that they need."""
    if not options.probes:
        # A deployment is one model, which its own probes load: a sweep of all the rest is slow.
        quick = options.deployments and not options.record
        return replace(stack, probes=routine_probes(stack.probes)) if quick else stack
    probes = with_features(only_probes(stack, options.probes), options).probes
    needs = [name for probe in probes for name in (probe.needs if probe.script else stack.packages)]
    packages = {name: stack.packages.get(name) or Requirement(name) for name in needs}
    return replace(stack, probes=probes, packages=packages)


def _bare(requirement: Requirement) -> Requirement:
    """A check judges what is there, whatever range or address the stack would search."""
    return Requirement(with_extras(requirement.name, requirement.extras))


def _dry_run(session: Session, folder: Path | None, limits: Limits | None) -> Result:
    if folder:
        listed = read_environment(folder).pins
        return dry_run.of_check(session, {p.name: p.version for p in listed if p.version}, True)
    assert limits
    try:
        return dry_run.of_check(session, _pins_under(session, limits), False)
    except NoSolution as why:
        return Result(Status.FAIL, f"{limits.origin} can't be installed: {why}")


def _check_existing(
    session: Session, folder: Path, limits: Limits | None, variables: CheckVariables
) -> tuple[Result, Audits]:
    listed, sites = read_environment(folder), site_folders(folder)
    pins = {pin.name: pin.version for pin in listed.pins if pin.version}
    place = folder.absolute()
    environment = Venv(place, python_in(folder), prefix_for(place, sites, session.cache.bytecode))
    audits = Audit(sites, pins, session.stack, session.target).run()
    changes = limits.differences(pins, session.target) if limits else []
    if limits:
        audits["constraints"] = [limits.warning(changes)] if changes else []
    result = run_probes(session, shown(folder), pins, audits, environment, limits, variables)
    return replace(result, changes=tuple(changes), notes=(*listed.notes, *result.notes)), audits


def _check_lock(
    session: Session, limits: Limits, variables: CheckVariables
) -> tuple[Result, Audits]:
    try:
        pins = _pins_under(session, limits)
        environment = session.own.added_to(session.environment(pins))
        with session.machine.environments.lease(environment.files, environment.sources) as lease:
            sites = site_folders(lease.environment.folder)
            audits = Audit(sites, pins, session.stack, session.target).run()
    except (NoSolution, Uninstallable) as why:
        cause = f"{limits.origin} can't be installed: {why}"
        finding = failure(cause, "Check --python and the sources, or make a lock with `bisect`.")
        result = Result(
            Status.FAIL, f"{limits.origin} fails", Evidence.RESOLVED, findings=(finding,)
        )
        return result, {"install": [finding]}
    result = run_probes(session, shown(Path(limits.origin)), pins, audits, None, limits, variables)
    named = {canonicalize_name(requirement.name) for requirement in limits.requirements}
    if free := {name: pins[name] for name in session.stack.packages.keys() & pins.keys() - named}:
        note = f"{limits.origin} leaves packages of the stack open; uv chose {spell(free)}."
        result = replace(result, notes=(note, *result.notes))
    return replace(result, notes=(*result.notes, *source_notes(session.index))), audits


def _pins_under(session: Session, limits: Limits) -> Pins:
    """A whole lock as it is; anything else as `pip install -c` would take it."""
    theirs = (r for r in limits.requirements if canonicalize_name(r.name) not in session.own.names)
    wanted = list(filter(session.target.wants, theirs))
    direct = [session.index.file_at(r.url) for r in wanted if r.url]
    exact = {**limits.exact, **{wheel.name: wheel.version for wheel in direct}}
    if limits.whole and not session.own.asked:
        return exact
    named = {canonicalize_name(requirement.name) for requirement in wanted}
    asked = [_bare(r) if name in named else r for name, r in session.stack.packages.items()]
    catalog = session.catalog
    locked = [
        catalog.line(n, exact, extras=False) for n, v in exact.items() if catalog.is_direct(n, v)
    ]
    pins = session.resolver.resolve_requirements(asked, exact, caps=[*wanted, *locked])
    for pin in limits.listed:
        if pin.name in pins and pin.location and not catalog.is_direct(pin.name, pins[pin.name]):
            raise BadInput(
                f"{limits.origin} takes {pin.name} from {pin.location}, "
                "and a wheel from an index would not be the same code.",
                "Install the lock, and check that environment with --environment.",
            )
    return pins
