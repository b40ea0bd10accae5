"""Why a GPU ran out, as far as one message's figures and the phase can tell."""

from __future__ import annotations

from dataclasses import asdict

from ...record.logs.figures import Figures
from ...sizes import MIB, format_size
from ..model import Cause, Finding, Remedy

OTHERS = 0.25  # of the GPU: more than one process's context and libraries ever take
_HUGE = 0.8
_FRAGMENTED = 0.1
_PHASE_CAUSES: dict[str | None, Cause] = {
    "resume": "checkpoint_load",
    "optimizer": "optimizer_state",
    "validation": "validation",
}

_SMALLER_BATCH = Remedy("Use a smaller batch, and accumulate gradients to keep the total", False)
_ADVICE: dict[Cause, tuple[str, list[Remedy]]] = {
    "swallowed_oom": (
        "The script caught the error and went on, so it trained without those batches.",
        [
            Remedy("Stop catching the error, or stop after a few, so that no data is dropped unseen", False),
            Remedy("Make the largest batch fit: cap the size of samples, or split the batch that fails", False),
        ],
    ),
    "other_process": (
        "Much of the GPU is held outside this process's PyTorch allocator, most likely by other processes.",
        [
            Remedy("See who holds it with nvidia-smi, and stop any stale job of yours", True),
            Remedy("Pick a free GPU with CUDA_VISIBLE_DEVICES", True),
            Remedy(
                "If they are this job's ranks, call torch.cuda.set_device(local_rank) before any other CUDA call", True
            ),
        ],
    ),
    "checkpoint_load": (
        "It ran out while loading a checkpoint, which can put a second copy of the weights on the GPU.",
        [
            Remedy("Load with map_location='cpu', and delete the checkpoint once its state is loaded", True),
            Remedy("If one copy of the weights does not fit, shard them or load them in lower precision", False),
        ],
    ),
    "optimizer_state": (
        "It ran out in the optimizer's step. Adam keeps two more copies of the parameters, whatever the batch.",
        [
            Remedy("Shard the state over the GPUs (ZeroRedundancyOptimizer), or offload it to the host", True),
            Remedy("Pass foreach=False or fused=True, which avoids one passing copy but may round differently", False),
            Remedy("Use an 8-bit optimizer, or train fewer parameters", False),
        ],
    ),
    "validation": (
        "It ran out in validation, which often keeps gradients, gathers outputs or uses larger inputs.",
        [
            Remedy("Validate under torch.no_grad(); model.eval() alone still builds the graph", True),
            Remedy("Move the outputs that you keep to the host, or reduce them, batch by batch", True),
            Remedy("Use a smaller batch for validation", False),
        ],
    ),
    "memory_fraction": (
        "The process hit its own cap on memory while the GPU still had room.",
        [Remedy("Raise or remove torch.cuda.set_per_process_memory_fraction", True)],
    ),
    "single_huge_request": (
        "One request is too large by itself, so freeing other memory will not help.",
        [
            Remedy("Check the shapes at that operation for an outsized input or an unintended broadcast", False),
            Remedy("Compute it in chunks, or use scaled_dot_product_attention if it is attention", False),
        ],
    ),
    "fragmentation": (
        "There was enough idle memory, but in pieces that were each too small for the request.",
        [
            Remedy("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (torch 2.1 or later, on Linux)", True),
            Remedy("Otherwise set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:512, which can be slower", True),
            Remedy("Pad or bucket the inputs to a few shapes", False),
        ],
    ),
    "too_large": (
        "The job's own tensors fill the GPU.",
        [
            Remedy("Recompute activations with torch.utils.checkpoint (BatchNorm layers need care)", True),
            _SMALLER_BATCH,
            Remedy("Use mixed precision, or smaller inputs", False),
        ],
    ),
    "worker_cuda_context": (
        "A DataLoader worker used CUDA. Each worker that does so needs a context of its own on the GPU.",
        [Remedy("Keep the dataset and collate_fn on the CPU, and move each batch to the GPU in the loop", True)],
    ),
}


def gpu_cause(figures: Figures, phase: str | None, over_block_limit: bool = False) -> Cause | None:
    """The first rule that fits wins."""
    outside = outside_allocator(figures)
    if outside is not None and outside > OTHERS * (figures.capacity or 0):
        return "other_process"
    if phase in _PHASE_CAUSES:
        return _PHASE_CAUSES[phase]
    if over_block_limit:
        return "single_huge_request"
    requested, capacity, allocated = figures.requested, figures.capacity, figures.allocated
    if requested is None or not capacity:
        return None
    if figures.allowed and (figures.reserved or allocated or 0) + requested > figures.allowed and has_room(figures):
        return "memory_fraction"
    if has_room(figures):
        return None
    if requested >= _HUGE * capacity:
        return "single_huge_request"
    if allocated is None:
        return None
    if figures.reserved is None:  # what else is on the GPU is unknown
        return "too_large" if allocated + (figures.other or 0) + requested > capacity / 2 else None
    idle = figures.reserved - allocated
    return (
        "fragmentation" if idle >= _FRAGMENTED * capacity and idle + (figures.free or 0) >= requested else "too_large"
    )


def gpu_finding(cause: Cause, figures: Figures) -> Finding:
    summary, remedies = _ADVICE[cause]
    evidence = {
        f"{name}_bytes": size for name, size in asdict(figures).items() if isinstance(size, int) and name != "gpu"
    }
    return Finding(cause, summary, evidence=evidence, remedies=list(remedies), details=_details(cause, figures))


def outside_allocator(figures: Figures) -> int | None:
    """The context, libraries and other processes."""
    if figures.capacity is None or figures.free is None or figures.reserved is None:
        return None
    return figures.capacity - figures.free - figures.reserved


def has_room(figures: Figures) -> bool:
    """Whether plainly more was free than was asked for. The driver never hands out its last few megabytes."""
    return figures.requested is not None and (figures.free or 0) > 1.1 * figures.requested + 32 * MIB


def breakdown(figures: Figures) -> dict[str, int]:
    parts = {"other_tensors": figures.allocated, "contexts": figures.other}
    if figures.reserved is not None and figures.allocated is not None:
        parts["fragmentation"] = figures.reserved - figures.allocated
    if outside := outside_allocator(figures):
        parts["other_processes" if outside > OTHERS * (figures.capacity or 0) else "contexts"] = outside
    return {name: size for name, size in parts.items() if size is not None and size >= 0}


def _details(cause: Cause, figures: Figures) -> list[str]:
    requested, capacity, free = map(format_size, (figures.requested, figures.capacity, figures.free))
    idle = (figures.reserved or 0) - (figures.allocated or 0)
    if cause == "other_process":
        outside, reserved = format_size(outside_allocator(figures)), format_size(figures.reserved)
        return [f"{capacity} - {free} free - {reserved} reserved here = {outside} elsewhere", *_processes(figures)]
    if cause == "memory_fraction":
        return [f"It may use {format_size(figures.allowed)}, and asked for {requested} more with {free} free"]
    if cause == "fragmentation":
        return [
            f"{format_size(idle)} reserved but idle + {free} free would cover the {requested} asked for",
            "empty_cache() cannot help: PyTorch had already given back every segment that it could",
        ]
    if figures.requested is None or not figures.capacity:
        return []
    if cause == "single_huge_request":
        return [f"{requested} is {figures.requested / figures.capacity:.0%} of the {capacity} there is"]
    if figures.allocated is None:
        return []
    details = [f"Tensors held {format_size(figures.allocated)} of {capacity} when it asked for {requested} more"]
    if cause == "too_large" and figures.reserved is not None:
        details.append(f"Only {format_size(max(idle, 0))} was reserved but idle, so allocator settings can gain little")
    return details


def _processes(figures: Figures) -> list[str]:
    """In a container the job is listed under a pid that is not its own, so one entry of its size is left out."""
    reserved = figures.reserved or 0
    others = sorted(figures.processes, key=lambda process: -process[1])
    if sum(size for _, size in others) > (outside_allocator(figures) or 0) + reserved / 2:
        others.remove(min(others, key=lambda process: (process[1] < reserved, abs(process[1] - reserved))))
    if len(others) > 2 and others[-1][1] >= 0.9 * others[0][1]:
        return [
            f"{len(others)} processes hold about {format_size(others[0][1])} each, as ranks or workers of one job do"
        ]
    return [f"Process {pid} holds {format_size(size)}" for pid, size in others[:3]]
