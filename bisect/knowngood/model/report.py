"""What a report is written from, and how a probe's files are named inside a repro."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.known_issue import KnownIssue
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Metadata, Pins
from knowngood.model.stack import Probe
from knowngood.model.trigger import Trigger

SCRIPTS = "project-scripts"
"""The folder of a repro that holds its project's console scripts, and goes on the PATH."""
PATH_WORD = re.compile(r"""[^\s'"`=;&|<>(),:]+""")
"""What may be a path inside an argument such as `--config=a.ini`, `t.py::test` or a shell line."""


def name_in_repro(path: str | Path, folder: Path) -> str:
    """Its place in a repro: as it lies under `folder`, or at the top if it lies elsewhere."""
    top = Path(os.path.abspath(folder))
    whole = Path(os.path.normpath(top / path))
    return whole.relative_to(top).as_posix() if whole.is_relative_to(top) else whole.name


@dataclass(frozen=True, slots=True)
class Section:
    heading: str
    parts: tuple[str, ...]
    """Of `summary`, `steps`, `expected`, `error`, `ways_out` and `environment`."""
    note: str = ""


@dataclass(frozen=True, slots=True)
class Form:
    """A project's issue form."""

    repository: str
    """Its address."""
    sections: tuple[Section, ...]
    title: str = ""
    """What a title starts with."""
    distributions: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Audience:
    """Who should hear of a failure."""

    package: str | None
    """None where that is the author of the command, or nothing points to a package."""
    name: str
    """To show: `LMCache/LMCache`, or the package where its repository isn't known."""
    reason: str
    """One sentence."""
    address: str | None = None
    """The repository, or else the home page."""
    form: Form | None = None


@dataclass(frozen=True, slots=True)
class Repro:
    """The `repro.py` beside a report."""

    script: str
    fails: tuple[str, ...]
    """The requirements in its header."""
    passes: tuple[str, ...] = ()
    """Those that take their place on the good side."""
    files: tuple[str, ...] = ()
    """The names of the files that it carries."""
    seen_to_fail: bool = False
    """It was run as it is, and failed with the report's signature."""
    seen_to_pass: bool = False
    """It was run with `passes`, or with its `switch` turned, and passed."""
    switch: tuple[str, str] | None = None
    """The text to replace, and its replacement, to take the trigger out."""
    in_place: bool = False
    """It was run in the user's own environment, and not in the one that its header gives."""
    shown: Outcome | None = None
    """For a short script from a built-in probe's template, how it failed."""
    short_tried: bool = False
    """It carries the whole probe, because the short script didn't show the failure."""
    gpu_script: str = ""
    """Another, for a GPU. It is never run."""
    test: str = ""
    """The one test of a suite that it runs."""


@dataclass(frozen=True, slots=True)
class Report:
    audience: Audience
    probe: Probe
    failure: Outcome
    pins: Pins
    """The whole environment that failed."""
    python: str
    platform: str
    culprit: Culprit | None = None
    """None for a failed check, which knows no boundary."""
    repro: Repro | None = None
    """None where the command can't be carried along."""
    projects: tuple[str, ...] = ()
    """The names of the user's own projects that the trials had installed."""
    trigger: Trigger | None = None
    known: KnownIssue | None = None
    """The known issue that this failure is."""
    featured: tuple[str, ...] = ()
    """The names in `pins` that the user asked about."""
    project: Metadata = field(default_factory=Metadata)
    """The culprit's, for its links."""
    release_links: Mapping[Version, str] = field(default_factory=dict)
    """For those of the culprit's two releases that don't come from the default index."""
    env: Mapping[str, str] = field(default_factory=dict)
    passed: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables of `--pass-env`. Their names are shown, and their values hidden."""
    passes_on: str = ""
    """Where the interpreter is the culprit: the Python on which the same releases pass."""
    notes: tuple[str, ...] = ()
    """Whatever else limits the claim, such as stand-ins for pins."""
