"""Code that no index has: a commit of a repository, or a project's folder."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs

from packaging.version import Version

from knowngood.model.redact import without_credentials

_GIT = re.compile(r"git\+((?:https?|ssh|git|file)://[^/]*/[^@?#]*)(?:@([^?#]+))?(\?[^#]*)?(#.*)?")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LABEL = re.compile(r"(?:^|\.)(?:git\.\d+\.g[0-9a-f]+|source\.s[0-9a-f]+)$")


@dataclass(frozen=True, slots=True)
class GitSource:
    url: str
    revision: str = "HEAD"
    subdirectory: str = ""

    @classmethod
    def parse(cls, address: str) -> "GitSource | None":
        """pip's `git+URL@REV#subdirectory=DIR`, or uv.lock's `git+URL?branch=NAME#COMMIT`."""
        address = re.sub(r"^git\+([\w.-]+@[\w.-]+):/?", r"git+ssh://\1/", address.strip())
        if not (found := _GIT.fullmatch(address)):
            return None
        query, fragment = (found[3] or "")[1:], (found[4] or "")[1:]
        fields = {key: values[0] for key, values in parse_qs(f"{query}&{fragment}").items()}
        named = next((fields[key] for key in ("rev", "tag", "branch") if key in fields), "HEAD")
        revision = fragment if _COMMIT.fullmatch(fragment) else found[2] or named
        return cls(found[1], revision, fields.get("subdirectory", "").strip("/"))

    @property
    def requirement(self) -> str:
        """As pip and uv take it, after `name @`."""
        inside = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.url}@{self.revision}{inside}"

    @property
    def address(self) -> str:
        """The same, without a password or a token."""
        return public_address(self.requirement)


def public_address(address: str) -> str:
    """Without credentials. The user of `ssh://git@host` is none: it is needed, and no secret."""
    if user := re.match(r"((?:git\+)?ssh://[\w.-]+@)(.*)", address):
        return user[1] + without_credentials(user[2])
    return without_credentials(address)


def git_location(url: str, revision: str, subdirectory: str | None = None) -> str:
    """For a lock that gives the parts separately."""
    return GitSource(url.removeprefix("git+"), revision, subdirectory or "").requirement


def is_source(address: str | None) -> bool:
    """Whether a requirement's address names something to build, rather than a wheel."""
    return bool(address and not re.split("[?#]", address)[0].endswith(".whl"))


def is_commit(revision: str) -> bool:
    return bool(_COMMIT.fullmatch(revision))


def with_label(version: Version, label: str) -> Version:
    """Two commits may state one version, and a search tells packages apart by theirs."""
    return Version(f"{version}{'.' if version.local else '+'}{label}")


def is_labelled(version: Version) -> bool:
    return bool(_LABEL.search(version.local or ""))


@dataclass(frozen=True, slots=True)
class Project:
    """A folder of the user's own. Every trial runs its code as it is now."""

    folder: Path
    extras: frozenset[str] = frozenset()
    asked: bool = False
    """Its requirements are to be installed. Otherwise a list already says what is."""
    for_tests: bool = False
    """Its default dependency groups and its test extras are asked for too."""
    groups: frozenset[str] = frozenset()
    named: bool = True
    """False where it is only the folder that the command runs in."""
    listed_as: str = ""
    """Its name in the list that names it."""
