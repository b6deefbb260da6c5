"""`knowngood cache`."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions.add_parser("info", help="where it is, and how large")
    actions.add_parser("prune", help="delete downloads, wheel facts and bytecode; keep the ledger")


def run(args: argparse.Namespace, console: "Console") -> int:
    from knowngood.cli.progress import shown_on
    from knowngood.jobs import cache

    with shown_on(console) as progress:
        lines = cache.info(progress) if args.action == "info" else cache.prune(progress)
    print(*lines, sep="\n")
    return 0
