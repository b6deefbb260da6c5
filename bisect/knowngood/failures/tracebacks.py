"""Gather exceptions and their frames from lines that several processes may have interleaved."""

import re
from collections import deque
from dataclasses import dataclass, field, replace

from knowngood.failures.boxes import Boxes
from knowngood.failures.lines import LONGEST_LINE, Line, split_folded, split_prefix
from knowngood.model.log import USAGE_ERROR, Crash, Frame

MOST_CRASHES = 200
_MOST_FRAMES = 100
_MOST_PROCESSES = 256
_MOST_IDLE_LINES = 60
"""Lines after which a traceback that hasn't gone on counts as cut off."""
_MOST_FOLLOWING = 6
"""Lines after an error that may be the rest of its message."""

_FRAMES = (
    re.compile(r'File "([^"\n]{1,500})", line (\d{1,7})(?:, in (\S+))?\s*$'),
    re.compile(r"^\s*File (\S+\.py):(\d{1,7})(?:, in (?:\w+\.)*([\w<>]+).*)?$"),  # IPython
    re.compile(r"^(\S+\.py):(\d{1,7}): in (\S+)$"),  # pytest
    # Colab and older IPython. The line's number comes with its source.
    re.compile(r"^\[?([/~]\S+\.py)(?:\]\(\S+\))? in ()(\w+|<module>)(?:\(.*)?$"),
)
_AFTERWARDS = re.compile(r"(\S+\.py):(\d{1,7}): (\w+)")  # pytest, below the error
_POINTED = re.compile(r"\s*-*> *(\d{1,7}) (.*)")
_NUMBERED = re.compile(r"\s*(?:\d+(?: |$)|\(\.\.\.\))")
_KIND = r"(?:[A-Za-z_][\w<>]*\.)*(?:[A-Z]\w*)?(?:Error|Exception)"
_NAMED = re.compile(rf"\s*({_KIND})(?:: ?(.*))?")
_ANY = re.compile(r"((?:\w+\.)+[A-Z]\w+|(?:[A-Z][a-z]+){2,})(?::(?: |$)(.*))?")
_UNUSUAL = re.compile(r"([A-Za-z_][\w.<>]*)(?:: ?(.*))?")
"""An exception with any name, such as `re.error`. Many other lines look the same."""
_LOGGED = re.compile(r"\s*((?:[A-Z][a-z]+){2,}): (\S.*)")
"""An exception with any name, on a line whose level is ERROR."""
_NOT_FATAL = ("Exception ignored", "Error in atexit", "Exception in thread")
_EMBEDDED = re.compile(
    r"\b((?:Import|(?:Module|Package)NotFound|Attribute|Type|Value|OS|Runtime)Error)"
    r"""(?:: |\((["']))(.+)"""
)
_BARE = re.compile(
    r"No module named '.+|cannot import name '.+|\blib[\w.+-]{1,80}: cannot open shared object.*"
    r"|version `[A-Z]+_[\d.]+' not found \(required by .*"
)
_UNNAMED = (
    ("AttributeError", re.compile(r"(?:module '[\w.]+'|'\w+' object) has no attribute '\w+'")),
    ("TypeError", re.compile(r"(?<![\w.])[\w.]+\(\) got an unexpected keyword argument '\w+'")),
)
"""Messages that people paste, and programs log, without the exception's name."""
_USAGE = re.compile(
    r"(?:^|`)([\w.-]{1,60})(?: [a-z]{1,20})?: error: "
    r"((?:unrecognized arguments|argument \S+: invalid choice): [^`]+)"
)
_BLAMED = re.compile(r"(?i)error|fatal|critical|fail|\.so[.\d]*: $")
_DEATH = re.compile(
    r"Fatal Python error: (.+)|((?:Segmentation fault|Illegal instruction|Bus error|Aborted)"
    r" +\(core dumped\)|OOMKilled)"
)
_UNLINKED = re.compile(r"(?<!\S)/\S{1,800}\.so[.\d]*: undefined symbol: \w+")
_GRAVE = re.compile(r"(?i)\b(?:error|fatal|critical|exception|died|crashed|failed with)\b")
_CALM = re.compile(r"(?i)warn|\binfo\b|\bdebug\b|optional|skipping|fall(?:ing)? ?back")
_NOISE = re.compile(r"\s*(?:[~^]+|\.\.\.<\d+ lines>\.\.\.|\[Previous line repeated.*)?")
_STARTS_ANOTHER = re.compile(
    r'Traceback \(|File "|During handling|The above exception|^\S*(?:Error|Exception|Warning):'
    r"|\b(?:DEBUG|INFO|WARNING)\b|^\S*[$#>] "
)
_SIGNS = (
    "File ",
    "Error",
    "Exception",
    "undefined symbol",
    "Traceback",
    ": in ",
    "During handling",
    "No module named",
    "cannot import name",
    "cannot open shared",
    "Fatal Python",
    "core dumped",
    "OOMKilled",
    " has no attribute ",
    " got an unexpected ",
    "ERROR ",
    ": error: ",
    "' not found ",
)
_SIGN = re.compile("|".join(_SIGNS))


@dataclass(slots=True)
class _Writer:
    """One process, and the traceback that it is in the middle of."""

    frames: deque[Frame] = field(default_factory=lambda: deque(maxlen=_MOST_FRAMES))
    wants_source: bool = False
    warning: bool = False
    idle: int = 0
    prefix: re.Pattern[str] | None = None
    """What stood before its last frame, in a format that we don't know."""
    last: Crash | None = None
    caught: bool = False
    """The traceback in progress arose while `last` was being handled."""
    fatal: bool = True
    """False for a traceback that Python prints and survives, such as a thread's."""
    unusual: Crash | None = None
    """The first line after its last frame that could be an exception with an unusual name."""
    awaited: str = ""
    """The kind of an exception whose message starts on a later line."""
    following: int = 0
    """How many more lines may continue the message of `last`."""
    margin: str = ""
    """The prefix of that message's first line, without its digits."""

    def end_traceback(self) -> None:
        self.frames.clear()
        self.wants_source = self.warning = False
        self.fatal, self.unusual, self.awaited = True, None, ""


class Tracebacks:
    def __init__(self) -> None:
        self._writers: dict[str, _Writer] = {}
        self._crashes: dict[tuple[object, ...], Crash] = {}
        self._boxes = Boxes()
        self._open = 0
        """How many more lines to read one by one, before skipping to the next sign."""
        self._final_rank = (False, False)
        self.final: Crash | None = None
        """The exception that ended the run."""
        self.overflowed = False

    def feed(self, block: str) -> None:
        """Read each line with a sign of an error, and those after it while a traceback is open."""
        signs = {sign: -1 for sign in _SIGNS if sign in block}
        at = 0
        while at < len(block):
            if not self._open:
                for writer in self._writers.values():
                    writer.following = 0
                for sign, found in signs.items():
                    if found < at:
                        signs[sign] = block.find(sign, at) % (len(block) + 1)
                if (first := min(signs.values(), default=len(block))) >= len(block):
                    return
                at = max(at, block.rfind("\n", at, first) + 1, first - LONGEST_LINE // 2)
            end = block.find("\n", at) % (len(block) + 1)
            if end - at > LONGEST_LINE:
                end = _cut_in_long_line(block, at, end)
            self._open = max(0, self._open - 1)
            for text in self._boxes.unbox(block[at:end]):
                for line in split_folded(text):
                    self._read(split_prefix(line))
            at = end + 1

    def end_of_input(self) -> None:
        for writer in self._writers.values():
            self._cut_off(writer)
        self._writers.clear()

    @property
    def crashes(self) -> tuple[Crash, ...]:
        return tuple(self._crashes.values())

    def _read(self, line: Line) -> None:
        if line.process not in self._writers and len(self._writers) >= _MOST_PROCESSES:
            self._cut_off(self._writers.pop(next(iter(self._writers))))
        writer = self._writers.setdefault(line.process, _Writer())
        text = line.text
        if writer.prefix and (match := writer.prefix.match(text)):
            text = text[match.end() :]
        if writer.following:
            self._continue_message(writer, line, text)
        if writer.awaited and text.strip():
            self._end(writer, writer.awaited, text, line)
        bare = text.strip("*") if text.startswith("**") else text  # Markdown's bold
        if writer.frames and (error := _NAMED.fullmatch(bare) or _ANY.fullmatch(bare)):
            if error[2] == "":
                writer.awaited = error[1]
            else:
                self._end(writer, error[1], error[2] or "", line)
        elif "During handling of the above exception" in text:
            writer.caught = True
        elif text.startswith(_NOT_FATAL):
            self._cut_off(writer)
            writer.fatal = False
        elif "Traceback (most recent call last)" in text:
            self._cut_off(writer)
            self._open = _MOST_IDLE_LINES * 10
        elif frame := next(filter(None, (form.search(text) for form in _FRAMES)), None):
            if lead := text[: frame.start()].rstrip():
                writer.prefix = _prefix_pattern(lead)
            writer.frames.append(Frame(frame[1], int(frame[2] or 0), frame[3] or ""))
            writer.warning, writer.unusual = line.warning or "WARN" in lead, None
            writer.wants_source, writer.idle = frame[1][0] + frame[1][-1] != "<>", 0
            self._open = _MOST_IDLE_LINES * 10
        elif _NOISE.fullmatch(text):
            pass
        elif (place := _AFTERWARDS.fullmatch(text)) and writer.last and not writer.frames:
            self._crashes.pop(_key(writer.last), None)
            frames = (*writer.last.frames, Frame(place[1], int(place[2])))
            self._keep(replace(writer.last, frames=frames))
            writer.last = None
        elif writer.frames:
            self._within(writer, text)
        elif error := _NAMED.fullmatch(text) or _logged_error(line, text):
            self._end(writer, error[1], error[2] or "", line)
        else:
            self._without_traceback(line, text)

    def _continue_message(self, writer: _Writer, line: Line, text: str) -> None:
        """Until a line has another prefix, or starts another error."""
        writer.following -= 1
        kept = self._crashes.get(_key(writer.last)) if writer.last else None
        other = line.prefix and _without_digits(line.prefix) != writer.margin
        if kept is None or other or _STARTS_ANOTHER.search(text):
            writer.following = 0
        elif (words := text.strip()[:500]) not in kept.more:
            self._crashes[_key(kept)] = replace(kept, more=f"{kept.more} {words}".strip()[:3000])

    def _without_traceback(self, line: Line, text: str) -> None:
        """A process's death, or an error that a sentence mentions."""
        if death := _DEATH.search(text):
            self._keep(Crash("The process died", death[1] or death[2]))
        elif error := _UNLINKED.search(text):
            self._keep(Crash("ImportError", error[0], handled=line.warning))
        elif error := _EMBEDDED.search(text):
            self._keep(_embedded(line.prefix + text[: error.start()], error, line.warning))
        elif error := _USAGE.search(text.strip()):
            self._keep(Crash(USAGE_ERROR, f"{error[1]}: {error[2][:1000]}"))
        else:
            for kind, form in (*_UNNAMED, ("ImportError", _BARE)):
                if error := form.search(text):
                    before = text[: error.start()]
                    blamed = not before.strip(" `>") or _BLAMED.search(line.prefix + before)
                    calm = line.warning or _CALM.search(line.prefix + text)
                    self._keep(Crash(kind, error[0], handled=bool(calm or not blamed)))
                    break

    def _within(self, writer: _Writer, text: str) -> None:
        """A line between a traceback's frames: a frame's source, or another writer's output."""
        if not writer.unusual and (error := _UNUSUAL.fullmatch(text)):
            writer.unusual = Crash(error[1], error[2] or "", tuple(writer.frames))
        if pointed := _POINTED.fullmatch(text):
            text, frame = pointed[2], writer.frames[-1]
            if writer.wants_source and not frame.line:
                writer.frames[-1] = replace(frame, line=int(pointed[1]))
        elif _NUMBERED.match(text):
            return
        if writer.wants_source:
            writer.frames[-1] = replace(writer.frames[-1], source=text.strip()[:300])
            writer.wants_source = False
            return
        writer.idle += 1
        if writer.idle > _MOST_IDLE_LINES:
            self._cut_off(writer)

    def _end(self, writer: _Writer, kind: str, message: str, line: Line) -> None:
        warning = line.warning or writer.warning
        crash = Crash(kind, message[:1000].strip(), tuple(writer.frames), warning)
        last = writer.last
        if writer.caught and last and not _passes_on(crash, last) and _key(last) in self._crashes:
            self._crashes[_key(last)] = replace(self._crashes[_key(last)], handled=True)
        self._keep(crash)
        self._consider_final(crash, writer.fatal)
        writer.last, writer.caught = crash, False
        writer.end_traceback()
        writer.following, writer.margin = _MOST_FOLLOWING, _without_digits(line.prefix)
        if not any(other.frames for other in self._writers.values()):
            self._open = _MOST_FOLLOWING

    def _cut_off(self, writer: _Writer) -> None:
        if not writer.frames:
            return
        crash = Crash(writer.awaited, "", tuple(writer.frames), writer.warning)
        self._keep(crash)
        if named := (crash if crash.kind else writer.unusual):
            self._consider_final(named, writer.fatal)
        writer.end_traceback()

    def _consider_final(self, crash: Crash, fatal: bool) -> None:
        """The last one wins, but a fatal traceback outranks any other, and that a lone line."""
        rank = (bool(crash.frames), fatal)
        if rank >= self._final_rank and (crash.frames or not crash.handled):
            self.final, self._final_rank = crash, rank

    def _keep(self, crash: Crash) -> None:
        """Of repeats, the fullest. A flood of one kind can't crowd out a later crash."""
        key = _key(crash)
        kept = self._crashes.get(key)
        if kept is None and len(self._crashes) >= MOST_CRASHES:
            self.overflowed = True
            del self._crashes[list(self._crashes)[MOST_CRASHES // 2]]
        if kept is None or (not crash.handled, len(crash.frames)) > (
            not kept.handled,
            len(kept.frames),
        ):
            self._crashes[key] = crash


def _logged_error(line: Line, text: str) -> re.Match[str] | None:
    """Such as `ERROR InvalidDistribution: text`, unless the text holds an error of its own."""
    found = _LOGGED.fullmatch(text) if line.prefix.strip(" []:") == "ERROR" else None
    return found if found and not _EMBEDDED.search(text) and not _BARE.search(text) else None


def _without_digits(prefix: str) -> str:
    return re.sub(r"[\d\s]", "", prefix)


def _embedded(before: str, error: re.Match[str], warning: bool) -> Crash:
    """An error inside a sentence. Its `repr` is printed only by code that caught it, so that
    counts as a crash only if the line says so."""
    kind, quote, message = error.groups()
    handled = warning or bool(_CALM.search(before))
    if quote:
        message = message.rpartition(f"{quote})")[0] or message
        handled = handled or not _GRAVE.search(before)
    return Crash(kind, message, handled=handled)


def _cut_in_long_line(block: str, at: int, end: int) -> int:
    """Where to split a very long line: at a space that is far from any sign of an error."""
    while sign := _SIGN.search(block, at, min(end, at + LONGEST_LINE)):
        at = sign.end()
    return block.find(" ", at + LONGEST_LINE // 2, end) % (end + 1)


def _key(crash: Crash) -> tuple[object, ...]:
    place = [(frame.path, frame.line) for frame in crash.frames[-1:]]
    return (crash.kind, re.sub(r"\b(?:0x[0-9a-f]+|\d{4,})\b", "", crash.message), *place)


def _passes_on(later: Crash, earlier: Crash) -> bool:
    """Whether `later` re-raises or wraps `earlier`, and is not a new error in its handler."""
    return (
        later.kind in (earlier.kind, "ImportError", "ModuleNotFoundError", "RuntimeError")
        or earlier.message in later.message
        or any(
            frame.source.startswith("raise")
            for frame in later.frames[-1:]
            if len(later.frames) == 1
        )
    )


def _prefix_pattern(lead: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\d+", r"\\d{1,20}+", re.escape(lead[:200])) + " ?")
