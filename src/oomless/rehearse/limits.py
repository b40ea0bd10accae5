"""Ends a rehearsal that takes too long, writes too much or has already given its answer."""

from __future__ import annotations

import time

import psutil

from ..probe.events.base import Event
from ..probe.events.gpu import OomOutcome
from ..probe.events.job import JobStopped
from ..probe.events.loops import NothingLeft
from ..probe.events.training import Progress
from ..sizes import format_size
from .sandbox import Sandbox

_OVERTIME = 2.8  # times the planned seconds, which leaves room to finish what was begun
_RETRY = 1.5
_SETUP = 10  # times the planned seconds: building a dataset or a model cannot be shortened


class TimeLimit:
    """Ends a shortened rehearsal that takes too long. The clock starts with the first batch or backward pass."""

    def __init__(self, seconds: float, is_retry: bool) -> None:
        self._seconds, self._overtime = seconds, _RETRY if is_retry else _OVERTIME
        self._deadline = time.monotonic() + max(seconds, 60) * _SETUP
        self._training = self._failed = False

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        now = time.monotonic()
        for event in events:
            if isinstance(event, Progress) and not self._training:
                self._training, self._deadline = True, now + self._seconds * self._overtime
            elif isinstance(event, OomOutcome) and not event.recovered and not self._failed:
                self._failed, self._deadline = True, min(self._deadline, now + self._seconds)
            elif isinstance(event, NothingLeft):
                return JobStopped("answered")
        return JobStopped("time") if now > self._deadline else None


class ScratchLimit:
    def __init__(self, sandbox: Sandbox, limit_bytes: int) -> None:
        self._sandbox, self._limit = sandbox, limit_bytes
        self._next_look = 0.0

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        start = time.monotonic()
        if start < self._next_look:
            return None
        used = self._sandbox.used_bytes()
        self._next_look = start + max(0.3, (time.monotonic() - start) * 20)
        return JobStopped("scratch", format_size(self._limit)) if used > self._limit else None
