"""The one table of causes, for records, logs and snapshots.

It says what can be said from the cause alone. A rule that has more evidence words its own summary or remedies.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from ..advice.remedies import FEWER_WORKERS, FREE_GPU, LESS_PREFETCH, STOP_OTHERS
from ..model import Cause, Finding, Remedy

FORK = Remedy('Pass multiprocessing_context="fork" to the DataLoader', True)
FILE_SYSTEM_SHARING = Remedy(
    "Call torch.multiprocessing.set_sharing_strategy('file_system'), which can leak files", True
)
LET_ERRORS_THROUGH = Remedy("Let out-of-memory errors through, so that no data is lost unseen", False)
CPU_DATASET = Remedy("Return CPU tensors from the dataset and collate_fn, and move each batch in the loop", True)
_CHECK_SHAPES = Remedy("Check the shapes there for an outsized input or an unintended broadcast", False)


class CauseSpec(NamedTuple):
    summary: str = ""  # empty where only a record shows the cause, and its rule names what it found
    remedies: tuple[Remedy, ...] = ()


# In order of importance: what hides a failure, then particular causes, then those that are left when nothing else fits.
CAUSES: dict[Cause, CauseSpec] = {
    "hang_after_oom": CauseSpec(),
    "swallowed_oom": CauseSpec(
        "The script caught the error and went on, so it trained without those batches.",
        (
            LET_ERRORS_THROUGH,
            Remedy("Make the largest batch fit: cap the size of samples, or split the batch that fails", False),
        ),
    ),
    "worker_stuck": CauseSpec(),
    "rank_mismatch": CauseSpec(
        "The ranks timed out in different collectives, so they had stopped running the same steps.",
        (Remedy("Give every rank the same number of batches, and skip a step on all ranks or on none", False),),
    ),
    "memory_fraction": CauseSpec(
        "The process hit its own cap on memory while the GPU still had room.",
        (Remedy("Raise or remove torch.cuda.set_per_process_memory_fraction", True),),
    ),
    "other_process": CauseSpec(
        "Much of the GPU is held outside this process's PyTorch allocator, most likely by other processes.",
        (
            STOP_OTHERS,
            FREE_GPU,
            Remedy(
                "If they are this job's ranks, call torch.cuda.set_device(local_rank) before any other CUDA call", True
            ),
        ),
    ),
    "worker_cuda_context": CauseSpec(
        "A DataLoader worker used CUDA. Each worker that does so needs a context of its own on the GPU.", (CPU_DATASET,)
    ),
    "stray_context": CauseSpec(),
    "eval_keeps_graph": CauseSpec(),
    "checkpoint_load": CauseSpec(
        "It ran out while loading a checkpoint, which can put a second copy of the weights on the GPU.",
        (
            Remedy("Load with map_location='cpu', and delete the checkpoint once its state is loaded", True),
            Remedy("If one copy of the weights does not fit, shard them or load them in lower precision", False),
        ),
    ),
    "growing_memory": CauseSpec(),
    "single_huge_request": CauseSpec(
        "One tensor is too large by itself, so freeing other memory will not help.",
        (_CHECK_SHAPES, Remedy("Compute it in chunks, or with scaled_dot_product_attention if it is attention", False)),
    ),
    "large_sample": CauseSpec(
        "Ordinary batches fit, but one with an unusually large sample does not.",
        (
            Remedy(
                "Offload saved activations to CPU RAM for such batches only (`oomless fit` does)", True, "offload_above"
            ),
            Remedy("Cap the size of samples, or batch them by total size", False),
        ),
    ),
    "optimizer_state": CauseSpec(
        "The optimizer's state and temporaries do not fit, whatever the batch.",
        (
            Remedy("Shard the state over several GPUs (ZeroRedundancyOptimizer), or offload it to CPU RAM", True),
            Remedy("Pass foreach=False or fused=True, which avoids a temporary copy but may round differently", False),
            Remedy("Use an 8-bit optimizer, or train fewer parameters", False),
        ),
    ),
    "validation": CauseSpec(
        "It ran out in validation, which often keeps gradients, gathers outputs or uses larger inputs.",
        (
            Remedy("Validate under torch.no_grad(); model.eval() alone still builds the graph", True),
            Remedy("Move the outputs that you keep to the CPU, or reduce them, batch by batch", True),
            Remedy("Use a smaller batch for validation", False),
        ),
    ),
    "fragmentation": CauseSpec(
        "There was room, but not in one piece.",
        (
            Remedy("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", True),
            Remedy("Pad inputs to a few fixed sizes, so that blocks can be reused", False),
        ),
    ),
    "too_large": CauseSpec(
        "The job's own tensors fill the GPU.",
        (
            Remedy("Use activation checkpointing, with torch.utils.checkpoint (BatchNorm layers need care)", True),
            Remedy("Use a smaller batch, and accumulate gradients to keep the total", False),
            Remedy("Use mixed precision, or smaller inputs", False),
        ),
    ),
    "shm_too_small": CauseSpec(
        "/dev/shm, through which workers and ranks pass tensors, is too small. Docker's default is 64 MB.",
        (
            Remedy("Enlarge it: docker run --shm-size=8g or --ipc=host, or an emptyDir with medium: Memory", True),
            LESS_PREFETCH,
            FEWER_WORKERS,
        ),
    ),
    "fd_limit": CauseSpec(
        "The limit on open files was reached. Each tensor from a worker holds one open for as long as it lives.",
        (
            Remedy("If you keep tensors from the loader, keep a .clone() of each instead", True),
            Remedy("Raise the limit with `ulimit -n 65536`", True),
            FILE_SYSTEM_SHARING,
        ),
    ),
    "worker_memory": CauseSpec(
        "RAM ran out around the DataLoader's workers. Each can end up with its own copy of the dataset.",
        (
            Remedy("Hold the dataset's index in NumPy arrays or a memory map, not in lists and dicts", True),
            Remedy("Lower prefetch_factor, or give the job more RAM", True),
            FEWER_WORKERS,
        ),
    ),
    "host_growth": CauseSpec(),
    "slow_worker_start": CauseSpec(),
}
# The causes that can exhaust CPU RAM as well as a GPU.
_IN_CPU_RAM: dict[Cause, CauseSpec] = {
    "checkpoint_load": CauseSpec(
        "RAM ran out while loading a checkpoint. Every rank on a machine reads a whole copy of its own.",
        (
            Remedy("Load with torch.load(mmap=True), or low_cpu_mem_usage=True in from_pretrained", True),
            Remedy("Load on one rank at a time, or give the job more RAM", True),
        ),
    ),
    "single_huge_request": CauseSpec(
        "One request for CPU RAM is outsized.",
        (Remedy("Build the array in parts, or map it from a file", True), _CHECK_SHAPES),
    ),
}


class Located(Protocol):
    """A frame or a failure."""

    @property
    def file(self) -> str | None: ...
    @property
    def line(self) -> int | None: ...
    @property
    def source(self) -> str | None: ...


def finding(
    cause: Cause,
    summary: str | None = None,
    at: Located | None = None,
    evidence: dict[str, Any] | None = None,
    details: Iterable[str] = (),
    remedies: Iterable[Remedy] | None = None,
    *,
    in_cpu_ram: bool = False,
) -> Finding:
    """Make a finding. The summary and the remedies are the table's, unless they are given."""
    spec = _IN_CPU_RAM.get(cause, CAUSES[cause]) if in_cpu_ram else CAUSES[cause]
    found = Finding(cause, summary or spec.summary, evidence=evidence or {}, details=list(details))
    found.remedies = list(spec.remedies if remedies is None else remedies)
    if at:
        found.file, found.line, found.source = at.file, at.line, at.source
    return found
