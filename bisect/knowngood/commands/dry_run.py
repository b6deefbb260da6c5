"""`--dry-run`: what a command would try first, and what that would cost. Nothing is installed."""

import contextlib
import shutil
from collections.abc import Sequence
from itertools import dropwhile

from knowngood.commands.session import Session
from knowngood.host.uv import Uninstallable
from knowngood.index.threads import each
from knowngood.lab.disk_budget import on_disk
from knowngood.model.matrix import Cell
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import File, Pins, differing, freeze, spell
from knowngood.model.result import Result
from knowngood.model.stack import Probe
from knowngood.outputs.dry_run import Cost, first_trials, hunt_plan, planned, search_plan
from knowngood.search.combinations import Combinations
from knowngood.search.environments import first_installable, resolved
from knowngood.search.guide import Guide
from knowngood.search.newest import NewestSearch


def of_search(session: Session, combinations: Combinations, guide: Guide) -> Result:
    """The search is replayed from the ledger, as if each trial that it lacks would pass."""
    lab, missing = session.lab, list[tuple[Pins, Probe]]()

    def replay(pins: Pins, probe: str | None = None, attempt: int = 0) -> Outcome:
        wanted = [p for p in lab.routine if probe in (None, p.name)]
        unknown = [p for p in wanted if not lab.knows(pins, p, attempt)]
        for known in (p for p in wanted if p not in unknown):
            if not (outcome := lab.trial(pins, known.name, attempt)).passed:
                return outcome
        missing.extend((pins, p) for p in unknown if (pins, p) not in missing)
        return Outcome(probe or "", Verdict.PASS)

    best = NewestSearch(combinations, session.resolver.resolve, replay, guide).run()
    releases = list(combinations.steps({}))
    # Older releases get their static checks only if the search comes to them.
    left = len(list(dropwhile(lambda release: not combinations.survives(release), releases)))
    newest = f"the newest {len(releases) - left} of {len(releases)} {combinations.names[0]}"
    ruled_out = f"Static checks rule out {newest} releases."
    if not left:
        return planned(ruled_out, combinations.why_not(releases[0]).reason)
    if not missing:
        answer = f"it leads to {spell(best.pins)}" if best else "none passes"
        return planned(
            ruled_out,
            f"The ledger has every trial of the search, and {answer}.",
            "Only the reruns at each boundary, and the repros, may be left to run.",
        )
    labels = [spell(combinations.prefix(pins)) for pins, _ in missing]
    return planned(ruled_out, *search_plan(labels, _cost(session, missing), left))


def of_hunt(session: Session, good: Pins | None, bad: Pins) -> Result:
    """`good` is None where the hunt would step back in time to find it."""
    if good is None:
        later = "Earlier days are then tried until one passes, and the hunt starts from there."
        return planned("To confirm the bad end:", *cost(session, [bad]).lines(), later)

    def span(name: str) -> int:
        if name not in good or name not in bad:
            return 1
        low, high = sorted((good[name], bad[name]))
        return sum(low < release.version <= high for release in session.catalog.releases(name))

    return planned(*hunt_plan(each(span, differing(good, bad)), cost(session, [good, bad])))


def of_cells(session: Session, combinations: Combinations, cells: Sequence[Cell]) -> list[str]:
    today = (first_installable(combinations, session.resolver.resolve, cell.pins) for cell in cells)
    labels = [spell({**cell.pins, **cell.beside}) for cell in cells]
    return first_trials(labels, cost(session, list(filter(None, map(resolved, today)))))


def of_check(session: Session, pins: Pins, existing: bool) -> Result:
    probes = [p for p in session.lab.probes if all(need in pins for need in p.needs)]
    lines = _cost(session, [(pins, probe) for probe in probes], install=not existing).lines()
    return planned(f"It would run {', '.join(p.name for p in probes) or 'no probe'}:", *lines)


def cost(session: Session, environments: Sequence[Pins]) -> Cost:
    """Of running every probe in each, less what the ledger has."""
    lab = session.lab
    trials = [(pins, p) for pins in environments for p in lab.probes if not lab.knows(pins, p)]
    return _cost(session, trials)


def _cost(session: Session, trials: Sequence[tuple[Pins, Probe]], install: bool = True) -> Cost:
    def seconds(probe: Probe) -> float:
        """0 for a user's command: its name doesn't say which command the ledger timed."""
        return (session.ledger.usual_seconds(probe.name) or probe.seconds) if probe.script else 0

    environments = list({freeze(pins): pins for pins, _ in trials}.values()) if install else []
    files: set[File] = set()
    for pins in environments:
        with contextlib.suppress(Uninstallable):
            files.update(session.environment(pins).files)
    download = sum(each(session.index.size, session.lab.runner.missing(list(files))))
    return Cost(
        [(probe.name, seconds(probe)) for _, probe in trials],
        session.lab.settings.jobs,
        [len(pins) for pins in environments],
        download,
        on_disk(download),
        shutil.disk_usage(session.cache.root).free,
    )
