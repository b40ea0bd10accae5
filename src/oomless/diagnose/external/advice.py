"""Chooses the remedies that can help this job, most promising first."""

from __future__ import annotations

from ..advice.remedies import REMEDIES
from ..advice.traits import JobTraits
from ..model import Finding, Remedy

GENERAL = "general"  # the catalog's own remedies for the cause
# The first row whose condition holds lists the remedies, by their names in remedies.py.
ADVICE = {
    # Causes that no library changes
    "swallowed_oom|memory_fraction|worker_cuda_context": GENERAL,
    "busy_at_start": "stop_others free_gpu less_share",
    "other_process small_outside": "stop_others batch inputs",
    "other_process": "stop_others free_gpu set_device",
    # Servers
    "cache_too_small": "context more_share tensor_parallel weights",
    "no_cache_room": "more_share context requests tensor_parallel weights",
    "waking": "less_share make_way",
    "profiling": "requests context tensor_parallel weights",
    "gpu_oom serving weights|checkpoint_load": "tensor_parallel weights offload device",
    "gpu_oom serving": "less_share requests graphs tensor_parallel device",
    # Sites and phases
    "paged": "paging",
    "state_dict": "gather_on_cpu save_shards",
    "gpu_oom saving": "save_from_cpu",
    "predictions": "reduce_logits outputs",
    "upcast": "restart upcast weights",
    "dispatch": "restart weights offload stop_others",
    "weights|pretrained": "restart place weights offload device",
    "gpu_oom checkpoint_load image_app|diffusers": "restart offload weights",
    "gpu_oom checkpoint_load": f"restart {GENERAL}",
    "optimizer_state deepspeed|fsdp|trainer|small_optimizer|lora": "restart shard optimizer adapters",
    "optimizer_state": f"restart {GENERAL}",
    "validation generation": "restart eval_batch inputs",
    "validation": "restart no_grad outputs eval_batch",
    "vae inference|!trains": "restart tiles inputs allocator offload",
    "vae": "restart tiles inputs batch allocator",
    "kv_cache": "restart inputs kv_cache allocator weights",
    "logits inference": "restart no_grad allocator loss inputs",
    "logits": "restart allocator inputs loss batch",
    "attention inference": "restart no_grad attention inputs allocator offload",
    "attention single_huge_request": "attention inputs batch",
    "attention": "restart allocator attention recompute batch inputs",
    "fallback": "batch inputs",
    # What the figures say
    "gpu_oom single_huge_request inference": "inputs chunks",
    "single_huge_request dominant": "chunks inputs batch",
    "gpu_oom single_huge_request": f"{GENERAL} inputs",
    "gpu_oom inference|generation": "restart no_grad allocator inputs offload weights device",
    "fragmentation nvidia linux !expandable": f"restart split_size {GENERAL}",
    "fragmentation": "restart allocator pad",
    "too_large checkpointing": "restart batch inputs shard optimizer adapters precision device",
    "too_large": "restart recompute batch inputs precision shard device",
    "unaccounted": "restart stop_others batch inputs",
    "nvml": "device batch inputs",
    "gpu_oom allocator|no_figures|vague !has_room": "restart batch inputs",
    "gpu_oom driver|library|nccl": "restart stop_others batch",
    # The host
    "host_oom single_huge_request": GENERAL,
    "host_oom saving fsdp|deepspeed": "save_shards more_ram",
    "host_oom checkpoint_load": "page_file load_once load_lightly hold_less more_ram",
    "worker_memory": "page_file index prefetch workers more_ram",
    "host_oom !pinned !mmap": "page_file hold_less load_once more_ram",
    "map_died": "num_proc dmesg",
    "shm_too_small by_nccl": "shm nccl_shm",
    "shm_too_small": "shm prefetch workers",
    "fd_limit windows": "close_files workers",
    # Collectives
    "rank_mismatch trace_differs": "leaf_modules same_modules",
    "first_collective": "transport timeout",
    "collective_timeout !rank_mismatch": "timeout",
    "": GENERAL,
}


def remedies_for(traits: JobTraits, finding: Finding | None) -> list[Remedy]:
    """`traits` must hold the failure's kind and site."""
    traits.add(finding.cause if finding else None)
    remedies = []
    for name in next(names for condition, names in ADVICE.items() if traits.hold(condition)).split():
        if name == GENERAL:
            remedies += finding.remedies if finding else []
        elif remedy := next((each for condition, each in REMEDIES[name].items() if traits.hold(condition)), None):
            remedies.append(remedy)
    return remedies
