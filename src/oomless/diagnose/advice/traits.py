"""What a log or a stack shows of the job: its platform, libraries and kind, and the savings that it already makes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ...record.frames import ExternalFrame

_ON = r"\W{1,4}true"
_ONE = r"\W{1,4}1(?![\d.e])"
_BACKSLASHED_PATH = re.compile(r"\\\w+\\\w+\.(py|cpp|cc|cu|dll)\b")
# Patterns are matched in lower case and with forward slashes. A space stands for any white space, or none.
_IN_LOG = {
    # Where it runs
    "windows": r"(?<![\w%-])[a-z]:/+\w|winerror|error(?: code: <| )145[05]|paging file|dll load|win32|0xc0000"
    r"|directml|not enough gpu video",
    "mac": r"mps backend|invalid buffer size|/opt/homebrew/|pytorch_mps",
    "rocm": r"hip (out of|error)|_hip_alloc|\+rocm|hiperror",
    "other_gpu": r"\b(xpu|npu|musa|mlu|gcu|dpcpp|opencl) out of|ur_result|larger than 4gb|directml|gpu video",
    "mig": r"\bmig[ -]\dg\.|\bmig-[0-9a-f]{8}|nvml_success ==",
    "unified": r"\bgb10\b|dgx.spark|jetson|tegra|total capacity of (119|12[12])\.",
    "ipython": r"ipython-input|(cell|input) in \[|ipykernel|(?<=\w) {4,}traceback \(most",
    "hosted": r'(^|[\s"])/(content|kaggle)/|google/colab|session crashed|your notebook',
    "slurm": r"slurm|srun:|stepid=|oom.kill event",
    "container": r"oomkilled|low on resource|kubepods|docker",
    "ranks": r"\[rank ?\d|local_rank|torchrun|distributed[./]elastic|sigkill_handler|nccl (warn|info)",
    # What it is made with
    "comfyui": r"comfyui|/comfy/|got an oom, unloading|^(\w+ )?allocation on device\W*$"
    r"|exception during processing",
    "webui": r"stable-diffusion-webui|/modules/(call_queue|processing|sd_samplers\w*)\.py",
    "trainer": r"transformers/trainer|/trl/|per_device_train_batch|instantaneous batch size|trainer\.py:\d+\] \d",
    "lightning": r"lightning/(pytorch/)?(trainer|loops)/",
    "ultralytics": r"ultralytics|taskalignedassigner",
    "deepspeed": r"deepspeed/(runtime|launcher|ops)|deepspeed info|sigkill_handler|see_memory_usage|trace cache @",
    "fsdp": r"distributed/fsdp|managed by fsdp|fully_shard",
    "ray": r"ray\.exceptions|/ray/|raylet",
    "verl": r"\bverl/|workerdict|actor_rollout_ref",
    # What it already does
    "checkpointing": rf"utils/checkpoint\.py|_gradient_checkpointing_func|gradient.checkpointing{_ON}"
    r"|incompatible with gradient checkpointing|activation_checkpointing/|checkpoint_wrapper"
    r"|gradient checkpointing enabled|--\w*gradient.checkpointing(?!\W+false)|unsloth.*gradient",
    "batch_of_one": rf"(train|micro)_batch_size(_per_gpu)?{_ONE}|batch size per device{_ONE}"
    rf"|(?<!\w)batch(_size)? = 1(?![\d.])|--batch.size{_ONE}|(?<!\w)batch_size: 1(?![\d.])",
    "half": rf"\b(bf16|fp16|amp){_ON}|autocast|grad_scaler|mixed.precision\W+(type\W+)?(bf|fp)16|16bit"
    r"|dtype\W+torch.b?float16",
    "lora": r"/peft/|unsloth|trainable params:.*trainable%|lora_(r|rank|alpha)\W{1,4}\d|train_network",
    "quantized": rf"bitsandbytes/(nn|autograd|backends)|load_in_[48]bit{_ON}|quantized model|quantizer_|qlora|bnb-4bit"
    r"|quantization\W{1,3}(awq|gptq|fp8|bitsandbytes|compressed|mxfp|modelopt|gguf)"
    r"|quantization/(awq|gptq|fp8|compressed|mxfp)|kbit",
    "small_optimizer": r"bitsandbytes/optim|optim\w*\W{1,4}(\w+\.)?\w*(8bit|adafactor)|8-bit adam",
    "zero3": r"zero/(stage3|partition|parameter_offload)|zero.?(stage.?)?3|stage\W{1,4}3\b|trace cache @",
    "offloads_optimizer": r"cpu_?adam|offload_optimizer\W+(\w+\W+)?device\W+(cpu|nvme)",
    "offloads_model": r"enable_(model|sequential)_cpu_offload|diffusers/hooks/group_offloading|--(med|low)vram",
    "low_vram": r"vram state to: (low|no)_vram|--(low|no)vram",
    "expandable": r"expandable_segments(: memory mapping| not supported)"
    r"|^(?!.*setting).*expandable_segments:true(?![\s\w]{0,12}frag)",  # not in PyTorch's standing hint
    "before_2_1": r"reserved in total|[mg]ib cached\)",
    "eager": rf"enforce.eager({_ON}|\s+--|\s*$)",
    "whole_gpu": r"gpu.memory.utilization\W{1,4}(0\.9[5-9]|1\.0)",
    "trace_differs": r"invalidate trace cache @ step \d+: expected module",
}
# A job may log from several libraries and do several things, so these go by the stack where there is one.
_IN_STACK = {
    "vllm": r"vllm/(v1|worker|engine|model_executor|executor|entrypoints|attention|device_allocator|distributed)/"
    r"|enginecore|vllmworker|rayworkerwrapper|worker_tp\d"
    r"|gpu.memory.utilization|cumem_allocator|llm engine|to serve at least|stored in kv cache"
    r"|(gpu_model_runner|gpu_worker)\.py",
    "sglang": r"sglang/|mem.fraction.static",
    "tgi": r"text_generation_(server|launcher)|max-batch-(prefill|total)-tokens",
    "diffusers": r"diffusers/pipelines/|/pipeline_\w+\.py|num_inference_steps",
    "transformers": r"transformers/|checkpoint shards|device_map",
    "generates": r"transformers/(generation|pipelines/)|\.generate\(|\bin generate\b|lm_eval/",
    "predicts": r"\bin _?(run_)?(infer|inference|predict|transcribe|synthesize|demo|chat)\b"
    r"|/(infer|predict|demo|generate|sample|app\.)\w*\.?py|gradio/|uvicorn/|sentencetransformer\.py.* in encode",
    "trains": r"\bin _?(\w+_)?(train|training|fit|finetune|backward)(_\w+)?\b"
    r"|/\w*(train|finetun\w*|sft)(_\w+)?\.py|\.train\(",
    "computes": r"\bin (\w+\.)?\w*(forward|backward|_call_impl)",
    "no_grad": r"in decorate_context|evaluation_loop|in prediction_step|engine/validator",
    "fused_attention": r"scaled_dot_product_attention|flash_attn|xformers|sdpa|sageattn",
    "fused_loss": r"liger_kernel|cut_cross_entropy|fused_linear",
    "spawned": r"spawn_main|multiprocessing/(spawn|reduction|queues)|shared file mapping",
    "tiled": r"tiled|tiling",
    "safetensors": r"safetensors|safe_open|os error",
    "data_parallel": r"parallel/(data_parallel|parallel_apply)",
    "heartbeat": r"watchdog got stuck|heartbeat monitor",
    "by_nccl": r"nccl",
}
_DERIVED = {
    "notebook": "ipython|hosted",
    "serving": "vllm|sglang|tgi",
    "image_app": "comfyui|webui !trains",
    "generation": "serving|image_app|diffusers|generates",
    "inference": "generation|predicts !trains",
    "nvidia": "!mac !rocm !other_gpu",
    "linux": "!windows !mac",
}


class JobTraits:
    """Answers conditions such as "trainer|lightning !windows", in which a space means "and".

    Each name is a trait from the tables here, which is looked for when it is first asked about, or else a fact that was
    added: the failure's kind, its pattern, its cause, its site.
    """

    def __init__(self, stack: str, log: str = "") -> None:
        self._stack, self._log = normal(stack), normal(f"{log}\n{stack}")
        self._known = {"windows": True} if _BACKSLASHED_PATH.search(f"{log}\n{stack}") else {}

    def add(self, *facts: str | None) -> None:
        self._known.update((fact, True) for fact in facts if fact)

    def settle(self, facts: Mapping[str, bool]) -> None:
        """Take these as they are, whatever the text suggests."""
        self._known.update(facts)

    def hold(self, condition: str) -> bool:
        return all(any(map(self._holds, term.split("|"))) for term in condition.split())

    def _holds(self, name: str) -> bool:
        if name.startswith("!"):
            return not self._holds(name[1:])
        if name in _DERIVED and name not in self._known:
            return self.hold(_DERIVED[name])
        if name not in self._known:
            table, text = (_IN_LOG, self._log) if name in _IN_LOG else (_IN_STACK, self._stack)
            self._known[name] = name in table and search(table[name], text) is not None
        return self._known[name]


def normal(text: str) -> str:
    return text.lower().replace("\\", "/")


def search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(re.sub(r"(?<!\[) (?![?{*])", r"\\s*", pattern), text, re.MULTILINE)


def stack_text(frames: Sequence[ExternalFrame], lines: Iterable[str] = ()) -> str:
    return "\n".join([*(f"{frame.file} in {frame.function}: {frame.source or ''}" for frame in frames), *lines])
