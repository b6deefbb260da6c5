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
"""Shows that a LoRA adapter is served the base model's KV. Needs no GPU.

vLLM's engine, scheduler and KV cache are real, and so is the connector. In place of the model,
each layer writes numbers that depend on the tokens so far, and checks them after a load.
"""
import inspect, json, os, random, re, sys, tempfile, time, traceback
from unittest.mock import MagicMock, patch
from pathlib import Path

TRIGGER = True  # With False, it passes.
CONNECTOR = {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}
EXTRA, FLAGS = {}, []  # the connector's extra config, and flags of `vllm serve`
ENV = {"PYTHONHASHSEED": "0", "VLLM_USE_V2_MODEL_RUNNER": "0"}
MODEL = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 3,
         "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 512}
BLOCKS = 301  # in vLLM's KV cache
if TRIGGER:
    FLAGS = ["--enable-lora"]

os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", LMCACHE_TRACK_USAGE="false")
os.environ.update(HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
os.environ.update(VLLM_LOGGING_LEVEL="CRITICAL", LMCACHE_LOG_LEVEL="ERROR", CUDA_VISIBLE_DEVICES="")
os.environ.update(ENV, VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_USE_FLASHINFER_SAMPLER="0")
os.environ.update(LMCACHE_MAX_LOCAL_CPU_SIZE="0.25", LMCACHE_DISABLE_BANNER="1")
os.environ.setdefault("LMCACHE_LOOKUP_TIMEOUT_MS", "60000")  # or a busy host would miss
os.chdir(tempfile.mkdtemp())
Path("config.json").write_text(json.dumps(MODEL))
CONNECTOR["kv_connector_extra_config"] = EXTRA

# Stand-in: the GPU and vLLM's kernels, under vLLM's own CUDA platform.
import gc; gc.disable()  # only to import faster
import torch, torch._dynamo
for name in "_C", "_C_stable_libtorch", *(f"vllm_flash_attn._vllm_fa{n}_C" for n in (2, 3)):
    sys.modules[f"vllm.{name}"] = MagicMock()
torch.ops._C, torch.library.register_fake = MagicMock(), MagicMock()
for name in "Stream", "Event", "stream", "current_stream", "synchronize", "get_device_properties":
    setattr(torch.cuda, name, MagicMock())
torch.cuda.get_device_capability = lambda *_: (9, 0)
import vllm.platforms.cuda, vllm.utils.platform_utils
cuda = vllm.platforms.cuda.NonNvmlCudaPlatform
cuda.device_type, vllm.utils.torch_utils.PIN_MEMORY = "cpu", False
vllm.utils.platform_utils.is_pin_memory_available = lambda: False
cuda.get_device_name = classmethod(lambda *_: "none")
cuda.get_device_total_memory = classmethod(lambda *_: 80 << 30)
vllm.platforms.current_platform = cuda()
from vllm.model_executor.models import registry
registry._run_in_subprocess = lambda inspect_model: inspect_model()

# Stand-in: LMCache takes its CUDA branches, and copies with its own CPU fallback.
from lmcache.v1 import gpu_connector
for name in "utils", "kv_format.detectors.vllm":
    sys.modules.get(f"{gpu_connector.__name__}.{name}", MagicMock()).torch_device_type = "cuda"
for module in gpu_connector, gpu_connector.gpu_connectors:
    source = re.sub(r'[\w.]+type == "cuda"', "True", inspect.getsource(module))
    exec(compile(source, module.__file__, "exec"), vars(module))

from vllm import LLM, EngineArgs, SamplingParams
from vllm.config import KVTransferConfig, set_current_vllm_config
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker import gpu_model_runner, gpu_worker

class Worker(gpu_worker.Worker):
    """Stand-in: the weights and the forward pass. vLLM's runner still allocates the KV cache."""
    seen = {}  # for each request, the tokens that it has computed and its preemptions
    compile_or_warm_up_model = MagicMock(return_value=MagicMock(language_model=0, encoder=0))
    determine_available_memory = lambda self: 1 << 36

    def init_device(self):
        with patch.object(cuda, "is_cuda_alike", lambda _: False):
            gpu_worker.init_worker_distributed_environment(
                self.vllm_config, 0, f"file://{os.getcwd()}/ranks", 0, "gloo")
        self.model_runner = gpu_model_runner.GPUModelRunner(self.vllm_config, torch.device("cpu"))
        self.model_runner.initialize_metadata_builders = MagicMock()

    def load_model(self):
        with set_current_vllm_config(self.vllm_config), torch.device("meta"):
            self.model_runner.model = initialize_model(self.vllm_config)
        self.layers = self.vllm_config.compilation_config.static_forward_context

    @torch.inference_mode()
    def execute_model(self, step):
        connector, runner = get_kv_transfer_group(), self.model_runner
        if not step.total_num_scheduled_tokens:
            return runner.kv_connector_no_forward(step, self.vllm_config)
        requests = [self.scheduler.requests[name] for name in step.num_scheduled_tokens]
        with set_forward_context({}, self.vllm_config):
            with runner.maybe_get_kv_connector_output(step) as transfers:
                for number, group in enumerate(runner.kv_cache_config.kv_cache_groups):
                    for name in group.layer_names:
                        connector.wait_for_layer_load(name)
                        for request in requests:
                            self.attend(name, number, group.kv_cache_spec, request, step)
                        connector.save_kv_layer(name, self.layers[name].kv_cache, {})
        ids = [request.request_id for request in requests]
        sampled = [[] if r.num_computed_tokens < r.num_tokens else [r.num_tokens] for r in requests]
        return ModelRunnerOutput(ids, {name: n for n, name in enumerate(ids)}, sampled,
                                 kv_connector_output=transfers)

    def attend(self, name, group, spec, request, step):
        cache, end = self.layers[name].kv_cache, request.num_computed_tokens
        start = end - step.num_scheduled_tokens[request.request_id]
        resumes = self.seen.get((name, request)) == (start, request.num_preemptions)
        self.seen[name, request] = end, request.num_preemptions
        if not torch.is_tensor(cache):  # a recurrent layer's state is not checked
            return
        first = start if resumes else max(0, start - (getattr(spec, "sliding_window", 0) or end))
        axes = cache.shape.index(BLOCKS), min(cache.ndim - 2, 2)  # of blocks, and of their tokens
        pages = cache.view(torch.int8).movedim(axes, (0, 1))
        blocks = self.scheduler.kv_cache_manager.get_block_ids(request.request_id)[group]
        at = torch.arange(first, end)
        slots = torch.tensor(blocks)[at // spec.block_size], at % spec.block_size
        sums = torch.tensor(request.all_token_ids[:end]).cumsum(0) + list(self.layers).index(name)
        want = (sums[first:, None] + torch.arange(pages[0, 0].numel())) % 97 + 1
        have = pages[slots].flatten(1)[:start - first]
        if len(wrong := (have != want[:start - first]).nonzero()):
            (token, byte), count = wrong[0].tolist(), len(wrong[:, 0].unique())
            print(f"Where: {name}, {cache.dtype}, shape {[*cache.shape]}, strides {cache.stride()}")
            print(f"Where: a prompt of {request.num_prompt_tokens} tokens, "
                  f"preempted {request.num_preemptions} times, goes on from token {start}")
            who = "a resumed request gets" if request.num_preemptions else "cache hits return"
            fail(f"{who} wrong KV", f"token {first + token} holds what was computed for it: "
                 f"{want[token, byte:byte + 4].tolist()} from byte {byte}",
                 f"{have[token, byte:byte + 4].tolist()}; {count} of {len(have)} tokens differ")
        pages[slots] = want.view(-1, *pages.shape[2:]).to(torch.int8)

def fail(error, expected, actual):
    print(f"Expected: {expected}\nActual: {actual}")
    raise AssertionError(error)

def start(**arguments):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    arguments.update(kv_transfer_config=KVTransferConfig(**CONNECTOR, engine_id="e"))
    usual = vars(parser.parse_args([]))
    arguments.update({k: v for k, v in vars(parser.parse_args(FLAGS)).items() if v != usual[k]})
    print(f"Where: {CONNECTOR['kv_connector']}, {MODEL['architectures'][0]}")
    llm = LLM(".", skip_tokenizer_init=True, worker_cls="__main__.Worker", async_scheduling=False,
              num_gpu_blocks_override=BLOCKS, enforce_eager=True, **arguments)
    Worker.scheduler = llm.llm_engine.engine_core.engine_core.scheduler
    return llm

def ask(llm, prompt, **keywords):
    """One request, which finds vLLM's own prefix cache empty."""
    while not llm.reset_prefix_cache():
        llm.llm_engine.step()
    time.sleep(1)  # for the last request's store
    settings = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)
    return llm.generate(prompt, settings, use_tqdm=False, **keywords)[0]

def main():
    llm = start(max_model_len=1024)
    prompt = {"prompt_token_ids": random.Random(0).choices(range(10, 1000), k=629)}
    from vllm.lora.request import LoRARequest
    stored = {"prompt": prompt}
    other = {"prompt": prompt, "lora_request": LoRARequest("b", 2, "adapter")}
    if not TRIGGER:  # Then only their tokens tell the two requests apart.
        stored, other = {"prompt": prompt}, {"prompt": {k: v[::-1] for k, v in prompt.items()}}
    ask(llm, **stored)
    for number in 1, 2:
        print(f"During: hit {number} on a stored prompt of 629 tokens")
        if (cached := ask(llm, **stored).num_cached_tokens) < 512:
            how = "misses the cache" if number == 1 else "hits only once"
            fail(f"a stored prompt {how}", "512 cached tokens or more", cached)
    print("During: a request for the stored prompt, with a new adapter")
    if cached := ask(llm, **other).num_cached_tokens:
        fail("a LoRA adapter is served the base model's KV",
             "no hit", f"{cached} tokens come from the cache")

try:
    main()
    print("It passes.")
    status = 0
except Exception:
    traceback.print_exc()
    status = 1
sys.stdout.flush()
os._exit(status)  # vLLM and LMCache leave threads running
