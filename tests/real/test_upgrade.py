"""`check --previous` on real releases, on a CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from knowngood.inputs import shipped
from support.releases import DAY

MP = "KNOWNGOOD_CONNECTOR=LMCacheMPConnector PYTHONHASHSEED=0"
IN_PROCESS = "KNOWNGOOD_CONNECTOR=LMCacheConnectorV1 PYTHONHASHSEED=0 VLLM_USE_V2_MODEL_RUNNER=0"
ON_SERVERS = "new_on_old_server", "old_on_new_server"
BETWEEN_ENGINES = "old_to_new", "new_to_old"
QWEN = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "vocab_size": 151936,
    "max_position_embeddings": 32768,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def lock(tmp_path):
    def lock(name, vllm, lmcache, variables):
        pins = f"vllm=={vllm}\nlmcache=={lmcache}\ntransformers==5.14.1\n"
        (tmp_path / name).write_text(f"# variables: {variables}\n{pins}")
        return name

    return lock


@pytest.fixture
def upgrade(tmp_path):
    """The exit status, result.json's `upgrade`, and each mix's verdicts."""

    def upgrade(old, new, *words):
        command = [sys.executable, "-m", "knowngood", "check", "--probe", "upgrade", *words]
        command += ["--previous", old, "--constraints", new, "--as-of", DAY]
        command += ["--timeout", "1800", "--run-dir", "run"]
        status = subprocess.run(command, cwd=tmp_path).returncode
        found = json.loads((tmp_path / "run/result.json").read_text())["upgrade"]
        verdicts = {}
        for mix in found["mixes"]:
            verdicts.setdefault(mix["name"], set()).add(mix["verdict"])
        return status, found, {name: " ".join(sorted(v)) for name, v in verdicts.items()}

    return upgrade


@pytest.mark.parametrize(
    ("name", "disk"), [("constraints.txt", "not_applicable"), ("constraints-mp.txt", "shares")]
)
def test_a_lock_against_itself_shares_safely(upgrade, name, disk):
    path = shipped.CONSTRAINTS / name
    status, found, verdicts = upgrade(path, path)
    assert verdicts == {**dict.fromkeys(ON_SERVERS + BETWEEN_ENGINES, "shares"), "disk": disk}
    assert (status, found["answer"]) == (0, "Upgrade in any order.")


def test_vllm_0_26_misreads_the_cache_of_0_25(upgrade, lock):
    old, new = lock("old.txt", "0.25.1", "0.5.3", MP), lock("new.txt", "0.26.0", "0.5.3", MP)
    status, found, verdicts = upgrade(old, new)
    assert verdicts == {
        **dict.fromkeys(ON_SERVERS, "shares"),
        **dict.fromkeys((*BETWEEN_ENGINES, "disk"), "wrong"),
    }
    assert (status, found["order"], found["flush"]) == (1, "together", True)


def test_the_servers_of_lmcache_0_4_5_and_0_5_3_take_only_their_own_engines(upgrade, lock):
    old, new = lock("old.txt", "0.25.1", "0.4.5", MP), lock("new.txt", "0.25.1", "0.5.3", MP)
    status, found, verdicts = upgrade(old, new)
    assert verdicts == {
        **dict.fromkeys(ON_SERVERS, "crashes"),
        **dict.fromkeys(BETWEEN_ENGINES, "not_applicable"),
        "disk": "misses",
    }
    assert (status, found["order"], found["flush"]) == (1, "together", False)


def test_both_layouts_give_attention_the_same_values(run_probe):
    """Otherwise the wrong KV between vLLM 0.25 and 0.26 would be the probe's own."""
    script = Path(__file__).with_name("scripts") / "layouts.py"
    assert run_probe("vllm==0.25.1 lmcache==0.5.3", script, {}).status == 0


@pytest.mark.parametrize(
    ("store", "chunk", "on_servers", "between"),
    [
        ("lm://cache.invalid:65432", 128, "shares", "shares"),
        ("redis://cache.invalid:6379", 64, "not_applicable", "misses"),
    ],
)
def test_a_deployment_in_process(upgrade, lock, tmp_path, store, chunk, on_servers, between):
    """Each lock has its own chunk size, and entries of another size never hit."""
    (tmp_path / "qwen").mkdir()
    (tmp_path / "qwen/config.json").write_text(json.dumps(QWEN))
    old = lock("old.txt", "0.25.1", "0.4.5", f"{IN_PROCESS} LMCACHE_CHUNK_SIZE=128")
    new = lock("new.txt", "0.25.1", "0.5.3", f"{IN_PROCESS} LMCACHE_CHUNK_SIZE={chunk}")
    transfer = json.dumps({"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"})
    command = f"LMCACHE_REMOTE_URL={store} vllm serve qwen --kv-transfer-config '{transfer}'"
    status, found, verdicts = upgrade(old, new, "--deployment", command)
    assert verdicts == {
        **dict.fromkeys(ON_SERVERS, on_servers),
        **dict.fromkeys(BETWEEN_ENGINES, between),
        "disk": "not_applicable",
    }
    assert (status, found["order"]) == (0, "any")
