"""The code that failed: whose it is, what it declares, and whether later releases still do that."""

import re
from dataclasses import dataclass
from datetime import datetime

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from knowngood.diagnosis.needs import Need
from knowngood.diagnosis.outline import Outline
from knowngood.diagnosis.shelf import Installed, Shelf
from knowngood.diagnosis.survey import spread
from knowngood.diagnosis.wheel import Wheel
from knowngood.model.log import Frame, top_module
from knowngood.model.pins import Release


@dataclass(frozen=True, slots=True)
class Caller:
    shelf: Shelf
    frame: Frame | None = None
    member: str | None = None
    """Its file, if that is part of an installed package."""
    package: Installed | None = None
    """None for an application, and for a package that no index has."""
    wheel: Wheel | None = None
    """The release that it is, or else one that is likely to resemble it."""

    @classmethod
    def at(cls, shelf: Shelf, frame: Frame | None) -> "Caller":
        member = shelf.member(frame) if frame else None
        name = shelf.package_of(frame) if frame else None
        if member is None or name is None:
            return cls(shelf, frame, member)
        package, every = shelf.installed(name), shelf.releases(name)
        before = [r for r in every if package.stated and r.version <= package.stated[-1]]
        wheel = shelf.wheel((package.releases or before or every)[-1])
        if not package.versions and wheel.text(member) is None:
            return cls(shelf, frame, member)  # A stranger of the same name.
        return cls(shelf, frame, member, package, wheel)

    def __str__(self) -> str:
        if self.package or self.member:
            return str(self.package or top_module(self.member or ""))
        return "Your code" if self.frame else "The program"

    @property
    def name(self) -> str | None:
        return self.package.name if self.package else None

    @property
    def releases(self) -> tuple[Release, ...]:
        return self.package.releases if self.package else ()

    @property
    def day(self) -> datetime | None:
        return self.releases[-1].uploaded if self.releases else None

    @property
    def outline(self) -> Outline | None:
        return self.wheel.outline(self.member) if self.wheel and self.member else None

    @property
    def requires(self) -> list[str]:
        declared = (r for release in self.releases[-1:] for r in self.shelf.requirements(release))
        return list(dict.fromkeys(canonicalize_name(r.name) for r in declared))

    def declares(self, name: str) -> list[SpecifierSet]:
        """What each release that it may be asks of a package. Empty unless they all require it."""
        some = [self.releases[n] for n in sorted(spread(len(self.releases), 6))]
        found = [self.shelf.declared(release, name) for release in some]
        return [] if None in found else [s for s in found if s is not None]

    def mended_in(self, need: Need) -> Release | None:
        """The first later release whose file no longer has the need as it stands."""
        if not (self.releases and self.wheel and self.member and self.frame):
            return None
        member, mine = self.member, self.releases[-1]
        line = (self.wheel.text(member) or "").split("\n")[self.frame.line - 1 :][:1]
        word = rf"\b{re.escape(need.name if need.kind == 'keyword' else need.word)}\b"
        spelled = re.compile(rf"^[^#\n]*{word}", re.MULTILINE)

        def mended(wheel: Wheel) -> bool:
            text = wheel.text(member)
            if text is None or not spelled.search(text):
                return text is not None
            guarded = rf"try:\s+{re.escape(line[0].strip())}"
            return bool(need.module and line[0][:1].isalpha() and re.search(guarded, text))

        if not line or need.kind in ("required", "positional") or mended(self.wheel):
            return None
        later = [r for r in self.shelf.releases(mine.name) if r.version > mine.version]
        later = [release for release in later if not release.yanked]
        answers = self.shelf.survey(
            later, mended, {*range(min(2, len(later))), *spread(len(later), 5)}
        )
        return next((r for r, yes in zip(later, answers, strict=True) if yes), None)
