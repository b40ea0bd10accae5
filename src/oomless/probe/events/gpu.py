"""What PyTorch's allocator holds, and when it fails. `GPU` is the machine's index, not the process's."""

from __future__ import annotations

from dataclasses import dataclass, field

from .base import Event, Frame

OVERDRAFT_BYTES = 8 << 40  # beyond each GPU's size, in the rehearsal that finds what a failing job needs


@dataclass
class CardOpened(Event):
    card: int
    name: str
    capacity_bytes: int


@dataclass
class GpuMemory(Event):
    """The highest interval of one phase since the last such event."""

    card: int
    phase: str
    step: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    allocated_bytes: int  # at the end of that interval
    categories: dict[str, int] = field(default_factory=dict)
    tuning: bool = False  # cuDNN tried plans here, with as much workspace as was free
    batch_bytes: int | None = None  # None unless it holds the model's work on a batch; 0 without a loader


@dataclass
class BatchInfo:
    loader: int
    epoch: int  # the loader's pass, from 1
    number: int  # in that pass, from 1
    shapes: list[list[int]]
    bytes: int
    indices: list[int] = field(default_factory=list)
    staged: bool = False  # the worst batch, which a rehearsal brought forward


@dataclass
class OutOfMemory(Event):
    """An error that reached Python code. Retries inside PyTorch are not recorded."""

    number: int  # in this process, from 1; after the first few, not each is recorded
    card: int
    requested_bytes: int | None
    allocated_bytes: int
    reserved_bytes: int
    free_bytes: int | None
    capacity_bytes: int
    message: str
    stack: list[Frame]
    phase: str
    step: int
    batch: BatchInfo | None = None
    caught_at: Frame | None = None  # the user's `except` around it


@dataclass
class OomOutcome(Event):
    """What became of the data after the job caught the errors up to `number`."""

    number: int
    recovered: bool
    dropped_batches: int  # so far


@dataclass
class ManagedMemory(Event):
    """A block of managed memory was allocated, as for a paged optimizer's state."""

    size_bytes: int
