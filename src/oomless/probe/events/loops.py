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


@dataclass
class CounterAdvanced(Event):
    """A counter was moved on to a value that the real run reaches, so as to take a branch."""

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


@dataclass
class NothingLeft(Event):
    """A loop that cannot be ended has shown all that it will."""

    site: Frame


@dataclass
class CheckpointComplete(Event):
    """The first checkpoint is on disk, and the process waits for the launcher to keep it."""
