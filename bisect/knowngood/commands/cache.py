"""`knowngood cache info|prune|export|import`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from knowngood.host.cache import Cache
from knowngood.host.files import disk_usage
from knowngood.host.platforms import host_platform
from knowngood.host.pythons import find_python
from knowngood.host.uv import Uv
from knowngood.lab import exchange
from knowngood.lab.ledger import Ledger
from knowngood.lab.workspaces import sweep
from knowngood.model.errors import ToolError
from knowngood.model.progress import Progress
from knowngood.model.wording import spell_size
from knowngood.outputs.run_folder import shown


def info(progress: Progress) -> str:
    cache = Cache.open()
    with contextlib.closing(Ledger(cache.ledger, progress)) as ledger:
        runs = ledger.count()
    parts = {
        "ledger": (cache.ledger, f"{runs} runs of a probe"),
        "wheel facts": (cache.facts, ""),
        "bytecode": (cache.bytecode, ""),
        **{
            folder.name: (folder, "")
            for folder in (*cache.built, cache.repositories)
            if folder.exists()
        },
        "uv's cache": (
            cache.uv,
            "" if cache.uv == cache.private_uv else "UV_CACHE_DIR; not pruned",
        ),
    }
    lines = [
        f"  {n:<12}{spell_size(disk_usage(p)):>10}  {more}".rstrip()
        for n, (p, more) in parts.items()
    ]
    return "\n".join([shown(cache.root), *lines])


def prune(progress: Progress) -> str:
    """Everything that can be fetched or built again. The ledger's runs stay."""
    cache = Cache.open()
    if (alone := cache.alone()) is None:
        raise ToolError("A run is using the cache.", "Prune it when that run has ended.")
    with alone:
        before = disk_usage(cache.root)
        sweep(cache, Uv(cache, find_python(None, cache, progress), host_platform()))
        cache.delete_refetchable()
        with contextlib.closing(Ledger(cache.ledger, progress)) as ledger:
            ledger.forget_memos()
            runs = ledger.count()
        freed = max(0, before - disk_usage(cache.root))
    return f"Freed {spell_size(freed)}. The ledger keeps its {runs} runs."


def export_ledger(path: Path, progress: Progress) -> str:
    with contextlib.closing(Ledger(Cache.open().ledger, progress)) as ledger:
        return f"Wrote {exchange.export(ledger, path)} runs to {shown(path)}."


def import_ledgers(paths: Sequence[Path], progress: Progress) -> str:
    entries = [entry for path in paths for entry in exchange.read(path)]
    with contextlib.closing(Ledger(Cache.open().ledger, progress)) as ledger:
        counts = exchange.merge(ledger, entries)
    lines = [f"Imported {counts['new']} runs; the ledger already had {counts['known']} others."]
    if counts["differ"]:
        lines.append(
            f"{counts['differ']} ended otherwise here, and ours were kept. A probe may be flaky, "
            "or depend on something on its host. --fresh runs it again."
        )
    return "\n".join(lines)
