"""What earlier results suggest to a stack search. They order its trials, and judge none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.failures.signatures import signature_of
from knowngood.model.lock_header import CapComment
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.pins import Pins


@dataclass(frozen=True, slots=True)
class Guide:
    pins: Pins = field(default_factory=dict)
    """An earlier lock's."""
    comments: Mapping[str, CapComment] = field(default_factory=dict)
    """Why that lock held packages back."""
    seen: Pins = field(default_factory=dict)
    """The newest releases that its search knew of. It says nothing of later ones."""
    probes: Sequence[str] = ()
    """Those that run on every candidate."""
    known_issue: Callable[[Pins, Outcome, Pins], bool] = lambda failed, failure, other: False
    """Whether a failure is a known issue, which the other pins have too."""
    commands: Sequence[str] = ()
    """The user's own probes. One may have been edited since, and still fail in the same words."""

    @property
    def first_bad(self) -> dict[str, Version]:
        held = {name: c.first_bad for name, c in self.comments.items() if name in self.pins}
        return {name: version for name, version in held.items() if version > self.pins[name]}

    def failing_probe(self, pins: Pins) -> str | None:
        """The one to run first on some of the stack's pins, if they are likely to fail."""
        comments = self._against(pins)
        return next((p for p in self.probes for c in comments if c.names(p)), None)

    def expects(self, failed: Pins, failure: Outcome, other: Pins) -> bool:
        """Whether `other`, a combination of the stack, is likely to fail as `failed` did."""
        if failure.verdict is not Verdict.FAIL:
            return False
        if all(name in self.seen and other[name] <= self.seen[name] for name in other):
            for comment in self._against(other):
                now = CapComment.at(comment.first_bad, failure)
                if signature_of(now.text) == signature_of(comment.text):
                    return True
        return self.known_issue(failed, failure, other)

    def caps(self, probe: str, besides: Sequence[str]) -> list[Requirement]:
        """Those that the earlier lock needed for this probe."""
        names = (n for n in self.first_bad if n not in besides and self.comments[n].names(probe))
        return [Requirement(f"{name}<={self.pins[name].public}") for name in names]

    def _against(self, pins: Pins) -> list[CapComment]:
        return [self.comments[n] for n, v in self.first_bad.items() if n in pins and pins[n] >= v]


NO_GUIDE = Guide()
