"""`knowngood check`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from knowngood.cli import flags
from knowngood.cli.help import Parser
from knowngood.model.errors import BadInput

if TYPE_CHECKING:
    from knowngood.model.progress import Progress
    from knowngood.model.result import Result

EXAMPLES = {
    "check an image before it ships": "check --environment /opt/venv",
    "check your own model and flags": 'check --deployment "vllm serve MODEL --enable-lora"',
    "run your tests on a lock": "check --constraints uv.lock -- pytest",
    "confirm a lock on a GPU": "check --constraints constraints.txt --require gpu --record",
    "plan a rolling upgrade": "check --constraints new.txt --previous old.txt",
}


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [STACK] [--environment DIR] [--constraints FILE] [--probe NAME]..."
    parser.usage += "\n       %(prog)s [--environment DIR] [--constraints FILE] -- COMMAND..."
    flag = parser.add_argument_group("what to check (default: the active environment)").add_argument
    flag("stack", nargs="?", metavar="STACK", help="a stack file, or a shipped stack's name")
    flag("--environment", metavar="DIR", type=Path, help="probe it, offline and unchanged")
    flag("--constraints", metavar="FILE", type=Path, help="build from it, or compare with it")
    flag("--record", action="store_true", help="write the evidence into the --constraints lock")
    flag("--previous", metavar="LOCK", help="also try a rolling upgrade from this lock")
    flags.add_shared(parser)


def run(args: argparse.Namespace, progress: "Progress") -> "Result":
    from knowngood.commands.check import CheckOptions, check
    from knowngood.commands.check_command import default_lock, with_command
    from knowngood.inputs.stack import read_stack

    if args.record and not args.constraints:
        raise BadInput("--record has no lock to write to.", "Add --constraints LOCK.")
    request = CheckOptions(args.environment, args.constraints, args.previous)
    options = replace(flags.options(args), record=args.record)
    stack = read_stack(args.stack) if args.stack or not args.command else None
    if args.command:
        stack = with_command(stack, args.command, options)
        if not (args.environment or args.constraints):
            request = replace(request, constraints=default_lock(Path()))
    assert stack
    return check(stack, request, options, progress)
