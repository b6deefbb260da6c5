"""Where packages come from: the flags, the stack file, and the user's settings."""

import functools
from dataclasses import replace

from packaging.utils import canonicalize_name

from knowngood.commands.options import Options
from knowngood.host.platforms import runs_here
from knowngood.host.targets import driver_of
from knowngood.index.client import Index
from knowngood.index.listings import local_path
from knowngood.index.web import Web
from knowngood.inputs.uv_settings import with_user_settings
from knowngood.model.errors import BadInput
from knowngood.model.lock import portable
from knowngood.model.sources import Sources
from knowngood.model.stack import Stack
from knowngood.model.target import Target
from knowngood.model.wording import first_few


def sources_of(
    stack: Stack, options: Options, target: Target | None = None, dated: bool = True
) -> Sources:
    """`dated` lets uv's exclude-newer stand for --as-of."""
    stated, platform = stack.sources, options.platform or stack.platform
    build = stated.build | options.build
    if (build or options.build_missing) and platform and not runs_here(platform):
        raise BadInput(
            f"{min(build, default='What has no wheel')} can't be built here for {platform}.",
            f"Run --build{'' if build else '-missing'} on a host of that platform, or drop it.",
        )
    overrides = {canonicalize_name(r.name) for r in options.overrides}
    kept = [r for r in stated.overrides if canonicalize_name(r.name) not in overrides]
    sources = with_user_settings(
        replace(
            stated,
            indexes=(*map(_absolute, options.indexes), *stated.indexes),
            find_links=(*map(_absolute, options.find_links), *stated.find_links),
            overrides=(*kept, *options.overrides),
            build=build,
            build_missing=options.build_missing,
            as_of=options.as_of or stated.as_of,
        ),
        markers=target.markers if target else None,
        dated=dated,
        driver=driver_of(target) if target else None,
    )
    web = Web(sources.rules.insecure_hosts)
    return replace(sources, exists=functools.cache(functools.partial(_exists, web)))


def _absolute(address: str) -> str:
    """A path must mean the same in a repro, which runs in another folder."""
    return address if address.startswith("file:") else str(local_path(address) or address)


def _exists(web: Web, address: str, index: bool) -> bool:
    """An index on the web needs no page of its own, and may lack any project."""
    if path := local_path(address):
        return path.exists()
    return index or web.page(web.admit(address)) is not None


def source_notes(index: Index) -> list[str]:
    """For the end of every answer."""
    notes = [f"Searched {', '.join(map(portable, index.searched))}.", *index.sources.notes]
    if index.sources.as_of and index.undated:
        names = first_few(sorted(index.undated), 5)
        notes.append(f"--as-of kept the files that have no upload time (of {names}).")
    return notes
