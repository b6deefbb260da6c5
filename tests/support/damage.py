"""Seeded damage to a file, for fuzzing its reader. KNOWNGOOD_FUZZ sets the number of rounds."""

import os
import random
import re

ROUNDS = int(os.environ.get("KNOWNGOOD_FUZZ", "200"))
_SCRAPS = [
    *(bytes([byte]) for byte in b"\n\r\t\0\xff \"'`#\\[]{}(),;=@<>|*~-.:/"),
    *(b"1", b"1.5", b"true", b"null", b"[]", b"{}", b'""', b"[1]", b"[[1]]", b"{a=1}"),
    *(b"2024-01-01", b"9" * 5000, b"[" * 2000, b"~nobody/x.whl", b"http://[", b"\\u0000"),
    *(word.encode() for word in ("\u00b2", "\u0661", "\u2028", "\u201c", "-e ", " @ ")),
]


def damaged(data):
    chance = random.Random(data)
    for _ in range(ROUNDS):
        pattern = chance.choice([rb"(?s).", rb"\w+|\W", rb'"[^"\n]*"|\[[^\n]*\]|\w+|\W', rb".*\n?"])
        pieces = re.findall(pattern, data)
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(pieces))
            new = chance.choice([b"", chance.choice(_SCRAPS), chance.choice(pieces)])
            pieces[place] = new + chance.choice([b"", b"", pieces[place]])
        whole = b"".join(pieces)
        yield whole[: chance.randint(0, len(whole))] if chance.random() < 0.1 else whole
