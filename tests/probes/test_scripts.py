import ast
from importlib.machinery import EXTENSION_SUFFIXES
from types import SimpleNamespace

import pytest

from _rig.upstream import lmcache_api, lmcache_kernels
from _rig.verdict import Fail
from knowngood.inputs import shipped
from knowngood.inputs.probes import built_in, built_in_names
from knowngood.inputs.stack import read_stack

LRU = """
    class LRUCache(dict):
        def __init__(self, size): self.size, self.pinned = size, set()
        def put(self, key, value):
            if len(self) == self.size: self.remove_oldest()
            self[key] = value
        def get(self, key): self[key] = self.pop(key)
        def touch(self, key): TOUCH
        def pin(self, key): self.pinned.add(key)
        def remove_oldest(self): del self[next(k for k in self if k not in self.pinned)]
"""


def test_every_file_is_python_39_and_in_some_probes_ledger_key():
    probes = [built_in(name) for name in shipped.probes()]
    files = set(shipped.PROBES.rglob("*.py"))
    assert {file for probe in probes for file in (probe.script, *probe.support)} == files
    for file in files:
        ast.parse(file.read_text(), feature_version=(3, 9))


@pytest.mark.parametrize("stack", ["vllm-lmcache", "vllm-lmcache-mp"])
def test_the_shipped_stacks_run_every_probe(stack):
    assert {probe.name for probe in read_stack(stack).probes} == set(built_in_names())
    assert [probe.name for probe in read_stack(stack).upgrade_probes] == ["upgrade"]


@pytest.mark.parametrize(
    ("touch", "status", "error"),
    [
        ("self.get(key)", 0, ""),
        ("pass", 1, "vLLM's LRU cache holds the wrong adapters after a touch"),
        ("self.renamed", 1, "AttributeError: 'LRUCache' object has no attribute 'renamed'"),
    ],
)
def test_lora_cache(run, touch, status, error):
    ran = run("lora_cache", {"vllm/__init__.py": "", "vllm/utils.py": LRU.replace("TOUCH", touch)})
    assert (ran.status, ran.error) == (status, error)


def test_lora_cache_cannot_judge_a_vllm_that_moved_the_class(run):
    assert run("lora_cache", {"vllm/__init__.py": ""}).status == 125


@pytest.mark.parametrize(
    ("probe", "package"), [("lora_cache", "vllm"), ("offload_kernels", "lmcache")]
)
def test_a_missing_package_fails(run, probe, package):
    ran = run(probe, {"torch.py": ""})
    assert ran.status == 1
    assert ran.error.startswith(f"{package} is missing")


@pytest.mark.parametrize(
    ("name", "text", "status", "error"),
    [
        ("c_ops.py", "", 1, "has no compiled CUDA kernels"),  # a fallback is not a kernel
        (f"c_ops{EXTENSION_SUFFIXES[0]}", "damaged", 1, "the kernels don't load"),
        ("cuda_ops.cpython-20-x.so", "", 1, "built for another Python"),
        ("renamed.so", ".nv_fatbin", 125, "what this LMCache calls its kernels"),
    ],
)
def test_offload_kernels_wants_the_compiled_module(run, name, text, status, error):
    files = {"torch.py": "", "lmcache/__init__.py": "1 / 0", f"lmcache/{name}": text}
    ran = run("offload_kernels", files)
    assert ran.status == status
    assert error in ran.error


def test_end_to_end_never_passes_without_a_gpu(run):
    assert run("end_to_end").status == 125


def test_an_unknown_connector_is_not_judged(run):
    assert run("kv_roundtrip", KNOWNGOOD_CONNECTOR="Other").status == 125


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("arg5: bool, arg6: bool", (True, False)),
        ("arg5: Way, arg6: Format, arg7: int", ("store", "flash", 16)),
        (
            "way: Way, layout: Format, block_size: int = 0, head_size: int = 0, skip: int = 0",
            ("store", "flash", 16, 128, 0),
        ),
    ],
)
def test_the_kernels_arguments_follow_its_docstring(tail, expected):
    calls = []

    def kernel(*arguments):
        calls.append(arguments[4:])

    kernel.__doc__ = f"kernel(a: T, b: T, c: T, d: T, e: int, {tail}) -> None"
    kernels = SimpleNamespace(
        multi_layer_kv_transfer=kernel,
        TransferDirection=SimpleNamespace(D2H="store"),
        GPUKVFormat=SimpleNamespace(NL_X_TWO_NB_BS_NH_HS="flash"),
    )
    lmcache_kernels.copier(kernels, (2, 40, 16, 8, 128))(0, 0, SimpleNamespace(device=0), True)
    assert calls == [(640, *expected)]


def test_a_start_up_failure_that_lmcache_swallowed_is_seen():
    manager = SimpleNamespace(_init_failed=True, _init_failed_reason="ValueError: no backend")
    connector = SimpleNamespace(_lmcache_engine=SimpleNamespace(_manager=manager))
    with pytest.raises(Fail, match="caches nothing: ValueError: no backend"):
        lmcache_api.check_started(connector, lmcache_api.IN_PROCESS)


def test_vllms_own_multi_process_connector_does_not_count():
    ours, theirs = (type("C", (), {"__module__": home})() for home in ("lmcache.x", "vllm.x"))
    lmcache_api.check_started(ours, lmcache_api.MULTI_PROCESS)
    with pytest.raises(Fail, match="not LMCache's"):
        lmcache_api.check_started(theirs, lmcache_api.MULTI_PROCESS)
