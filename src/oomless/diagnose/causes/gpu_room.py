"""Causes by which the process got less of the card than it seemed to have."""

from __future__ import annotations

from ...probe.events.census import FractionSet
from ...probe.events.host import CardUse
from ...probe.events.job import CardOverhead
from ...record.logs.figures import read_figures
from ...record.logs.sightings import squash
from ...sizes import format_size
from ..imported.gpu_causes import OTHERS
from ..model import Finding, Remedy
from .moment import Moment, finding

_FRAGMENTED = 0.1  # of the card
_MEASURED_OTHERS = 0.05


def memory_fraction(moment: Moment) -> Finding | None:
    oom = moment.oom
    allowed = read_figures(squash(oom.message))[0].allowed
    if not allowed or moment.free < moment.requested:
        return None
    site = next((each.site for each in moment.record.of(FractionSet) if each.process == oom.process), moment.site)
    return finding(
        "memory_fraction",
        "The process hit its own cap on memory while the card still had room.",
        site,
        {"allowed_bytes": allowed, "free_bytes": moment.free},
        [f"{format_size(allowed)} allowed; {format_size(moment.free)} of the card was free"],
        [Remedy("Raise or remove the per-process memory fraction", True)],
    )


def other_process(moment: Moment) -> Finding | None:
    oom, record = moment.oom, moment.record
    if oom.free_bytes is None:
        return None
    on_card = (oom.node, oom.card)
    uses = [each for each in record.of(CardUse) if (each.node, each.card) == on_card and each.other_bytes]
    use = min(uses, key=lambda each: abs(each.time - oom.time), default=None)
    own = max((each.overhead_bytes for each in record.of(CardOverhead) if (each.node, each.card) == on_card), default=0)
    outside = oom.capacity_bytes - moment.free - oom.reserved_bytes
    others = min(use.other_bytes or 0, outside) if use else outside - own
    if moment.share(others) < (_MEASURED_OTHERS if use or record.job.rehearsal else OTHERS):
        return None
    if others + moment.free + moment.idle < moment.requested:
        return None
    holders = [f"{each.name or 'process'} (pid {each.pid})" for each in use.others[:3]] if use else []
    remedies = [
        Remedy("Stop the other process, if it is yours; nvidia-smi lists them", True),
        Remedy("Pick a free card with CUDA_VISIBLE_DEVICES", True),
    ]
    return finding(
        "other_process",
        "Other processes of this job share the card." if record.job.rehearsal else "Other processes hold the card.",
        moment.site,
        {"other_bytes": others, "own_reserved_bytes": oom.reserved_bytes, "processes": holders},
        [
            f"They hold {format_size(others)} and this process {format_size(oom.reserved_bytes)}"
            + (f": {', '.join(holders)}" if holders else "")
        ],
        [Remedy("Give each process a card of its own", True)] if record.job.rehearsal else remedies,
    )


def fragmentation(moment: Moment) -> Finding | None:
    if moment.share(moment.idle) < _FRAGMENTED or moment.idle + moment.free < moment.requested:
        return None
    largest = moment.census.largest_idle_bytes if moment.census else None
    pieces = f", in pieces of at most {format_size(largest)}" if largest else ""
    return finding(
        "fragmentation",
        "There was room, but not in one piece.",
        moment.site,
        moment.figures(idle_bytes=moment.idle, largest_idle_bytes=largest),
        [
            f"{format_size(moment.idle)} was reserved and unused{pieces}; "
            f"the request was {format_size(moment.requested)}"
        ],
        [
            Remedy("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", True),
            Remedy("Pad inputs to a few fixed sizes, so that blocks can be reused", False),
        ],
    )
