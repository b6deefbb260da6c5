"""git, which never asks a question."""

import os
import subprocess
from pathlib import Path

from knowngood.model.errors import ToolError
from knowngood.model.redact import redact

_SECONDS = 1800
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
"""Set where we are started from a hook."""


class GitError(Exception):
    """git ended with an error. The message is its own."""


def git(folder: Path, *arguments: str) -> str:
    """What it prints, without the last line break."""
    return git_bytes(folder, *arguments).decode(errors="replace").removesuffix("\n")


def git_bytes(folder: Path, *arguments: str) -> bytes:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    try:
        ended = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=env | {"GIT_TERMINAL_PROMPT": "0"},
            timeout=_SECONDS,
            start_new_session=True,  # Without a terminal, ssh can't ask either.
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"no answer after {_SECONDS} seconds") from None
    except OSError as error:
        raise ToolError(f"git can't be run: {error.strerror}.", "Install git.") from None
    if ended.returncode:
        lines = ended.stderr.decode(errors="replace").strip().splitlines() or ["it failed"]
        said = next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[0])
        raise GitError(redact(said.removeprefix("fatal: ").rstrip(".")))
    return ended.stdout
