"""Every command line that we print: installs, builds, and knowngood's own."""

import re
import shlex
from collections.abc import Iterable, Mapping
from datetime import datetime

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.model.build import Build
from knowngood.model.lock import Lock, portable
from knowngood.model.pins import Pins
from knowngood.model.redact import redact
from knowngood.model.requirements import with_extras
from knowngood.model.sources import Sources
from knowngood.model.wording import spell_time

_VARIABLE = re.compile(r"\$\{(?:PWD|HOME)\}")


def join(words: Iterable[str]) -> str:
    """Quote for a shell, which must still expand the variables that `portable` wrote."""

    def quoted(word: str) -> str:
        word = re.sub(r"^(\w+=)?~/", r"\1${HOME}/", word)  # No `~` expands between quotes.
        if not _VARIABLE.search(word):
            return shlex.quote(word)
        return '"{}"'.format(re.sub(r'(["\\`]|\$(?!\{(?:PWD|HOME)\}))', r"\\\1", word))

    return " ".join(map(quoted, words))


def flag_words(flags: Mapping[str, Iterable[object]]) -> list[str]:
    """Each flag once for each of its values that is set."""
    pairs = ((flag, str(value)) for flag, values in flags.items() for value in values if value)
    return [word for flag, value in pairs for word in (flag, portable(value))]


def assignments(env: Mapping[str, str]) -> list[str]:
    return [f"{name}={portable(value)}" for name, value in env.items()]


def knowngood_command(
    arguments: Iterable[str], flags: Mapping[str, Iterable[object]], passed: Mapping[str, str]
) -> str:
    words = ["knowngood", *map(portable, arguments), *flag_words(flags)]
    return join(redact(word, passed) for word in words)


def install_command(lock: Lock, path: str) -> str:
    """`uv pip install` takes the same arguments."""
    if lock.base and not lock.files:
        return "The base holds all of it: there is nothing to install."
    return join(["pip", "install", *install_words(lock, path)])


def install_words(lock: Lock, path: str) -> list[str]:
    """On a base, each package is named, so that no installer can touch another."""
    if lock.base:
        words = ["--no-deps", "-c", path, *(file.name for file in lock.files)]
    else:
        words = ["-c", path, *lock.requested] if lock.requested else ["--no-deps", "-r", path]
    return [*words, *source_flags(lock.sources)]


def uv_install_command(
    pins: Pins, asked: Mapping[str, Requirement], sources: Sources, day: datetime | None
) -> str:
    """Without a lock: `pins` with the extras of `asked`, and their dependencies as of `day`."""
    words = ["uv", "pip", "install"]
    for name, version in pins.items():
        wanted = asked.get(name) or Requirement(name)
        named = with_extras(name, wanted.extras)
        words.append(f"{named} @ {portable(wanted.url)}" if wanted.url else f"{named}=={version}")
    flat = sources.rules.flat
    flags: dict[str, Iterable[object]] = {
        "--exclude-newer": [day and spell_time(day)],
        "--default-index": [sources.default_index] * (sources.default_index not in flat),
        "--index": [index for index in sources.indexes if index not in flat],
        "--find-links": [*flat, *sources.find_links],
        "--index-strategy": {sources.rules.strategy} - {"first-index"},
    }
    line = join([*words, *flag_words(flags)])
    if sources.overrides:
        line += f" --overrides <(printf '%s\\n' {join(override_lines(sources))})"
    if built := " and ".join(sorted(sources.build)):
        line += f"  # where {built} must be built, `knowngood bisect` gives the recipe"
    return line


def source_flags(sources: Sources) -> list[str]:
    """As pip spells them. It has no flat indexes, and takes the best of every source."""
    flat, default = sources.rules.flat, sources.default_index
    indexes = [index for index in sources.indexes if index not in flat]
    links = [*(index for index in sources.every_index if index in flat), *sources.find_links]
    if sources.rules.no_default or default in flat:
        default, indexes = next(iter(indexes), None), indexes[1:]
        if default is None:
            return ["--no-index", *flag_words({"--find-links": links})]
    return flag_words(
        {"--index-url": [default], "--extra-index-url": indexes, "--find-links": links}
    )


def recipe(build: Build, sources: Sources, pip: str = "pip", python: str = "python") -> list[str]:
    """Shell commands that build it again, in an environment that holds the rest of the lock."""
    flags, name = source_flags(sources), build.sdist.name
    tools = [f"{tool}=={version}" for tool, version in build.tools.items()]
    variables = [f"{variable}={shlex.quote(value)}" for variable, value in build.env.items()]
    steps = ['tools="$(mktemp -d)"']
    if tools:
        steps.append(f'{pip} install --no-deps --target "$tools" {join([*tools, *flags])}')
    if build.cuda:
        headers = (
            "import glob, sysconfig; "
            "print(*glob.glob(sysconfig.get_path('platlib') + '/nvidia/*/include'), sep=':')"
        )
        variables.append(f'CPATH="$({python} -c "{headers}")"')
        variables.append('CUDA_HOME="${CUDA_HOME:-/usr/local/cuda}"')
    # Without --no-cache-dir, an installer reuses a wheel that it built against another torch.
    words = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--force-reinstall"]
    if build.sdist.origin:
        words += [f"{name} @ {build.sdist.origin}", *flags]
    else:
        words += ["--no-binary", name, f"{name}=={build.sdist.version}", *flags]
    variables += ['PYTHONPATH="$tools"', 'PATH="$tools/bin:$PATH"']
    return [*steps, f"{' '.join(variables)} {pip} install {join(words)}", 'rm -r "$tools"']


def override_lines(sources: Sources) -> list[str]:
    return [str(r).replace(r.url, portable(r.url)) if r.url else str(r) for r in sources.overrides]


def overrides_of(lock: Lock) -> list[str]:
    """The user's, and those that keep an installer from resolving the base's own conflicts."""
    stated = {canonicalize_name(r.name) for r in lock.sources.overrides}
    loose = [line for line in lock.loose if line.partition("==")[0] not in stated]
    return [*override_lines(lock.sources), *loose]
