"""What a rehearsal saw of the job's datasets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .base import Event

VARIES = 1.05  # samples whose sizes lie within this factor count as alike


@dataclass
class DataSearched(Event):
    """The search of a loader's dataset for its largest samples. It is repeated when they change.

    Where samples cannot be looked up, or do not show their size, it counts batches instead, and `samples` is None.
    """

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
    timed_out: bool = False  # the clock ended it before it had done its share of work
    # For a stream: all that the job takes of it was read, it has no end, or its end was not found.
    stream: Literal["read", "endless", "open"] | None = None
    truncated: bool = False  # sizes pile up at the largest, as they do under a limit
    ranks_may_part: bool = False  # nothing shows that each rank's stream is as long as the others


@dataclass
class WorstBatchOwed(Event):
    """Batches were left out before the loader's worst one had been served, or it has now been served after all."""

    loader: int
    owed: bool
