"""What is derived from a record, worked out once for each."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TypeVar

from ..probe.events.job import CardOverhead, RanElsewhere
from ..probe.events.process import KernelsBuilt, RankJoined, TorchImported
from ..probe.events.ranks import RankAssigned
from ..probe.events.training import Progress
from ..record.model import Record

Value = TypeVar("Value")


def fact(derive: Callable[[Record], Value]) -> Callable[[Record], Value]:
    """Make a pure function of a record run once for it. Callers share the result, so none may change it."""
    known: weakref.WeakKeyDictionary[Record, Value] = weakref.WeakKeyDictionary()

    @functools.wraps(derive)
    def recall(record: Record) -> Value:
        if record not in known:
            known[record] = derive(record)
        return known[record]

    return recall


@fact
def _ranks(record: Record) -> dict[tuple[str, int], int]:
    known: list[RankJoined | RankAssigned] = [*record.of(RankJoined), *record.of(RankAssigned)]
    return {each.process: each.rank for each in reversed(known)}


def rank_of(record: Record, process: tuple[str, int] | None) -> int | None:
    return _ranks(record).get(process) if process else None


@fact
def most_crowded_gpu(record: Record) -> CardOverhead | None:
    """The overhead of the GPU that held the most contexts."""
    crowded = (each for each in record.of(CardOverhead) if each.contexts)
    return max(crowded, key=lambda each: (each.contexts, each.overhead_bytes), default=None)


def context_bytes(record: Record) -> int | None:
    """The size of one CUDA context. Libraries' buffers are counted in, so the most crowded GPU tells it best."""
    crowded = most_crowded_gpu(record)
    return crowded.overhead_bytes // crowded.contexts if crowded else None


@fact
def oldest_architecture(record: Record) -> int:
    """The lowest compute capability that the job's torch has kernels for, such as 75, or 0 if that is unknown."""
    built = (name[3:] for each in record.of(KernelsBuilt) for name in each.architectures)
    return min((int(name) for name in built if name.isdecimal()), default=0)


@fact
def took_a_step(record: Record) -> bool:
    return any(progress.steps or progress.backwards for progress in record.of(Progress))


def ran_elsewhere(record: Record) -> RanElsewhere | None:
    """What shows that the job's real work was in processes out of sight, and not just a step before it."""
    return next((each for each in record.of(RanElsewhere)[::-1] if each.heard or not record.of(TorchImported)), None)
