"""Where packages come from."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.model.pins import Pins

_PLACEHOLDER = re.compile(r"\{([A-Za-z0-9._-]+)\}")


def placeholders(address: str) -> list[str]:
    """The packages whose versions an address holds, as in `…/{vllm}/cu129`."""
    return [canonicalize_name(name) for name in _PLACEHOLDER.findall(address)]


def fill(address: str, pins: Pins) -> str:
    return _PLACEHOLDER.sub(lambda match: pins[canonicalize_name(match[1])].public, address)


@dataclass(frozen=True, slots=True)
class SourceRules:
    """How the user's uv settings and locks say that the sources are used."""

    strategy: str = "first-index"
    """uv's `index-strategy`. Under the other two, every index is searched for a package."""
    no_default: bool = False
    """There is no default index, not even the client library's."""
    flat: tuple[str, ...] = ()
    """The indexes that are one folder or page of files."""
    ignored_errors: tuple[tuple[str, int], ...] = ()
    """An index, and an HTTP status by which it says that it lacks a package."""
    tied: tuple[tuple[str, str], ...] = ()
    """A package, and an index for it. Such a package comes from no other source."""
    constraints: tuple[Requirement, ...] = ()
    """They bind every package whose version is left open."""
    prerelease: str = ""
    insecure_hosts: tuple[str, ...] = ()
    """Those whose certificates are not checked."""
    unsupported: tuple[tuple[str, str], ...] = ()
    """A package or `*`, and a setting by which the user's uv would install other files for it."""

    def indexes_of(self, name: str) -> tuple[str, ...]:
        return tuple(index for package, index in self.tied if package == name)

    def no_binary(self, name: str) -> bool:
        return any((package, "no-binary") in self.unsupported for package in (name, "*"))

    def ignored_by(self, index: str | None) -> tuple[int, ...]:
        return tuple(status for address, status in self.ignored_errors if address == index)


@dataclass(frozen=True, slots=True)
class Sources:
    """Sources as uv means them. Addresses may hold credentials: redact them before showing."""

    default_index: str | None = None
    """None is the client library's default."""
    indexes: tuple[str, ...] = ()
    """Searched in order before the default. The first that knows a package is its only index."""
    find_links: tuple[str, ...] = ()
    """Folders or pages, searched in addition to the indexes."""
    overrides: tuple[Requirement, ...] = ()
    """Each replaces whatever any package declares about its name."""
    build: frozenset[str] = frozenset()
    as_of: datetime | None = None
    """Files uploaded later don't exist for the run. `model.dates` has the rules."""
    rules: SourceRules = field(default=SourceRules(), repr=False)
    build_missing: bool = field(default=False, repr=False)
    """Whatever has no wheel for the target may be built."""
    notes: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """What the user should know about their own settings."""
    exists: Callable[[str, bool], bool] | None = field(default=None, repr=False, compare=False)
    """Whether there is anything at a filled-in address. The flag says that it is an index."""

    @property
    def key(self) -> str:
        """Equal for equal sources. Without rules it is what ledgers of format 1 hold."""
        rules = "" if self.rules == SourceRules() else repr(self.rules)
        return repr(self) + rules + " build-missing" * self.build_missing

    @property
    def every_index(self) -> tuple[str | None, ...]:
        """In the order of the search. None is the client library's default."""
        return self.indexes if self.rules.no_default else (*self.indexes, self.default_index)

    @property
    def searched(self) -> tuple[str, ...]:
        """Every address, for showing once its credentials are dropped."""
        indexes = (index or "the default index" for index in self.every_index)
        return (*indexes, *self.find_links, *dict.fromkeys(index for _, index in self.rules.tied))

    @property
    def templates(self) -> dict[str, str]:
        """By package, an address that holds its version."""
        addresses = (*self.indexes, *self.find_links)
        return dict(sorted((name, a) for a in addresses for name in placeholders(a)))

    def under(self, pins: Pins) -> "Sources":
        """With versions filled in, less the addresses that need a pin not in `pins`, and those
        that this version has none of: installers stop at a source that is missing."""

        def usable(addresses: tuple[str, ...], index: bool) -> tuple[str, ...]:
            filled = {fill(a, pins): a for a in addresses if set(placeholders(a)) <= set(pins)}
            exists = self.exists or (lambda address, index: True)
            return tuple(a for a, stated in filled.items() if a == stated or exists(a, index))

        indexes, links = usable(self.indexes, True), usable(self.find_links, False)
        return replace(self, indexes=indexes, find_links=links, exists=None)
