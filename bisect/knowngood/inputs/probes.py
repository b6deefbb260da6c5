"""The built-in probes, as `probes.toml` describes them."""

import functools
from collections.abc import Iterator
from pathlib import Path

from knowngood.inputs import shipped
from knowngood.inputs.tables import quote, suggest
from knowngood.model.errors import BadInput
from knowngood.model.stack import Probe
from knowngood.wheels.outline import imported


def built_in_names() -> tuple[str, ...]:
    """Of those that need only one environment."""
    return tuple(name for name, facts in shipped.probes().items() if not facts.get("upgrade"))


def built_in(name: str) -> Probe:
    catalogue = shipped.probes()
    if name not in catalogue:
        raise BadInput(f"No built-in probe is called {quote(name)}.", suggest(name, catalogue))
    facts = catalogue[name]
    script = shipped.PROBES / f"{name}.py"
    return Probe(
        name,
        script=script,
        support=local_imports(script),
        repro=shipped.PROBES / facts["repro"] if "repro" in facts else None,
        needs=tuple(facts.get("needs", ())),
        gpu=facts.get("gpu", "no"),
        seconds=facts.get("seconds", 0),
        has_cases=facts.get("cases", False),
        label=facts.get("label", ""),
        reads_deployment=facts.get("deployment", False),
        features=tuple(facts.get("features", ())),
        upgrade=facts.get("upgrade", False),
    )


def local_imports(script: Path, root: Path | None = None) -> tuple[Path, ...]:
    """The files under `root` (the script's folder) that it imports, however deep or late."""
    root = root or script.parent
    seen, waiting = {script}, [script]
    while waiting:
        importer = waiting.pop()
        for parts in _imported_once(importer.read_bytes(), importer.relative_to(root).parts[:-1]):
            for file in set(module_files(root, parts)) - seen:
                seen.add(file)
                waiting.append(file)
    return tuple(sorted(seen - {script}))


@functools.lru_cache(maxsize=256)
def _imported_once(source: bytes, package: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """The built-in probes share most of their files."""
    return tuple(imported(source, package))


def module_files(root: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """The files that importing a dotted name runs: each package's `__init__`, then the module."""
    for depth in range(1, len(parts) + 1):
        stem = root.joinpath(*parts[:depth])
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if file.is_file():
                yield file
                break
