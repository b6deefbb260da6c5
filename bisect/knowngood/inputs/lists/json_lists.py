"""Lists in JSON: `pip list`, `conda list`, `pip inspect`, Pipfile.lock and our result.json."""

import json
import re
from typing import Any

from knowngood.inputs.lists.conda import Conda
from knowngood.inputs.lists.entries import OTHER_TARGET, Entries, sha256_in
from knowngood.model.origins import git_location
from knowngood.model.pins import Locked

_START = re.compile(r'^[ \t`]*+(\[\s*+\{|\{\s*+")', re.MULTILINE)
_KEYS = re.compile(r'"(?:name|pins|_meta)"\s*:')


def recognises(text: str) -> bool:
    """A line of JSON pasted beside a freeze doesn't make it a JSON list."""
    start = _START.search(text)
    if not start or re.search(r"^[ \t]*+[\w.-]++==\d", text, re.MULTILINE):
        return False
    return bool(_KEYS.search(text, start.start()))


def read(text: str, entries: Entries) -> None:
    start = _START.search(text)
    assert start
    first = text.count("\n", 0, start.start(1)) + 1
    try:
        document, end = json.JSONDecoder().raw_decode(text, start.start(1))
    except (ValueError, RecursionError) as error:
        raise entries.error(
            getattr(error, "lineno", first),
            f"this is not valid JSON: {getattr(error, 'msg', 'it is nested too deeply')}.",
            "Save the list again, whole.",
        ) from None
    if another := _START.search(text, end):
        raise entries.error(
            text.count("\n", 0, another.start(1)) + 1,
            "a second JSON document starts here.",
            "Keep one list in a file.",
        )
    conda = Conda(entries)
    line, position = first, start.start(1)
    try:
        for item in _items(document, entries):
            found = text.find(json.dumps(item["name"]), position)
            if found >= 0:
                line, position = line + text.count("\n", position, found), found + 1
            _add(line, item, entries, conda)
    except (LookupError, TypeError, AttributeError):
        raise entries.error(
            line,
            "this JSON is not a list of packages with a name and a version each.",
            "Save the output of pip list --format=json.",
        ) from None
    conda.finish()


def _items(document: Any, entries: Entries) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return document
    if "packages" in document:  # mamba
        return list(document["packages"])
    if "installed" in document:
        entries.set_python(document.get("environment", {}).get("python_version", ""))
        return [
            {
                **item["metadata"],
                "url": item.get("direct_url", {}).get("url"),
                "editable": item.get("direct_url", {}).get("dir_info", {}).get("editable"),
            }
            for item in document["installed"]
        ]
    if "_meta" in document:
        entries.set_python(document["_meta"].get("requires", {}).get("python_version", ""))
        groups = (group for key, group in document.items() if key != "_meta")
        return [{**item, "name": name} for group in groups for name, item in group.items()]
    return [{"name": name, "version": version} for name, version in document["pins"].items()]


def _add(line: int, item: dict[str, Any], entries: Entries, conda: Conda) -> None:
    name, version = item["name"], item.get("version")
    if "build_string" in item:
        conda.add(line, name, item["version"], item["build_string"], item.get("channel", ""))
    elif not entries.holds(item.get("markers"), line):
        entries.note(OTHER_TARGET, name)
    else:
        project = item.get("editable_project_location")
        git = item.get("git") and git_location(
            str(item["git"]), item.get("ref", "HEAD"), item.get("subdirectory")
        )
        location = project or git or item.get("url") or item.get("file") or item.get("path")
        exact = None if version is None else version.removeprefix("==")
        locked = Locked(hashes=sha256_in(" ".join(item.get("hashes", ()))))
        entries.add(line, name, exact, location, bool(project or item.get("editable")), locked)
