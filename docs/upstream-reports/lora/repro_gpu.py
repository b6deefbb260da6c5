# /// script
# requires-python = "==3.12.*"
# dependencies = [
#     "vllm==0.25.1",
#     "lmcache==0.5.3",
# ]
#
# [tool.uv]
# no-build = true
# ///
"""Shows that a LoRA adapter is served the base model's KV. Needs a GPU."""
import os, sys, tempfile, time
from pathlib import Path

TRIGGER = True  # With False, it passes.
CONNECTOR = {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}
EXTRA, FLAGS = {}, []  # the connector's extra config, and flags of `vllm serve`
ENV = {"PYTHONHASHSEED": "0", "VLLM_USE_V2_MODEL_RUNNER": "0"}
MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
if TRIGGER:
    FLAGS = ["--enable-lora"]

os.environ.update(ENV, VLLM_USE_FLASHINFER_SAMPLER="0")
os.environ.update(LMCACHE_MAX_LOCAL_CPU_SIZE="1", LMCACHE_DISABLE_BANNER="1")
os.environ.setdefault("LMCACHE_LOOKUP_TIMEOUT_MS", "60000")  # or a busy host would miss
os.chdir(tempfile.mkdtemp())
CONNECTOR["kv_connector_extra_config"] = EXTRA

from vllm import LLM, EngineArgs, SamplingParams
from vllm.config import KVTransferConfig
from vllm.utils.argparse_utils import FlexibleArgumentParser

def fail(error, expected, actual):
    print(f"Expected: {expected}\nActual: {actual}")
    raise AssertionError(error)

def start(**arguments):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    arguments.update(kv_transfer_config=KVTransferConfig(**CONNECTOR, engine_id="e"))
    usual = vars(parser.parse_args([]))
    arguments.update({k: v for k, v in vars(parser.parse_args(FLAGS)).items() if v != usual[k]})
    return LLM(MODEL, enforce_eager=True, gpu_memory_utilization=0.5, **arguments)

def ask(llm, prompt, **keywords):
    """One request, which finds vLLM's own prefix cache empty."""
    while not llm.reset_prefix_cache():
        llm.llm_engine.step()
    time.sleep(1)  # for the last request's store
    settings = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)
    return llm.generate(prompt, settings, use_tqdm=False, **keywords)[0]

llm = start(max_model_len=4096)
prompt = {"prompt": "The password is walrus. " + "The sky is blue. " * 200 + "The password is"}
import json, safetensors.torch, torch
sizes, layer = llm.llm_engine.model_config.hf_text_config, "base_model.model.model.layers.0.mlp"
Path("adapter").mkdir()
Path("adapter/adapter_config.json").write_text(
    json.dumps({"r": 8, "lora_alpha": 8, "target_modules": ["down_proj"]}))
safetensors.torch.save_file({
    f"{layer}.down_proj.lora_A.weight": torch.randn(8, sizes.intermediate_size) / 10,
    f"{layer}.down_proj.lora_B.weight": torch.randn(sizes.hidden_size, 8) / 10,
}, "adapter/adapter_model.safetensors")
from vllm.lora.request import LoRARequest
stored = {"prompt": prompt}
other = {"prompt": prompt, "lora_request": LoRARequest("b", 2, "adapter")}
if not TRIGGER:  # Then only their tokens tell the two requests apart.
    stored, other = {"prompt": prompt}, {"prompt": {k: v[::-1] for k, v in prompt.items()}}
expected = ask(llm, **stored).outputs[0].text.split()[:1]
for number in 1, 2:
    hit = ask(llm, **stored)
    print(f"Hit {number}: {hit.num_cached_tokens} cached tokens, {hit.outputs[0].text!r}")
    if not hit.num_cached_tokens:
        fail("a stored prompt misses the cache", "a hit", "0 cached tokens")
    if hit.outputs[0].text.split()[:1] != expected:
        fail("a cache hit changes the model's output", expected, hit.outputs[0].text)
if cached := ask(llm, **other).num_cached_tokens:
    fail("a LoRA adapter is served the base model's KV",
         "no hit", f"{cached} tokens come from the cache")
print("It passes.")
