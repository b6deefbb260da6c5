"""Project pages and find-links pages, read into the releases that a target sees."""

import functools
import html
import json
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from knowngood.index.web import Page, bare
from knowngood.model.dates import published_by
from knowngood.model.pins import File, Release
from knowngood.model.target import Target

ONLY_SDIST = "has no wheel, only an sdist"
OTHER_TARGET = "has no wheel for"
_SDIST = re.compile(r"(.+)-(\d[^-]*(?:-\w+)?)\.(?:tar\.gz|zip|tar\.bz2|tgz)")
_GLIBC = re.compile(r"manylinux_2_(\d+)_(\w+)")


class Link(NamedTuple):
    filename: str
    base: str
    href: str
    """Joined to `base` only for the files that are chosen: joining is most of the time."""
    sha256: str | None = None
    size: int | None = None
    uploaded: str | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False


def parse(page: Page) -> list[Link]:
    """Raises ValueError for what is neither of the two forms."""
    text = page.body.decode(errors="replace").lstrip("\ufeff \r\n\t")
    if not text.startswith("{"):
        return _parse_html(text, page.url)
    try:
        return [
            Link(
                str(file["filename"]),
                page.url,
                str(file["url"]),
                (file.get("hashes") or {}).get("sha256"),
                file.get("size"),
                file.get("upload-time"),
                file.get("requires-python"),
                bool(file.get("yanked")),
                bool(file.get("core-metadata") or file.get("dist-info-metadata")),
            )
            for file in json.loads(text)["files"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("not a project page") from error


def _parse_html(text: str, base: str) -> list[Link]:
    """From the anchors, because pypi-simple's own project page loses `data-upload-time`."""
    from pypi_simple import UnsupportedRepoVersionError, parse_links_stream  # Slow to import.

    try:
        return [_link(anchor.url, anchor.attrs) for anchor in parse_links_stream([text], base)]
    except UnsupportedRepoVersionError as error:
        raise ValueError(str(error)) from error


def _link(url: str, attributes: Mapping[str, Any]) -> Link:
    href, _, fragment = url.partition("#")
    return Link(
        unquote(href.partition("?")[0].rpartition("/")[2]),
        "",
        href,
        fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None,
        uploaded=attributes.get("data-upload-time"),
        requires_python=attributes.get("data-requires-python"),
        yanked="data-yanked" in attributes,
        has_metadata=bool({"data-core-metadata", "data-dist-info-metadata"} & attributes.keys()),
    )


def page_of(releases: Iterable[Release]) -> str:
    """A project page that lists the chosen files of these releases."""
    anchors = []
    for release in releases:
        for file in filter(None, (release.wheel, release.sdist)):
            attributes = {
                "href": file.url + (f"#sha256={file.sha256}" if file.sha256 else ""),
                "data-upload-time": file.uploaded and file.uploaded.isoformat(),
                "data-yanked": release.yanked and "yanked",
                "data-core-metadata": file.has_metadata and "true",
            }
            said = (f'{key}="{html.escape(value)}"' for key, value in attributes.items() if value)
            anchors.append(f"<a {' '.join(said)}>{html.escape(file.filename)}</a>\n")
    return "".join(anchors)


def split(filename: str) -> tuple[str, str, str, str] | None:
    """Name, version, build number and tags. An sdist has no tags."""
    if filename.endswith(".whl"):
        parts = filename[:-4].split("-")
        if len(parts) in (5, 6):
            return _normal(parts[0]), parts[1], "".join(parts[2:-3]), "-".join(parts[-3:])
    elif match := _SDIST.fullmatch(filename):
        return _normal(match[1]), match[2], "", ""
    return None


class FileSelector:
    """Picks each release's files as an installer would."""

    def __init__(self, target: Target, as_of: datetime | None) -> None:
        self._target, self._as_of = target, as_of
        self._order = {tag: position for position, tag in enumerate(dict.fromkeys(target.tags))}
        self._rank = functools.cache(self._best_rank)
        self._runs = functools.cache(self._allows_python)

    def releases(self, name: str, links: Iterable[Link]) -> tuple[tuple[Release, ...], bool]:
        """The releases in ascending order, and whether any file has no upload time."""
        found: dict[Version, list[tuple[Link, str, str]]] = {}
        undated = False
        for link in links:
            parts = split(link.filename)
            if parts is None or parts[0] != name or (version := _version(parts[1])) is None:
                continue
            uploaded = _time(link.uploaded)
            undated |= uploaded is None
            if published_by(self._as_of, uploaded):
                found.setdefault(version, []).append((link, parts[2], parts[3]))
        return tuple(self._release(name, v, found[v]) for v in sorted(found)), undated

    def _release(self, name: str, version: Version, files: list[tuple[Link, str, str]]) -> Release:
        usable = [file for file in files if self._runs(file[0].requires_python)]
        wheels = [
            ((link.yanked, rank, -_build_number(build)), link)
            for link, build, tags in usable
            if tags and (rank := self._rank(tags)) is not None
        ]
        wheel = min(wheels, key=lambda pair: pair[0])[1] if wheels else None
        sdists = [link for link, _, tags in usable if not tags]
        sdist = min(sdists, key=lambda link: link.yanked, default=None)
        return Release(
            name,
            version,
            wheel and _file(name, version, wheel),
            sdist and _file(name, version, sdist),
            min(filter(None, (_time(link.uploaded) for link, _, _ in files)), default=None),
            wheel.yanked if wheel else all(link.yanked for link, _, _ in files),
            "" if wheel else self._unfit(files, bool(usable)),
        )

    def _unfit(self, files: list[tuple[Link, str, str]], python_fits: bool) -> str:
        if not python_fits:
            return f"needs Python {files[0][0].requires_python}"
        tags = {tag for _, _, text in files for tag in _tags(text)}
        if not tags:
            return ONLY_SDIST
        pythons = {(tag.interpreter, tag.abi) for tag in self._order if tag.platform != "any"}
        platforms = {tag.platform for tag in tags if (tag.interpreter, tag.abi) in pythons}
        if not platforms:
            return f"{OTHER_TARGET} Python {self._target.minor_python}"
        cpu = self._target.platform.partition("-")[0]
        glibcs = [int(m[1]) for p in platforms if (m := _GLIBC.fullmatch(p)) and m[2] == cpu]
        if glibcs and "manylinux" in self._target.platform:
            return f"needs glibc 2.{min(glibcs)}, and the target is {self._target.platform}"
        return f"{OTHER_TARGET} {self._target.platform} with Python {self._target.minor_python}"

    def _best_rank(self, tags: str) -> int | None:
        order: Mapping[Tag, int] = self._order
        return min((order[tag] for tag in _tags(tags) if tag in order), default=None)

    def _allows_python(self, specifier: str | None) -> bool:
        """Upper bounds count as well: pip would refuse the lock, although uv ignores them."""
        try:
            return SpecifierSet(specifier or "").contains(self._target.python, prereleases=True)
        except InvalidSpecifier:
            return True


def _file(name: str, version: Version, link: Link) -> File:
    absolute = link.href.startswith(("https://", "http://"))
    url = (link.href if absolute else urljoin(link.base, link.href)).partition("#")[0]
    url = bare(url) if "@" in url else url
    facts = link.sha256, link.size, _time(link.uploaded)
    return File(name, version, link.filename, url, *facts, has_metadata=link.has_metadata)


def _build_number(build: str) -> int:
    match = re.match(r"\d+", build) if build else None
    return int(match[0]) if match else -1


def _time(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text) if text else None
    except ValueError:
        return None
    return moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment


@functools.lru_cache(maxsize=1024)
def _tags(text: str) -> frozenset[Tag]:
    try:
        return parse_tag(text) if text else frozenset()
    except ValueError:
        return frozenset()


@functools.lru_cache(maxsize=4096)
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


_normal = functools.lru_cache(maxsize=1024)(canonicalize_name)
