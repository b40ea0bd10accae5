"""Managed memory, which stays on a GPU as far as there is room, and otherwise moves to the host."""

from __future__ import annotations

from collections import Counter

from ..probe.events.gpu import ManagedMemory
from ..record.model import Record
from ..sizes import format_size
from .facts import fact
from .gpu_summary import summarise_gpus


@fact
def _by_process(record: Record) -> list[int]:
    totals: Counter[object] = Counter()
    for each in record.of(ManagedMemory):
        totals[each.process] += each.size_bytes
    return list(totals.values())


def _room(record: Record) -> int:
    """What the fullest GPU has left beside all that PyTorch reserves."""
    used = [gpu for gpu in summarise_gpus(record, None) if gpu.peak_reserved_bytes and gpu.capacity_bytes]
    left = ((gpu.capacity_bytes or 0) - (gpu.overhead_bytes or 0) - (gpu.peak_reserved_bytes or 0) for gpu in used)
    return max(min(left, default=0), 0)


def paged_out_bytes(record: Record) -> int:
    return sum(max(size - _room(record), 0) for size in _by_process(record))


def notes(record: Record) -> list[str]:
    if not _by_process(record):
        return []
    size = max(_by_process(record))
    over = size - _room(record)
    where = f"{format_size(over)} of it moves to CPU RAM and back in each step" if over > 0 else "it fits on the GPU"
    return [f"A paged optimizer holds {format_size(size)} beyond the GPU's figures; {where}."]
