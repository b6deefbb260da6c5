"""A STATE: a list, an environment, a file in git, a date, or one pin."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, time
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.host.git import GitError, git, git_bytes
from knowngood.host.projects import local_project
from knowngood.inputs.environment import read_environment, site_folders
from knowngood.inputs.lists import parse_list, read_list
from knowngood.inputs.revisions import (
    as_committed,
    files_at,
    holds_requirements,
    is_revision,
    read_checkout,
    read_revision,
)
from knowngood.inputs.tables import quote
from knowngood.inputs.text import check_size, decode, read_text
from knowngood.model.errors import BadInput
from knowngood.model.pins import ListedPin, PackageList

_DATE_LIKE = re.compile(r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{8})(?:[Tt ]\d.*)?")


def read_state(
    text: str, markers: Mapping[str, str] | None = None
) -> PackageList | datetime | Requirement:
    path = os.path.expanduser(text)
    if os.path.isdir(path):
        if site_folders(Path(path)) or not holds_requirements(Path(path)):
            return read_environment(path)
        return _anchored(read_checkout(Path(path), markers))
    if os.path.exists(path):
        return _anchored(replace(read_list(path, markers), lock=Path(os.path.abspath(path))))
    # A timestamp has colons too, but no file in git is called 30:00Z.
    if _DATE_LIKE.fullmatch(text.strip()) and not re.search(r":.*[A-Ya-y]", text):
        return read_moment(text)
    if ":" in text and "://" not in text:
        (saved, file), revision = _from_git(text), text.rpartition(":")[0]
        listed = parse_list(saved, text, markers, files_at(revision, file.parent))
        return _anchored(replace(listed, lock=file, revision=revision))
    if is_revision(text):
        return _anchored(read_revision(text, markers))
    if re.match(r"\s*[\w.\[\],-]+\s*[<>=!~]", text):
        return _one_pin(text)
    raise BadInput(
        f"{quote(text)} is not a file or a folder, or a revision in git.",
        "A state is a package list, an environment's folder, REV or REV:FILE in git, "
        "a date such as 2025-04-14, or name==version.",
    )


def saved_text(state: str) -> str:
    """With its comments, for a state that is a file on disk or in git. Otherwise empty."""
    path = os.path.expanduser(state)
    if os.path.exists(path):
        return read_text(path) if os.path.isfile(path) else ""
    return _from_git(state)[0] if ":" in state else ""


def _anchored(listed: PackageList) -> PackageList:
    """A lock names its projects from its own folder, which need not be the current one."""
    folder = listed.lock.parent if listed.lock else Path()

    def anchored(pin: ListedPin) -> ListedPin:
        project = local_project(pin.location or "", folder)
        moved = project and project != local_project(pin.location or "")
        pin = replace(pin, location=str(project)) if moved else pin
        return as_committed(pin, listed.revision) if listed.revision else pin

    return replace(listed, pins=tuple(map(anchored, listed.pins)))


def read_moment(text: str) -> datetime:
    """A date means the end of that day, and a timestamp without a zone is in UTC."""
    text = text.strip()
    try:
        if len(text) <= len("2025-04-14"):
            # Whole seconds, because the moment is shown and handed to uv as text.
            return datetime.combine(date.fromisoformat(text), time(23, 59, 59), UTC)
        moment = datetime.fromisoformat(text.upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise BadInput(
            f"{quote(text)} is not a date in the order year, month, day.",
            "Write it as 2025-04-14, or 2025-04-14T09:30:00Z.",
        ) from None


def _one_pin(text: str) -> Requirement:
    try:
        requirement = Requirement(text.strip())
        (exact,) = requirement.specifier
        Version(exact.version)
        if exact.operator == "==" and not requirement.marker:
            return requirement
    except ValueError:
        pass
    raise BadInput(f"{quote(text)} is not one exact version.", "Write it as name==1.2.3.")


def _from_git(text: str) -> tuple[str, Path]:
    """The file's text, and its place in the work tree."""
    revision, _, file = text.rpartition(":")
    here, why = Path(), ""
    # git reads FILE from the top of the repository; people also mean the current folder.
    for name in (text, f"{revision}:./{file}"):
        try:
            check_size(int(git(here, "cat-file", "-s", "--end-of-options", name)), text)
        except GitError as error:
            why = str(error)
            continue
        try:
            blob = git_bytes(here, "cat-file", "blob", "--end-of-options", name)
        except GitError:
            raise BadInput(f"{text} is not a file in git.", "Name a package list.") from None
        from_top = name == text and not file.startswith(("./", "../"))
        top = git(here, "rev-parse", "--show-cdup") if from_top else ""
        return decode(blob, text), Path(os.path.abspath(Path(top, file)))
    raise BadInput(
        f"{quote(text)} is not a file, and git doesn't have it: {why}.",
        "Inside the repository, write it as REV:FILE, such as HEAD~5:uv.lock.",
    )
