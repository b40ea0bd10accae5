"""Judges one GPU by the record of a larger one of the same architecture."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from ..diagnose.model import Report
from ..diagnose.records import diagnose
from ..probe.events.base import Event
from ..probe.events.census import FractionSet
from ..probe.events.gpu import ManagedMemory, OutOfMemory
from ..probe.events.job import CapacityRead, CardOverhead, JobStarted
from ..record.model import Record
from ..virtual.catalog import GpuSpec


def is_indifferent(record: Record) -> bool:
    """Whether nothing that the job did hung on its GPU's size."""
    parts = filter(None, (record, record.then, *record.variants.values()))
    return not any(part.of(kind) for part in parts for kind in (CapacityRead, OutOfMemory, FractionSet, ManagedMemory))


def transfer(record: Record, spec: str, gpus: Sequence[GpuSpec]) -> Report | None:
    """The report that these GPUs would get, if they hold all that PyTorch reserved with the margin to spare.

    The allocator is then refused nothing, and does just as it did.
    """
    if not is_indifferent(record):
        return None
    moved = _moved(record, spec, gpus)
    parts = filter(None, (moved, moved.then, *moved.variants.values()))
    for gpu in (gpu for part in parts for gpu in diagnose(part).gpus):
        held = (gpu.peak_reserved_bytes or 0) + (gpu.overhead_bytes or 0) + (gpu.margin_bytes or 0)
        if held > (gpu.capacity_bytes or 0):
            return None
    report = diagnose(moved)
    return report if report.verdict == diagnose(record).verdict else None


def _moved(record: Record, spec: str, gpus: Sequence[GpuSpec]) -> Record:
    def move(event: Event) -> Event:
        if isinstance(event, JobStarted):
            event = copy.copy(event)
            event.cards, event.spec = [gpu.card for gpu in gpus], spec
        elif isinstance(event, CardOverhead):
            event = copy.copy(event)
            more = gpus[event.card].context_bytes - (record.job.cards[event.card].context_bytes or 0)
            event.overhead_bytes += event.contexts * more
        return event

    then = record.then and _moved(record.then, spec, gpus)
    moved = Record(map(move, record.events), then, record.folder, record.undecoded)
    moved.variants = {name: _moved(each, spec, gpus) for name, each in record.variants.items()}
    return moved
