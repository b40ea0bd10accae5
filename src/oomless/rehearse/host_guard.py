"""Stops a rehearsal before it exhausts this machine, or once it has shown that the host is too small."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

import psutil

from ..launch.host.monitor import HostState
from ..probe.events.base import Event
from ..probe.events.host import MACHINE_FULL, HandOverFailed
from ..probe.events.job import JobStopped
from ..sizes import GIB

_MOST_RESERVE = 2 * GIB
_RESERVE = 0.08  # of the limit
_GRACE = 30.0  # seconds in which a job that is over its limit can show how far, and why
_BRIEF_GRACE = 10.0  # where only the why is wanted
_HAND_OVER_GRACE = 1.0
_REST, _REST_WITH_ROOM = 8.0, 24.0  # reading a process's memory holds up its page faults


class HostGuard:
    rest = _REST

    def __init__(self, ram_bytes: int | None, finds_need: bool) -> None:
        self._ram_bytes, self._grace = ram_bytes, _GRACE if finds_need else _BRIEF_GRACE
        self._available_before: int | None = None
        self._deadline = float("inf")
        self._marked: set[int] = set()

    def is_short(self, state: HostState) -> bool:
        """Whether the reserve would be gone by the next look, at the present rate."""
        reserve = min(state.limits.ram_bytes * _RESERVE, _MOST_RESERVE)
        fallen = max((self._available_before or 0) - state.available_bytes, 0)
        return state.available_bytes < reserve + min(fallen, reserve)

    def judge(self, state: HostState, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        self._offer_to_oom_killer(processes)
        if processes and self.is_short(state):
            return JobStopped("host", MACHINE_FULL)
        self._available_before, now = state.available_bytes, time.monotonic()
        has_room = state.sample and state.sample.needed_bytes * 4 < (self._ram_bytes or state.limits.ram_bytes)
        self.rest = _REST_WITH_ROOM if has_room else _REST
        if state.sample and self._ram_bytes and state.sample.needed_bytes > self._ram_bytes:
            self._deadline = min(self._deadline, now + self._grace)
        if any(isinstance(event, HandOverFailed) for event in events):
            self._deadline = min(self._deadline, now + _HAND_OVER_GRACE)
        return JobStopped("host") if now > self._deadline else None

    def _offer_to_oom_killer(self, processes: list[psutil.Process]) -> None:
        """Make the job the OOM killer's first choice.

        Should memory vanish between two looks, the kernel is to kill the rehearsal and nothing else.
        """
        pids = {process.pid for process in processes}
        for pid in pids - self._marked:
            with contextlib.suppress(OSError):
                Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
        self._marked = pids
