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
"""Runs 4 requests of 200 + 600 tokens in 101 blocks, so that some are preempted. Needs a GPU."""
import os, sys, tempfile, time
from pathlib import Path

TRIGGER = True  # With False, it passes.
CONNECTOR = {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}
EXTRA, FLAGS = {}, []  # the connector's extra config, and flags of `vllm serve`
ENV = {"PYTHONHASHSEED": "0", "VLLM_USE_V2_MODEL_RUNNER": "0"}
MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
if TRIGGER:
    ENV["VLLM_USE_V2_MODEL_RUNNER"] = "1"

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

import random, torch, transformers
llm = start(max_model_len=816, max_num_batched_tokens=256, max_num_seqs=16,
            enable_prefix_caching=False, num_gpu_blocks_override=101)
prompts = [random.Random(n).choices(range(10, 1000), k=200) for n in range(4)]
settings = SamplingParams(max_tokens=600, ignore_eos=True, logprobs=0, seed=0)
results = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], settings)

# The same model, with no cache, scores the same tokens.
plain = transformers.AutoModelForCausalLM.from_pretrained(MODEL).cuda()
for prompt, result in zip(prompts, results):
    answer = result.outputs[0]
    with torch.no_grad():
        logits = plain(torch.tensor([[*prompt, *answer.token_ids]]).cuda()).logits[0, 199:]
    for n, (token, scores) in enumerate(zip(answer.token_ids, answer.logprobs)):
        expected = logits[n].float().log_softmax(0)[token].item()
        if abs(scores[token].logprob - expected) > 2:
            fail("a resumed request gets wrong KV",
                 f"a log probability of {expected:.2f} for token {200 + n}", scores[token].logprob)
print("It passes.")
