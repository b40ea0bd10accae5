"""The places in a stack that say more about a GPU's failure than its figures do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...record.frames import ExternalFrame
from ..advice.traits import JobTraits, normal, search, stack_text
from ..model import Cause

_WRAPPER = re.compile(r"torch/(nn/modules/module|utils/_contextlib|_dynamo/|_ops)|accelerate/hooks|/peft/|deprecation")
_INNERMOST = 3  # frames


class StackSite(NamedTuple):
    name: str
    regex: str  # as in traits.py
    summary: str
    when: str = ""  # a condition on the job's traits
    cause: Cause | None = None  # in place of what the figures suggest. Without one, the summary is only a detail
    phase: str | None = None
    innermost: bool = False  # only the last few frames count


# The first that fits is the site.
SITES = [
    StackSite(
        "cache_budget",
        "",
        "The weights and activations leave too little of the server's share of the GPU for its KV cache.",
        "no_cache_room|cache_too_small",
        "too_large",
    ),
    StackSite(
        "dispatch", "", "The model's weights do not fit in the GPU's free memory.", "not_dispatched", "too_large"
    ),
    StackSite(
        "waking",
        r"wake_up|cumem_allocator|create_and_map",
        "vLLM could not map its memory, which on waking means that something else took it while it slept.",
        "vllm driver",
    ),
    StackSite(
        "warm_up",
        r"warming up (sampler|pooler)|capture_model|_dummy_sampler_run|cuda_graph_runner|allocate_kv_cache"
        r"|initialize_kv_cache|initialize_cache|_init_cache_engine|warm_up_model|memory_pool\.py",
        "The KV cache took so much of the GPU that the rest of the server's start-up does not fit.",
        "serving",
        "too_large",
    ),
    StackSite(
        "profiling",
        r"profile_run|determine_(available_memory|num_available_blocks)",
        "The weights and vLLM's trial of its largest batch do not fit, before any KV cache is made.",
        "vllm",
        "too_large",
    ),
    StackSite(
        "state_dict",
        r"failed to clone\(\) tensor|fsdp/_state_dict_utils\.py in \w*(post|pre)_state_dict"
        r"|_consolidated_16bit_state_dict"
        r"|in (get_state_dict|get_model_state_dict|full_optim_state_dict|optim_state_dict|_gather_state_dict"
        r"|consolidate_state_dict|save_fsdp_\w+)\b"
        r"|in _?save\w*:[\s\S]*(distributed/(fsdp|tensor)|deepspeed/runtime/zero)/",
        "Saving gathers a whole copy of the sharded state on a GPU, on top of what training holds there.",
        "!computes",
        "too_large",
        "save",
    ),
    StackSite(
        "predictions",
        r"torch_pad_and_concatenate|nested_concat|distributed_concat",
        "The Trainer keeps the logits of every evaluation batch on the GPU, and copies them all to append the next.",
        cause="validation",
        phase="validation",
    ),
    StackSite(
        "master_weights",
        r"initialize_optimizer_states|_create_fp32_partitions|_configure_(zero|bf16|fp16)_optimizer",
        "DeepSpeed ran out while it made the optimizer's float32 weights and state, whatever the batch.",
        cause="optimizer_state",
    ),
    StackSite(
        "upcast",
        r"prepare_model_for_(kbit|int8)_training",
        "prepare_model_for_kbit_training casts every unquantized weight, such as the embeddings, to float32.",
        cause="too_large",
    ),
    StackSite(
        "pretrained",
        r"from_pretrained|from_single_file|load_checkpoint_and_dispatch|set_module_tensor_to_device"
        r"|caching_allocator_warmup|into_meta_model|core_model_loading|checkpoint shards:\s+\d?\d%",
        "It ran out while loading the model's weights, before any batch.",
        "!computes",
        "checkpoint_load",
        "resume",
    ),
    StackSite(
        "weights",
        r"module\.py in (module\.)?(_apply|convert|to|cuda)\b|in (create_weights|load_model|load_models_gpu)\b"
        r"|failed to load model|torch/nn/modules/\w+\.py in (\w+\.)?__init__|fsdp/_init_utils"
        r"|parallel/distributed\.py in (\w+\.)?(__init__|_ddp_init)"
        r"|(model|pipe\w*|\bt)\.(to|cuda)\(",
        "It ran out while putting the model's weights on the GPU, so the batch is not the trouble.",
        "!computes",
        "too_large",
    ),
    StackSite(
        "kv_cache",
        r"cache_utils\.py|(past_key_values?|key_cache|value_cache)\W.*(update|cat)|torch\.cat\(\W*past",
        "The request is for the KV cache, which grows with every token of every sequence.",
        innermost=True,
    ),
    StackSite(
        "logits",
        r"cross_entropy|lm_head|logits\S*\.(float|contiguous|to)\(|log_softmax|shift_logits|causallmloss|convert_to_fp32"
        r"|logsumexp\(\w*logits",
        "The request is for the logits or the loss over them: batch × length × vocabulary (or classes).",
        innermost=True,
    ),
    StackSite(
        "vae",
        r"vae\w*\.(decode|encode)|vae(de|en)code|autoencoder\w*\.py|/vae\w*\.py|(de|en)code_first_stage|regular vae",
        "It ran out in the VAE, whose memory grows with the pixels and frames that it takes at once.",
    ),
    StackSite(
        "attention",
        r"scaled_dot_product|attn_(weights|output|scores|probs)|attention_(scores|probs)|in \w*attention\w*:"
        r"|(attn|sim|scores)\W.*(softmax|matmul|bmm|einsum|@)",
        "It ran out in attention, whose memory grows with the length or the resolution.",
        innermost=True,
    ),
]


def site_of(frames: Sequence[ExternalFrame], lines: Sequence[str], traits: JobTraits) -> StackSite | None:
    """`lines` are the failure's messages, and what was printed just before if it has no frames."""
    whole = normal(stack_text(frames, lines))
    inner = normal(stack_text([frame for frame in frames if not _WRAPPER.search(frame.path)][-_INNERMOST:], lines))
    fitting = (site for site in SITES if traits.hold(site.when))
    return next((site for site in fitting if search(site.regex, inner if site.innermost else whole)), None)
