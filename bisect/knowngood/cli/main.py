"""The `knowngood` command, and the one place where errors become messages."""

import argparse
import contextlib
import gc
import importlib
import json
import signal
import sys
from collections.abc import Sequence
from itertools import takewhile
from types import FrameType

from knowngood.cli import streams
from knowngood.cli.help import Parser, UsageError, examples
from knowngood.model.errors import ToolError, explained
from knowngood.model.redact import redact

_M_ARENA_MAX = -8
_COMMANDS = {
    "bisect": "find the newest stack that works, or the release that broke a command",
    "matrix": "judge every pair of a stack's first two packages",
    "check": "probe an environment or a lock",
    "explain": "read a crash log, and give the cause, the fix and the owner",
    "cache": "show, prune, export or import what is kept between runs",
}
"""Each has a module in this folder, with `EXAMPLES`, `add_arguments` and `run`."""
_WITHOUT_ANSWER = {2: "bad_input", 3: "tool_error", 130: "interrupted"}
_EXIT_STATUSES = """\
exit status:
  0 an answer or a pass, 1 a failure, 2 bad input, 3 tool error, 4 inconclusive, 130 interrupted"""


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    as_json = "--json" in takewhile(lambda word: word != "--", words)
    if not sys.platform.startswith("linux"):
        line = "knowngood runs only on Linux. Start it in a container, or in WSL on Windows."
        print(f"error: {line}", file=sys.stderr)
        return _without_answer(2, as_json, line)
    streams.protect()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
    gc.set_threshold(50_000)  # By default, collecting takes a tenth of the static checks' time.
    try:
        status = _dispatch(words)
        if lost := streams.output_error():
            raise ToolError(
                f"Standard output can't be written: {lost.strerror}.",
                "The answer is in the run folder's result.json.",
            )
        return status
    except UsageError as error:
        return _without_answer(2, as_json, error.message)
    except KeyboardInterrupt as interruption:
        known = [redact(note) for note in getattr(interruption, "__notes__", ())]
        step = "Run the same command again to resume."
        print("Interrupted.", *known, step, sep="\n" if known else " ", file=sys.stderr)
        return _without_answer(130, as_json, "Interrupted.", *known, step)
    except Exception as error:  # Python's own exit status, 1, would read as an answer.
        why = explained(error)
        print(redact(f"error: {why.cause}\n{why.next_step}"), file=sys.stderr)
        return _without_answer(why.exit_status, as_json, why.cause, why.next_step)


def _parser() -> Parser:
    """The commands' modules import what they run only once it is run, so this is quick."""
    parser = Parser(prog="knowngood", description="Resolve Python packages by evidence.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND")
    first_examples: dict[str, str] = {}
    for name, summary in _COMMANDS.items():
        module = importlib.import_module(f"knowngood.cli.{name}")
        epilog = examples(module.EXAMPLES)
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
        first_examples.update([next(iter(module.EXAMPLES.items()))])
    parser.epilog, parser.lists_shipped = f"{examples(first_examples)}\n\n{_EXIT_STATUSES}", True
    return parser


def _dispatch(arguments: list[str]) -> int:
    parser = _parser()
    tail: list[str] = []
    whole = tuple(arguments)
    if arguments[:1] in (["bisect"], ["check"]) and "--" in arguments:
        cut = arguments.index("--")
        arguments, tail = arguments[:cut], arguments[cut + 1 :]
    given = argparse.Namespace(command=tail, arguments=whole)
    args, unknown = parser.parse_known_args(arguments, given)
    if unknown:
        no_dashes = args.name in ("bisect", "check") and not (tail or unknown[0].startswith("--"))
        hint = ". Put `--` before the command to run." * no_dashes
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    if args.version:
        from importlib.metadata import version

        print("knowngood", version("knowngood"))
        return 0
    if args.name is None:
        parser.print_help(sys.stderr)
        return 2
    return _run(args)


def _run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from knowngood.cli.answer import show
    from knowngood.cli.progress import shown_on

    _share_heaps()
    errors = Console(stderr=True, highlight=False)
    with shown_on(errors) as progress:
        result = args.run(args, progress)
    if isinstance(result, str):  # `cache` has no result, only a few lines.
        print(result)
        return 0
    return show(result, args.json, errors, explained=args.name == "explain")


def _share_heaps() -> None:
    """glibc gives each thread a heap, and keeps what it frees there: hundreds of megabytes."""
    with contextlib.suppress(ImportError, OSError, AttributeError):  # Other C libraries don't.
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def _without_answer(exit_status: int, as_json: bool, cause: str, *next_steps: str) -> int:
    if as_json:
        from knowngood.model.result import Result, Status
        from knowngood.outputs.result import redacted, result_json

        empty = redacted(Result(Status.INCONCLUSIVE, cause, notes=next_steps), {})
        document = json.loads(result_json(empty)) | {"status": _WITHOUT_ANSWER[exit_status]}
        print(json.dumps(document, indent=2))
    return exit_status
