"""Asks NVML who holds each real GPU. That opens no context."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from typing import Any

import psutil
import pynvml

from ...probe.events.base import Event
from ...probe.events.gpu import CardOpened, GpuMemory, OutOfMemory
from ...probe.events.host import CardUse, CardUser, WorkerUsedCuda
from ...probe.events.job import CardOverhead
from ...probe.events.process import Crash
from ...sizes import MIB
from ..channel import Channel
from ..nvml import NvmlGpu

_REST = 300  # after a look, the pause in multiples of the time that it took
_WINDOWS = 40
_NOTABLE = 64 * MIB
_SETTLING = 60.0  # seconds after which the estimate of the overhead has stopped falling
_MOST_OTHERS = 8


class RealGpuMonitor:
    def __init__(self, channel: Channel, gpus: list[NvmlGpu]) -> None:
        self._channel = channel
        self._gpus = [_WatchedGpu(index, gpu.handle) for index, gpu in enumerate(gpus)]
        self._knows_our_ids = False  # in many containers NVML gives the host's ids, under which ours look like others
        self._start = self._next_look = time.monotonic()
        self._workers: set[int] = set()
        self._ours: set[int] = set()

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> None:
        pids = {process.pid for process in processes}
        self._workers = {event.pid for event in events if isinstance(event, WorkerUsedCuda)} | self._workers & pids
        for event in events:
            if isinstance(event, (CardOpened, GpuMemory, OutOfMemory)) and 0 <= event.card < len(self._gpus):
                self._gpus[event.card].note(event)
        failing = any(isinstance(event, (OutOfMemory, Crash)) for event in events)
        opened = any(isinstance(event, (CardOpened, WorkerUsedCuda)) for event in events)
        start = time.monotonic()
        if processes and (failing or opened or start >= self._next_look):
            # The driver lists a process for a moment after its end.
            self._look(self._gpus, pids | self._ours, failing)
            self._ours, self._next_look = pids, start + (time.monotonic() - start) * _REST
        if failing or not processes or start - self._start > _SETTLING:
            for gpu in self._gpus:
                if overhead := gpu.new_overhead():
                    self._channel.emit(overhead)

    def _look(self, gpus: list[_WatchedGpu], ours: set[int], failing: bool) -> None:
        now = time.monotonic()
        for gpu in (each for each in gpus if each.handle is not None):
            try:
                memory = pynvml.nvmlDeviceGetMemoryInfo(gpu.handle)
                listed = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle)
            except pynvml.NVMLError:
                continue
            held = {each.pid: each.usedGpuMemory for each in listed}
            self._knows_our_ids = self._knows_our_ids or not ours.isdisjoint(held)
            if self._knows_our_ids:
                use = gpu.measure(memory.total, memory.used, held, ours, self._workers)
            else:
                use = CardUse(gpu.index, memory.total, memory.used, None, None)
            if gpu.is_news(use, now, failing):
                gpu.written, gpu.quiet_until = use, now + (now - self._start) / _WINDOWS
                self._channel.emit(use)


class _WatchedGpu:
    def __init__(self, index: int, handle: Any) -> None:
        self.index, self.handle = index, handle
        self.written: CardUse | None = None
        self.quiet_until = 0.0
        self._failures = 0
        self._reserved: defaultdict[int, int] = defaultdict(int)  # the peak of each process that opened the GPU
        self._overheads: dict[int, int] = {}
        self._groups: set[frozenset[int]] = set()  # the largest sets of our processes that held it at once
        self._written_overhead = 0

    def note(self, event: CardOpened | GpuMemory | OutOfMemory) -> None:
        reserved = getattr(event, "peak_reserved_bytes", None) or getattr(event, "reserved_bytes", 0)
        self._reserved[event.pid] = max(self._reserved[event.pid], reserved)

    def measure(
        self, capacity: int, used: int, held: dict[int, int | None], ours: set[int], workers: set[int]
    ) -> CardUse:
        own = {pid: size for pid, size in held.items() if pid in ours}
        if None in own.values() or not (ours & self._reserved.keys()) <= own.keys():
            return CardUse(self.index, capacity, used, None, None)
        self._estimate_overheads({pid: size or 0 for pid, size in own.items()}, workers)
        others = [CardUser(pid, _name(pid), size) for pid, size in held.items() if pid not in ours]
        others.sort(key=lambda other: -(other.bytes or 0))
        own_bytes, other_bytes = sum(size or 0 for size in own.values()), sum(other.bytes or 0 for other in others)
        return CardUse(self.index, capacity, used, own_bytes, other_bytes, others[:_MOST_OTHERS])

    def _estimate_overheads(self, own: dict[int, int], workers: set[int]) -> None:
        """Estimate what each process holds outside the allocator.

        The allocator's figures arrive late, which overstates the rest, so the least difference is the best.
        """
        for pid, size in own.items():
            if (pid in self._reserved or pid in workers) and (rest := size - self._reserved.get(pid, 0)) > 0:
                self._overheads[pid] = min(self._overheads.get(pid, rest), rest)
        group = frozenset(own.keys() & self._overheads.keys())
        if len(group) > max(map(len, self._groups), default=0):
            self._groups.add(group)
        kept = set(own).union(*self._groups)
        self._overheads = {pid: size for pid, size in self._overheads.items() if pid in kept}

    def new_overhead(self) -> CardOverhead | None:
        group = max(self._groups, key=len, default=frozenset())
        total = sum(self._overheads[pid] for pid in group)
        if total <= self._written_overhead:
            return None
        self._written_overhead = total
        return CardOverhead(self.index, total, len(group))

    def is_news(self, use: CardUse, now: float, failing: bool) -> bool:
        self._failures += failing
        if self.written is None or (failing and self._failures <= _WINDOWS):
            return True
        change = abs((use.other_bytes or 0) - (self.written.other_bytes or 0))
        first_use = bool(use.own_bytes) and not self.written.own_bytes
        return (change > _NOTABLE or first_use) and now >= self.quiet_until


def _name(pid: int) -> str | None:
    with contextlib.suppress(psutil.Error, ValueError):
        return psutil.Process(pid).name()
    return None
