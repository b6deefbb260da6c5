import re
from pathlib import Path

import pytest
from packaging.version import Version

from knowngood.failures import facts
from knowngood.host.platforms import bare_target
from knowngood.inputs.known_issues import read_known_issues, read_package_hints
from knowngood.model.known_issue import citations
from knowngood.model.log import opening_text

ISSUES = {issue.name: issue for issue in read_known_issues()}
V1 = "kv_connector='LMCacheConnectorV1'\n"
V0 = "    assert issubclass(connector_cls, KVConnectorBase)\nAssertionError\n"
MISS = "(E pid={}) Reqid: a, Total tokens 368, LMCache hit tokens: 0, need to load: 0\n"
NO_LMCACHE = "ModuleNotFoundError: No module named 'lmcache'\n"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution\n"
NO_RUNTIME = "ImportError: libcudart.so.13: cannot open shared object file\n"


def frame(member, source="run()", root="/venv"):
    return f'  File "{root}/lib/python3.12/site-packages/{member}", line 9, in f\n    {source}\n'


# A log that shows each issue, and a change to it that rules the issue out.
SAMPLES = {
    "packed-kv": (f"vllm==0.26.0\n{V1}", "ConnectorV1", "MPConnector"),
    "packed-kv-refused": (
        "vllm==0.26.0\nValueError: currently unsupported kv_caches format with list depth 1 and "
        "tensor dimension 4\n",
        *("0.26.0", "0.25.1"),
    ),
    "stale-tokens-after-preemption": (
        "lmcache==0.3.10\nThe number of tokens is more than the number of blocks.Something\n",
        *("0.3.10", "0.3.11"),
    ),
    "resumed-as-a-new-request": (
        "Using V2 Model Runner\nThe number of retrieved tokens is less than the expected number\n",
        *("V2", "V1"),
    ),
    "prefetched-chunk-released-twice": (
        "{'enable_async_loading': True}\n    assert memory_obj.tensor is not None\n",
        *("True", "False"),
    ),
    "async-loading-is-on": ("chunk_size: 256\nenable_async_loading: true\n", "true", "false"),
    "lora-shares-keys": (
        """vllm serve --enable-lora --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1"}'""",
        *("LMCacheConnectorV1", "OffloadingConnector"),
    ),
    "cache-salt-shares-keys": (
        f"{V1}fail: cache_salt: tenants with different cache_salt share entries\n",
        *("ConnectorV1", "MPConnector"),
    ),
    "keys-differ-between-processes": (
        "export LMCACHE_REMOTE_URL=lm://a:1\nexport A=0\n"
        f"{MISS.format(1)}Stored 256 out of total 256 tokens\n{MISS.format(2)}",
        *("A=0", "PYTHONHASHSEED=0"),
    ),
    "v0-on-an-old-gpu": (
        f"Compute Capability < 8.0 is not supported by the V1 Engine.\n{V0}",
        *(V0, ""),
    ),
    "v0-with-a-v1-connector": (f"vllm==0.9.2\n{V0}", "0.9.2", "0.11.0"),
    "private-cachetools-method": (
        "cachetools==6.0.0b3\n"
        "AttributeError: 'LoRALRUCache' object has no attribute '_LRUCache__update'\n",
        *("6.0.0b3", "5.5.2"),
    ),
    "no-lmcache-in-the-dynamo-image": (
        frame("vllm/a.py", root="/opt/dynamo") + NO_LMCACHE,
        *("dynamo", "venv"),
    ),
    "no-lmcache-on-arm": (f"Architecture: aarch64\n{NO_LMCACHE}", "aarch64", "x86_64"),
    "aimv2-registered-twice": (
        "vllm==0.9.0\nValueError: 'aimv2' is already used by a Transformers config\n",
        *("0.9.0", "0.10.0"),
    ),
    "tokenizer-attribute-gone": (
        frame("vllm/a.py") + "AttributeError: Qwen2Tokenizer has no attribute "
        "all_special_tokens_extended\n",
        *("vllm/", "other/"),
    ),
    "stale-flashinfer-cubin": (
        "RuntimeError: flashinfer-cubin version (0.6.1) does not match flashinfer version (0.6.4)",
        *("does not match", "matches"),
    ),
    "lmcache-ahead-of-vllm": (
        frame("lmcache/integration/vllm/a.py")
        + "ModuleNotFoundError: No module named 'vllm.utils.torch_utils'\n",
        *("lmcache/", "other/"),
    ),
    "mp-connector-needs-newer-vllm": (
        "vllm==0.20.1\nTypeError: ParallelStrategy.__init__() takes 7 positional arguments\n",
        *("0.20.1", "0.23.0"),
    ),
    "vllm-wheel-is-cuda-13": (
        frame("vllm/platforms/cuda.py", "import vllm._C") + NO_RUNTIME,
        *("vllm._C", "other"),
    ),
    "nixl-builds-share-a-file": (frame("nixl_ep/__init__.py") + NO_RUNTIME, "nixl_ep", "other"),
    "no-kernels-for-blackwell": (
        "GPU 0: NVIDIA GeForce RTX 5090\n" + frame("lmcache/v1/gpu_connector.py") + NO_KERNEL,
        *("5090", "4090"),
    ),
    "compat-library-hides-the-driver": (
        "Error 803: system has unsupported display driver / cuda driver combination\n",
        *("unsupported", "a"),
    ),
    "driver-older-than-torch": (
        "RuntimeError: The NVIDIA driver on your system is too old (found version 12080).\n",
        *("RuntimeError", "UserWarning"),
    ),
    "ptx-newer-than-the-driver": (
        "CUDA error: the provided PTX was compiled with an unsupported toolchain.\n",
        *("an unsupported", "this"),
    ),
    "torch-has-no-code-for-the-gpu": (
        f"sm_120 is not compatible with the current PyTorch installation.\n{NO_KERNEL}",
        *(NO_KERNEL, ""),
    ),
    "router-and-workers-disagree": (
        "LMCache ERROR: Unknown message type: <class 'message.RegisterMsg'>\n",
        *("RegisterMsg", "OtherMsg"),
    ),
}


@pytest.mark.parametrize("name", ISSUES)
def test_each_issue_is_found_and_can_be_ruled_out(world, name):
    issue, (log, old, new) = ISSUES[name], SAMPLES[name]
    thread = re.fullmatch(r"https://github\.com/[\w-]+/[\w-]+/(?:issues|pull)/\d+", issue.source)
    assert thread or (Path(__file__).parents[2] / issue.source).is_file()
    found = world.finding(log)
    assert (found["source"], found["owner"]) == (issue.source, issue.owner)
    assert found["confidence"] == "likely"
    assert bool(found.get("report")) != bool(thread)
    others = world.explain(log.replace(old, new))["findings"]
    assert issue.source not in [other.get("source") for other in others]


@pytest.mark.parametrize(
    "mention",
    [
        "WARNING 05-14 09:45:33 [a.py:3] Going on without it: {}",
        "INFO 05-14 09:45:33 [a.py:3] Received request 1: prompt: 'What is {}'",
    ],
)
def test_an_error_that_is_only_mentioned_is_no_finding(world, mention):
    log = f"Architecture: aarch64\n{mention.format(NO_LMCACHE.strip())}\n"
    assert world.explain(log)["findings"] == []
    assert "arm64" in world.finding(log + NO_LMCACHE)["cause"]


def test_a_later_dynamo_image_is_not_told_to_build_an_old_lmcache(world):
    assert not world.explain(SAMPLES["no-lmcache-in-the-dynamo-image"][0], "vllm==0.25.1\n")[
        "findings"
    ]


def test_every_pattern_starts_with_plain_text():
    patterns = [p for issue in ISSUES.values() for p in issue.patterns]
    for pattern in (*patterns, *facts.patterns(read_package_hints(), ())):
        assert len(opening_text(pattern)) >= 4, pattern


@pytest.mark.parametrize(
    ("pins", "connector", "failure", "cited"),
    [
        ("vllm==0.26.0 lmcache==0.5.2", "LMCacheConnectorV1", "", ["4463"]),
        ("vllm==0.26.0 lmcache==0.5.2", "LMCacheMPConnector", "", []),
        ("vllm==0.25.1 lmcache==0.5.3", "LMCacheConnectorV1", "", []),
        ("vllm==0.8.3 cachetools==6.0.0", "", "", ["16569"]),
        ("vllm==0.9.0", "", "'aimv2' is already used by a Transformers config", ["22178"]),
    ],
)
def test_other_commands_cite_what_applies(pins, connector, failure, cited):
    pins = {name: Version(v) for name, v in (pin.split("==") for pin in pins.split())}
    target = bare_target(Version("3.12.1"), "x86_64-manylinux_2_36")
    lines = citations(ISSUES.values(), pins, {"KNOWNGOOD_CONNECTOR": connector}, target, failure)
    assert [re.search(r"(\d+)\)\.$", line)[1] for line in lines] == cited


def test_the_cachetools_issue_covers_each_release_with_the_private_call():
    def cited(vllm):
        pins = {"vllm": Version(vllm), "cachetools": Version("6.0.0")}
        issue = ISSUES["private-cachetools-method"]
        return bool(citations([issue], pins, {}, bare_target(Version("3.12.1"))))

    assert list(map(cited, ["0.8.2", "0.8.3", "0.8.4", "0.8.5"])) == [False, True, True, False]
