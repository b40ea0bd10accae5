"""Where each process was when the job stopped advancing."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .base import Event, Frame

# How gloo, NCCL and the store say that they gave up waiting for another rank.
COLLECTIVE_TIMEOUT = re.compile(
    r"Timed out waiting \d+ms for (?:recv|send)|Watchdog caught collective operation timeout"
    r"|failed to pass monitoredBarrier|ran for \d+ milliseconds before timing out|Timed out waiting for clients"
    r"|wait timeout after \d+ms|Timed out after \d+ seconds waiting for clients|Timed out initializing process group"
    r"|timeout watchdog detected operation timeout|NCCL operation timed out|collective operation timed out"
)
LOADER_TIMEOUT = "DataLoader timed out after"


@dataclass
class ProcessState:
    pid: int
    parent: int
    name: str
    status: str = ""  # as psutil names it, such as "stopped" or "disk-sleep"
    busy: bool = False  # it uses the CPU
    threads: list[list[Frame]] = field(default_factory=list)  # the main thread first; in each, innermost first
    rank: int | None = None
    worker: int | None = None
    doing: str = ""  # one of heartbeat.ACTIVITIES
    batches: int = 0
    backwards: int = 0
    collectives: int = 0  # called from Python, which leaves out those of DistributedDataParallel
    collective: str | None = None  # the latest
    elements: int | None = None  # of its tensor
    sample: int | None = None  # being loaded
    batch_start: int | None = None  # the first index of the batch being loaded
    variables: int = 0  # a digest of those of the main thread
    retry_loop: Frame | None = None  # the `while True` in which it loads one sample
    in_native_call: bool = False  # its main thread runs, and does not come back to Python


@dataclass
class Stalled(Event):
    seconds: float  # without progress
    processes: list[ProcessState]


@dataclass
class StallEnded(Event):
    """The job went on."""


@dataclass
class StacksTaken(Event):
    """For another reason than a stall: one of the job's own timeouts fired, or a rehearsal's time was up."""

    processes: list[ProcessState]
    timeout: str | None = None  # the job's message
