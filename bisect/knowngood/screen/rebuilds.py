"""When a source build takes the place of a published wheel, and when one might help.

A package that `--build` names is built only where its wheel won't do: the static checks refute the
wheel or, if they have nothing to read in it, a probe fails with it.
"""

from collections.abc import Callable, Sequence
from fnmatch import fnmatch

from knowngood.index.threads import Memo
from knowngood.model.environment import Environment
from knowngood.model.outcome import Outcome, Refutation, Verdict
from knowngood.model.pins import File, Pins, PinSet, freeze
from knowngood.model.stack import Probe
from knowngood.resolve.builds import Builder
from knowngood.resolve.catalog import Catalog
from knowngood.screen.screen import Screen


class Rebuilds:
    def __init__(
        self,
        catalog: Catalog,
        builder: Builder,
        probes: Sequence[Probe],
        run_probes: Callable[[Environment], Sequence[Outcome]],
    ) -> None:
        self._catalog, self._builder, self._run_probes = catalog, builder, run_probes
        self._names = catalog.index.sources.build
        self._loads = [glob for probe in probes for glob in probe.loads]
        self._environments: Memo[Environment] = Memo()
        self._failed: dict[PinSet, str] = {}

        def screen(built: frozenset[str]) -> Screen:
            index, overrides = catalog.index, catalog.base.overrides
            return Screen(
                index, index.target, probes, overrides, packages=catalog.asked, built=built
            )

        self.screen = screen(built := self._names.union(catalog.from_source))
        """It leaves out the packages that may be built."""
        self.published = screen(frozenset()) if built else self.screen
        """It checks every published wheel."""

    def refute(self, pins: Pins) -> Refutation | None:
        """What the static checks find, less what an allowed build would fix."""
        why = self.published.refute(pins)
        if why and why.rebuild and why.rebuild in pins and self._may_build(why.rebuild, pins):
            return self.screen.refute(pins) or self.published.despite_build(pins)
        return why

    def environment(self, pins: Pins) -> Environment:
        """Decided once for each set of pins. Raises `Uninstallable`."""

        def decide() -> Environment:
            environment = self._builder.environment(pins, self._fits)
            if any(self._needs_trial(name, pins) for name in self._names & pins.keys()):
                for outcome in self._run_probes(environment):
                    if outcome.verdict is Verdict.FAIL:
                        said = f"Its wheel fails {outcome.probe}: {outcome.error[:200]}"
                        self._failed[freeze(pins)] = said
                        return self._builder.environment(pins, lambda wheel, pins: False)
            return environment

        return self._environments.get(freeze(pins), decide)

    def reasons(self, name: str, pins: Pins) -> list[str]:
        """Why the published wheel won't do. Empty if it will."""
        release = self._catalog.release(name, pins[name], pins)
        if release and not release.wheel:
            return [f"{name} {release.version} {release.unfit.rstrip('.')}."]
        stack = {n: pins[n] for n in (*self._catalog.asked, name) if n in pins}
        found: dict[str, str] = {}
        for why in self.published.refutations(stack):
            if why.rebuild == name:
                found.setdefault(why.kind, why.reason)
        return [*found.values()] or [*filter(None, [self._failed.get(freeze(pins))])]

    def would_fix(self, name: str, pins: Pins) -> bool:
        """Whether adding `--build name` would remove all that the static checks find in `pins`."""
        if name in self._names or name in self._catalog.base.pins:
            return False
        release = self._catalog.release(name, pins[name], pins)
        others = (why for why in self.published.refutations(pins) if why.rebuild != name)
        return bool(
            release and release.sdist and not (self.published.despite_build(pins) or any(others))
        )

    def _fits(self, wheel: File, pins: Pins) -> bool:
        return not self.reasons(wheel.name, pins)

    def _may_build(self, name: str, pins: Pins) -> bool:
        release = self._catalog.release(name, pins[name], pins)
        return name in self._catalog.from_source or self._catalog.may_build(release)

    def _needs_trial(self, name: str, pins: Pins) -> bool:
        """Whether its wheel is not refuted, but holds none of the modules that the checks read."""
        wheel = self._catalog.wheel(name, pins[name], pins)
        if not (wheel and self._may_build(name, pins) and self._fits(wheel, pins)):
            return False
        members = self._catalog.index.entries
        return not any(fnmatch(path, glob) for glob in self._loads for path in members(wheel))
