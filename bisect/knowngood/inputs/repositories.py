"""Read `--repo`, and what `constraints/commits.toml` knows about projects' repositories."""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.inputs import shipped
from knowngood.model.commit import CommitIndex
from knowngood.model.errors import BadInput
from knowngood.model.redact import redact

_REMOTE = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")


def read_repositories(texts: Iterable[str]) -> dict[str, str]:
    """Each package's repository: an address, or the absolute path of a clone."""
    found: dict[str, str] = {}
    for text in texts:
        name, _, address = text.partition("=")
        if not address or not re.fullmatch(r"[\w.-]+", name):
            raise BadInput(
                f"--repo {redact(text)} is not NAME=URL.",
                "Give a package's name, and its repository's address or the folder of a clone.",
            )
        if not _REMOTE.match(address := address.removeprefix("git+")):
            if not (folder := Path(address).expanduser()).exists():
                raise BadInput(f"--repo {name}: there is no folder {address}.", "Check its path.")
            address = str(folder.resolve())
        found[canonicalize_name(name)] = address
    return found


def commit_index(name: str, given: str | None) -> CommitIndex | None:
    """An address that the user has `given` replaces the shipped one."""
    if given:
        return CommitIndex(given)
    known = shipped.load("commits")["wheels"].get(name)
    return CommitIndex(known["index"], known.get("cuda")) if known else None
