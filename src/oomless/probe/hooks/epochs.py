"""What is known of a DataLoader, and of one iteration over it."""

from __future__ import annotations

from typing import Any, Literal

from ..events.gpu import BatchInfo

_MOST_INDICES = 256


class LoaderInfo:
    def __init__(self, number: int) -> None:
        self.number = number  # in this process, from 1
        self.epochs = 0
        self.trains: bool | None = None  # whether backward follows its batches; None until that shows
        # For a subclass with its own `__iter__`:
        self.wraps = False  # that gives something other than one of torch's iterators
        self.awaits_epoch = False  # it has been called, and no epoch has begun since


class LoaderEpoch:
    """One iteration over a loader, and its latest batch."""

    def __init__(self, loader: LoaderInfo, start_seconds: float) -> None:
        self.loader, self.start_seconds = loader, start_seconds
        self.number = loader.epochs
        self.continues = False  # on an iterator that the loader had already, and keeps for the next epoch
        self.batches = 0
        self.indices: Any = None  # as the sampler gave them
        self.shapes: list[list[int]] = []
        self.bytes = 0
        # An interceptor that serves another batch than the loader's next one says which.
        self.origin: Literal["loaded", "repeated", "largest"] = "loaded"

    def latest_batch(self) -> BatchInfo:
        drawn = self.indices if isinstance(self.indices, (list, tuple)) else [self.indices]
        indices = [int(index) for index in drawn[:_MOST_INDICES] if hasattr(type(index), "__index__")]
        is_largest = self.origin == "largest"
        return BatchInfo(self.loader.number, self.number, self.batches, self.shapes, self.bytes, indices, is_largest)
