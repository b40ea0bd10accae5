"""Whether fragmentation alone decides the verdict, and what the rehearsal that tests that showed.

Where it does, one GPU disagrees with itself from one release of PyTorch to the next. docs/accuracy.md has the figures.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..record.model import Record, Variant
from ..sizes import format_size
from .causes.oom_facts import OomFacts
from .gaps import gap
from .gpu_summary import fullest_gpu
from .model import Gap, Gpu, Report
from .ooms import unrecovered
from .variants import lacks_margin, ran_out, used_bytes

_SETTING = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
_ROOM_ERROR = 0.01  # of a GPU: about how far the room that its driver and a context leave may be from the catalog's


def doubtful_bytes(gpu: Gpu) -> int:
    """The part of the GPU that a real one of its kind may not have."""
    return int((gpu.capacity_bytes or 0) * _ROOM_ERROR)


def failed_with_room(record: Record, report: Report) -> Gpu | None:
    """The GPU that ran out, if the request and the margin would have fitted had its idle memory been in one piece."""
    failure = report.failure
    if failure is None or failure.kind != "gpu_oom" or not unrecovered(record):
        return None
    facts = OomFacts.of_event(unrecovered(record)[0])
    gpu = next((each for each in report.gpus if each.index == failure.gpu), None)
    if gpu is None or facts.requested is None or facts.hit_own_cap:
        return None
    return gpu if facts.unallocated + (facts.free or 0) >= facts.requested + (gpu.margin_bytes or 0) else None


def filled_by_cache(report: Report) -> Gpu | None:
    """A GPU whose tensors leave the margin, though what PyTorch reserved fills it. It may have fitted by luck."""
    if report.failure or lacks_margin(report):
        return None
    for gpu in report.gpus:
        reserved = (gpu.peak_reserved_bytes or 0) + (gpu.overhead_bytes or 0)
        if gpu.capacity_bytes and reserved + doubtful_bytes(gpu) > gpu.capacity_bytes:
            return gpu
    return None


def fragmentation_gaps(record: Record, report: Report, variants: Mapping[Variant, Report]) -> list[Gap]:
    expandable, tighter = variants.get("expandable"), variants.get("tighter")
    if expandable and (gpu := failed_with_room(record, report)):
        return _against_failure(gpu, expandable)
    if tighter and (gpu := filled_by_cache(report)):
        return _against_fit(gpu, tighter)
    return []


def _against_failure(gpu: Gpu, expandable: Report) -> list[Gap]:
    if ran_out(expandable) or lacks_margin(expandable):
        return []
    figures = "it runs out in this rehearsal, and may not on a real GPU"
    fullest = fullest_gpu(expandable.gpus)
    if fullest and expandable.verdict == "ok":
        settle = f"With {_SETTING} it fits, in {format_size(used_bytes(fullest))}."
    else:
        settle = f"Set {_SETTING}, and check again."
    return [gap("fragmentation_decides", gpu=gpu.index, figures=figures, settle=settle)]


def _against_fit(gpu: Gpu, tighter: Report) -> list[Gap]:
    if tighter.failure is None and not any(each.code in ("out_of_time", "interrupted") for each in tighter.gaps):
        return []
    less = f"with {format_size(doubtful_bytes(gpu))} less"
    figures = f"its tensors leave {format_size(gpu.headroom_bytes)}, but PyTorch's cache fills the GPU, and {less} "
    figures += "it runs out" if ran_out(tighter) else "the rehearsal did not finish"
    return [gap("fragmentation_decides", gpu=gpu.index, figures=figures, settle=f"Set {_SETTING}, and check again.")]
