"""What held each GPU's memory at the failure, or else at the highest point that was counted."""

from __future__ import annotations

from ..probe.events.base import Frame
from ..probe.events.census import Census
from ..probe.events.gpu import OutOfMemory
from ..record.model import Record
from .causes.oom_context import census_of
from .model import Gpu, Holder, Report
from .ooms import unrecovered

_LISTED = 6  # of each kind: a block may be listed by variable, by line and by module


def add_holders(record: Record, report: Report) -> None:
    oom = next(iter(unrecovered(record)), None)
    census = (
        census_of(record, oom) if oom else max(record.of(Census), key=lambda each: each.allocated_bytes, default=None)
    )
    for gpu in report.gpus:
        if oom and oom.capacity_bytes and gpu.index == oom.card and gpu.node in (None, oom.node):
            gpu.breakdown = _breakdown(oom, census, gpu)
    if census is None:
        return
    holders = [
        *(
            _holder(each.bytes, "activations" if each.graph_bytes else "other_tensors", each.made_at, name=each.name)
            for each in census.kept[:_LISTED]
        ),
        *(_holder(each.bytes, each.category, each.site) for each in census.lines[:_LISTED]),
        *(_holder(each.bytes, each.category, None, module=each.module) for each in census.modules[:_LISTED]),
    ]
    for holder in holders:
        holder.gpu = census.card
    report.holders = sorted(holders, key=lambda holder: -holder.bytes)


def _holder(size: int, category: str, at: Frame | None, name: str | None = None, module: str | None = None) -> Holder:
    file, line, source = (at.file, at.line, at.source) if at else (None, None, None)
    return Holder(size, category, name, module, file, line, source)


def _breakdown(oom: OutOfMemory, census: Census | None, gpu: Gpu) -> dict[str, int]:
    parts = dict(census.categories) if census else {"other_tensors": oom.allocated_bytes}
    parts["fragmentation"] = max(oom.reserved_bytes - oom.allocated_bytes, 0)
    if oom.free_bytes is not None:
        outside = max(oom.capacity_bytes - oom.free_bytes - oom.reserved_bytes, 0)
        parts["contexts"] = outside if gpu.overhead_bytes is None else min(gpu.overhead_bytes, outside)
        parts["other_processes"] = outside - parts["contexts"]
    return parts
