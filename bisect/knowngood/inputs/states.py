"""A STATE: a list, an environment, a file in git, a date, or one pin."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, time
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.host.projects import local_project
from knowngood.inputs.environment import read_environment
from knowngood.inputs.lists import parse_list, read_list
from knowngood.inputs.project_files import ProjectFiles
from knowngood.inputs.tables import quote
from knowngood.inputs.text import check_size, decode, read_text
from knowngood.model.errors import BadInput, ToolError
from knowngood.model.pins import ListedPin, PackageList

_DATE_LIKE = re.compile(r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{8})(?:[Tt ]\d.*)?")


def read_state(
    text: str, markers: Mapping[str, str] | None = None
) -> PackageList | datetime | Requirement:
    path = os.path.expanduser(text)
    if os.path.isdir(path):
        return read_environment(path)
    if os.path.exists(path):
        return _anchored(read_list(path, markers), Path(path).parent)
    # A timestamp has colons too, but no file in git is called 30:00Z.
    if _DATE_LIKE.fullmatch(text.strip()) and not re.search(r":.*[A-Ya-y]", text):
        return read_moment(text)
    if ":" in text and "://" not in text:
        saved, folder = _from_git(text)
        project = ProjectFiles(folder, partial(_beside_in_git, text.rpartition(":")[0], folder))
        return _anchored(parse_list(saved, text, markers, project), folder)
    if re.match(r"\s*[\w.\[\],-]+\s*[<>=!~]", text):
        return _one_pin(text)
    raise BadInput(
        f"{quote(text)} is not a file or a folder.",
        "A state is a package list, an environment's folder, REV:FILE in git, "
        "a date such as 2025-04-14, or name==version.",
    )


def saved_text(state: str) -> str:
    """With its comments, for a state that is a file on disk or in git. Otherwise empty."""
    path = os.path.expanduser(state)
    if os.path.exists(path):
        return read_text(path) if os.path.isfile(path) else ""
    return _from_git(state)[0] if ":" in state else ""


def _anchored(listed: PackageList, folder: Path) -> PackageList:
    """A lock names its projects from its own folder, which need not be the current one."""

    def anchored(pin: ListedPin) -> ListedPin:
        project = local_project(pin.location or "", folder)
        moved = project and project != local_project(pin.location or "")
        return replace(pin, location=str(project)) if moved else pin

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
    """The file's text, and its folder in the work tree."""
    revision, _, file = text.rpartition(":")
    # git reads FILE from the top of the repository; people also mean the current folder.
    for name in (text, f"{revision}:./{file}"):
        size = _git("cat-file", "-s", "--end-of-options", name)
        if size.returncode == 0:
            check_size(int(size.stdout), text)
            blob = _git("cat-file", "blob", "--end-of-options", name)
            if blob.returncode:
                raise BadInput(f"{text} is not a file in git.", "Name a package list.")
            top = os.fsdecode(_git("rev-parse", "--show-toplevel").stdout.strip())
            from_top = name == text and not file.startswith(("./", "../"))
            return decode(blob.stdout, text), Path(top if from_top else "", file).parent
    why = size.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
    raise BadInput(
        f"{quote(text)} is not a file, and git doesn't have it: {why.rstrip('.')}.",
        "Inside the repository, write it as REV:FILE, such as HEAD~5:uv.lock.",
    )


def _beside_in_git(revision: str, folder: Path, name: str) -> str:
    """As that revision has it, or else as the work tree does: not everyone commits it."""
    path = os.path.relpath(folder / name)
    blob = _git("cat-file", "blob", "--end-of-options", f"{revision}:./{path}")
    return ProjectFiles.on_disk(folder).read(name) if blob.returncode else decode(blob.stdout, name)


def _git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise ToolError(
            f"git can't be run: {error.strerror}.", "Install git, or give a saved copy of the file."
        ) from None
