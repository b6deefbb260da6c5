"""Read what `constraints/builds.toml` knows about source builds."""

from collections.abc import Mapping

from knowngood.inputs import shipped
from knowngood.model.build import BuildRules


def read_build_rules(env: Mapping[str, str]) -> BuildRules:
    """`env` is what `--env` gave."""
    known = shipped.load("builds")
    linked, gpu_variables = frozenset(known["linked"]), tuple(known["gpu_variables"])
    return BuildRules(linked, gpu_variables, known["env"], env, known["undeclared"])
