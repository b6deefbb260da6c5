"""What a report shows of a failed run's output: the frames that matter, and what was compared."""

import re
from collections.abc import Iterator

from knowngood.outputs.markdown import trim

_MOST_FRAMES = 6
_MOST_LOGGED = 4
_OBSERVED = re.compile(r"^(Where|During|Expected|Actual): (.+)$", re.MULTILINE)
_FRAME = re.compile(r'^  File "([^"\n]*)", line .*\n(?:    .*\n)*', re.MULTILINE)
_FRAMES = re.compile(f"(?:{_FRAME.pattern})+", re.MULTILINE)
_CARETS = re.compile(r"^ +[~^]+ *\n", re.MULTILINE)
_PLUMBING = re.compile(
    r"<probes>|<frozen |/lib/python[\d.]+/(?!(?:site|dist)-packages/)|/_contextlib\.py$"
)
_LOGGED_ERROR = re.compile(r"\b(?:ERROR|CRITICAL)\b")
_AFTER_ERROR = re.compile(
    r"\n(?=stand-in: |note: |untested: |fail: |\w+ \| |.*\b(?:INFO|WARNING|ERROR|CRITICAL)\b)"
)
_TIME = re.compile(r"^\[[\d :,.-]+\] *")
_PATH = re.compile(
    r"""(?<![^\s"'(=\[])(?:~|<\w+>|/(?:tmp|home|root|usr|opt|var|srv|mnt|data|Users)\b"""
    r"""|/[\w.@+-]+(?=(?:/[\w.@+-]+)+\.[A-Za-z]))(?:/[\w.@+-]+)*/([\w.@+-]+)"""
)


def without_paths(text: str) -> str:
    """Each absolute path becomes its last part."""
    return _PATH.sub(r".../\1", text)


def observed(output: str) -> dict[str, list[str]]:
    """The lines of a short repro that start with `Where`, `During`, `Expected` or `Actual`."""
    found: dict[str, list[str]] = {"Where": [], "During": [], "Expected": [], "Actual": []}
    for label, text in dict.fromkeys(_OBSERVED.findall(output)):
        found[label].append(text.strip())
    del found["During"][:-1]  # the steps before the last went well
    return {label: texts for label, texts in found.items() if texts}


def relevant_log(output: str, error: str, built_in: bool) -> str:
    """The traceback that ends in `error`. For a built-in probe without one, the logged errors."""
    log = trim(_FRAMES.sub(_fewer_frames, _CARETS.sub("", output)), error)
    if built_in:
        raised_upstream = "Expected" not in observed(output) and _FRAMES.search(f"{log}\n")
        log = _up_to_error(log) if raised_upstream else trim("\n".join(_logged(output)), "")
    return without_paths(log)


def _fewer_frames(found: re.Match[str]) -> str:
    """The first says what was called, and the last ones what went wrong."""
    frames = list(_FRAME.finditer(found[0]))
    kept = [f[0] for f in frames if f is frames[-1] or not _PLUMBING.search(f[1])]
    if len(kept) > _MOST_FRAMES:
        kept[1 : 1 - _MOST_FRAMES] = [f"  [{len(kept) - _MOST_FRAMES} frames left out]\n"]
    return "".join(kept)


def _up_to_error(log: str) -> str:
    """What a built-in probe prints after a traceback is its own, or a log of the shutdown."""
    *_, last = _FRAMES.finditer(f"{log}\n")
    message = _AFTER_ERROR.split(log[last.end() :])[0]
    return log[: last.end()] + message


def _logged(output: str) -> Iterator[str]:
    lines = (_TIME.sub("", line) for line in output.splitlines() if _LOGGED_ERROR.search(line))
    yield from list(dict.fromkeys(lines))[-_MOST_LOGGED:]
