"""`knowngood bisect`: the stack search, or the hunt."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from knowngood.cli import flags
from knowngood.cli.help import Parser
from knowngood.model.errors import BadInput

if TYPE_CHECKING:
    from knowngood.commands.options import Options
    from knowngood.model.progress import Progress
    from knowngood.model.result import Result

EXAMPLES = {
    "lock the default stack for a CUDA 12.9 host": "bisect --cuda 12.9",
    "search your own stack, and write its lock": "bisect stack.toml --lock constraints.txt",
    "find the release that broke your tests": "bisect --good good.txt --bad bad.txt -- pytest",
}
_USAGE = """\
%(prog)s [STACK] [--with REQ]... [--base STATE] [--previous LOCK]
                        [--exhaustive] [--lock FILE]
       %(prog)s [--good STATE] --bad STATE [-r FILE] [--probe NAME]... [-- COMMAND...]"""


def add_arguments(parser: Parser) -> None:
    parser.usage = _USAGE
    flag = parser.add_argument_group("the newest stack that works").add_argument
    flag("stack", nargs="?", metavar="STACK", help="a stack file, or a shipped stack's name")
    flag("--with", dest="narrow", metavar="REQ", action="append", help="narrow or add a package")
    flag("--base", metavar="STATE", help="what the image already holds; none of it moves")
    flag("--previous", metavar="LOCK", help="keep its pins where possible, and list the changes")
    flag("--exhaustive", action="store_true", help="try every combination newer than the answer")
    flag("--lock", metavar="FILE", type=Path, help="write the lock here too")

    flag = parser.add_argument_group(
        "the hunt for what broke",
        "A STATE is a package list or lock file, an environment's or a project's folder,\n"
        "REV or REV:FILE in git, a date (with -r), or name==version. COMMAND passes with exit\n"
        "status 0, and 125 means that it can't judge. It is not sandboxed.",
    ).add_argument
    flag("--good", metavar="STATE", help="where it passes (default: step back in time)")
    flag("--good-python", metavar="3.10", help="the good end's Python, where it differs")
    flag("--bad", metavar="STATE", help="where it fails")
    flag("-r", dest="requirements", metavar="FILE", type=Path, help="what you asked to install")
    flag("--apply", action="store_true", help="write the fix into your lock or requirements")
    flag("--metric", metavar="time|REGEX", help="bisect the time, or a number in the output")

    flag = parser.add_argument_group("from the release to the commit").add_argument
    flag("--commits", action="store_true", help="bisect each culprit's repository too")
    flag("--repo", metavar="NAME=URL", action="append", default=[], help="an address or a clone")
    flags.add_shared(parser)


def run(args: argparse.Namespace, progress: "Progress") -> "Result":
    return _newest(args, progress) if args.bad is None else _hunt(args, progress)


def _options(args: argparse.Namespace) -> "Options":
    from knowngood.inputs.repositories import read_repositories
    from knowngood.model.commit import COMMIT_PLACEHOLDER

    if args.repo and not args.commits:
        raise BadInput("--repo is for the search of commits.", "Add --commits, or drop it.")
    if not args.commits:
        return flags.options(args)
    return replace(
        flags.options(args),
        indexes=tuple(url for url in args.index if COMMIT_PLACEHOLDER not in url),
        commits=True,
        repositories=read_repositories(args.repo),
        commit_index=next((url for url in args.index if COMMIT_PLACEHOLDER in url), None),
    )


def _newest(args: argparse.Namespace, progress: "Progress") -> "Result":
    from knowngood.commands.deployments import only_probes
    from knowngood.commands.stack_search import SearchOptions, find_newest
    from knowngood.inputs.stack import narrow, read_stack

    stack = narrow(read_stack(args.stack), args.narrow or ())
    deployed = args.deployment or stack.deployments
    others = {
        "--good": args.good,
        "-r": args.requirements,
        "--apply": args.apply,
        "--probe": not deployed and args.probe,
    }
    others |= {"--good-python": args.good_python}
    others |= {"--metric": args.metric, "A command after --": args.command}
    for flag, given in others.items():
        if given:
            raise BadInput(
                f"{flag} is for the hunt, which needs a state that fails.",
                "Add --bad STATE. To search a stack with your own command, put it in a stack file.",
            )
    request = SearchOptions(args.exhaustive, args.lock, args.base, args.previous)
    return find_newest(only_probes(stack, args.probe), request, _options(args), progress)


def _hunt(args: argparse.Namespace, progress: "Progress") -> "Result":
    from knowngood.commands.hunt import HuntOptions, hunt
    from knowngood.commands.metric import measured
    from knowngood.inputs.probes import built_in, built_in_names
    from knowngood.model.stack import Probe

    if args.stack:
        raise BadInput(
            f"The hunt takes no stack, and {args.stack} was read as one.",
            "Put `--` before the command to run.",
        )
    others = {"--with": args.narrow, "--exhaustive": args.exhaustive, "--base": args.base}
    for flag, given in (others | {"--previous": args.previous}).items():
        if given:
            raise BadInput(f"{flag} is for the search of a stack.", "Drop it, or drop --bad.")
    probes = [built_in(name) for name in dict.fromkeys(args.probe or ())]
    probes += [Probe("command", tuple(args.command), Path.cwd())] if args.command else []
    if not probes and args.deployment:
        probes = [probe for probe in map(built_in, built_in_names()) if probe.reads_deployment]
    elif not probes and args.feature:
        probes = [probe for probe in map(built_in, built_in_names()) if probe.features]
    if not probes:
        raise BadInput(
            "The hunt has nothing to run.", "End with `-- COMMAND`, or add --probe NAME."
        )
    for flag, given in {"--metric": args.metric, "--ray": args.ray}.items():
        if given and args.good_python:
            raise BadInput(f"{flag} works on one Python.", "Drop it, or drop --good-python.")
    if args.metric is not None:
        probes = [measured(probes, args.metric, args.good, args.ray)]
    request = HuntOptions(
        good=args.good,
        bad=args.bad,
        probes=tuple(probes),
        requirements=args.requirements,
        lock=args.lock,
        good_python=args.good_python,
        apply=args.apply,
    )
    return hunt(request, _options(args), progress)
