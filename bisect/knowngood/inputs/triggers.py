"""What a probe was given beyond its stack's own variables, in parts that can each be left out."""

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, Literal

from knowngood.inputs.repro_files import settings_file
from knowngood.model.stack import Probe
from knowngood.model.trigger import Trigger

_MODEL_CONFIG = "/config.json"
_NO_PARTS = ("KNOWNGOOD_GPU", "KNOWNGOOD_FEATURES", "PYTHONPATH")


@dataclass(frozen=True, slots=True)
class Part:
    kind: Literal["variable", "unset", "flag", "setting", "model"]
    name: str
    """The variable or flag; for a setting or a model, its file."""
    key: str = ""
    """A setting's, or empty for a whole file that is not a table."""


class Parts:
    """`env` is what the probe ran with, and `usual` what its stack alone would give it."""

    def __init__(self, probe: Probe, env: Mapping[str, str], usual: Mapping[str, str]) -> None:
        self._probe, self._env = probe, env
        self._files = dict(probe.deployment.files) if probe.deployment else {}
        for name, value in env.items():
            if value not in self._files and (path := settings_file(name, value)):
                self._files[value] = path.read_text("utf-8-sig", "replace")
        self._usual = {n: v for n, v in usual.items() if not settings_file(n, v)}
        self._usual |= {name: env[name] for name in _NO_PARTS if name in env}
        self._head, self._options = _split(probe.deployment.command if probe.deployment else ())
        self.all = tuple(dict.fromkeys(self._parts()))

    def _parts(self) -> Iterator[Part]:
        for name, values in self._options.items():
            if not self._names_file(values):
                yield Part("flag", name)
        for name, value in self._env.items():
            if self._usual.get(name) != value and value not in self._files:
                yield Part("variable", name)
        yield from (Part("unset", name) for name in self._usual if name not in self._env)
        for name, text in self._files.items():
            if name.endswith(_MODEL_CONFIG):
                yield Part("model", name)
            else:
                yield from (Part("setting", name, key) for key in _table(text) or [""])

    def _names_file(self, values: Collection[str]) -> bool:
        return any(value in self._files for value in values)

    def _kept_files(self, kept: Collection[Part]) -> dict[str, str]:
        import yaml  # slow to import

        files = {}
        for name in dict.fromkeys(p.name for p in kept if p.kind in ("setting", "model")):
            files[name], keys = self._files[name], [p.key for p in kept if p.name == name]
            if all(keys):
                table = _table(files[name])
                files[name] = yaml.safe_dump({key: table[key] for key in keys})
        return files

    def _kept_variables(self, kept: Collection[Part]) -> dict[str, str]:
        files = self._kept_files(kept)
        return {n: v for n, v in self._env.items() if Part("variable", n) in kept or v in files}

    def _kept_options(self, kept: Collection[Part]) -> dict[str, tuple[str, ...]]:
        files = self._kept_files(kept)
        return {
            name: values
            for name, values in self._options.items()
            if Part("flag", name) in kept or any(value in files for value in values)
        }

    def probe(self, kept: Collection[Part], scratch: Path) -> Probe:
        """With only these parts. A shortened file that no deployment holds goes in `scratch`."""
        env = {n: v for n, v in self._usual.items() if Part("unset", n) not in kept}
        env |= self._kept_variables(kept)
        files, deployment = self._kept_files(kept), self._probe.deployment
        held = deployment.files if deployment else {}
        for name, value in env.items():
            if value in files and value not in held and files[value] != self._files[value]:
                scratch.mkdir(parents=True, exist_ok=True)
                (copy := scratch / PurePath(value).name).write_text(files[value])
                env[name] = str(copy)
        if deployment:
            words = [
                w for flag, values in self._kept_options(kept).items() for w in (flag, *values)
            ]
            own = {name: text for name, text in files.items() if name in held}
            deployment = replace(deployment, command=(*self._head, *words), files=own)
        unset = tuple(name for name in self._env if name not in env)
        return replace(self._probe, env=env, unset=unset, deployment=deployment)

    def trigger(self, kept: Collection[Part]) -> Trigger:
        files = self._kept_files(kept)
        model = next((part.name for part in kept if part.kind == "model"), "")

        def local(value: str) -> str:
            return PurePath(value).name if value in files else value

        return Trigger(
            self._usual,
            {name: local(value) for name, value in self._kept_variables(kept).items()},
            tuple(part.name for part in kept if part.kind == "unset"),
            {flag: tuple(map(local, values)) for flag, values in self._kept_options(kept).items()},
            {local(name): text for name, text in files.items() if not name.endswith(_MODEL_CONFIG)},
            _model_name(model),
            files.get(model, ""),
            names=tuple(map(self._shown, kept)),
        )

    def _shown(self, part: Part) -> str:
        if part.kind == "flag":
            return shlex.join((part.name, *self._options[part.name]))
        if part.kind == "variable":
            return f"{part.name}={self._env[part.name]}"
        if part.kind == "unset":
            return f"{part.name} unset"
        if part.kind == "model":
            return _model_name(part.name)
        if not part.key:
            return PurePath(part.name).name
        value = _table(self._files[part.name])[part.key]
        return f"{part.key}: {str(value).lower() if isinstance(value, bool) else value}"


def _model_name(config: str) -> str:
    name = config.removesuffix(_MODEL_CONFIG).rstrip("/")
    return PurePath(name).name if os.path.isabs(name) else name


def _split(command: tuple[str, ...]) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """The words that start the engine and name its model, and each other flag with its values."""
    if not command:
        return [], {}
    from knowngood.inputs.deployments.arguments import options_in  # slow to import
    from knowngood.inputs.deployments.processes import rules

    head: list[str] = []
    options = {}
    for option in options_in(command):
        if option.flag in ("", "-m", *rules().model_flags):
            head += option.words
        else:
            options[option.flag] = option.values
    return head, options


def _table(text: str) -> dict[str, Any]:
    import yaml  # slow to import

    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
        if isinstance(table := yaml.safe_load(text), dict) and all(type(k) is str for k in table):
            return table
    return {}
