"""Bytes to text, however the file was saved."""

import codecs
import os
import re
import stat
from pathlib import Path

from knowngood.model.errors import BadInput

MAX_BYTES = 16 * 2**20

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"%PDF-", b"\x89PNG")
_LINE_END = re.compile(r"\r{0,2}\n|\r")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")

# A pipe, as in `--good <(pip freeze)`, gives its bytes only once.
_piped: dict[tuple[int, int], bytes] = {}


def read_text(path: Path | str, limit: int = MAX_BYTES) -> str:
    try:
        data = _read(path, limit)
    except FileNotFoundError:
        raise BadInput(f"{path} doesn't exist.", "Check the path.") from None
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder.", "Name a file.") from None
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise BadInput(f"{path} can't be read: {why}.", "Check the path.") from None
    return decode(data, str(path), limit)


def _read(path: Path | str, limit: int) -> bytes:
    status = os.stat(path)
    check_size(status.st_size, str(path), limit)
    pipe = (status.st_dev, status.st_ino) if stat.S_ISFIFO(status.st_mode) else None
    if pipe in _piped:
        return _piped[pipe]
    with open(path, "rb") as file:
        data = file.read(limit + 1)
    if pipe:
        _piped[pipe] = data
    return data


def check_size(size: int, origin: str, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise BadInput(
            f"{origin} is larger than {limit / 2**20:g} MiB, the most that is read.",
            "Check that it is the right file, or cut it down to the part that matters.",
        )


def decode(data: bytes, origin: str, limit: int = MAX_BYTES) -> str:
    """Text with `\\n` line ends and no byte order marks."""
    check_size(len(data), origin, limit)
    if data.startswith(_ARCHIVES):
        raise BadInput(f"{origin} is not a text file.", "Unpack it, or save it as plain text.")
    text = _characters(data).replace("\ufeff", "").rstrip("\0\x1a")
    text = _LINE_END.sub("\n", text)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(
            f"{origin}, line {line}, is not text, or changes encoding halfway.",
            "Save the file again as UTF-8.",
        )
    return text


def _characters(data: bytes) -> str:
    wide = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked(data)
    if wide:
        text = data.decode(wide, "replace")
        # Bytes appended in a narrow encoding decode to one long run of CJK characters, which
        # would pass for chatter and take their pins with them.
        tail = text.rpartition("\n")[2].encode("utf-16-be" if _big(data, wide) else "utf-16-le")
        if re.fullmatch(rb"[ -~\t\r\n]{6,}(?:\xfd\xff|\xff\xfd)?", tail) and b"\n" in data[-2:]:
            return text.rpartition("\n")[0] + "\n\0\n"
        return text
    # Whatever isn't UTF-8 most likely came from a Windows editor.
    return _STRAY_BYTE.sub(
        lambda byte: bytes([ord(byte[0]) - 0xDC00]).decode("cp1252", "replace"),
        data.decode("utf-8", "surrogateescape"),
    )


def _big(data: bytes, encoding: str) -> bool:
    return encoding.endswith("be") or data.startswith(codecs.BOM_UTF16_BE)


def _unmarked(data: bytes) -> str | None:
    """UTF-16 without a mark: in mostly ASCII text, every other byte is zero."""
    head = data[:4096]
    for name, zeros, others in (
        ("utf-16-le", head[1::2], head[::2]),
        ("utf-16-be", head[::2], head[1::2]),
    ):
        if zeros[:1] == b"\0" and zeros.count(0) > len(zeros) / 2 > others.count(0):
            return name
    return None
