"""Errors of a compiled module that was built against another release of a package."""

import re

from knowngood.failures.blocks import plain_text
from knowngood.failures.reader import installed_files

OTHER_BUILD = re.compile(
    r"binary incompatibility|undefined symbol: |_ARRAY_API not found|\bmultiarray failed to import"
    r"|(?:compiled|built) (?:against|with|for|using) (?:an? |the )?(?:\w+ )?(?:C-)?A[BP]I version"
    r"|does not export expected C (?:function|variable)|C (?:function|variable) \S+ has wrong sig"
)
_OTHER_LIBRARY = re.compile(r"\.so[.\d]*: (?:cannot open shared object file|version \S+ not found)")
_ERROR_LINE = re.compile(r"(?m)^.*(?:Error|Exception)\b.*$")
_COMPILED_FILE = re.compile(r"/(?:site|dist)-packages/([\w./+-]+\.so)\b")


def mismatch_in(output: str) -> tuple[str, list[str]] | None:
    """The first such error's line, and the installed files that led to it, innermost first."""
    text = plain_text(output)
    for line in _ERROR_LINE.finditer(text):
        if OTHER_BUILD.search(line[0]) or _OTHER_LIBRARY.search(line[0]):
            return line[0], [*_COMPILED_FILE.findall(line[0]), *installed_files(text[: line.end()])]
    return None
