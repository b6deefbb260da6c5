"""Which wheels to take off the disk, so that one search's downloads stay within a budget."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from knowngood.model.pins import File

SEARCH_BUDGET = 13 * 10**9
"""Of unpacked wheels. With bytecode and index pages, a search then stays under 15 GB."""
WORTH_CLEARING = 20 << 20
"""Smaller wheels always stay."""
_UNPACKED = 2.5
"""How much larger than its download an environment is."""


def on_disk(download: int) -> int:
    return int(download * _UNPACKED)


def download_size(files: Iterable[File]) -> int:
    return sum(file.size or 0 for file in files)


@dataclass(slots=True)
class DiskBudget:
    """Only what this run fetched counts. A wheel goes once at most: fetched again, it stays."""

    limit: float = float("inf")
    _fetched: set[File] = field(default_factory=set)
    _cleared: set[File] = field(default_factory=set)
    _unpacked: dict[File, int] = field(default_factory=dict)

    def measured(self, sizes: Mapping[File, int]) -> None:
        """What wheels turned out to take, in place of the estimate."""
        self._unpacked |= sizes

    def fits(self, missing: Collection[File]) -> bool:
        """Small wheels always do: clearing for them would cost more than they take."""
        small = all((file.size or 0) < WORTH_CLEARING for file in missing)
        sizes = (self._unpacked.get(f, on_disk(f.size or 0)) for f in self._fetched | set(missing))
        return small or sum(sizes) <= self.limit

    def fetch(self, missing: Collection[File], needed: Iterable[File]) -> set[str]:
        """Count `missing`. Returns the packages to clear first: uv clears all their versions."""
        names = set[str]()
        if not self.fits(missing):
            kept = {file.name for file in needed if file not in missing}
            kept |= {file.name for file in self._fetched & self._cleared}
            names = {f.name for f in self._fetched if (f.size or 0) >= WORTH_CLEARING} - kept
            gone = {file for file in self._fetched if file.name in names}
            self._fetched, self._cleared = self._fetched - gone, self._cleared | gone
        self._fetched = self._fetched | set(missing)
        return names
