"""What a probe may see of this host: a few variables, and no Python but the trial's."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from knowngood.host import run_tools
from knowngood.host.run_folders import copies_of_code
from knowngood.lab.environments import Venv
from knowngood.lab.traces import Trace
from knowngood.model.errors import BadInput
from knowngood.model.report import PATH_WORD
from knowngood.model.stack import Probe

_ALLOWED = re.compile(r"LANG|LC_\w+|TZ|USER|LOGNAME|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?")
_DEFAULT_PYTHON_PATH = re.compile(r"\$\{PYTHONPATH:?[-=][^}]|PYTHONPATH\s*\?=|-z\W+PYTHONPATH")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_LONGEST_SCRIPT = 1 << 16
_REFUSAL = """\
#!/bin/sh
echo "${0##*/} is not installed in the environment under test; the one outside it was refused" >&2
exit 125
"""


def variables(environment: Venv, scratch: Path, own: bool = False) -> dict[str, str]:
    """All but PATH. With `own`, the environment is the user's, and keeps its library path."""
    (scratch / "home").mkdir()
    (scratch / "tmp").mkdir()
    libraries = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    # Containers find the GPU driver through this path. A CUDA toolkit on it must not stand in.
    kept = [f for f in libraries if own or Path(f, "libcuda.so.1").exists()]
    env = {name: value for name, value in os.environ.items() if _ALLOWED.fullmatch(name)}
    env |= {"LD_LIBRARY_PATH": os.pathsep.join(kept)} if kept else {}
    if environment.bytecode:
        env["PYTHONPYCACHEPREFIX"] = str(environment.bytecode)
    else:
        env["PYTHONDONTWRITEBYTECODE"] = "1"
    return env | {
        "HOME": str(scratch / "home"),
        "TMPDIR": str(scratch / "tmp"),
        "VIRTUAL_ENV": str(environment.folder),
        "UV_PROJECT_ENVIRONMENT": str(environment.folder),  # so that `uv run` stays inside
        "UV_NO_SYNC": "1",
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
    }


def search_path(environment: Venv, guard: Path, outer: Iterable[Path]) -> str:
    """The trial's programs come first, even where the user gives a PATH."""
    return os.pathsep.join(map(str, [environment.python.parent, guard, *_reachable(outer)]))


def outer_path(given: str | None, folder: Path) -> tuple[Path, ...]:
    """The PATH that the user gave to the probes, which run in `folder`, or else our own."""
    if given is None:
        return tuple(Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry))
    return tuple((folder / entry).absolute() for entry in given.split(os.pathsep))


def without_results(run_folders: Iterable[Path], env: Mapping[str, str]) -> dict[str, str]:
    """Keep pytest from collecting our copies of the user's tests."""
    ignored = [f"--ignore={path}" for folder in run_folders for path in copies_of_code(folder)]
    options = f"{env.get('PYTEST_ADDOPTS', '')} {shlex.join(ignored)}".strip()
    return {"PYTEST_ADDOPTS": options} if ignored else {}


def program(name: str, folder: Path, env: Mapping[str, str]) -> str | None:
    """Where a command's first word leads. None if nowhere."""
    if os.sep not in name:
        return shutil.which(name, path=env["PATH"])
    path = folder / name
    if _is_python(path):
        raise BadInput(
            f"{name} would run a Python outside the environment under test.",
            "Start the command with a bare name, such as `python` or `pytest`.",
        )
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise BadInput(f"{name} is not a program.", "Check its path, and that it is executable.")
    return str(path.absolute())


def refuse_escape(probe: Probe, environment: Venv, trace: Trace, scratch: Path) -> None:
    """A run that used another environment says nothing about this one."""
    if escape := next(_escapes(probe, environment, trace, scratch), None):
        raise BadInput(
            f"The probe {probe.name} used {escape}, which is outside the environment under test.",
            "Have it start Python by a bare name, such as `python` or `pytest`, and keep other "
            "environments off its PATH and PYTHONPATH.",
        )


def _escapes(probe: Probe, environment: Venv, trace: Trace, scratch: Path) -> Iterator[str]:
    """Another Python may help, as a system tool does, unless it has a package of the trial."""
    own = {environment.folder.resolve(), environment.python.parent.resolve().parent}
    sites = {site.resolve() for top in own for site in top.glob("lib/python*/*-packages")}
    inside = any(Path(prefix).resolve() in own for prefix in trace.pythons)
    places = {site: Path(site).resolve() for site in {site for site, _ in trace.modules}}
    inside = inside or not sites.isdisjoint(places.values())
    for site, module in sorted(ran for ran in trace.modules if places[ran[0]] not in sites):
        place = places[site]
        # A test may make an environment of its own, in any run's TMPDIR.
        temporary = re.match(rf"{re.escape(str(scratch.resolve().parent))}/\w+/tmp/", str(place))
        shadows = any((own_site / module).exists() for own_site in sites)
        if shadows and not temporary and not module.startswith(("_", "sitecustomize")):
            yield f"{site}/{module}"
    if not inside:
        yield from (f"the Python in {prefix}" for prefix in sorted(trace.pythons))
    if not inside and not trace.pythons:  # One that is started with -I leaves no trace.
        named = (path for path in _named_paths(probe) if path.is_file() and _is_python(path))
        outside = (path for path in named if path.parent.resolve().parent not in own)
        yield from (str(path) for path in outside if os.access(path, os.X_OK))


def has_default_python_path(probe: Probe) -> bool:
    """Whether it sets PYTHONPATH only where that is unset, so that ours would displace its own."""
    return any(map(_DEFAULT_PYTHON_PATH.search, _texts(probe)))


def _texts(probe: Probe) -> list[str]:
    """The command's words, and the scripts that it names."""
    texts = list(probe.command)
    names = [*probe.command, *(_MAKEFILES if "make" in " ".join(probe.command).split() else ())]
    for script in (probe.folder / name for name in names):
        if os.path.isfile(script) and script.stat().st_size < _LONGEST_SCRIPT:
            texts.append(re.sub(r"(?m)^\s*#.*", "", script.read_text(errors="replace")))
    return texts


def _named_paths(probe: Probe) -> Iterator[Path]:
    words = (word for text in _texts(probe) for word in PATH_WORD.findall(text) if "bin/" in word)
    return (probe.folder / word for word in words if os.path.lexists(probe.folder / word))


def _reachable(outer: Iterable[Path]) -> list[Path]:
    """Without our own environment, or any other virtual one."""
    ours = Path(sys.prefix, "bin") if sys.prefix != sys.base_prefix else None
    return [f for f in outer if f != ours and not os.path.exists(f.parent / "pyvenv.cfg")]


def make_guard(scratch: Path, outer: Iterable[Path]) -> Path:
    """A folder that shadows every Python entry point of `outer`, even for a shell script.

    It also holds `uv`, `poetry` and the like, whose `run` stays in the trial's environment.
    """
    place = Path(tempfile.mkdtemp(dir=scratch))
    guard, refusal = place / "guard", place / "refusal"
    guard.mkdir()
    refusal.write_text(_REFUSAL)
    refusal.chmod(0o755)
    outer = list(outer)
    pythons = _entry_points(outer)
    for name in pythons - set(run_tools.TOOLS):
        (guard / name).symlink_to(refusal)
    path = os.pathsep.join(map(str, _reachable(outer)))
    for tool in run_tools.TOOLS:
        real = "" if tool in pythons else shutil.which(tool, path=path) or ""
        start = shlex.join([sys.executable, "-IS", run_tools.__file__, real, tool])
        (guard / tool).write_text(f'#!/bin/sh\nexec {start} "$@"\n')
        (guard / tool).chmod(0o755)
    return guard


def _entry_points(outer: list[Path]) -> frozenset[str]:
    names: dict[str, bool] = {}
    for folder in dict.fromkeys((*_reachable(outer), *outer)):
        for path in folder.iterdir() if os.access(folder, os.R_OK) and folder.is_dir() else ():
            if path.name not in names:
                names[path.name] = _is_python(path)
    return frozenset(name for name, python in names.items() if python)


def _is_python(path: Path) -> bool:
    if _INTERPRETER.fullmatch(path.name):
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(400)
    except OSError:
        return False
    # A shebang with a path, pip's form for a long path, or pyenv's shim.
    pattern = rb"#! ?\S*/(python|pypy)|#!/bin/sh\n'''exec' .*python|#!(?s:.*)PYENV_"
    return re.match(pattern, start) is not None
