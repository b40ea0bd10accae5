"""What a rehearsal saw of the job's datasets."""

from __future__ import annotations

from dataclasses import dataclass

from .base import Event

VARIES = 1.05  # samples whose sizes lie within this factor count as alike


@dataclass
class DataSearched(Event):
    """The search of a loader's dataset for its largest samples. It is repeated when they change."""

    loader: int
    epoch: int
    searched: int
    samples: int | None
    smallest_bytes: int
    largest_bytes: int
    largest_index: int | None
    at_largest: int  # how many of the searched samples are as large as the largest, or nearly
    one_batch_in: float | None  # how often a batch like the worst comes
    typical_bytes: int = 0
