"""The flags that the commands share."""

import argparse
import math
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from knowngood.cli.help import Parser
from knowngood.model.errors import BadInput

if TYPE_CHECKING:
    from knowngood.commands.options import Options


def add_shared(parser: Parser) -> None:
    """For a command that runs probes: everything that `options` reads, and the output flags."""
    parser.lists_shipped = True
    flag = parser.add_argument_group("the target (default: this host)").add_argument
    flag("--python", metavar="3.12", help="a version, or the path of an interpreter")
    flag("--cuda", metavar="12.9", help="the newest CUDA that it runs")
    flag("--driver", metavar="570.195.03", help="its NVIDIA driver")
    flag("--gpu", metavar="8.9", action="append", default=[], help="a compute capability")
    flag("--platform", metavar="CPU-GLIBC", help="such as aarch64-manylinux_2_35")

    flag = add_sources(parser).add_argument
    flag("--override", metavar="REQ", action="append", default=[], help="replace what is declared")
    flag("--build", metavar="NAME", action="append", default=[], help="allow a source build")
    flag("--build-missing", action="store_true", help="build whatever has no wheel")

    repeated = partial(parser.add_argument_group("what you run").add_argument, action="append")
    repeated(
        "--deployment", metavar="WHAT", default=[], help="a quoted command, script or manifest"
    )
    repeated("--feature", metavar="NAME", default=[], help="require this one too, such as lora")
    repeated("--probe", metavar="NAME", default=[], help="run only this probe")
    repeated(
        "--require", choices=["gpu", "complete"], default=[], help="gpu evidence, or all tried"
    )

    flag = parser.add_argument_group("probes").add_argument
    flag("--env", metavar="NAME=VALUE", action="append", default=[], help="set a variable")
    flag("--pass-env", metavar="NAME", action="append", default=[], help="pass one on, unrecorded")
    flag(
        "--jobs",
        metavar="N",
        type=_count,
        help="probes at once (default: the cores; 1 for your commands)",
    )
    flag("--timeout", metavar="S", type=_seconds, default=600, help="for each probe (default: 600)")
    flag("--fresh", action="store_true", help="ignore the ledger, and earlier locks as guides")
    flag("--dry-run", action="store_true", help="show the plan and its cost; install nothing")
    flag("--ray", metavar="ADDRESS", help="run them on this Ray cluster: HOST:PORT, or auto")
    add_output(parser)


def add_sources(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("sources")
    flag = group.add_argument
    flag("--index", metavar="URL", action="append", default=[], help="searched before the default")
    flag("--find-links", metavar="WHERE", action="append", default=[], help="a folder or a page")
    flag("--as-of", metavar="DATE", help="ignore files published after this day, UTC")
    return group


def add_output(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("output").add_argument
    flag("--run-dir", metavar="DIR", type=Path, help="default: a new folder in results/")
    flag("--json", action="store_true", help="print result.json on standard output")


def options(args: argparse.Namespace) -> "Options":
    from packaging.utils import canonicalize_name

    from knowngood.commands.options import Options
    from knowngood.inputs.requirements import parse_requirement
    from knowngood.inputs.states import read_moment

    overrides = []
    for text in args.override:
        try:
            overrides.append(parse_requirement(text, Path.cwd()))
        except ValueError as error:
            raise BadInput(f"--override {text}: {error}.", "Write it as name==1.2.") from None
    return Options(
        python=args.python,
        cuda=args.cuda,
        driver=args.driver,
        gpus=tuple(args.gpu),
        platform=args.platform,
        indexes=tuple(args.index),
        find_links=tuple(args.find_links),
        overrides=tuple(overrides),
        build=frozenset(map(canonicalize_name, args.build)),
        build_missing=args.build_missing,
        as_of=None if args.as_of is None else read_moment(args.as_of),
        env=dict(map(_variable, args.env)),
        pass_env=tuple(args.pass_env),
        deployments=tuple(args.deployment),
        features=tuple(args.feature),
        probes=tuple(args.probe),
        require_gpu="gpu" in args.require,
        require_complete="complete" in args.require,
        jobs=args.jobs,
        timeout=args.timeout,
        fresh=args.fresh,
        dry_run=args.dry_run,
        ray=args.ray,
        run_dir=args.run_dir,
        arguments=args.arguments,
    )


def minutes(text: str) -> float:
    if not 0 <= _number(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of minutes")
    return float(text)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_]\w*", name) or "\n" in value:
        raise BadInput(
            f"--env {name} is not NAME=VALUE on one line.",
            "To hand over a variable that is already set, use --pass-env NAME.",
        )
    if re.search("[\ud800-\udfff]", value):
        raise BadInput(f"--env {name} is not UTF-8, as the lock is.", f"Use --pass-env {name}.")
    return name, value


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 4096:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 4096")
    return int(text)


def _seconds(text: str) -> float:
    if not 0 < _number(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
