"""The parts of `vllm serve` that come before an engine."""

from __future__ import annotations

from typing import Any

from _rig.upstream.lookup import call, find, module
from _rig.verdict import Unjudged


def load_tokenizer(folder: str) -> Any:
    return find("get_tokenizer", "vllm.tokenizers", "vllm.transformers_utils.tokenizer")(folder)


def import_worker() -> None:
    if module("vllm.v1.worker.gpu_worker") is None:
        raise Unjudged("the probe doesn't know where this release keeps its GPU worker")


def build_app() -> Any:
    """With the default flags."""
    homes = [f"vllm.entrypoints.{name}.cli_args" for name in ("common", "launchers", "openai")]
    parser = find("FlexibleArgumentParser", "vllm.utils.argparse_utils", "vllm.utils")()
    flags = find("make_arg_parser", *homes)(parser).parse_args([])
    build = find(
        "build_app", "vllm.entrypoints.launchers.app", "vllm.entrypoints.openai.api_server"
    )
    return call(build, args=flags, supported_tasks=("generate",))
