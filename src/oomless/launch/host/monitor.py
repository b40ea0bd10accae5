"""Decides when to sample the host, and which samples to record."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil

from ...host_memory import JobMemory, read_bytes
from ...probe.events.base import Event
from ...probe.events.host import (
    HELD,
    PASSING_FILES,
    SAMPLED,
    HandOverFailed,
    HostLimits,
    HostSample,
    OomKill,
    QueuesFilled,
)
from ...probe.events.job import JobStopped
from ...probe.events.process import Crash, RankJoined
from ...sizes import MIB
from ..channel import Channel
from .sampling import Sampler, shm_free_bytes

_WINDOWS = 40  # a window lasts this fraction of the time so far, so their number grows with its logarithm
_NOTABLE = 1.02  # a peak that rises by this factor is recorded at once
_HURRY = 10  # times as often, while memory falls fast
_MOST_RETRIES = 3
_MOST_KILLS = 50


@dataclass
class HostState:
    limits: HostLimits
    available_bytes: int
    sample: HostSample | None


class Policy(Protocol):
    """What is done about the state of the host."""

    rest: float  # after a sample, the pause in multiples of the CPU time that it took

    def is_short(self, state: HostState) -> bool:
        """Whether a sample is needed at once."""

    def judge(self, state: HostState, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None: ...


class HostMonitor:
    def __init__(
        self,
        channel: Channel,
        policy: Policy,
        device_bytes: Callable[[int], int] = lambda pid: 0,
        private_shm_bytes: Callable[[], int | None] = lambda: None,
    ) -> None:
        self._channel, self._policy = channel, policy
        self._sampler, self._recorder = Sampler(self._not_the_jobs, private_shm_bytes), _Recorder(channel)
        self._device_bytes = device_bytes
        self._shm_bytes = shm_free_bytes()
        self._state = HostState(self._follow(os.getpid()), 0, None)
        self._pids: set[int] = set()
        self._sampled_at = self._pause = 0.0
        self._retries = self._recorded_kills = 0

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        state = self._state
        self._count_kills({process.pid for process in processes})
        if processes and self._has_moved(processes[0].pid):
            state.limits = self._follow(processes[0].pid)
        state.available_bytes = self._memory.available_bytes()
        waiting = [event.pid for event in events if isinstance(event, QueuesFilled)]
        failing = any(isinstance(event, (Crash, HandOverFailed)) for event in events)
        if failing or not processes:
            self._recorder.flush()
        wanted = bool(waiting) or any(isinstance(event, RankJoined) for event in events)
        is_short = self._policy.is_short(state)
        if wanted or is_short or self._is_due():
            self._take_sample(processes, wanted)
        if is_short:
            self._recorder.flush()
        for pid in waiting:
            (self._channel.folder / SAMPLED.format(pid=pid)).touch()
        stop = self._policy.judge(state, processes, events)
        if stop:
            self._recorder.flush()
        for path in () if processes else self._channel.folder.glob(PASSING_FILES):
            path.unlink(missing_ok=True)
        return stop

    def _not_the_jobs(self, pid: int) -> int:
        held = read_bytes(self._channel.folder / HELD.format(pid=pid)).strip()
        return self._device_bytes(pid) + (int(held) if held.isdigit() else 0)

    def _follow(self, pid: int) -> HostLimits:
        self._memory = JobMemory(pid)
        self._kills = self._memory.oom_kills()
        limits = HostLimits(self._memory.limit_bytes, self._memory.in_cgroup, self._shm_bytes, self._memory.throttles)
        self._channel.emit(limits)
        return limits

    def _has_moved(self, pid: int) -> bool:
        """Whether the process is in another cgroup than ours.

        A wrapper such as systemd-run puts the job in a cgroup of its own.
        """
        return read_bytes(Path(f"/proc/{pid}/cgroup")) not in (b"", self._memory.membership) and _is_running(pid)

    def _count_kills(self, pids: set[int]) -> None:
        kills = self._memory.oom_kills()
        if kills > self._kills and self._recorded_kills < _MOST_KILLS:
            self._recorded_kills += 1
            self._recorder.flush()
            self._channel.emit(OomKill(sorted(self._pids - pids)))
        self._kills, self._pids = kills, pids

    def _is_due(self) -> bool:
        last, waited = self._state.sample, time.monotonic() - self._sampled_at
        if last is None or waited >= self._pause:
            return True
        return waited * _HURRY >= self._pause and _has_risen(last, self._state.available_bytes)

    def _take_sample(self, processes: list[psutil.Process], wanted: bool) -> None:
        start = time.thread_time()
        sample = self._sampler.sample(processes, self._state.available_bytes)
        if self._sampler.disturbed and self._retries < _MOST_RETRIES and not wanted:
            self._retries += 1
            return
        self._sampled_at, self._pause = time.monotonic(), (time.thread_time() - start) * self._policy.rest
        self._retries = 0
        if sample:
            self._state.sample = sample
            self._recorder.add(sample, wanted)


def _has_risen(last: HostSample, available_bytes: int) -> bool:
    """Whether the job may hold much more than at the last sample, going by what is cheap to read."""
    if last.available_bytes - available_bytes > max(min(last.pss_bytes / 20, last.available_bytes / 4), 16 * MIB):
        return True
    if last.shm_free_bytes and (shm_free_bytes() or 0) < last.shm_free_bytes * 0.8:
        return True
    try:
        opened = len(os.listdir(f"/proc/{last.descriptors_pid}/fd")) - last.descriptors
    except OSError:
        return False
    return last.descriptor_limit is not None and opened * 5 > last.descriptor_limit - last.descriptors


def _is_running(pid: int) -> bool:
    """Whether the process has not begun to end. A process that is ending has already left its cgroups."""
    return read_bytes(Path(f"/proc/{pid}/cmdline")) != b""


class _Recorder:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._start = self._window_end = time.monotonic()
        self._peaks = (0, 0, 0, 0)
        self._unwritten: HostSample | None = None

    def add(self, sample: HostSample, wanted: bool) -> None:
        figures = (sample.pss_bytes, sample.needed_bytes, sample.shm_bytes, sample.descriptors)
        self._unwritten = sample
        is_peak = any(figure > peak * _NOTABLE for figure, peak in zip(figures, self._peaks, strict=True))
        if wanted or is_peak or time.monotonic() >= self._window_end:
            self._peaks = tuple(map(max, figures, self._peaks))  # type: ignore[assignment]
            self.flush()

    def flush(self) -> None:
        if self._unwritten:
            self._channel.emit(self._unwritten)
            now = time.monotonic()
            self._unwritten, self._window_end = None, now + max((now - self._start) / _WINDOWS, 0.5)
