"""Package lists and lock files, as people save and paste them. The contents decide the format."""

from collections.abc import Mapping
from pathlib import Path

from knowngood.inputs.lists import json_lists, locks, pasted
from knowngood.inputs.lists.entries import Entries
from knowngood.inputs.text import check_size, read_text
from knowngood.model.pins import PackageList

__all__ = ["parse_list", "read_list"]


def read_list(path: Path | str, markers: Mapping[str, str] | None = None) -> PackageList:
    return parse_list(read_text(path), str(path), markers)


def parse_list(text: str, origin: str, markers: Mapping[str, str] | None = None) -> PackageList:
    """The pins whose markers hold under `markers`, or else for this interpreter."""
    check_size(len(text), origin)
    text = pasted.plain(text)
    entries = Entries(origin, markers)
    if locks.recognises(text):
        locks.read(text, entries)
    elif json_lists.recognises(text):
        json_lists.read(text, entries)
    else:
        pasted.read(text, entries)
    return entries.finish()
