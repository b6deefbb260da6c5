"""The user's own command line, with some flags changed, for them to run next."""

from collections.abc import Mapping, Sequence

from knowngood.model.redact import redact
from knowngood.outputs.shell import join


def amended(
    arguments: Sequence[str], changes: Mapping[str, str | None], passed: Mapping[str, str]
) -> str:
    """Each of `changes` is a flag and its new value, or None for a flag that takes none."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    words, left = list(arguments[:cut]), dict(changes)
    for place, word in enumerate(arguments[:cut]):
        flag, equals, _ = word.partition("=")
        if flag not in changes:
            continue
        left.pop(flag, None)
        if (value := changes[flag]) is not None:
            words[place + (not equals)] = f"{flag}={value}" if equals else value
    words += [word for pair in left.items() for word in pair if word is not None]
    return join(redact(word, passed) for word in ("knowngood", *words, *arguments[cut:]))
