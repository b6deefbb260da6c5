"""Hooks through which a command says what it is doing. They do nothing by default."""

from knowngood.model.outcome import Outcome


class Progress:
    def step(self, text: str) -> None:
        """What is happening now. The next step replaces it."""

    def say(self, text: str) -> None:
        """Something that should stay on the screen."""

    def confirm(self, question: str) -> bool:
        """The user's yes or no. No, where there is nobody to ask."""
        return False

    def trial(self, label: str, outcome: Outcome, cached: bool) -> None:
        """A probe has ended in the environment that `label` names."""
