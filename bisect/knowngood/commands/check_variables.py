"""The variables that `check` runs with: the stack's, then the caller's, then `--env`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.commands.options import Options
from knowngood.commands.session import Session, absolute_paths
from knowngood.model.outcome import Outcome
from knowngood.model.redact import secrets_of
from knowngood.model.stack import Probe, Stack
from knowngood.outputs.coverage import spell_variables


@dataclass(frozen=True, slots=True)
class CheckVariables:
    env: Mapping[str, str]
    """In place of the stack's."""
    offered: Mapping[str, str]
    """The stack's own that `--deployment` runs without."""
    supplied: tuple[str, ...]
    """The names in `env` that nothing but the stack sets."""
    notes: tuple[str, ...]
    usual: Mapping[str, str]
    """The stack's own, as its file has them."""

    @classmethod
    def of(cls, stack: Stack, options: Options, existing: bool) -> "CheckVariables":
        """An environment that exists is checked with its caller's settings, as it would be run."""
        env = absolute_paths(stack.env, stack.folder)
        settings = {name: v for name, v in env.items() if not name.startswith("KNOWNGOOD_")}
        # A search runs a deployment with the stack's variables, and --record repeats the search.
        offered = settings if options.deployments and not options.record else {}
        flagged = {*options.env, *options.pass_env}
        callers = {
            name: value
            for name, value in sorted(os.environ.items())
            if existing and stack.env_prefixes and name not in flagged
            if name.startswith(stack.env_prefixes) or name in settings
        }
        secret = list(secrets_of(callers, {}))
        taken = absolute_paths({n: v for n, v in callers.items() if n not in secret}, Path.cwd())
        notes = [f"Took these variables from this shell: {', '.join(taken)}."] * bool(taken)
        notes += [f"Left out {name}, a secret. To use it: --pass-env {name}" for name in secret]
        supplied = [
            name
            for name in settings
            if name not in {*offered, *taken, *flagged} and os.environ.get(name) != stack.env[name]
        ]
        kept = {name: value for name, value in env.items() if name not in offered}
        return cls(kept | taken, offered, tuple(supplied), tuple(notes), env)

    def retries(self, session: Session, failed: Sequence[Outcome]) -> dict[Probe, dict[str, str]]:
        """Each failed probe with the stack's variables, and those of them that are new to it."""
        retries = {}
        for probe in (session.probe(outcome.probe) for outcome in failed):
            had = {**session.lab.settings.env, **probe.env, **session.lab.settings.passed}
            if new := {n: value for n, value in self.offered.items() if had.get(n) != value}:
                name, env = probe.name + _RETRIED, {**probe.env, **new}
                retries[replace(probe, name=name, label="", env=env)] = new
        return retries


_RETRIED = " with the stack's variables"


def ways_out(retries: Mapping[Probe, Mapping[str, str]], ended: Sequence[Outcome]) -> Iterator[str]:
    fixed: dict[str, list[str]] = {}
    for (probe, new), outcome in zip(retries.items(), ended, strict=True):
        if outcome.passed:
            fixed.setdefault(spell_variables(new), []).append(probe.name.removesuffix(_RETRIED))
    for variables, names in fixed.items():
        yield f"Way out: set {variables}. With that, this passed: {', '.join(names)}."
