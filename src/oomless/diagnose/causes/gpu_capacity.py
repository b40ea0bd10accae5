"""Causes by which the process got less of the GPU than it seemed to have."""

from __future__ import annotations

from ...probe.events.census import FractionSet
from ...probe.events.data import VARIES, DataSearched
from ...probe.events.host import CardUse
from ...probe.events.job import CardOverhead
from ...sizes import format_size
from ..advice.remedies import FREE_GPU, STOP_OTHERS
from ..model import Finding, Remedy
from .catalog import CAUSES, finding
from .oom_context import OomContext
from .oom_facts import OTHERS

_MEASURED_OTHERS = 0.05


def memory_fraction(context: OomContext) -> Finding | None:
    oom, allowed = context.oom, context.facts.allowed
    if not context.facts.hit_own_cap:
        return None
    site = next((each.site for each in context.record.of(FractionSet) if each.process == oom.process), context.site)
    return finding(
        "memory_fraction",
        None,
        site,
        {"allowed_bytes": allowed, "free_bytes": context.free},
        [f"{format_size(allowed)} allowed; {format_size(context.free)} of the GPU was free"],
    )


def other_process(context: OomContext) -> Finding | None:
    oom, record = context.oom, context.record
    if oom.free_bytes is None:
        return None
    on_gpu = (oom.node, oom.card)
    uses = [each for each in record.of(CardUse) if (each.node, each.card) == on_gpu]
    use = min(uses, key=lambda each: abs(each.time - oom.time), default=None)
    use = use if use and use.other_bytes else None  # an earlier sample says nothing of that moment
    own = max((each.overhead_bytes for each in record.of(CardOverhead) if (each.node, each.card) == on_gpu), default=0)
    outside = context.facts.outside_allocator or 0
    others = min(use.other_bytes or 0, outside) if use else outside - own
    if context.share(others) < (_MEASURED_OTHERS if use or record.job.rehearsal else OTHERS):
        return None
    if others + context.free + context.facts.unallocated < context.requested:
        return None
    holders = [f"{each.name or 'process'} (pid {each.pid})" for each in use.others[:3]] if use else []
    return finding(
        "other_process",
        "Other processes of this job share the GPU." if record.job.rehearsal else "Other processes hold the GPU.",
        context.site,
        {"other_bytes": others, "own_reserved_bytes": oom.reserved_bytes, "processes": holders},
        [
            f"They hold {format_size(others)} and this process {format_size(oom.reserved_bytes)}"
            + (f": {', '.join(holders)}" if holders else "")
        ],
        [Remedy("Give each process a GPU of its own", True)] if record.job.rehearsal else [STOP_OTHERS, FREE_GPU],
    )


def fragmentation(context: OomContext) -> Finding | None:
    if not context.facts.is_fragmented or context.adviser.short_bytes:
        return None
    expand, pad = CAUSES["fragmentation"].remedies
    searches = context.record.of(DataSearched)
    may_vary = not searches or any(each.largest_bytes > each.smallest_bytes * VARIES for each in searches)
    largest = context.census.largest_idle_bytes if context.census else None
    pieces = f", in pieces of at most {format_size(largest)}" if largest else ""
    return finding(
        "fragmentation",
        None,
        context.site,
        context.figures(idle_bytes=context.facts.unallocated, largest_idle_bytes=largest),
        [
            f"{format_size(context.facts.unallocated)} was reserved but unallocated{pieces}; "
            f"the request was {format_size(context.requested)}"
        ],
        [
            *(context.adviser.remedies("allocator") if context.adviser.has("expandable") else [expand]),
            *[pad] * may_vary,
        ],
    )
