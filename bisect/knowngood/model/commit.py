"""A commit of a package's repository."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Commit:
    sha: str
    subject: str
    url: str | None = None
    """Its web page, where the repository is on a known forge."""

    def __str__(self) -> str:
        return f"{self.sha[:10]} {self.subject}"
