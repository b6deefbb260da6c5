"""Read a wheel by range requests: the zip's directory, then only the members wanted."""

import hashlib
import io
import os
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from knowngood.index.deflate_tail import last_bytes
from knowngood.index.listings import local_path
from knowngood.index.store import Store
from knowngood.index.threads import Memo, each
from knowngood.index.web import CHUNK, NoRanges, Web
from knowngood.model.errors import ToolError
from knowngood.model.pins import File

_TAIL = 1 << 15
_GAP = 1 << 14
"""Members this close are fetched in one request."""
_BATCH = 1 << 22
_LONGEST_TAIL = 1 << 24
_COPIES_BYTES = 4 << 30
_ENTRIES_KEPT = 250_000
_TAILS_BYTES = 16 << 20


class Unreadable(ToolError):
    """A wheel that is damaged, or compressed in a way that installers don't read."""

    def __init__(self, file: File, why: str) -> None:
        super().__init__(
            f"{file.filename} can't be read: {why}.", "Check that the source serves it whole."
        )


class Entry(NamedTuple):
    start: int
    end: int
    """Where the next member starts."""
    packed: int
    size: int
    method: int
    crc: int


class Archives:
    def __init__(self, web: Web, store: Store) -> None:
        self._web, self._store = web, store
        self._whole_only: set[str] = set()
        self._copies: Memo[IO[bytes]] = Memo(_COPIES_BYTES, lambda f: os.fstat(f.fileno()).st_size)
        self._entries: Memo[Mapping[str, Entry]] = Memo(_ENTRIES_KEPT, len)
        self._tails: Memo[bytes] = Memo(_TAILS_BYTES, len)
        self._keys: Memo[str] = Memo()
        self._sizes: Memo[int] = Memo()

    @property
    def lacks_ranges(self) -> bool:
        """Whether some source has served only whole files."""
        return bool(self._whole_only)

    def key(self, file: File) -> str:
        """The cache key of a file's content. If the index gives no hash, the zip's end is hashed:
        it holds the checksum of RECORD, which holds the hash of every member."""

        def fingerprint() -> str:
            size = self.size(file)
            tail = b"".join(self.span(file, max(0, size - _TAIL), size))
            return f"{file.filename} {size} {hashlib.sha256(tail).hexdigest()}"

        return file.sha256 or self._keys.get(file.url, fingerprint)

    def size(self, file: File) -> int:
        def measure() -> int:
            if path := local_path(file.url):
                with _open(file, path) as opened:
                    return os.fstat(opened.fileno()).st_size
            return self._web.size(file.url) or os.fstat(self._copy(file).fileno()).st_size

        def cached() -> int:
            return int(self._store.get(f"{file.sha256} size", measure))

        return file.size or self._sizes.get(file.url, cached if file.sha256 else measure)

    def digest(self, file: File) -> str:
        def measure() -> str:
            digest = hashlib.sha256()
            for chunk in self.span(file, 0, self.size(file)):
                digest.update(chunk)
            return digest.hexdigest()

        return file.sha256 or str(self._store.get(f"{self.key(file)} sha256", measure))

    def entries(self, file: File) -> Mapping[str, Entry]:
        def cached() -> Mapping[str, Entry]:
            rows = self._store.get(f"{self.key(file)} entries", lambda: self._directory(file))
            return {path: Entry(*row) for path, row in rows.items()}

        return self._entries.get(self.key(file), cached)

    def stream(self, file: File, member: str) -> Iterator[bytes]:
        """A member in pieces. Nothing more is fetched once the caller stops."""
        entry = self.entries(file)[member]
        return _inflate(file, entry, self.span(file, entry.start, entry.end))

    def tail(self, file: File, member: str, wanted: int) -> bytes | None:
        """A member's last bytes, if they can be read without fetching most of it."""
        entry = self.entries(file)[member]
        if not 0 < wanted <= entry.size:
            return None
        header = b"".join(self.span(file, entry.start, entry.start + 30))
        end = entry.start + 30 + sum(struct.unpack_from("<HH", header, 26)) + entry.packed
        if entry.method == zipfile.ZIP_STORED:
            return b"".join(self.span(file, end - wanted, end))
        packed, length = b"", wanted // 5 + (1 << 17)
        while length < min(entry.packed, _LONGEST_TAIL):
            packed = b"".join(self.span(file, end - length, end - len(packed))) + packed
            if (found := last_bytes(packed, wanted)) is not None:
                return found
            length *= 2
        return None

    def read_many(self, file: File, members: Iterable[str]) -> dict[str, bytes]:
        entries = self.entries(file)
        batches: list[list[str]] = []
        for member in sorted(set(members), key=entries.__getitem__):
            entry, batch = entries[member], batches[-1] if batches else []
            near = batch and entry.start - entries[batch[-1]].end <= _GAP
            if near and entry.end - entries[batch[0]].start <= _BATCH:
                batch.append(member)
            else:
                batches.append([member])

        def fetch(batch: list[str]) -> list[tuple[str, bytes]]:
            first = entries[batch[0]].start
            data = b"".join(self.span(file, first, entries[batch[-1]].end))
            return [
                (member, b"".join(_inflate(file, e, [data[e.start - first : e.end - first]])))
                for member in batch
                for e in [entries[member]]
            ]

        return {member: data for batch in each(fetch, batches) for member, data in batch}

    def span(self, file: File, start: int, end: int) -> Iterator[bytes]:
        if start >= end:
            return
        if path := local_path(file.url):
            with _open(file, path) as opened:
                yield from _slice(opened, start, end)
            return
        # The end of a wheel holds its directory, and most often its METADATA too.
        if (skip := start - max(0, self.size(file) - _TAIL)) >= 0:
            remote = partial(self._remote, file, start - skip, self.size(file))
            yield self._tails.get(file.url, lambda: b"".join(remote()))[skip : skip + end - start]
        else:
            yield from self._remote(file, start, end)

    def _remote(self, file: File, start: int, end: int) -> Iterator[bytes]:
        if file.url not in self._whole_only:
            try:
                for chunk in self._web.span(file.url, start, end):
                    start += len(chunk)
                    yield chunk
                return
            except NoRanges:
                self._whole_only.add(file.url)
        yield from _slice(self._copy(file), start, end)

    def _copy(self, file: File) -> IO[bytes]:
        """The whole file, on disk but without a name, so that even a kill leaves nothing."""

        def download() -> IO[bytes]:
            try:
                self._store.folder.mkdir(parents=True, exist_ok=True)
                copy = tempfile.TemporaryFile(dir=self._store.folder)  # noqa: SIM115
                self._web.download(file.url, copy)
            except OSError as error:
                raise ToolError(
                    f"Could not keep a copy of {file.filename}: {error.strerror}.",
                    "Free some disk space, or set KNOWNGOOD_CACHE_DIR.",
                ) from None
            return copy

        return self._copies.get(file.url, download)

    def _directory(self, file: File) -> dict[str, Entry]:
        try:
            with zipfile.ZipFile(_Tail(self, file)) as archive:
                infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
                ends = [*(info.header_offset for info in infos[1:]), archive.start_dir]
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise Unreadable(file, "it is not a zip archive") from error
        return {
            i.filename: Entry(
                i.header_offset, end, i.compress_size, i.file_size, i.compress_type, i.CRC
            )
            for i, end in zip(infos, ends, strict=False)
            if not i.is_dir()
        }


class _Tail(io.RawIOBase):
    """A file for zipfile to find the directory in. It holds the end, and grows backwards."""

    def __init__(self, archives: Archives, file: File) -> None:
        self._archives, self._file = archives, file
        self._size = self._start = archives.size(file)
        self._data, self._at = b"", 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def read(self, size: int = -1) -> bytes:
        if self._at < self._start:
            start = max(0, min(self._at, self._size - _TAIL))
            self._data = b"".join(self._archives.span(self._file, start, self._start)) + self._data
            self._start = start
        offset = self._at - self._start
        data = self._data[offset:] if size < 0 else self._data[offset : offset + size]
        self._at += len(data)
        return data


def _open(file: File, path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise Unreadable(file, str(error.strerror)) from None


def _slice(opened: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    for at in range(start, end, CHUNK):
        yield os.pread(opened.fileno(), min(CHUNK, end - at), at)


def _inflate(file: File, entry: Entry, chunks: Iterable[bytes]) -> Iterator[bytes]:
    if entry.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unreadable(file, f"it uses compression method {entry.method}")
    inflater, crc = zlib.decompressobj(-zlib.MAX_WBITS), 0
    try:
        for packed in _payload(chunks, entry.packed):
            while True:
                stored = entry.method == zipfile.ZIP_STORED
                piece = packed if stored else inflater.decompress(packed, 4 * CHUNK)
                crc = zlib.crc32(piece, crc)
                yield piece
                if stored or not piece or inflater.eof:
                    break
                packed = inflater.unconsumed_tail
    except zlib.error:
        raise Unreadable(file, "a member is damaged") from None
    if crc != entry.crc:
        raise Unreadable(file, "a member fails its checksum")


def _payload(chunks: Iterable[bytes], length: int) -> Iterator[bytes]:
    """Skip a member's own header, whose length only it knows."""
    head, skip = b"", None
    for chunk in chunks:
        if skip is None:
            head += chunk
            if len(head) < 30:
                continue
            skip, chunk = 30 + sum(struct.unpack_from("<HH", head, 26)), head
        piece = chunk[skip : skip + length]
        skip, length = max(0, skip - len(chunk)), length - len(piece)
        yield piece
