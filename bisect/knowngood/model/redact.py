"""Keep credentials, home paths and passed values out of everything that we write."""

import re
from collections.abc import Iterable

_USERINFO = re.compile(r"(?<=://)[^/\s'\"]*@")
_SIGNED = re.compile(
    r"(?i)([?&][\w-]*(?:token|signature|sig|key|secret|password|credential)=)[^&\s'\"#]+"
)
_HOME = re.compile(
    r"(?:(?<![\w.~/-])|(?<=file://))(?:/home/[^/\s'\":]+|/Users/[^/\s'\":]+|/root)(?![\w.-])"
)


def without_credentials(text: str) -> str:
    """Drop the user and password, and hide the signature, of every address in `text`."""
    return _SIGNED.sub(r"\1***", _USERINFO.sub("", text))


def redact(text: str, secrets: Iterable[str] = (), home: str = "") -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A short value, such as "1", is hidden only where it stands alone.
        edges = (r"(?<![\w.])", r"(?![\w.])") if len(secret) < 6 else ("", "")
        text = re.sub(re.escape(secret).join(edges), "***", text)
    if home.strip("/"):
        text = re.sub(rf"(?<![\w.~-]){re.escape(home.rstrip('/'))}(?![\w.-])", "~", text)
    return _HOME.sub("~", without_credentials(text))
