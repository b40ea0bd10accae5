"""How libraries on top of PyTorch, and the places where jobs run, report a lack of memory in words of their own."""

from .base import ErrorPattern

_KERNEL_DIED = (
    "A notebook does not say why its kernel died. Full RAM is the usual reason, and a native crash the other."
)

LIBRARIES = [
    # vLLM, SGLang and TGI
    ErrorPattern(
        "no_cache_room",
        "gpu_oom",
        "proof",
        r"no available memory for the cache blocks|not enough memory\W please try to increase --mem-fraction-static",
        event="had no GPU memory left for its KV cache",
    ),
    ErrorPattern(
        "cache_too_small",
        "gpu_oom",
        "proof",
        r"to serve at least one request with the model|larger than the available kv cache memory"
        r"|larger than the maximum number of tokens that can be stored in kv cache|exceeds available mamba cache",
        event="had too little GPU memory left for its KV cache",
    ),
    ErrorPattern(
        "busy_at_start",
        "gpu_oom",
        "proof",
        r"free memory on device [\w:]{0,9} \([\d./]+ gi?b\) on startup is less than",
        event="found too little free GPU memory to start",
    ),
    ErrorPattern("no_figures", "gpu_oom", "proof", r"not enough memory to handle \d+ (prefill|total) tokens"),
    # Transformers, Accelerate and bitsandbytes
    ErrorPattern(
        "not_dispatched",
        "gpu_oom",
        "proof",
        r"some modules are dispatched on the cpu or the disk|trying to offload the whole model to the disk"
        r"|current device_map had weights offloaded to the disk|need an offload_dir to dispatch this model",
        event="had too little GPU memory for the model's weights",
    ),
    ErrorPattern(
        "paged",
        "gpu_oom",
        "proof",
        r"error out of memory at line \d+ in file \S{0,200}? pythoninterface",
        "bitsandbytes could not get unified memory for a paged optimizer. Windows and WSL allow little of it.",
    ),
    ErrorPattern(
        "driver", "gpu_oom", "proof", r"error out of memory at line \d+", "This error comes from a bitsandbytes kernel."
    ),
    ErrorPattern(
        "map_died",
        "worker_crash",
        "echo",
        r"subprocesses has abruptly died during map",
        "A process that dies without an error was often killed for lack of CPU RAM.",
        event="lost a worker of datasets.map",
    ),
    # ComfyUI, whose allocator gives no figures
    ErrorPattern(
        "no_figures",
        "gpu_oom",
        "proof",
        r"exception type: torch(\.cuda)?\.outofmemoryerror|got an oom, unloading|ran out of memory on your gpu"
        r"|during processing !!! allocation on device(?!\d* would)",
    ),
    ErrorPattern("no_figures", "gpu_oom", "proof", r"^(\w+ )?Allocation on device\W*$", whole_line=True),
    ErrorPattern(
        "fallback",
        "gpu_oom",
        "warning",
        r"ran out of memory when regular vae",
        "The job went on, more slowly. Tiles can leave faint seams.",
        event="ran out of GPU memory in the VAE, and fell back to tiles",
    ),
    # DirectML
    ErrorPattern("allocator", "gpu_oom", "proof", r"could not allocate tensor with \d+ bytes|dml allocator out of mem"),
    # Ultralytics
    ErrorPattern(
        "fallback",
        "gpu_oom",
        "warning",
        r"outofmemoryerror in taskalignedassigner, using cpu",
        "The job went on, more slowly. Memory is tight, so a later step may run out for good.",
        event="ran out of GPU memory in the label assigner, and that step fell back to the CPU",
    ),
    ErrorPattern(
        "fallback",
        "gpu_oom",
        "warning",
        r"out of memory in taskalignedassigner",
        "The job went on, more slowly. Memory is tight, so a later step may run out for good.",
        event="ran out of GPU memory in the label assigner, and retried one image at a time",
    ),
    # DeepSpeed
    ErrorPattern(
        "killed",
        "host_oom",
        "likely",
        r"killing subprocess(?!.{0,4000}? return code = (?!-9))",
        "A rank ended with no error of its own, just after DeepSpeed reported that RAM was over 80% full.",
        after=r"virtual memory: used = [\d.]+ gb, percent = ([89]\d|100)(?!.* percent =)",
        outside=True,
    ),
    # Ray
    ErrorPattern(
        "killed",
        "host_oom",
        "possible",
        r"process is killed by sigkill by oom killer",
        "Ray does not know why its worker died. `dmesg -T | grep -i kill` there says whether it was the OOM killer.",
        outside=True,
    ),
    # Colab, Kaggle and Jupyter
    ErrorPattern(
        "notebook_limit",
        "host_oom",
        "proof",
        r"crashed after using all (the)? available ram|notebook tried to allocate more memory than is available",
        "The limit is the session's CPU RAM, not the GPU's memory.",
        outside=True,
    ),
    ErrorPattern(
        "kernel_died",
        "host_oom",
        "possible",
        r"session crashed for an unknown reason|appears to have died\W it will restart|kernel crashed while executing"
        r"|deadkernelerror|kernelrestarter: restarting kernel|kernel died while waiting",
        _KERNEL_DIED,
        outside=True,
    ),
    ErrorPattern(
        "kernel_died",
        "host_oom",
        "possible",
        r"\^C$",
        "Colab prints ^C when it ends a command that fills the RAM, but also when you interrupt one.",
        after=r"tcmalloc: large alloc|/content/",
        outside=True,
        whole_line=True,
    ),
]
