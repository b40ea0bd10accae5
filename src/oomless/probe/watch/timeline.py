"""Writes memory and progress over time, ever more rarely, so that a long job's record stays small."""

from __future__ import annotations

import os
import time

from ..channel import emit
from ..events.gpu import GpuMemory, OutOfMemory
from ..events.training import Progress
from ..settings import Settings
from . import allocator, phases, signals

_WINDOWS = 60  # a window lasts this fraction of the time so far, so their number grows with its logarithm
_NOTABLE = 1.002  # a peak that rises by this factor is written at once


class _Timeline:
    def __init__(self) -> None:
        self.start = self.window_end = time.monotonic()
        self.pending: dict[tuple[int, str], GpuMemory] = {}
        self.written: dict[tuple[int, str], tuple[int, int]] = {}
        self.phases_seen: set[str] = set()
        self.progress: tuple[str, int, int, int] | None = None

    def add(self, phase: str, usages: dict[int, allocator.Usage]) -> None:
        due = phase not in self.phases_seen or time.monotonic() >= self.window_end
        self.phases_seen.add(phase)
        for device, usage in usages.items():
            key = (device, phase)
            peaks = (usage.peak_allocated, usage.peak_reserved)
            best = self.pending.get(key)
            if best is None or peaks > (best.peak_allocated_bytes, best.peak_reserved_bytes):
                card = allocator.cards[device].index
                self.pending[key] = GpuMemory(card, phase, phases.counts.real_steps, *peaks, usage.allocated)
            due = due or any(new > old * _NOTABLE for new, old in zip(peaks, self.written.get(key, (0, 0))))
        if due:
            self.flush(phase)

    def flush(self, phase: str) -> None:
        for key, sample in self.pending.items():
            allocated, reserved = self.written.get(key, (0, 0))
            self.written[key] = max(allocated, sample.peak_allocated_bytes), max(reserved, sample.peak_reserved_bytes)
            emit(sample)
        self.pending.clear()
        counts = phases.counts
        progress = (phase, counts.steps, counts.backwards, counts.batches)
        if progress != self.progress and any(progress[1:]):
            self.progress = progress
            emit(Progress(*progress, counts.skipped_steps))
        now = time.monotonic()
        self.window_end = now + max((now - self.start) / _WINDOWS, 0.05)


_timeline = _Timeline()


def install(settings: Settings) -> None:
    signals.stretch_closed.connect(lambda phase, usages: _timeline.add(phase, usages))
    signals.out_of_memory.connect(_on_oom)
    signals.exiting.connect(lambda: _timeline.flush(phases.current()))
    os.register_at_fork(after_in_child=_forget)


def _on_oom(event: OutOfMemory) -> None:
    """The process may not live to close this stretch, and the stack has told its phase."""
    _timeline.add(event.phase, allocator.close_stretch())
    _timeline.flush(event.phase)


def _forget() -> None:
    global _timeline
    _timeline = _Timeline()
