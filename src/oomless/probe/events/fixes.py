"""What the fixes of a plan did. `fix` is always a key of the plan."""

from __future__ import annotations

from dataclasses import dataclass, field

from .base import Event


@dataclass
class FixApplied(Event):
    fix: str
    target: str = ""  # a call site, a block or a path into the dataset
    size_bytes: int | None = None  # kept off the GPU, or shared
    detail: str = ""


@dataclass
class FixDeclined(Event):
    """A precondition does not hold, and the job goes on without the fix at this target."""

    fix: str
    target: str
    reason: str


@dataclass
class FixFailed(Event):
    """The job did what the fix rules out, and was given an exception."""

    fix: str
    target: str
    reason: str


@dataclass
class FixCost(Event):
    """Totals for one process so far. Its last such event counts."""

    passes: int = 0  # forward passes of a model, with gradients on
    offloading_passes: int = 0
    moved_bytes: int = 0  # to the host and back
    most_moved_bytes: int = 0  # to the host, in one pass
    peak_host_bytes: int = 0  # as a real run would hold them
    host_is_real: bool = True  # False where a rehearsal only counted them
    recomputed_blocks: int = 0
    module_calls: int = 0  # in those passes
    recomputed_calls: int = 0


@dataclass
class Block:
    """A module as one forward pass met it. Bytes count each storage once, for the first module that saved it."""

    name: str  # as `recompute` takes it
    parent: int  # its place in the survey, or -1
    saved_bytes: int = 0  # for backward, with those of the modules inside
    input_bytes: int = 0  # which recomputing it would keep
    unsafe: str | None = None  # why it cannot be recomputed
    position: int | None = None  # in its parent, if that is a plain Sequential
    input_changes: bool = False  # in place, so nothing that is recomputed can start here


@dataclass
class Survey(Event):
    """The largest forward pass of one model so far, in the order of its calls. The first block is the model."""

    blocks: list[Block] = field(default_factory=list)
