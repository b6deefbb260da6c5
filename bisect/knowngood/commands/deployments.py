"""Fit a stack's probes to `--probe`, `--feature` and the deployments."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.commands.options import Options
from knowngood.inputs import shipped
from knowngood.inputs.probes import built_in, built_in_names
from knowngood.inputs.tables import quote, suggest
from knowngood.model.deployment import Deployment, DeploymentSource
from knowngood.model.errors import BadInput
from knowngood.model.stack import Probe, Stack


def only_probes(stack: Stack, names: Sequence[str]) -> Stack:
    own = {probe.name: probe for probe in stack.probes}
    for name in {probe.name for probe in stack.upgrade_probes} & set(names) - set(own):
        raise BadInput(f"The probe {name} needs two locks.", "Run `check --previous LOCK`.")
    probes = tuple(own.get(name) or built_in(name) for name in dict.fromkeys(names))
    return replace(stack, probes=probes or stack.probes)


def with_features(stack: Stack, options: Options) -> Stack:
    """With the probe of features where one is required, told which `--feature` names."""
    deployed = (stack.deployments or options.deployments) and not options.probes
    wanted = options.features or (deployed and any(p.reads_deployment for p in stack.probes))
    if not wanted:
        return stack
    probes = stack.probes
    if not any(probe.features for probe in probes):
        probes += tuple(probe for probe in map(built_in, built_in_names()) if probe.features)
    known = [name for probe in probes for name in probe.features]
    for name in (name for name in options.features if name not in known):
        raise BadInput(f"No feature is called {quote(name)}.", suggest(name, known))
    names = ",".join(sorted(set(options.features)))
    env = {"KNOWNGOOD_FEATURES": names} if names else {}
    return replace(stack, probes=tuple(replace(p, env=env) if p.features else p for p in probes))


def with_deployments(stack: Stack, options: Options, downloads: Path) -> Stack:
    """Each probe that reads a deployment, and each command, once for each deployment."""
    stack = with_features(stack, options)
    flagged = (DeploymentSource(what, Path.cwd()) for what in options.deployments)
    if not (sources := (*stack.deployments, *flagged)):
        return stack
    if stack.probes and not any(p.command or p.reads_deployment for p in stack.probes):
        readers = [name for name in built_in_names() if built_in(name).reads_deployment]
        raise BadInput(
            f"A deployment makes no difference to {', '.join(p.name for p in stack.probes)}.",
            f"Add --probe with one of: {', '.join(readers)}.",
        )
    deployments = _read(sources, stack, downloads)
    probes = [copy for probe in stack.probes for copy in _copies(probe, deployments, options)]
    title = " and ".join(deployment.name for deployment in deployments)
    # What the stack says of itself is about its own settings, which a deployment may replace.
    return replace(stack, probes=tuple(probes), title=title, if_held_back="")


def _read(sources: Sequence[DeploymentSource], stack: Stack, downloads: Path) -> list[Deployment]:
    """The different ones, each with a name of its own."""
    from knowngood.inputs.deployments import Context, read_deployments  # slow to import

    default = shipped.load(shipped.default_stack())  # A stack of the user's may name no prefixes.
    prefixes = (*stack.env_prefixes, *stack.env, *default["env_prefixes"], *default["env"])
    found: list[Deployment] = []
    for source in sources:
        caller = {**os.environ, **source.env}
        context = Context(source.folder, prefixes, caller, downloads, source.env)
        found += [new for new in read_deployments(source.what, context) if new not in found]
    counts = Counter(deployment.name for deployment in found)
    return [
        replace(each, name=f"{each.name} #{number}") if counts[each.name] > 1 else each
        for number, each in enumerate(found, 1)
    ]


def _copies(probe: Probe, deployments: Sequence[Deployment], options: Options) -> Iterator[Probe]:
    if not (probe.command or probe.reads_deployment):
        yield probe
        return
    if probe.script:  # What it imports or loads is now up to the deployment.
        probe = replace(probe, imports=(), loads=())
    for deployment in deployments:
        env = {name: value for name, value in deployment.env.items() if name not in options.env}
        which = f" ({deployment.name})" if len(deployments) > 1 else ""
        yield replace(
            probe,
            name=probe.name + which,
            label=probe.label and probe.label + which,
            deployment=deployment,
            env={**env, **probe.env},
        )
