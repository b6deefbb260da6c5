"""What a hunt asks of the pytest or unittest tests that a command runs."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SuitePlan:
    excused: tuple[str, ...] = ()
    """They run, but their failures don't count."""
    skipped: tuple[str, ...] = ()
    """They crash the interpreter, so they don't run."""
    excuse_all: bool = False
    """No test's failure counts, so the exit status shows only the command's other failures."""
    required: tuple[str, ...] = ()
    """They must pass, although their names lie within an excused one, as doctests' do."""
