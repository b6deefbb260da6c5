"""Hooks through which a job says what it is doing. They do nothing by default."""


class Progress:
    def step(self, text: str) -> None:
        """What is happening now. The next step replaces it."""

    def say(self, text: str) -> None:
        """Something that should stay on the screen."""
