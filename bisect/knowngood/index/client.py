"""Releases as a target sees them, and what their wheels hold. Nothing is installed or run."""

import contextlib
import copy
import functools
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from knowngood.index.archives import Archives, Entry, Unreadable
from knowngood.index.listings import Listings, local_path
from knowngood.index.pages import FileSelector, Link, split
from knowngood.index.store import Store
from knowngood.index.threads import Memo
from knowngood.index.web import Blocked, Web
from knowngood.model.errors import BadInput, UnknownPackage
from knowngood.model.pins import File, Metadata, Pins, Release
from knowngood.model.redact import without_credentials
from knowngood.model.sources import Sources, placeholders
from knowngood.model.target import Target

_RELEASES_KEPT = 60_000
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")


@dataclass(frozen=True, slots=True)
class _Project:
    releases: tuple[Release, ...]
    by_version: Mapping[Version, Release]
    known: bool
    first: frozenset[Version]
    """The versions that the first index to know it has."""
    hashes: frozenset[str | None]
    """Of all its files, for any target."""


class Index:
    """Safe to share between threads. With `stale_ok`, old pages serve when a source is down."""

    def __init__(
        self, sources: Sources, target: Target, cache: Path, *, stale_ok: bool = False
    ) -> None:
        self.sources, self.target = sources, target
        self.undated: set[str] = set()
        """The packages seen so far with files that have no upload time, which `as_of` keeps."""
        self.built: dict[str, File] = {}
        """Wheels built from a commit, a folder or an archive: by its address, and by their own."""
        self.store = Store(cache / "facts-1")
        self._usable = sources.under({})
        self._web = Web(sources.rules.insecure_hosts)
        self._listings = Listings(self._web, Store(cache / "pages-1"), stale_ok=stale_ok)
        self._archives = Archives(self._web, self.store)
        self._selector = FileSelector(target, sources.as_of)
        self._projects: Memo[_Project] = Memo(_RELEASES_KEPT, lambda p: len(p.releases) + 1)
        self._flat: Memo[list[Link] | None] = Memo()
        self._metadata: Memo[Metadata] = Memo()
        self._direct: Memo[File] = Memo()
        # The page of files may come from the cache, and its files still need the login.
        tied = (index for _, index in sources.rules.tied)
        for address in (*tied, sources.default_index or "", *sources.indexes, *sources.find_links):
            if "://" in address:
                try:
                    self._web.admit(address)
                except ValueError:
                    shown = without_credentials(address)
                    raise BadInput(f"{shown} is not an address.", "Check its spelling.") from None

    def under(self, pins: Pins) -> "Index":
        """With these versions filled into the sources' addresses. The caches are shared."""
        if (usable := self.sources.under(pins)) == self._usable:
            return self
        sibling = copy.copy(self)
        sibling._usable = usable
        return sibling

    @property
    def addresses(self) -> tuple[tuple[str, ...], ...]:
        """Equal for two views of one index that see the same files. It may hold credentials."""
        return self._usable.indexes, self._usable.find_links

    @property
    def fetched(self) -> int:
        """Bytes received so far."""
        return self._web.fetched

    @property
    def lacks_ranges(self) -> bool:
        """Whether a wheel has had to be downloaded whole to read a part of it."""
        return self._archives.lacks_ranges

    @property
    def stale(self) -> bool:
        """Whether an old page stood in for a source that was down."""
        return self._listings.stale

    @property
    def searched(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(without_credentials, self.sources.searched)))

    def releases(self, name: str) -> tuple[Release, ...]:
        """Ascending, with pre-releases and yanked releases."""
        project = self._project(name)
        if not project.known:
            raise UnknownPackage(
                f"There is no package named {name} in {' or '.join(self.searched)}.",
                "Check its spelling, or add its source with --index or --find-links.",
            )
        return project.releases

    def release(self, name: str, version: Version) -> Release | None:
        """Exactly this version: 1.0 is not 1.0+cu128. None for an unknown package too."""
        return self._project(name).by_version.get(version)

    def in_first_index(self, name: str) -> frozenset[Version]:
        return self._project(name).first

    def hashes(self, name: str) -> frozenset[str | None]:
        """Those that the sources state for a package's files, whatever their target."""
        return self._project(name).hashes

    def file_at(self, address: str) -> File:
        """The wheel at a URL or path. It is read whole, unless the URL ends in `#sha256=`."""
        if address in self.built:
            return self.built[address]
        file = self._direct.get(address, lambda: self._file_at(address))
        return self.built.get(file.url, file)

    def size(self, file: File) -> int:
        return self._archives.size(file)

    def digest(self, file: File) -> str:
        """The file's SHA-256. It is read whole if its source doesn't say."""
        return self._archives.digest(file)

    def download(self, file: File, into: IO[bytes]) -> None:
        """The whole of a remote file, with its source's login."""
        self._web.download(file.url, into)

    def whole(self, file: File) -> bytes:
        """The whole of a small file, local or remote."""
        return b"".join(self._archives.span(file, 0, self.size(file)))

    def key(self, file: File) -> str:
        """Names the file's content, for keeping facts about it in `store`."""
        return self._archives.key(file)

    def metadata(self, file: File) -> Metadata:
        def cached() -> Metadata:
            if file.has_metadata and not file.sha256:  # To name it, its end would be fetched.
                kept = self._declared(file)
            else:
                kept = self.store.get(f"{self.key(file)} metadata", lambda: self._declared(file))
            requires = tuple(r for r in map(_requirement, kept["requires"]) if r is not None)
            return Metadata(requires, tuple((label, url) for label, url in kept["urls"]))

        return self._metadata.get(file.sha256 or file.url, cached)

    def entries(self, file: File) -> Mapping[str, Entry]:
        """Each file in a wheel, by its path."""
        return self._archives.entries(file)

    def read(self, file: File, member: str) -> bytes:
        """Raises KeyError for a member that the wheel lacks."""
        if self.entries(file)[member].size > 1 << 20:
            return b"".join(self.stream(file, member))
        key = f"{self.key(file)} member {member}"
        kept = self.store.get(key, lambda: b"".join(self.stream(file, member)).decode("latin-1"))
        return str(kept).encode("latin-1")

    def read_many(self, file: File, members: Iterable[str]) -> dict[str, bytes]:
        """In as few requests as their places allow. Nothing is kept."""
        return self._archives.read_many(file, members)

    def stream(self, file: File, member: str) -> Iterator[bytes]:
        return self._archives.stream(file, member)

    def tail(self, file: File, member: str, wanted: int) -> bytes | None:
        """A member's last `wanted` bytes, or None if that would take reading most of it."""
        return self._archives.tail(file, member, wanted)

    def _project(self, name: str) -> _Project:
        key = name, self._usable.indexes, self._usable.find_links
        return self._projects.get(key, lambda: self._find(canonicalize_name(name)))

    def _find(self, name: str) -> _Project:
        sources, tied = self._usable, self.sources.rules.indexes_of(name)
        links = () if tied else sources.find_links
        flat = [link for address in links for link in self._links_at(address)]
        pages = []
        for index in tied or sources.every_index:
            if (page := self._page(index, name)) is not None:
                # uv adds find-links to a project page, and not to a flat index.
                pages.append(page if index in sources.rules.flat else [*flat, *page])
                if sources.rules.strategy == "first-index" and not tied:
                    break
        found = [self._selector.releases(name, page) for page in pages or [flat]]
        if any(undated for _, undated in found):
            self.undated.add(name)
        by_version: dict[Version, Release] = {}
        for release in (release for releases, _ in found for release in releases):
            if release.version not in by_version or not by_version[release.version].wheel:
                by_version[release.version] = _by_address(release) if tied else release
        return _Project(
            tuple(by_version[version] for version in sorted(by_version)),
            by_version,
            bool(pages or by_version),
            frozenset(release.version for release in found[0][0]),
            frozenset(link.sha256 for page in pages or [flat] for link in page),
        )

    def _page(self, index: str | None, name: str) -> list[Link] | None:
        """None where the index doesn't know the package."""
        rules = self.sources.rules
        if index is None or index not in rules.flat:
            return self._listings.project(index, name, self.sources.as_of, rules.ignored_by(index))
        named = ((link, split(link.filename)) for link in self._links_at(index))
        return [link for link, parts in named if parts and parts[0] == name] or None

    def _links_at(self, address: str) -> list[Link]:
        links = self._flat.get(address, lambda: self._listings.flat(address, self.sources.as_of))
        # An address made from a pin is allowed to be missing: not every release has one.
        stated = (*self.sources.find_links, *self.sources.rules.flat)
        if links is None and address in stated and not placeholders(address):
            raise BadInput(
                f"There is nothing at {without_credentials(address)}.",
                "Give --find-links a folder of wheels, or a page that links to them.",
            )
        return links or []

    def _file_at(self, address: str) -> File:
        location, _, fragment = address.partition("#")
        path = local_path(location)
        url = path.as_uri() if path else self._web.admit(location)
        filename = unquote(url.partition("?")[0].rpartition("/")[2])
        shown = without_credentials(location)
        try:
            name, version, _, tags = parse_wheel_filename(filename)
        except (InvalidWheelFilename, InvalidVersion):
            raise BadInput(f"{shown} is not a wheel.", "Give the address of a .whl file.") from None
        if path and not path.is_file():
            raise BadInput(f"There is no file {shown}.", "Check its path.")
        if tags.isdisjoint(self.target.tags):
            raise BadInput(
                f"{filename} doesn't fit Python {self.target.minor_python} on "
                f"{self.target.platform}.",
                "Give another wheel, or change --python or --platform.",
            )
        stated = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
        file = File(name, version, filename, url, stated, direct=True)
        return replace(file, sha256=self.digest(file), size=self.size(file))

    def _metadata_file(self, file: File) -> bytes:
        """From beside the wheel, where its source offers that (PEP 658), or else from inside."""
        if file.has_metadata and not local_path(file.url):
            location, mark, query = file.url.partition("?")
            with contextlib.suppress(Blocked):
                self._web.download(f"{location}.metadata{mark}{query}", content := io.BytesIO())
                return content.getvalue()
        member = next(filter(_METADATA.fullmatch, self.entries(file)), None)
        if member is None:
            raise Unreadable(file, "it has no METADATA")
        return b"".join(self.stream(file, member))

    def _declared(self, file: File) -> dict[str, Any]:
        text = self._metadata_file(file).decode(errors="replace")
        fields, _ = parse_email(text.partition("\n\n")[0])
        urls = [*fields.get("project_urls", {}).items(), ("Homepage", fields.get("home_page", ""))]
        return {
            "requires": [" ".join(line.split()) for line in fields.get("requires_dist", ())],
            "urls": [(label, url.strip()) for label, url in urls if "://" in url],
        }


def _by_address(release: Release) -> Release:
    """No installer's flag ties one package to an index, so its wheel is named by its address."""
    return replace(release, wheel=release.wheel and replace(release.wheel, direct=True))


@functools.lru_cache(maxsize=8192)
def _requirement(line: str) -> Requirement | None:
    """Old wheels say `>=1.0.*`, which uv reads as `>=1.0`. What is beyond that is left to uv."""
    for text in (line, re.sub(r"([<>]=?\s*[\d.]*\d)\.\*", r"\1", line)):
        with contextlib.suppress(InvalidRequirement):
            return Requirement(text)
    return None
