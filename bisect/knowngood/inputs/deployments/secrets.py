"""Take the secrets out of a deployment as it is read. No probe needs one: none uses the network."""

import contextlib
import json
import re
import tomllib
from collections.abc import Iterator

import tomli_w
import yaml

from knowngood.inputs.deployments.arguments import Option
from knowngood.inputs.deployments.manifests import parse_yaml
from knowngood.model.errors import BadInput
from knowngood.model.redact import SECRET_NAME, redact_excerpt, without_credentials

_HIDDEN = "hidden"
_SETTING = re.compile(r"(?i)\d{0,5}|true|false|none")
"""No secret, whatever its name: `MAX_BYTES_PER_TOKEN=8`."""


def is_secret(name: str, value: object) -> bool:
    return bool(SECRET_NAME.search(name)) and not _SETTING.fullmatch(str(value))


def option_without_secrets(option: Option) -> Option:
    """A flag such as `--table.password` sets one key of a table."""
    if is_secret(option.flag, "".join(option.values)):
        return Option((option.words[0].partition("=")[0], _HIDDEN))
    return Option(tuple(map(word_without_secrets, option.words)))


def word_without_secrets(word: str) -> str:
    """It may be, or end in, a table in JSON."""
    before, brace, rest = word.partition("{")
    with contextlib.suppress(ValueError, RecursionError):
        table = json.loads(brace + rest)
        return word if (clean := _cleaned(table)) == table else before + json.dumps(clean)
    return without_credentials(word).replace("***", _HIDDEN)


def file_without_secrets(name: str, text: str) -> str:
    """A file that has none stays as it is."""
    try:
        tables = [tomllib.loads(text)] if name.endswith(".toml") else parse_yaml(text, name)
        clean = list(map(_cleaned, tables))
    except (BadInput, ValueError, RecursionError):  # The probes will say what is wrong with it.
        return redact_excerpt(text)
    if clean == tables:
        return "".join(_without_secret_comments(text))
    if name.endswith(".json"):
        return json.dumps(clean[0], default=str)
    if name.endswith(".toml") and isinstance(clean[0], dict):
        return tomli_w.dumps(clean[0])
    return yaml.safe_dump_all(clean, sort_keys=False)


def _without_secret_comments(text: str) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        yield redact_excerpt(line) if line.lstrip().startswith("#") else line


def _cleaned(value: object, name: str = "") -> object:
    if isinstance(value, dict):
        return {key: _cleaned(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, name) for item in value]
    if is_secret(name, value):
        return _HIDDEN
    return word_without_secrets(value) if isinstance(value, str) else value
