"""Where packages come from: the stack file, the flags, and the user's settings."""

import os
from dataclasses import replace

from knowngood.jobs.options import Options
from knowngood.model.sources import Sources
from knowngood.model.stack import Stack


def sources_of(stack: Stack, options: Options) -> Sources:
    stated = stack.sources
    return replace(
        stated,
        default_index=stated.default_index or os.environ.get("UV_DEFAULT_INDEX") or None,
        indexes=(*options.indexes, *stated.indexes),
        find_links=(*options.find_links, *stated.find_links),
        overrides=(*stated.overrides, *options.overrides),
        build=stated.build | options.build,
        as_of=options.as_of or stated.as_of,
    )
