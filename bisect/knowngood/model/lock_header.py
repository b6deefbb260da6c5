"""The comments in a lock that later runs read back. They are written and read only here.

Released locks must keep opening, so a key can be added but never renamed:

    # evidence: cpu
    # newest seen: vllm 0.32.0,
    #     lmcache 0.5.3
    cachetools==6.2.0  # 7.0.0 fails serving: AttributeError: ...
"""

import contextlib
import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import VERSION_PATTERN, InvalidVersion, Version

from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Outcome
from knowngood.model.pins import Pins

_FIELD = re.compile(r"^# ([a-z][a-z -]*): (.*(?:\n# {4,}.*)*)", re.MULTILINE)
_CAPPED_PIN = re.compile(
    rf"^(?P<name>[\w.-]+)(?:===?|\ @\ )\S+\ \ \#\ "
    rf"(?P<comment>(?P<first_bad>{VERSION_PATTERN})\ fails\ .*)",
    re.MULTILINE | re.VERBOSE,
)
_PROBE = r"[\w.-]+(?: \(.*?\))?"
_SKIPPED = re.compile(rf"({_PROBE}(?:, {_PROBE})*)(?:: it needs a GPU)?")
_REQUIRED = " (required)"
_WIDTH = 98
_CASES = "cases passed"
_GPUS = "gpus passed"
FEATURE_KEYS = {
    "Deployment": "features of",
    "Works": "works",
    "Don't use": "do not use",
    "Not tried": "not tried",
}
"""For each heading of the last screen."""
_EVIDENCE_KEYS = {
    *("evidence", "passed", "that is", "not run", "stand-in", _GPUS, _CASES),
    *FEATURE_KEYS.values(),
}


@dataclass(frozen=True, slots=True)
class LockHeader:
    fields: tuple[tuple[str, str], ...] = ()
    """Keys with their values, each on one line. A key may repeat."""

    @classmethod
    def parse(cls, text: str) -> "LockHeader":
        found = _FIELD.findall(text)
        return cls(tuple((key, re.sub(r"\n# +", " ", value)) for key, value in found))

    def lines(self) -> Iterator[str]:
        wrapper = textwrap.TextWrapper(
            _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
        for key, value in self.fields:
            yield from (f"# {line}" for line in wrapper.wrap(f"{key}: {value}"))

    def get(self, key: str) -> str:
        """Its first value, or an empty string."""
        return next((value for name, value in self.fields if name == key), "")

    def all(self, key: str) -> list[str]:
        return [value for name, value in self.fields if name == key]

    @property
    def python(self) -> str | None:
        found = re.match(r"3\.\d+", self.get("python"))
        return found[0] if found else None

    @property
    def evidence(self) -> str:
        """The level, without the name of the GPU."""
        return self.get("evidence").partition(" ")[0]

    @property
    def passed(self) -> list[str]:
        """The probes."""
        return list(filter(None, self.get("passed").split(", ")))

    @property
    def skipped(self) -> list[str]:
        """The probes that were not run, for want of a GPU or of the target's CPU."""
        lists = (_SKIPPED.fullmatch(text) for text in self.all("not run"))
        return [name for found in lists if found for name in found[1].split(", ")]

    @property
    def cuda(self) -> Version | None:
        return self._of_target("CUDA")

    @property
    def driver(self) -> Version | None:
        return self._of_target("driver")

    def _of_target(self, word: str) -> Version | None:
        found = re.search(rf"{word} (\d+(?:\.\d+)*)", self.get("target"))
        return Version(found[1]) if found else None

    @property
    def gpus(self) -> list[str]:
        """The target's compute capabilities."""
        return re.findall(r"\d+\.\d", self.get("target").partition("GPU ")[2])

    @classmethod
    def of_gpus(cls, passed: Iterable[str]) -> "LockHeader":
        text = ", ".join(sorted(passed, key=float))
        return cls(((_GPUS, text),) if text else ())

    @property
    def gpus_passed(self) -> list[str]:
        """The capabilities on which every probe has passed."""
        stated = re.findall(r"\d+\.\d", self.get(_GPUS))
        return stated or (self.gpus if self.evidence == "gpu" else [])

    @property
    def variables(self) -> dict[str, str]:
        """One whose value is not written down has an empty one."""
        with contextlib.suppress(ValueError):  # Somebody has edited it.
            return dict(word.partition("=")[::2] for word in shlex.split(self.get("variables")))
        return {}

    @property
    def features(self) -> dict[str, str]:
        """Each that was judged: an empty string if it works, or else how it fails."""
        return {name.replace(_REQUIRED, ""): why for name, why in self._judged().items()}

    @property
    def required(self) -> list[str]:
        """Those of `features` that decided the answer."""
        return [name.replace(_REQUIRED, "") for name in self._judged() if _REQUIRED in name]

    def _judged(self) -> dict[str, str]:
        judged, deployment = dict[str, str](), ""
        for key, value in self.fields:
            if key == FEATURE_KEYS["Deployment"]:
                deployment = f" ({value})"
            elif key == FEATURE_KEYS["Works"]:
                judged |= {name + deployment: "" for name in value.split(", ")}
            elif key == FEATURE_KEYS["Don't use"]:
                name, _, why = value.partition(": ")
                judged[name + deployment] = why or "it fails"
        return judged

    @property
    def is_full_lock(self) -> bool:
        """Whether knowngood wrote it, and it names everything in the environment."""
        return bool(self.evidence) and not self.get("scope").startswith("short")

    @property
    def newest(self) -> Pins:
        """The newest release of each of the stack's packages when the lock was written."""
        words = self.get("newest seen").replace(",", " ").split()
        try:
            return {name: Version(v) for name, v in zip(words[::2], words[1::2], strict=False)}
        except InvalidVersion:
            return {}

    @classmethod
    def of_cases(cls, passed: Mapping[str, Sequence[str]]) -> "LockHeader":
        """For each probe, the named cases that passed."""
        lists = (shlex.join([probe, *names]) for probe, names in passed.items() if names)
        return cls(tuple((_CASES, text) for text in lists))

    @property
    def cases(self) -> dict[str, list[str]]:
        passed = {}
        for text in self.all(_CASES):
            with contextlib.suppress(ValueError):  # Somebody has edited it.
                probe, *names = shlex.split(text)
                passed[probe] = names
        return passed


def with_evidence(text: str, evidence: LockHeader, cases: LockHeader) -> str:
    """A lock with new comments on what ran. Its pins and its other comments stay as they are."""

    def replaced(field: re.Match[str]) -> str:
        if field[1] == "evidence":
            return "".join(f"{line}\n" for line in evidence.lines())
        return "" if field[1] in _EVIDENCE_KEYS else field[0]

    kept = re.sub(rf"{_FIELD.pattern}\n?", replaced, text, flags=_FIELD.flags)
    return "\n".join([kept.rstrip("\n"), *cases.lines()]) + "\n"


@dataclass(frozen=True, slots=True)
class CapComment:
    """The comment beside a pin that is held back because another release fails."""

    first_bad: Version
    text: str

    @classmethod
    def of(cls, culprit: Culprit) -> "CapComment":
        return cls.at(culprit.first_bad, culprit.failure)

    @classmethod
    def at(cls, first_bad: Version, failure: Outcome) -> "CapComment":
        return cls(first_bad, f"{first_bad} fails {failure.probe}: {failure.error[:160]}")

    def names(self, probe: str) -> bool:
        return self.text.partition(" fails ")[2].startswith(f"{probe}:")


def cap_comments(text: str) -> dict[str, CapComment]:
    """Those in a lock, by package."""
    found = _CAPPED_PIN.finditer(text)
    return {pin["name"]: CapComment(Version(pin["first_bad"]), pin["comment"]) for pin in found}
