"""How far a rehearsal has come."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..probe.events.base import Event
from ..probe.events.gpu import GpuMemory
from ..probe.events.job import JobStarted
from ..probe.events.training import Progress


class Status(NamedTuple):
    title: str = "Rehearsing"  # `fit` says here which of its rehearsals this is
    phase: str = "setup"
    step: int | None = None
    peak_bytes: int = 0  # allocated on the fullest GPU
    failure: str | None = None  # the headline of one that has been met, while oomless goes on to find the need


OnProgress = Callable[[Status], object]


class ProgressMonitor:
    def __init__(self, send: OnProgress) -> None:
        self._send, self._status = send, Status()
        self.title, self.failure = self._status.title, self._status.failure

    def poll(self, processes: object, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, JobStarted):
                self._status = Status()
            elif isinstance(event, Progress):
                self._status = self._status._replace(phase=event.phase, step=event.real_steps)
            elif isinstance(event, GpuMemory) and event.peak_allocated_bytes > self._status.peak_bytes:
                self._status = self._status._replace(peak_bytes=event.peak_allocated_bytes)
        self._send(self._status._replace(title=self.title, failure=self.failure))
