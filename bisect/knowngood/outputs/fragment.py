"""Dockerfile.fragment and its `image` folder: install the lock, set its variables, and check it.

A new lock must change the image without an edit to anybody's Dockerfile, and only a changed pin may
rebuild the big layer. So the fragment holds nothing of the lock but its variables, which Docker
can't read from a file, and that layer sees only `requirements.txt` and `wheels/`.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from knowngood.host.files import files_under, sha256_of
from knowngood.index.listings import local_path, remote_only
from knowngood.model.lock import Lock, portable
from knowngood.model.pins import File
from knowngood.model.redact import is_private, redact
from knowngood.model.sources import Sources
from knowngood.outputs.image_files import ImageFiles
from knowngood.outputs.lock import constraints
from knowngood.outputs.lock_files import copy_into
from knowngood.outputs.run_folder import RunFolder
from knowngood.outputs.shell import flag_words, join, overrides_of, recipe, source_flags

IN_IMAGE = "/opt/knowngood"
"""Where an image keeps the lock, and the files that its variables name."""
_LINE_BREAK = re.compile(r"[\r\n]")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FOR_GIT = {
    ".gitattributes": "# Hashes and shell scripts don't survive other line endings.\n* -text\n",
    ".gitignore": "# The build needs these, which projects often ignore.\n"
    "!wheels/\n!sdists/\n!*.whl\n!*.tar.gz\n!*.txt\n",
    "wheels/.gitkeep": "",
}


@dataclass(frozen=True, slots=True)
class ImageCheck:
    """How an image repeats the run's probes."""

    arguments: Sequence[str]
    """The stack, and the flags that choose its probes."""
    deployments: Sequence[str]
    """Their saved copies."""
    env: Mapping[str, str]
    deployable: Sequence[str]
    """The names in `env` that a deployment can set too."""
    lacking: Sequence[str]
    """The probes whose files could not be copied."""


def write_image(folder: RunFolder, lock: Lock, check: ImageCheck, copies: ImageFiles) -> str:
    """Write the fragment and the rest of the `image` folder. Returns the fragment's path."""
    lock = _copied_into(copies, lock)
    env = {n: v for n, v in sorted(lock.env.items()) if not _why_not_set(n, v)}
    private = [name for name, value in lock.env.items() if is_private(name, value)]
    secrets = sorted(filter(_SHELL_NAME.fullmatch, {*lock.passed, *private}))
    to_do = [_why_not_set(name, value) for name, value in sorted(lock.env.items())]
    to_do += [f"First copy the files of the probe {name} to image/stack." for name in check.lacking]
    to_do += [f"First put back the secrets or home paths of image/{n}." for n in copies.incomplete]
    builds = bool(lock.builds or lock.sources.build)
    fragment = _render(
        "Dockerfile.fragment",
        env_lines=[_env_line(name, value) for name, value in env.items()],
        names=join(env),
        secrets=secrets,
        settings=(copies.folder / "settings").is_dir(),
        builds=builds,
        to_do=[" ".join(step.split()) for step in to_do if step],
    )
    written = {
        **_FOR_GIT,
        "requirements.txt": _requirements(lock),
        "check.sh": _check_script(lock, check, env, secrets),
        "Dockerfile.check": _render("Dockerfile.check"),
        "Dockerfile.fragment": fragment,
    }
    if builds:
        steps = [s for b in lock.builds for s in recipe(b, lock.sources, "$PIP", "python3")]
        written["sdists/rebuild.sh"] = redact("\n".join(["set -e", *steps, ""]))
    for name, text in written.items():
        folder.write(f"image/{name}", text)
    folder.write("image/SHA256SUMS", _checksums(copies.folder))
    folder.write("image/constraints.txt", constraints(lock))  # Not summed: evidence may be added.
    return folder.write("Dockerfile.fragment", fragment)


def _copied_into(copies: ImageFiles, lock: Lock) -> Lock:
    """Copy the lock's local files. Returns the lock with the addresses that the image sees."""
    image = copies.folder

    def copied(file: File) -> File:
        if local_path(file.url) is None:
            return file
        copy_into(file, image / "wheels")
        return replace(file, url=f"file://${{PWD}}/wheels/{file.filename}", direct=True)

    published = (build.sdist for build in lock.builds if not build.sdist.origin)
    sdists = [copy_into(sdist, image / "sdists") for sdist in published if local_path(sdist.url)]
    sources = remote_only(lock.sources)
    if sdists:
        sources = replace(sources, find_links=(*sources.find_links, "sdists"))
    wheels, env = tuple(map(copied, lock.files)), dict(_variables(lock.env, copies))
    return replace(lock, files=wheels, env=env, sources=sources)


def _variables(env: Mapping[str, str], copies: ImageFiles) -> Iterator[tuple[str, str]]:
    """A file that a variable names is copied. Our own variables mean nothing to a server."""
    for name, value in env.items():
        if os.path.isabs(value) and os.path.isfile(value):
            copy = f"settings/{name}/{_LINE_BREAK.sub('_', Path(value).name)}"
            copies.copy(copy, name, Path(value))
            yield name, f"{IN_IMAGE}/{copy}"
        elif not name.startswith("KNOWNGOOD_"):
            yield name, value


def _requirements(lock: Lock) -> str:
    """The files that were tried, and where to get them. `===` replaces an installed 1.0+cu129."""
    lines = []
    for flag in source_flags(remote_only(lock.sources)):
        if flag.startswith("--"):
            lines.append(flag)
        else:
            lines[-1] += f" {flag.replace(' ', '%20')}"
    for file in lock.files:
        pin = f" @ {portable(file.url)}" if file.direct else f"==={file.version}"
        lines.append(f"{file.name}{pin} --hash=sha256:{file.sha256}")
    return redact("".join(f"{line}\n" for line in lines))


def _check_script(
    lock: Lock, check: ImageCheck, set_by_env: Mapping[str, str], secrets: Sequence[str]
) -> str:
    # A probe inherits nothing, and the stack file's own variables come with it.
    env = {name: lock.env.get(name, value) for name, value in check.env.items()}
    env = {name: value for name, value in env.items() if not is_private(name, value)}
    always = [f"{name}={value}" for name, value in env.items() if name not in check.deployable]
    saved = [f"{name}={value}" for name, value in env.items() if name in check.deployable]
    # For a check, an address only says that any version will do.
    overrides = [line.partition("@")[0].strip() for line in overrides_of(lock)]
    return _render(
        "check.sh",
        index=join(source_flags(Sources(lock.sources.default_index))),
        names=join([" ".join(set_by_env)]),
        variables=[shlex.join(pair) for pair in set_by_env.items()],
        secrets=secrets,
        target=join(flag_words({"--cuda": [lock.target.cuda], "--gpu": lock.target.gpus})),
        saved=join(flag_words({"--deployment": check.deployments, "--env": saved})),
        arguments=join([*check.arguments, *flag_words({"--override": overrides, "--env": always})]),
    )


def _checksums(image: Path) -> str:
    """The fragment copies this, since buildah leaves mounted files out of a step's cache key."""
    paths = sorted(str(path.relative_to(image)) for path in files_under(image))
    return "".join(f"{sha256_of(image / p)}  {p}\n" for p in paths if not _LINE_BREAK.search(p))


def _render(name: str, **values: object) -> str:
    from jinja2 import StrictUndefined, Template  # slow to import

    source = (files("knowngood.outputs") / "image" / f"{name}.jinja").read_text("utf-8")
    template = Template(
        source, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    return redact(template.render(place=IN_IMAGE, **values))


def _why_not_set(name: str, value: str) -> str:
    """What to do about a variable that can't have an ENV line. Empty for the others."""
    if is_private(name, value):
        return f"Set {name} yourself when you start the container: it has a secret or a home path."
    if _LINE_BREAK.search(value):
        return f"Set {name} when you start the container: ENV can't hold its line break."
    return ""


def _env_line(name: str, value: str) -> str:
    escaped = re.sub(r'["$\\]', r"\\\g<0>", value)
    return f'ENV {name}="{escaped}"'
