"""The ledger's key: all that a verdict depends on, as far as is known before the run."""

import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from pathlib import Path

from knowngood.host.files import files_under, sha256_of
from knowngood.host.run_folders import within_output
from knowngood.lab.runner import TrialSpec
from knowngood.model.digest import digest
from knowngood.model.errors import BadInput
from knowngood.model.stack import Probe
from knowngood.model.upgrade import Sides

_VERSION = 1
"""Raise it when the way that probes are run changes, so that old runs are no longer found."""


def key_of(spec: TrialSpec, host: Mapping[str, str]) -> str:
    probe, env = spec.probe, {**spec.env, **spec.passed}
    named = {name: probe.folder / value for name, value in env.items() if value}
    return digest(
        _VERSION,
        [file.sha256 for file in spec.files],
        dict(host),
        probe.command or probe.name,
        {os.path.relpath(path, root): sha256_of(path) for root, path in _sources(probe)},
        env,
        spec.script,
        # A variable that names a file, as for a library's settings, stands for its contents.
        {name: sha256_of(path) for name, path in named.items() if os.path.isfile(path)},
        *([{"cases": probe.only_cases}] if probe.only_cases else []),
        *([astuple(probe.suite)] if probe.suite else []),
        *([probe.deployment.as_json()] if probe.deployment else []),
        *([_old_side(probe.sides)] if probe.sides else []),
    )


def _old_side(sides: Sides) -> list[object]:
    variables = astuple(sides.old_variables), astuple(sides.new_variables)
    return [[file.sha256 for file in sides.old_files], sides.old_python, variables]


def _sources(probe: Probe) -> Iterator[tuple[Path, Path]]:
    if probe.script:
        yield from ((probe.script.parent, path) for path in (probe.script, *probe.support))
    for pattern in probe.inputs or ():
        base = Path(os.sep) if os.path.isabs(pattern) else probe.folder
        try:
            matches = list(base.glob(pattern.lstrip(os.sep))) if pattern.strip("./") else []
        except ValueError as error:
            raise BadInput(
                f"The input {pattern} of the probe {probe.name} is not a glob: {error}.",
                "Write it as data/*.txt, or **/*.py to cross folders.",
            ) from None
        if not pattern.strip("./") and (base / pattern).is_dir():  # such as . or ../
            matches = [base / pattern]
        if not matches:
            raise BadInput(
                f"The input {pattern} of the probe {probe.name} matches no file.",
                "Correct `inputs`: it is relative to the stack file's folder.",
            )
        for match in matches:
            if not (glob.has_magic(pattern) and within_output(match, probe.folder)):
                yield from ((probe.folder, path) for path in files_under(match))
    # A script that the command names counts even where `inputs` forgot it.
    for word in probe.command:
        if os.path.isfile(probe.folder / word):
            yield probe.folder, probe.folder / word
