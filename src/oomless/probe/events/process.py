"""The life of one process of the job."""

from __future__ import annotations

from dataclasses import dataclass, field

from .base import Event, Frame


@dataclass
class TorchImported(Event):
    parent: int
    python: str
    torch: str
    cuda: str | None  # None in a CPU-only build


@dataclass
class KernelsBuilt(Event):
    architectures: list[str] = field(default_factory=list)  # that the build has kernels for, such as "sm_86"


@dataclass
class RankJoined(Event):
    rank: int
    world_size: int
    local_rank: int | None = None
    backend: str = ""


@dataclass
class Crash(Event):
    """An exception that ended a process or one of its threads."""

    type: str
    message: str
    stack: list[Frame]  # innermost first
    phase: str | None = None
    step: int = 0
    thread: str | None = None  # None for the main thread
    never_set: bool = False  # it is about a missing name or attribute, which no line of the source sets


@dataclass
class FeatureOff(Event):
    """A private interface of CPython or torch failed its self-test, so the parts that need it were not installed."""

    feature: str
    reason: str


@dataclass
class Fault(Event):
    """A part of oomless failed and was switched off."""

    part: str
    message: str
