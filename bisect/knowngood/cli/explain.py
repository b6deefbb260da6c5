"""`knowngood explain`."""

import argparse
import re
import shlex
import sys
from typing import TYPE_CHECKING

from knowngood.cli import bisect, flags
from knowngood.cli.help import Parser
from knowngood.model.errors import BadInput

if TYPE_CHECKING:
    from knowngood.model.progress import Progress
    from knowngood.model.result import Result

EXAMPLES = {
    "explain a crash": "explain pod.log",
    "give it the installed versions too": "explain pod.log freeze.txt",
}


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        help="logs, package lists and collect_env output, in any mix; - is standard input",
    )
    machine = parser.add_argument_group("the machine that failed (default: as the input shows)")
    flag = machine.add_argument
    flag("--python", metavar="3.12", type=_python)
    flag("--platform", metavar="CPU-GLIBC", help="such as aarch64-manylinux_2_35")
    flags.add_sources(parser)
    flags.add_output(parser)


def run(args: argparse.Namespace, progress: "Progress") -> "Result":
    from packaging.version import Version

    from knowngood.commands.explain import explain
    from knowngood.inputs.states import read_moment
    from knowngood.inputs.uv_settings import with_user_settings
    from knowngood.model.progress import Progress
    from knowngood.model.sources import Sources

    if not args.files and (sys.stdin is None or sys.stdin.isatty()):
        raise BadInput(
            "There is no log to explain.",
            "Name a file, or pipe one in: kubectl logs POD | knowngood explain",
        )
    as_of = None if args.as_of is None else read_moment(args.as_of)
    sources = Sources(None, tuple(args.index), tuple(args.find_links), as_of=as_of)
    result, hunt = explain(
        args.files or ["-"],
        with_user_settings(sources),
        args.python and Version(args.python),
        args.platform,
        args.run_dir,
        progress if sys.stderr.isatty() else Progress(),
    )
    question = (
        f"{result.headline}\nA hunt may tell. It installs the input's packages in environments of "
        f"its own, and runs their code: {shlex.join(['knowngood', *hunt])}\nRun it now?"
    )
    if hunt and not args.json and progress.confirm(question):
        return _run_hunt(hunt, args, progress)
    return result


def _run_hunt(words: list[str], given: argparse.Namespace, progress: "Progress") -> "Result":
    """From the same sources."""
    parser, cut = Parser(), words.index("--")
    bisect.add_arguments(parser)
    start = argparse.Namespace(command=words[cut + 1 :], arguments=tuple(words))
    args = parser.parse_args(words[1:cut], start)
    args.index, args.find_links, args.as_of = given.index, given.find_links, given.as_of
    return bisect.run(args, progress)


def _python(text: str) -> str:
    if not re.fullmatch(r"3\.\d{1,2}(\.\d{1,2})?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 3.12")
    return text
