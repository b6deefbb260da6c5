"""The commit that a release was made from: by its wheel, its tag, or its version's text."""

import re
from collections.abc import Iterator
from datetime import timedelta

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from knowngood.model.origins import GitSource
from knowngood.resolve.history import History, blob_hash
from knowngood.wheels.wheel import Wheel

VERSION_FILE = re.compile(r"\w+/_*version_*\.py")
_STATED = re.compile(
    r"""(?m)^(?:\w+ *= *)*_*(?:commit_id|git_version|git_revision)_*(?: *: *\w+)?"""
    r""" *=(?: *\w+ *=)* *["']g?([0-9a-f]{7,40})["']"""
)
_TAG = re.compile(r"(?i)(?:(.*?)[-_/@=]+)??[vr]?\.?(\d+(?:[._-]\d+)+[\w.+-]*|\d+)")
_PLAIN_PREFIXES = ("", "rel", "release", "releases", "version", "v")
_LOOKED_BACK = timedelta(days=400)
_MOST_CANDIDATES = 20


def stated_commit(wheel: Wheel) -> str | None:
    """What the wheel itself says, in full or shortened. It takes no git."""
    if source := GitSource.parse(wheel.file.origin or ""):
        return source.revision
    texts = (wheel.text(path) or "" for path in wheel.paths if VERSION_FILE.fullmatch(path))
    return next((found[1] for found in map(_STATED.search, texts) if found), None)


def release_revision(history: History, wheel: Wheel) -> str | None:
    """A name that the clone knows the release's commit by."""
    if (stated := stated_commit(wheel)) and history.find(stated):
        return stated
    version = Version(wheel.version.public)
    tags = {prefix: tag for prefix, tag in _tags_of(history, version) if history.find(tag)}
    for prefix in wheel.name, *_PLAIN_PREFIXES:
        if prefix in tags:
            return tags[prefix]
    limits = [f"--since={wheel.file.uploaded - _LOOKED_BACK}"] if wheel.file.uploaded else []
    candidates = [*tags.values(), *history.mentioning(str(version), limits)]
    return _most_alike(history, wheel, list(dict.fromkeys(candidates))[:_MOST_CANDIDATES])


def _tags_of(history: History, version: Version) -> Iterator[tuple[str, str]]:
    """Each tag that spells the version, after what stands before the number."""
    for tag in history.tags():
        if found := _TAG.fullmatch(tag):
            try:
                spelled = Version(re.sub(r"(?<=\d)[_-](?=\d)", ".", found[2]))
            except InvalidVersion:
                continue
            if spelled == version:
                yield canonicalize_name(found[1] or ""), tag


def _most_alike(history: History, wheel: Wheel, candidates: list[str]) -> str | None:
    """The first of those that hold the most of the wheel's modules, byte for byte."""
    if not candidates:
        return None
    modules = wheel.read_many(path for path in wheel.paths if path.endswith(".py"))
    blobs = {blob_hash(text) for text in modules.values() if text}
    shared = {name: len(blobs & set(history.files(name).values())) for name in candidates}
    best = max(shared, key=shared.__getitem__)
    return best if 2 * shared[best] >= len(blobs) else None
