"""The shipped templates."""

import ast
from datetime import UTC, datetime

import pytest

from knowngood.inputs.probes import built_in, built_in_names
from knowngood.model.outcome import Outcome, Verdict
from knowngood.model.trigger import Trigger
from knowngood.outputs.repro import script_header
from knowngood.outputs.short_repro import MOST_LINES, MOST_LINES_ON_GPU, short_script

HEADER = script_header(["vllm==1", "lmcache==1"], "3.12", exclude_newer=datetime.now(UTC))
NO_SCRIPT_ON_CPU = {"multimodal", "eviction", "tensor_parallel", "pipeline_parallel"}


def filled(probe, gpu=False, title="", **trigger):
    failure = Outcome(probe, Verdict.FAIL, title=title)
    return short_script(built_in(probe).repro, failure, Trigger(**trigger), True, gpu)


@pytest.mark.parametrize("probe", built_in_names())
def test_each_probe_and_feature_has_short_scripts(probe):
    for feature in built_in(probe).features or [""]:
        on_cpu, on_gpu = (filled(probe, gpu, feature=feature) for gpu in (False, True))
        assert bool(on_cpu) == (feature not in NO_SCRIPT_ON_CPU)
        for script, most in (on_cpu, MOST_LINES), (on_gpu, MOST_LINES_ON_GPU):
            ast.parse(script, feature_version=(3, 9))
            assert (HEADER + script).count("\n") <= most
        assert "mock" not in on_gpu


def test_a_deployments_addresses_never_reach_a_script():
    transfer = '{"kv_connector_extra_config": {"lmcache.mp.host": "tcp://cache.test", "a": true}}'
    options = {"--kv-transfer-config": (transfer,)}
    script = filled("kv_roundtrip", title="LMCacheMPConnector", options=options)
    assert 'EXTRA = {"a": True}' in script
    assert "cache.test" not in script
    assert not filled("kv_roundtrip", variables={"LMCACHE_LOCAL_DISK": "/mnt/cache"})
    assert not filled("kv_roundtrip", files={"a.yaml": "remote_url: lm://cache.test"})
