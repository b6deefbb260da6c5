"""A failure's trigger: the flags, variables and settings without which it doesn't happen."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Trigger:
    usual: Mapping[str, str] = field(default_factory=dict)
    """The variables that are set with it and without it."""
    variables: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    """Those of `usual` that must not be set."""
    options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each of the deployment's flags, with its values."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of each settings file, by the name that a flag or a variable gives it."""
    model: str = ""
    """The deployment's, if the failure needs it."""
    model_config: str = ""
    feature: str = ""
    """The one that failed, for a probe of features."""
    names: tuple[str, ...] = ()
    """Each of its parts, for people."""
    minimal: bool = True
    """False where the reduction ran out of trials, so that some parts may not be needed."""
    passes_without: bool = False
    """The probe passed with none of its parts."""
    untested: bool = False
    """The probe leaves a part of it out, such as an address. No other script may run that."""
