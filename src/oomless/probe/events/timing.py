"""What a rehearsal notes for the estimate of time. Nothing here depends on a GPU's speed.

A stretch is the job's work between two of its landmarks, such as from taking a batch to the end of backward.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .base import Event

Kind = Literal[
    "matmul", "convolution", "transposing_convolution", "grouped_convolution", "attention", "recurrent", "reduction",
    "pointwise", "strided", "opaque", "pageable_copy", "pinned_copy", "peer_copy", "collective",
]  # fmt: skip
Precision = Literal["fp64", "fp32", "tf32", "half"]


@dataclass
class OperatorGroup:
    """Operators of one kind and about one size. Their figures are summed."""

    kind: Kind
    precision: Precision
    count: int
    launches: int
    flops: float
    bytes: float  # read and written; of a collective, what each rank sends
    elements: float = 0  # of the results of products and of strided operators


@dataclass
class OperatorsSampled(Event):
    """All that one visit of a stretch gave the GPU to do."""

    number: int  # in this process
    groups: list[OperatorGroup]
    allocated_bytes: int  # in all, by which other visits are compared with it
    unseen_launches: int = 0  # of kernels outside PyTorch's operators, such as Triton's
    graph_launches: int = 0
    reads: int = 0  # of values, for which the host waits for the GPU
    replicas: int = 1  # GPUs that shared the work


@dataclass
class Stretch:
    phase: str
    count: float  # in the real job
    allocated_bytes: float  # by a usual visit
    own_seconds: float  # that the job spends on the host, besides calling operators and loading
    sample: int | None = None  # its own, or that of a stretch which starts at the same place
    backward: int | None = None  # the place of the backward pass that ends it
    model: int | None = None  # the place of the call of a model that starts it


@dataclass
class WorkCounted(Event):
    """The stretches of the job so far, with those that were left out. A process's last such event counts."""

    stretches: list[Stretch]
    batches: dict[int, float] = field(default_factory=dict)  # by loader
    epochs: dict[int, float] = field(default_factory=dict)
    training_loaders: list[int] = field(default_factory=list)


@dataclass
class BatchLoaded(Event):
    """How long one of a process's first batches took, without the time for which it waited for a core."""

    seconds: float
    loader: int | None  # None in a worker
    is_first: bool
