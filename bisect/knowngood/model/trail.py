"""What a hunt has found so far, for a user who doesn't wait for its end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from knowngood.model.culprit import Culprit


@dataclass(slots=True)
class Trail:
    on_proof: Callable[[Sequence[Culprit]], None] = lambda culprits: None
    """Called when holding these back has mended the bad end, before the reruns."""
    culprits: Sequence[Culprit] = ()
    """Those whose boundary is found."""
    proved: bool = False
    """Holding them back mends the bad end."""
    confirmed: bool = False
    """The reruns agree."""
    suspects: Sequence[str] = ()
    """For the failure that is being hunted: moving these brings it. The likeliest comes first."""
    between: tuple[str, Version, Version] | None = None
    """The package that is being bisected, and the releases that its boundary lies between."""

    def restart(self) -> None:
        self.proved = self.confirmed = False
        self.found(())

    def found(self, culprits: Sequence[Culprit]) -> None:
        self.culprits, self.suspects, self.between = culprits, (), None

    def prove(self, culprits: Sequence[Culprit]) -> None:
        self.culprits, self.proved = culprits, True
        self.on_proof(culprits)
