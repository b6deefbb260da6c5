"""A built-in probe's short scripts: its template, filled with the trigger of one failure."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from knowngood.model.outcome import Outcome
from knowngood.model.trigger import Trigger

MOST_LINES, MOST_LINES_ON_GPU = 200, 80
SWITCH = "TRIGGER = True", "TRIGGER = False"
"""The edit that takes the trigger out of a script, where no release passes."""
_COLUMNS = 100


def short_script(
    template: Path, failure: Outcome, trigger: Trigger, switch: bool, gpu: bool = False
) -> str:
    """Without a header. Empty where the template has no script for this failure."""
    import jinja2  # slow to import

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(python=_python, from_json=_table, without=_without, words=_words)
    templates.tests["search"] = lambda text, pattern: bool(re.search(pattern, text))
    text = templates.get_template(template.name).render(
        gpu=gpu,
        switch=switch,
        probe=failure.probe.partition(" ")[0],
        error=failure.error,
        cases=failure.lost,
        title=failure.title,
        env={**trigger.usual, **trigger.variables},
        usual=trigger.usual,
        variables=trigger.variables,
        unset=trigger.unset,
        options=trigger.options,
        files=trigger.files,
        feature=trigger.feature,
        model=trigger.model,
        model_config=_table(trigger.model_config),
    )
    return f"{text.strip()}\n" if text.strip() else ""


def _python(value: object, indent: int = 0) -> str:
    """A literal that starts at the column `indent`. A long list or table takes several lines."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if '"' not in value else repr(value)
    if isinstance(value, Mapping):
        items, ends = [f"{_python(k)}: {_python(v)}" for k, v in value.items()], "{}"
    elif isinstance(value, list | tuple):
        items, ends = [_python(item) for item in value], "[]"
    else:
        return repr(value)
    if not indent:
        return f"{ends[0]}{', '.join(items)}{ends[1]}"
    unbroken = ", ".join(item.replace(" ", "\0") for item in items)
    rows = textwrap.wrap(
        unbroken, _COLUMNS - indent - 2, break_long_words=False, break_on_hyphens=False
    )
    return ends[0] + "\n    ".join(rows).replace("\0", " ") + ends[1]


def _table(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _without(table: Mapping[str, object], pattern: str) -> dict[str, object]:
    return {name: value for name, value in table.items() if not re.search(pattern, name)}


def _words(options: Mapping[str, Sequence[str]]) -> list[str]:
    return [word for flag, values in options.items() for word in (flag, *values)]
