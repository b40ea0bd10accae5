"""What held each GPU's memory at the failure, or else at the highest point that was counted."""

from __future__ import annotations

from ..probe.events.base import Frame
from ..probe.events.census import Census, StepProfile, TensorHolder
from ..probe.events.gpu import OutOfMemory
from ..record.model import Record
from .advice.recorded import LOGIT_COPIES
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
    _add_details(record.variants.get("roomy", record), report, census)
    if census is None:
        return
    if report.failure is None:
        _split_activations(report, census)
    holders = [
        *(
            _holder(
                each.bytes, _category(each), each.made_at, name=each.name + f" in {each.inside}" * bool(each.inside)
            )
            for each in census.kept[:_LISTED]
        ),
        *(_holder(each.bytes, each.category, each.site) for each in census.lines[:_LISTED]),
        *(_holder(each.bytes, each.category, None, module=each.module) for each in census.modules[:_LISTED]),
    ]
    for holder in holders:
        holder.gpu = census.card
    report.holders = sorted(holders, key=lambda holder: -holder.bytes)


def _add_details(whole: Record, report: Report, own: Census | None) -> None:
    """Add what the page draws, from the rehearsal that got furthest."""
    census = max(filter(None, [own, *whole.of(Census)]), key=lambda each: each.allocated_bytes, default=None)
    places: dict[int | None, Frame] = dict(enumerate(census.places if census else ()))
    for part in census.slices if census else ():
        report.allocations.append(_holder(part.bytes, part.category, places.get(part.place), module=part.module))
    for gpu in report.gpus:
        profiles = (each for each in whole.of(StepProfile) if each.card == gpu.index and gpu.node in (None, each.node))
        if profile := next(profiles, None):
            gpu.one_step = list(zip(profile.stages, profile.allocated_bytes, strict=False))


def _split_activations(report: Report, census: Census) -> None:
    """A peak is only known as a total. What a census of its phase told apart is at least so much of it."""
    for gpu in report.gpus:
        if gpu.index == census.card and census.phase == max(gpu.phases, key=gpu.phases.__getitem__, default=None):
            for name, copies in {"logits": LOGIT_COPIES if census.phase == "train" else 1, "kv_cache": 1}.items():
                if size := min(census.categories.get(name, 0) * copies, gpu.breakdown.get("activations", 0)):
                    gpu.breakdown[name] = size
                    gpu.breakdown["activations"] -= size


def _holder(size: int, category: str, at: Frame | None, name: str | None = None, module: str | None = None) -> Holder:
    file, line, source = (at.file, at.line, at.source) if at else (None, None, None)
    return Holder(size, category, name, module, file, line, source)


def _category(kept: TensorHolder) -> str:
    return kept.category or ("activations" if kept.graph_bytes else "other_tensors")


def _breakdown(oom: OutOfMemory, census: Census | None, gpu: Gpu) -> dict[str, int]:
    parts = dict(census.categories) if census else {"other_tensors": oom.allocated_bytes}
    parts["fragmentation"] = max(oom.reserved_bytes - oom.allocated_bytes, 0)
    if oom.free_bytes is not None:
        outside = max(oom.capacity_bytes - oom.free_bytes - oom.reserved_bytes, 0)
        parts["contexts"] = outside if gpu.overhead_bytes is None else min(gpu.overhead_bytes, outside)
        parts["other_processes"] = outside - parts["contexts"]
    return parts
