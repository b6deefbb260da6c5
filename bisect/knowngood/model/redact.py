"""Keep secrets and home paths out of everything that we write.

Each function hides all that the one before it hides, and more:

- `without_credentials`, for an address;
- `redact`, for our own messages and commands and for code, which must still work afterwards;
- `redact_output`, for a probe's output as it is stored, in which two errors must still differ;
- `redact_excerpt`, for another program's text as it is shown to a reader.

`passed` is the variables of `--pass-env`, or all that `secrets_of` gives.
"""

import base64
import json
import os
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from urllib.parse import quote, quote_plus

_NONE: Mapping[str, str] = MappingProxyType({})
_SHORTEST_SECRET = 6
"""A shorter value, such as 1 or true, turns up in messages and code by chance."""
_PIECE = 8
"""So many characters in a row from a passed value give it away, in a probe's output."""
_USERINFO = re.compile(
    r"""(?x)(?<=://)(?:
        # A password may hold anything. A port or a drive after the colon shows that it is none.
        (?![A-Za-z]:/) [^/\s:\['"]*: (?!\d+(?:[/?\#]|['"]?[,;)\]}]))
        \S{0,2000}?@ (?:[^/\s,"]*@)?
        | [^/\s,"]*@
    )"""
)
_SIGNED = re.compile(
    r"(?i)([?&][\w-]*(?:token|signature|sig|key|secret|password|credential)=)[^&\s'\"#]+"
)
_HOME = re.compile(
    r"(?:(?<![\w.~/-])|(?<=file://))(?:/home/[^/\s'\":]+|/Users/[^/\s'\":]+|/root)(?![\w.-])"
    r"|(?i:\b[a-z]:\\+Users\\+[^\\\"':\n]+)"
)
_TOKEN = re.compile(
    r"\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|pypi-(?=Ag)|xox[abprs]-|nvapi-|A[KS]IA)"
    r"(?=[\w-]*[A-Z\d])[A-Za-z\d-]{16,}[\w-]*"
    r"|\bAIza[\w-]{35}|\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]*"  # Google's keys, and JWTs
    r"|(?<=PRIVATE KEY-----)(?:(?:\s|\\n)+[A-Za-z\d+/=]{16,})+"
)
_LABELLED = re.compile(
    r"""(?i)((?:passw(?:or)?d|secret|token|(?:api|access|secret)[_-]?key)\\?["']?"""
    r"""(?:=|: |:(?=\\?["'])| = (?=["']))\[?\\?["']?|\bBearer """
    r"""|--(?:api[_-]key|(?:hf[_-])?token|(?:[\w.-]{1,99}\.)?password) """
    r"""|Authorization["']?: ["']?(?:Basic|Token) )[^\s"',\\]+"""
)
SECRET_NAME = re.compile(
    r"(?i)passw(?:or)?d|secret|(?:token|key|key[_-]id|credentials?|auth|authorization)$"
)
_SECRET_FILE = re.compile(
    r"(?i)\.env(\..*)?|\.(netrc|pypirc|npmrc|git-credentials)|id_(rsa|dsa|ecdsa|ed25519)"
    r"|(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt))?|.*\.(pem|key|p12|pfx)"
)


def without_credentials(text: str) -> str:
    """Drop the user and password, and hide the signature, of every address in `text`."""
    return _SIGNED.sub(r"\1***", _USERINFO.sub("", text))


def redact(text: str, passed: Mapping[str, str] = _NONE) -> str:
    """Also hide home folders, tokens of a known format, and all but short passed values."""
    text = _without_values(text, (v for v in passed.values() if len(v) >= _SHORTEST_SECRET))
    if home := os.path.expanduser("~").rstrip("/"):
        text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w.-])", "~", text)
    return _TOKEN.sub("***", _HOME.sub("~", without_credentials(text)))


def redact_file(content: bytes, passed: Mapping[str, str] = _NONE) -> bytes:
    """`redact`, for a copy of a user's file. All other bytes stay as they are."""
    return redact(content.decode(errors="surrogateescape"), passed).encode(errors="surrogateescape")


def redact_output(text: str, passed: Mapping[str, str] = _NONE) -> str:
    """Also hide short passed values where they stand alone, and the pieces of long ones."""
    text = _without_values(without_credentials(text), passed.values())
    return redact(_without_pieces(text, [v for v in passed.values() if not _is_path(v)]))


def redact_excerpt(text: str, passed: Mapping[str, str] = _NONE) -> str:
    """Also hide whatever follows a label such as `password=`. Call it before cutting the text."""
    return _LABELLED.sub(r"\1***", redact_output(text, passed))


def is_private(name: str, value: str, passed: Mapping[str, str] = _NONE) -> bool:
    """Whether a variable must be left for the reader to set."""
    labelled = {found[0].removeprefix(found[1]) for found in _LABELLED.finditer(value)}
    if labelled - {"***", "hidden"}:  # Those two have already taken a secret's place.
        return True
    return name in secrets_of({name: value}, passed) or redact(value, passed) != value


def is_private_file(name: str) -> bool:
    """Whether a file of this name holds keys or logins, and must not be copied at all."""
    return bool(_SECRET_FILE.fullmatch(name))


def secrets_of(env: Mapping[str, str], passed: Mapping[str, str]) -> dict[str, str]:
    """`passed`, and those of `env` whose names say that they are secrets."""
    named = {n: v for n, v in env.items() if SECRET_NAME.search(n) and len(v) >= _SHORTEST_SECRET}
    return {**named, **passed}


def _without_values(text: str, values: Iterable[str]) -> str:
    forms = {form for value in values for form in _printed_forms(value) if form}
    for form in sorted(forms, key=len, reverse=True):
        edges = (r"(?<![\w.])", r"(?![\w.])") if len(form) < _SHORTEST_SECRET else ("", "")
        text = re.sub(re.escape(form).join(edges), "***", text)
    return text


def _without_pieces(text: str, values: Iterable[str]) -> str:
    """What is left of a value that was cut short, wrapped, split into lines, or put in base64."""
    forms = {form for value in values if len(value) > _PIECE for form in _encoded_forms(value)}
    pieces = {form[at : at + _PIECE] for form in forms for at in range(len(form) - _PIECE + 1)}
    pieces = {piece for piece in pieces if sum(map(str.isalnum, piece)) > _PIECE // 2}
    if not pieces:
        return text
    for form in forms:  # Beside an ellipsis, even a few characters are known to be the value's.
        for size in range(4, _PIECE):
            pieces |= {f"{form[:size]}...", f"...{form[-size:]}"}
    hidden = bytearray(len(text))
    for size in set(map(len, pieces)):
        for at in range(len(text) - size + 1):
            if text[at : at + size] in pieces:
                hidden[at : at + size] = b"\1" * size
    spans = re.finditer(rb"\x00+|\x01+", hidden)
    return "".join("***" if span[0][0] else text[span.start() : span.end()] for span in spans)


def _is_path(value: str) -> bool:
    """Such as PATH. Its pieces are in every traceback, and are no secret."""
    top = re.match(r"/[^/:]+", value)
    return bool(top and os.path.isdir(top[0]))


def _printed_forms(value: str) -> tuple[str, ...]:
    """As it is, as its bytes are read back, trimmed, and as exceptions, JSON and URLs quote it."""
    data = os.fsencode(value)
    read, in_urls = data.decode(errors="replace"), (quote(data, safe=""), quote_plus(data))
    return value, read, read.strip(), repr(value)[1:-1], json.dumps(value)[1:-1], *in_urls


def _encoded_forms(value: str) -> tuple[str, ...]:
    """In base64 it has three forms, by where it starts: as after the user's name in a login."""
    data = os.fsencode(value)
    in_base64 = (base64.b64encode(data[at:]).decode() for at in range(3))
    return *_printed_forms(value), "".join(value.split()), *in_base64
