"""How a rehearsal shortened the job, and what it did not reach."""

from __future__ import annotations

from dataclasses import dataclass, field

from .base import Event, Frame

CHECKPOINT_KEPT = "checkpoint-kept"  # the file in the channel with which the launcher answers CheckpointComplete


@dataclass
class LoopCut(Event):
    """Iterations were left out. A loop's first cuts are recorded."""

    site: Frame
    trains: bool
    ran: int
    length: int | None
    settled: bool  # its memory had stopped changing; otherwise time ran out
    outer: bool = False  # it holds other shortened loops, as a loop over epochs does
    is_sweep: bool = False  # its iterations differ in ways that have no formula
    is_last: bool = False  # it was ended here, and its counters were not moved


@dataclass
class CounterAdvanced(Event):
    """One counter was moved on alone, so as to take a branch. Only records of the first release have these."""

    site: Frame
    name: str
    value: int


@dataclass
class DrawSteered(Event):
    """A random draw of the training loop was given its highest and its lowest outcome."""

    site: Frame


@dataclass
class OpenBranches(Event):
    """The branches of running loops that may allocate and were not taken. Each such event replaces the last."""

    sites: list[Frame] = field(default_factory=list)
    sizes: list[Frame] = field(default_factory=list)  # where a size changes from step to step, by no formula


@dataclass
class ClockAdvanced(Event):
    """The job's clock was moved on, so as to take a branch."""

    site: Frame
    last_line: int  # of the branch
    seconds: float
    is_certain: bool  # the real run lasts that long on any GPU


@dataclass
class StepsPlanned(Event):
    """How many optimizer steps the job will have taken when its present loop ends. The last such event counts."""

    steps: int


@dataclass
class Growth(Event):
    """GPU memory rose with each iteration of a loop that was not run to its end. A loop's last such event counts."""

    site: Frame
    card: int
    phase: str
    bytes_per_iteration: int
    peak_bytes: int  # allocated, in the last iteration that ran
    iteration: int  # counted over all passes of the loop if the memory outlives a pass, else within one
    length: int | None  # counted likewise
    until: int | None = None  # the iteration up to which it is projected, if not the last
    debt_bytes: int = 0  # by which the projected peak lies above what was allocated
    may_be_bounded: bool = False  # the loop trims or overwrites something, in a way that has no formula
    is_used_later: bool = False  # it is results that the job goes on to work with, and a rehearsal has too few


@dataclass
class OptimizerIdle(Event):
    """An optimizer never stepped, and nor did another that has its parameters."""

    type: str
    site: Frame | None


@dataclass
class NothingLeft(Event):
    """A loop that cannot be ended has shown all that it will."""

    site: Frame


@dataclass
class CheckpointComplete(Event):
    """The first checkpoint is on disk, and the process waits for the launcher to keep it."""
