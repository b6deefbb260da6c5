"""The number that `--metric` bisects, and a step in it."""

import math
import re
from dataclasses import dataclass

from knowngood.model.errors import BadInput

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_EXAMPLE = r"Give `time`, or a regex with one group, as in --metric 'throughput: ([\d.]+)'."


@dataclass(frozen=True, slots=True)
class Metric:
    pattern: re.Pattern[str] | None = None
    """Its first group is the number. None stands for the command's time."""

    @classmethod
    def parse(cls, text: str) -> "Metric":
        if text == "time":
            return cls()
        try:
            pattern = re.compile(text, re.MULTILINE)
        except re.error as error:
            raise BadInput(f"--metric {text} is not a regex: {error}.", _EXAMPLE) from None
        if not pattern.groups:
            raise BadInput(f"--metric {text} has no group to take a number from.", _EXAMPLE)
        return cls(pattern)

    def read(self, output: str, seconds: float) -> float | None:
        """The last match counts, since a summary follows the progress lines."""
        if self.pattern is None:
            return seconds
        matches = [match[1] for match in self.pattern.finditer(output) if match[1]]
        text = matches[-1].strip().rstrip(".,") if matches else ""
        try:
            number = float(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    def spell(self, value: float) -> str:
        if self.pattern is None:
            return f"{value:.3g} s" if value < 100 else f"{value:.0f} s"
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"


@dataclass(frozen=True, slots=True)
class Step:
    """The medians of two environments that were run in turns."""

    metric: Metric
    good: float
    bad: float

    def __str__(self) -> str:
        name = "the metric" if self.metric.pattern else "the time"
        share = f" ({(self.bad - self.good) / abs(self.good):+.0%})" if self.good else ""
        before, after = self.metric.spell(self.good), self.metric.spell(self.bad)
        return f"{name} goes from {before} to {after}{share}"
