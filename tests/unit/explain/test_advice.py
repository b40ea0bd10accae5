"""Advice that fits the platform, the kind of job and the place where it ran out."""

import re
import typing

import pytest
from log_samples import CALL, FORWARD, MAIN, VLLM_START, bar, explain, library, new_oom, old_oom, steps, traceback

from oomless.diagnose.advice import remedies, traits
from oomless.diagnose.external import advice, gpu_causes, sites
from oomless.diagnose.model import Cause, Kind
from oomless.record.logs.patterns import LOG_PATTERNS

FULL = new_oom()
IN_PIECES = FULL.replace("22.00", "15.00").replace("512.00 MiB", "7.50 GiB")
CROWDED = new_oom(allocated="4.00 GiB")
TRAINER = library("transformers/trainer.py", "_inner_training_loop")
GENERATE = library("transformers/generation/utils.py", "generate")
WINDOWS = ("D:\\work\\train.py", 4, "train", "net(x)")
CELL = "OutOfMemoryError      Traceback (most recent call last)\nCell In[2], line 1\n----> 1 net(x)\n"
KV = "ValueError: To serve at least one request with the model's max seq len (8192), (4.00 GiB KV cache is needed"


def vllm(function):
    return library("vllm/v1/worker/gpu_model_runner.py", function)


def ran_out(*frames, error=FULL):
    return traceback(error, MAIN, *frames)


# Each is a log, its cause, what the screen must say, and what it must not.
CASES = {
    "trainer": (ran_out(TRAINER, FORWARD), "too_large", "gradient_checkpointing=True.*per_device_train", "utils.check"),
    "checkpoints already": (
        ran_out(TRAINER, library("torch/utils/checkpoint.py", "checkpoint"), FORWARD),
        "too_large", "per_device_train", "checkpointing",
    ),
    "settings": (
        "per_device_train_batch_size=1,\nbf16=True,\ngradient_checkpointing=False,\n" + ran_out(TRAINER, FORWARD),
        "too_large", "gradient_checkpointing=True", "per_device_train|bf16",
    ),
    "batch of 16": ("per_device_train_batch_size=16,\n" + ran_out(TRAINER), "too_large", "per_device_train", "^$"),
    "predictions": (
        ran_out(library("transformers/trainer_pt_utils.py", "nested_concat"), error=IN_PIECES),
        "validation", "eval_accumulation_steps", "ALLOC_CONF|no_grad",
    ),
    "trainer's validation": (
        ran_out(TRAINER, library("transformers/trainer.py", "evaluation_loop"), FORWARD),
        "validation", "per_device_eval", "no_grad",
    ),
    "logits": (
        ran_out(TRAINER, FORWARD, library("torch/nn/functional.py", "cross_entropy")),
        "too_large", "logits.*use_liger_kernel", "checkpointing",
    ),
    "generation": (
        ran_out(("/srv/chat.py", 3, "evaluate", "f()"), GENERATE, FORWARD),
        "too_large", "while generating.*max_new_tokens", "validat|checkpointing|accumulate",
    ),
    "generation in training": (
        ran_out(TRAINER, library("transformers/trainer.py", "evaluate"), GENERATE, FORWARD),
        "validation", "max_new_tokens", "no_grad",
    ),
    "pretrained": (
        ran_out(library("transformers/modeling_utils.py", "from_pretrained")),
        "checkpoint_load", "4 bits", "map_location|smaller batch",
    ),
    "moving weights": (
        ran_out(library("torch/nn/modules/module.py", "_apply"), error=IN_PIECES),
        "too_large", "lower precision", "smaller batch|checkpointing",
    ),
    "fsdp": (
        ran_out(library("torch/distributed/fsdp/_state_dict_utils.py", "_full_post_state_dict_hook")),
        "too_large", "while saving.*offload_to_cpu", "smaller batch|do not trust",
    ),
    "fsdp's warnings": (
        f"UserWarning: Failed to clone() tensor with name w. Error: {old_oom()[14:]}\n" * 4,
        "too_large", "do not trust", "carried on",
    ),
    "deepspeed": (
        ran_out(library("deepspeed/runtime/zero/stage_1_and_2.py", "initialize_optimizer_states")),
        "optimizer_state", "offload_optimizer", "ZeroRedundancy|batch size",
    ),
    "deepspeed offloads": (
        "Using DeepSpeedCPUAdam\n" + ran_out(library("deepspeed/runtime/engine.py", "backward")),
        "too_large", '"stage": 3', "offload_optimizer",
    ),
    "8-bit already": (
        ran_out(library("bitsandbytes/optim/optimizer.py", "step")), "optimizer_state", "fewer param", "8-bit|foreach",
    ),
    "vllm's cache": (KV, "too_large", "4.00 GiB.*Lower max_model_len", "oomless (run|check)|batch"),
    "vllm's graphs": (
        ran_out(vllm("capture_model")), "too_large", "Lower gpu_memory_utilization.*enforce_eager", "Raise|checkpoint",
    ),
    "vllm is eager": ("enforce_eager=True\n" + ran_out(vllm("execute_model")), "too_large", "max_num_seqs", "eager"),
    "vllm's weights": (ran_out(vllm("load_model")), "too_large", "tensor_parallel_size", "max_num_seqs|utilization"),
    "a trainer beside vllm": (
        "Initializing a V1 LLM engine\n" + ran_out(TRAINER, FORWARD), "too_large", "per_device", "max_num_seqs",
    ),
    "diffusers": (
        ran_out(library("diffusers/pipelines/flux/pipeline_flux.py", "__call__"), FORWARD),
        "too_large", "resolution.*enable_model_cpu_offload", "checkpointing|gradients",
    ),
    "vae": (
        ran_out(library("diffusers/pipelines/a.py", "__call__"), library("diffusers/models/vae.py", "forward"), CALL),
        "too_large", "enable_tiling", "checkpointing",
    ),
    "comfyui": (
        "# ComfyUI Error Report\n- **Node Type:** VAEDecodeTiled\n- **Exception Type:** torch.OutOfMemoryError\n",
        None, "VAEDecodeTiled node.*smaller tiles", "oomless (run|check)|Use the tiled",
    ),
    "comfyui goes on": (
        f"!!! Exception during processing !!! {old_oom()[14:]}\n{bar('')}\n" * 3, "too_large", "vram", "trained",
    ),
    "windows": (traceback(IN_PIECES, WINDOWS), "fragmentation", "max_split_size_mb", "expandable|oomless (run|check)"),
    "windows' files": (traceback("OSError: [Errno 24] x", WINDOWS), "fd_limit", "Close the files", "ulimit"),
    "expandable already": (
        "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n" + IN_PIECES, "fragmentation", "Pad", "expandable",
    ),
    "pytorch's hint": (
        IN_PIECES + " try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.",
        "fragmentation", "expandable", "max_split",
    ),
    "notebook": (CELL + FULL, "too_large", r"1\. Restart the kernel", "oomless (run|check)"),
    "rocm": (CROWDED.replace("CUDA", "HIP"), "other_process", "rocm-smi.*HIP_VISIBLE", "nvidia|CUDA_VISIBLE"),
    "unified": (FULL.replace("24.00", "119.70"), "other_process", "page cache", "VISIBLE"),
    "windows by its slashes": (
        "RuntimeError: [enforce fail at ..\\c10\\core\\alloc_cpu.cpp:9] DefaultCPUAllocator: not enough memory",
        None, "page file", "oomless run",
    ),
    "directml": ("Could not allocate tensor with 1048576 bytes. Not enough GPU video", None, "1 MiB", "oomless"),
    "small gpu": (
        old_oom("20.00 MiB", "1.00 GiB", "2.00 MiB", "1.25 GiB").replace("11.00", "2.00"),
        "other_process", "context.*smaller batch", "VISIBLE",
    ),
    "copied from colab": (
        f"{CELL}[/env/diffusers/models/vae.py](https://localhost:8080/#) in forward(self)\n--> 9 f(x)\n{FULL}",
        "too_large", "enable_tiling", "checkpointing",
    ),
    "last line alone": (f"    state['exp_avg'] = zeros(p)\n    ^^^\n{FULL}", "optimizer_state", "8-bit", "smaller"),
    "vllm's share": (VLLM_START, "other_process", "20.5 GiB of 24.0 GiB.*utilization of 0.14", "Raise"),
    "heartbeat": ("ProcessGroupNCCL's watchdog got stuck for 480 seconds", None, "HEARTBEAT", "group's timeout"),
    "nccl's shm": ("NCCL WARN Error while creating shared memory segment", "shm_too_small", "shm-size", "prefetch"),
    "slurm": (steps(3) + "slurmstepd: Detected 1 oom_kill event", None, "--mem", "limits.memory"),
    "colab": ("Your session crashed after using all available RAM.", None, "session with more", "--mem|limits"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_advice_fits_the_job(name):
    log, cause, says, never_says = CASES[name]
    report = explain(log)
    screen = " ".join(str(report).split())
    assert [finding.cause for finding in report.findings] == ([cause] if cause else [])
    assert re.search(says, screen) and not re.search(never_says, screen), screen


def test_every_name_in_the_tables_means_something():
    added = {"swallowed", "fragmented", "has_room", "unaccounted", "dominant", "small_outside"}
    added |= {"first_collective", "waited", "saving"}
    added |= {"recorded", "batch_norm", "images", "half_weights", "fused_optimizer", "diffusers_model"}
    added |= {"can_checkpoint", "idle_checkpointing", "gathers_on_host", "reduces_logits"}
    known = added.union(
        *(traits._IN_LOG, traits._IN_STACK, traits._DERIVED, typing.get_args(Cause), typing.get_args(Kind)),
        (each.name for each in [*LOG_PATTERNS, *sites.SITES]),
    )
    conditions = [*advice.ADVICE, *gpu_causes._SUMMARIES, *traits._DERIVED.values(), *(s.when for s in sites.SITES)]
    conditions += [condition for wordings in remedies.REMEDIES.values() for condition in wordings]
    assert set(re.findall(r"\w+", " ".join(conditions))) <= known
    of_records = {"free_training", "offload_rare", "cap", "fuse", "spread"}
    assert set(" ".join(advice.ADVICE.values()).split()) | of_records == {advice.GENERAL, *remedies.REMEDIES}
