"""Causes by which the process got less of the GPU than it seemed to have."""

from __future__ import annotations

from ...probe.events.census import FractionSet
from ...probe.events.host import CardUse
from ...probe.events.job import CardOverhead
from ...record.logs.figures import read_figures
from ...record.logs.matches import squash
from ...sizes import format_size
from ..external.gpu_causes import OTHERS
from ..model import Finding, Remedy
from .oom_context import OomContext, finding

_FRAGMENTED = 0.1  # of the GPU
_MEASURED_OTHERS = 0.05


def memory_fraction(context: OomContext) -> Finding | None:
    oom = context.oom
    allowed = read_figures(squash(oom.message))[0].allowed
    if not allowed or context.free < context.requested:
        return None
    site = next((each.site for each in context.record.of(FractionSet) if each.process == oom.process), context.site)
    return finding(
        "memory_fraction",
        "The process hit its own cap on memory while the GPU still had room.",
        site,
        {"allowed_bytes": allowed, "free_bytes": context.free},
        [f"{format_size(allowed)} allowed; {format_size(context.free)} of the GPU was free"],
        [Remedy("Raise or remove the per-process memory fraction", True)],
    )


def other_process(context: OomContext) -> Finding | None:
    oom, record = context.oom, context.record
    if oom.free_bytes is None:
        return None
    on_gpu = (oom.node, oom.card)
    uses = [each for each in record.of(CardUse) if (each.node, each.card) == on_gpu and each.other_bytes]
    use = min(uses, key=lambda each: abs(each.time - oom.time), default=None)
    own = max((each.overhead_bytes for each in record.of(CardOverhead) if (each.node, each.card) == on_gpu), default=0)
    outside = oom.capacity_bytes - context.free - oom.reserved_bytes
    others = min(use.other_bytes or 0, outside) if use else outside - own
    if context.share(others) < (_MEASURED_OTHERS if use or record.job.rehearsal else OTHERS):
        return None
    if others + context.free + context.idle < context.requested:
        return None
    holders = [f"{each.name or 'process'} (pid {each.pid})" for each in use.others[:3]] if use else []
    remedies = [
        Remedy("Stop the other process, if it is yours; nvidia-smi lists them", True),
        Remedy("Pick a free GPU with CUDA_VISIBLE_DEVICES", True),
    ]
    return finding(
        "other_process",
        "Other processes of this job share the GPU." if record.job.rehearsal else "Other processes hold the GPU.",
        context.site,
        {"other_bytes": others, "own_reserved_bytes": oom.reserved_bytes, "processes": holders},
        [
            f"They hold {format_size(others)} and this process {format_size(oom.reserved_bytes)}"
            + (f": {', '.join(holders)}" if holders else "")
        ],
        [Remedy("Give each process a GPU of its own", True)] if record.job.rehearsal else remedies,
    )


def fragmentation(context: OomContext) -> Finding | None:
    if context.share(context.idle) < _FRAGMENTED or context.idle + context.free < context.requested:
        return None
    largest = context.census.largest_idle_bytes if context.census else None
    pieces = f", in pieces of at most {format_size(largest)}" if largest else ""
    return finding(
        "fragmentation",
        "There was room, but not in one piece.",
        context.site,
        context.figures(idle_bytes=context.idle, largest_idle_bytes=largest),
        [
            f"{format_size(context.idle)} was reserved and unused{pieces}; "
            f"the request was {format_size(context.requested)}"
        ],
        [
            Remedy("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", True),
            Remedy("Pad inputs to a few fixed sizes, so that blocks can be reused", False),
        ],
    )
