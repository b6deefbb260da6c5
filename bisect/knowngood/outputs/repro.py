"""A `repro.py` that carries a probe: one PEP 723 script with the pins, files and command."""

import ast
import base64
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType

from knowngood.model.origins import is_source
from knowngood.model.redact import is_private, redact, redact_file
from knowngood.model.report import PATH_WORD, SCRIPTS, name_in_repro
from knowngood.model.sources import Sources, placeholders
from knowngood.model.stack import Probe
from knowngood.model.wording import spell_time

_NOTHING: Mapping[str, str] = MappingProxyType({})
_NO_SOURCES = Sources()

# It runs on the Python under test, which may be as old as 3.8.
_RUNNER = """

def main():
    for name in PASSED:
        if name not in os.environ:
            print(f"repro.py: {name} was set when this failed, but is not now.", file=sys.stderr)
    env = {k: v for k, v in os.environ.items() if k in PASSED or k not in LEAKS}
    env.update(ENV, VIRTUAL_ENV=sys.prefix)
    env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + env.get("PATH", os.defpath)
    folder = tempfile.mkdtemp(prefix="repro-")
    try:
        for name, content in FILES.items():
            data = content if isinstance(content, bytes) else content.encode()
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            if data.startswith(b"#!"):
                path.chmod(0o755)
        status = subprocess.run(COMMAND, cwd=folder, env=env, timeout=TIMEOUT).returncode
    except subprocess.TimeoutExpired:
        print(f"repro.py: no answer after {TIMEOUT} s.", file=sys.stderr)
        return 124
    except OSError as error:
        print(f"repro.py: {COMMAND[0]} can't be run: {error}", file=sys.stderr)
        return 125
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if status < 0:
        print(f"repro.py: killed by {signal.Signals(-status).name}.", file=sys.stderr)
        return 128 - status
    return status


if __name__ == "__main__":
    sys.exit(main())
"""


_CASES_RUNNER = """

def run_cases(command, cwd, env, timeout):
    # The command exits 0 whatever its cases do, and writes their errors to a report.
    asked, report = Path(cwd, ".cases.json"), Path(cwd, ".report.json")
    asked.write_text(json.dumps(CASES))
    env = dict(env, KNOWNGOOD_CASES=str(asked), KNOWNGOOD_REPORT=str(report))
    ended = subprocess.run(command, cwd=cwd, env=env, timeout=timeout)
    if ended.returncode == 0:
        errors = json.loads(report.read_bytes())["cases"]
        for name in CASES:
            if errors[name] is not None:
                print(f"repro.py: failed case {name}: {errors[name]}", file=sys.stderr)
                ended.returncode = 1
    return ended
"""


def repro_script(
    probe: Probe,
    files: Mapping[str, bytes],
    header: str,
    env: Mapping[str, str] = _NOTHING,
    passed: Mapping[str, str] = _NOTHING,
    sources: Sources = _NO_SOURCES,
    timeout: float | None = None,
    cases: Sequence[str] = (),
) -> str:
    """The script's text. Of `passed`, only the names are written.

    `timeout` is for a failure that is a hang, and `cases` for one of named cases.
    """
    settable, withheld = split_env(env, passed)
    modules = ["json"] * bool(cases) + ["os", "shutil", "signal", "subprocess", "sys", "tempfile"]
    literals = {
        name: _literal(data if probe.script else redact_file(data, passed))
        for name, data in files.items()
    }
    if any(literal.startswith("base64") for literal in literals.values()):
        modules.insert(0, "base64")
    lines = [
        header.rstrip(),
        '"""Run this with `uv run repro.py`.',
        "",
        "It writes FILES to a temporary folder, runs COMMAND there with the packages above, and",
        "exits with its status.",
        *_caveats(sources),
        '"""',
        "",
        *(f"import {module}" for module in modules),
        "from pathlib import Path",
        "",
        f"COMMAND = {_json([redact(part, passed) for part in portable_command(probe, files)])}",
        f"ENV = {_json(settable)}",
        f"PASSED = {_json(withheld)}  # Taken from your environment.",
        'LEAKS = ["PYTHONHOME", "PYTHONPATH", "PYTHONOPTIMIZE", "PYTEST_ADDOPTS"]  # Kept out.',
        f"TIMEOUT = {timeout}",
        *([f"CASES = {_json([redact(name, passed) for name in cases])}"] if cases else []),
        "FILES = {}",
        *(f"\nFILES[{_json(name)}] = {literal}" for name, literal in literals.items()),
    ]
    runner = _CASES_RUNNER + _RUNNER.replace("subprocess.run(", "run_cases(") if cases else _RUNNER
    if any(name.startswith(f"{SCRIPTS}/") for name in files):
        on_path = (
            f'    env["PATH"] = os.path.join(folder, "{SCRIPTS}") + os.pathsep + env["PATH"]\n'
        )
        runner = runner.replace("    try:\n", f"{on_path}    try:\n", 1)
    return "\n".join(lines) + "\n" + runner


def script_header(
    requirements: Sequence[str],
    python: str,
    passed: Mapping[str, str] = _NOTHING,
    exclude_newer: datetime | None = None,
    sources: Sources = _NO_SOURCES,
    overrides: Sequence[str] = (),
) -> str:
    """As PEP 723 has it. The default index is left to the uv settings of whoever runs it."""
    lines = _header(
        [public_requirement(str(r), passed) for r in requirements],
        [public_requirement(str(r), passed) for r in (*sources.overrides, *overrides)],
        python,
        exclude_newer,
        sources,
    )
    return "".join(f"# {line}".rstrip() + "\n" for line in ("/// script", *lines, "///"))


def split_env(
    env: Mapping[str, str], passed: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The variables that can be written down, and the names of those that the reader must set."""
    settable = {name: value for name, value in env.items() if not is_private(name, value, passed)}
    return settable, sorted({*passed, *env} - set(settable))


def public_requirement(text: str, passed: Mapping[str, str]) -> str:
    """Without credentials. uv fills in ${HOME}, so a wheel on this machine is still found."""
    return redact(text, passed).replace("file://~", "file://${HOME}")


def portable_command(probe: Probe, files: Iterable[str]) -> list[str]:
    """The command, with each path that was carried along spelled as it lies in the repro."""
    if probe.script:
        return ["python", probe.script.name]
    names = set(files)

    def moved(path: str) -> str:
        if not path.startswith(("/", "..")):
            return path
        name = name_in_repro(path, probe.folder)
        held = name in names or any(name == "." or n.startswith(f"{name}/") for n in names)
        return name if held else path

    command = [
        moved(part) if moved(part) != part else PATH_WORD.sub(lambda word: moved(word[0]), part)
        for part in probe.command
    ]
    if command[0] != probe.command[0] and command[0] in names:
        command[0] = f"./{command[0]}"
    return command


def _header(
    requirements: Sequence[str],
    overrides: Sequence[str],
    python: str,
    exclude_newer: datetime | None,
    sources: Sources,
) -> Iterator[str]:
    yield f'requires-python = "=={".".join(python.split(".")[:2])}.*"'
    yield from _toml_list("dependencies", requirements)
    builds = sources.build or any(is_source(line.partition(" @ ")[2]) for line in requirements)
    settings = [] if builds else ["no-build = true"]
    if exclude_newer:
        settings.append(f'exclude-newer = "{spell_time(exclude_newer)}"')
    if overrides:
        settings += _toml_list("override-dependencies", list(dict.fromkeys(overrides)))
    if links := _shareable(sources.find_links):
        settings += _toml_list("find-links", links)
    if sources.rules.strategy != "first-index":
        settings.append(f"index-strategy = {_json(sources.rules.strategy)}")
    if settings:
        yield from ("", "[tool.uv]", *settings)
    for index in sources.indexes:
        for url in _shareable([index]):
            yield from ("", "[[tool.uv.index]]", f"url = {_json(url)}")
            if index in sources.rules.flat:
                yield 'format = "flat"'
            if ignored := sources.rules.ignored_by(index):
                yield f"ignore-error-codes = {_json(ignored)}"


def _toml_list(key: str, values: Iterable[str]) -> list[str]:
    return [f"{key} = [", *(f"    {_json(value)}," for value in values), "]"]


def _shareable(addresses: Iterable[str]) -> list[str]:
    """A folder in somebody's home can't be written down, and uv wouldn't fill in a variable."""
    shown = (redact(a.removeprefix("file://")) for a in addresses if not placeholders(a))
    return [address for address in shown if not address.startswith("~")]


def _caveats(sources: Sources) -> Iterator[str]:
    for flag, addresses in (("--index", sources.indexes), ("--find-links", sources.find_links)):
        if any(not placeholders(a) and not _shareable([a]) for a in addresses):
            yield f"\nSome packages came from a local folder: give uv a copy of it with {flag}."
    if sources.build:
        yield (
            f"\n{', '.join(sorted(sources.build))} had been built from source against these pins."
            "\nuv may take a published wheel instead, or build it in another way."
        )


def _json(value: object) -> str:
    """Strings, and lists and tables of them, read the same in JSON, TOML and Python."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _literal(data: bytes) -> str:
    """The most readable Python that gives exactly these bytes, or their text."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        rows = textwrap.wrap(base64.b64encode(data).decode(), 96)
        return 'base64.b64decode("""\n{}\n""")'.format("\n".join(rows))
    plain = text.replace("\n", "").replace("\t", "").isprintable()
    # uv would take a carried script's own header for a second one of ours.
    if plain and not re.search(r"^# ///", text, re.MULTILINE):
        for quotes in ("'''", '"""'):
            raw = f"r{quotes}\n{text}{quotes}"
            if quotes not in text and _value(raw) == f"\n{text}":
                return f"{raw}[1:]"
    escaped = "".join(c if c in "\n\t'" else repr(c)[1:-1] for c in text)
    escaped = re.sub(r"^#(?= ///)", r"\\x23", escaped, flags=re.MULTILINE)
    return "'''\\\n{}'''".format(re.sub(r"'(?='|\Z)", r"\\'", escaped))


def _value(literal: str) -> object:
    try:
        return ast.literal_eval(literal)
    except SyntaxError:
        return None
