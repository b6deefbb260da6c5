"""A wheel that was built from source, and how to build it again."""

from collections.abc import Mapping
from dataclasses import dataclass

from knowngood.model.pins import File, Pins


@dataclass(frozen=True, slots=True)
class BuildRules:
    linked: frozenset[str]
    """The packages that extensions are compiled against, even if no build requirement says so."""
    gpu_variables: tuple[str, ...]
    """The variables that tell a CUDA build which compute capabilities to compile for."""
    env: Mapping[str, Mapping[str, str]]
    """By package, more variables for its build."""
    given: Mapping[str, str]
    """The variables of `--env`, which every build gets."""
    undeclared: Mapping[str, str]
    """Modules that builds import without asking for them, and what provides each."""


@dataclass(frozen=True, slots=True)
class Build:
    wheel: File
    sdist: File
    against: Pins
    """The environment's packages that it was compiled against."""
    tools: Pins
    """What the build needed besides the environment."""
    env: Mapping[str, str]
    """The variables that shaped it. None holds a path of this host."""
    compilers: tuple[str, ...]
    cuda: bool
    """Whether it has CUDA sources."""
