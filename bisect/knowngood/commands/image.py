"""Gather what an image needs to check itself: the stack, its probes' files, and knowngood."""

import os
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import tomli_w
from packaging.version import Version

import knowngood
from knowngood.commands.session import Session
from knowngood.host.files import sha256_of, write_whole
from knowngood.inputs import shipped
from knowngood.inputs.repro_files import repro_files
from knowngood.inputs.stack import stack_table
from knowngood.inputs.text import read_text
from knowngood.model.lock import Lock
from knowngood.model.redact import secrets_of
from knowngood.outputs.fragment import ImageCheck, write_image
from knowngood.outputs.image_files import ImageFiles
from knowngood.outputs.shell import flag_words
from knowngood.wheels.repack import pure_wheel

_SHIPPED = (".py", ".toml", ".jinja", ".txt", ".json")
_OWN_PINS = "knowngood-requirements.txt"
_NOT_FOR_PYTEST = ("pyvenv.cfg", "bin/activate")
"""pytest skips what looks like a virtual environment: by the first, or before 8.3 by the second.
A conftest.py of ours would take the place of the user's in `import conftest`."""


def write_fragment(session: Session, lock: Lock) -> str:
    """Returns the fragment's path as the user should see it."""
    image = session.folder.path / "image"
    settings = session.lab.settings
    copies = ImageFiles(image, secrets_of(settings.env, settings.passed))
    stack = _stack(session, copies)
    _write_own_requirements(_own_wheel(image))
    lacking = [p.name for p in session.stack.probes if p.command and repro_files(p) is None]
    saved = {f"deployments/{n}.json": each for n, each in enumerate(session.deployments, 1)}
    for path, deployment in saved.items():
        copies.write(path, deployment.public().as_saved().encode())
    arguments = [stack, *flag_words(session.options.choice_flags | {"--deployment": ()})]
    env, prefixes = check_env(session), session.stack.env_prefixes
    deployable = [n for n in env if n.startswith(prefixes) or n not in session.options.env]
    check = ImageCheck(arguments, list(saved), env, deployable, lacking)
    return write_image(session.folder, lock, check, copies)


def check_env(session: Session) -> dict[str, str]:
    """The `--env` of a check that repeats this run. Under `--deployment`, a check leaves out the
    stack's variables, so they are named too."""
    stack = session.variables if session.deployments else {}
    needed = {name: value for name, value in stack.items() if name in session.stack.env}
    return needed | dict(session.options.env)


def _stack(session: Session, copies: ImageFiles) -> str:
    """The stack as `check` is given it. A user's own comes with the files that its probes read."""
    stack = session.stack
    if stack.name in shipped.stacks() and not os.path.isfile(stack.name):
        return stack.name
    name = f"stack/{Path(stack.name).name}"
    text = read_text(stack.name) if os.path.isfile(stack.name) else ""
    if stack.deployments:  # The check is given them as they were read, with their files.
        table = stack_table(text, stack.name).values
        text = tomli_w.dumps({key: value for key, value in table.items() if key != "deployments"})
    copies.write(name, text.encode())
    for probe in (probe for probe in stack.probes if probe.command):
        for path, content in (repro_files(replace(probe, deployment=None)) or {}).items():
            copies.write(f"stack/{path}", content, os.access(probe.folder / path, os.X_OK))
    if any((copies.folder / "stack").rglob("*.py")):
        for marker in _NOT_FOR_PYTEST:
            copies.write(marker, b"# This keeps pytest from collecting the copies in stack/.\n")
    for variable, value in stack.env.items():
        if os.path.isfile(value) and Path(value).is_relative_to(stack.folder):
            copies.copy(f"stack/{Path(value).relative_to(stack.folder)}", variable, Path(value))
    return name


def _write_own_requirements(wheel: Path) -> None:
    """The pins are shipped, not resolved, so that the same knowngood writes the same file."""
    pins = read_text(shipped.CONSTRAINTS / _OWN_PINS).splitlines()
    own = f"./{wheel.name} --hash=sha256:{sha256_of(wheel)}"
    lines = [own, *(line for line in pins if not line.startswith("#"))]
    write_whole(wheel.with_name(_OWN_PINS), "".join(f"{line}\n" for line in lines))


def _own_wheel(image: Path) -> Path:
    """This same knowngood, so that the image is checked by the probes that made the lock."""
    own = distribution("knowngood")
    folders = {
        "knowngood": Path(knowngood.__file__).parent,
        "knowngood/_probes": shipped.PROBES,
        "knowngood/_constraints": shipped.CONSTRAINTS,
    }
    members: dict[str, Path | bytes] = {
        f"{prefix}/{path.relative_to(folder)}": path
        for prefix, folder in folders.items()
        for path in folder.rglob("*")
        if path.suffix in _SHIPPED
    }
    scripts = (own.read_text("entry_points.txt") or "").encode()
    members[f"knowngood-{own.version}.dist-info/entry_points.txt"] = scripts
    metadata = (own.read_text("METADATA") or "").partition("\n\n")[0] + "\n"
    return pure_wheel(image, "knowngood", Version(own.version), metadata.encode(), members)
