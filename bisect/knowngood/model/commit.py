"""A commit of a package's repository, its web pages, and where its wheel may be published."""

from dataclasses import dataclass
from urllib.parse import quote, urlsplit

COMMIT_PLACEHOLDER = "{commit}"
_PAGES = {
    "github.com": ("commit/{}", "compare/{good}...{bad}"),
    "codeberg.org": ("commit/{}", "compare/{good}...{bad}"),
    "gitlab.com": ("-/commit/{}", "-/compare/{good}...{bad}"),
    "bitbucket.org": ("commits/{}", "branches/compare/{bad}%0D{good}"),
}


@dataclass(frozen=True, slots=True)
class Commit:
    sha: str
    subject: str
    url: str | None = None
    """Its web page, where the repository is on a known forge."""

    def __str__(self) -> str:
        return f"{self.sha[:10]} {self.subject}"


@dataclass(frozen=True, slots=True)
class Forge:
    """A repository's web site."""

    host: str
    path: str

    @classmethod
    def of(cls, address: str | None) -> "Forge | None":
        """From a web or git address, such as `git@host:owner/name.git`."""
        if address and "://" not in address:
            address = f"ssh://{address.replace(':', '/', 1)}"
        try:
            parts = urlsplit(address or "")
        except ValueError:
            return None
        path = parts.path.strip("/").removesuffix(".git")
        return cls(parts.hostname, path) if parts.hostname in _PAGES and "/" in path else None

    @property
    def url(self) -> str:
        return f"https://{self.host}/{self.path}"

    def commit(self, sha: str) -> str:
        return f"{self.url}/{_PAGES[self.host][0].format(sha)}"

    def compare(self, good: str, bad: str) -> str:
        return f"{self.url}/{_PAGES[self.host][1].format(good=quote(good), bad=quote(bad))}"


@dataclass(frozen=True, slots=True)
class CommitIndex:
    """A package index for each commit."""

    address: str
    """It holds `COMMIT_PLACEHOLDER`, which stands for the full hash."""
    cuda: int | None = None
    """The major version of CUDA that its wheels need."""
