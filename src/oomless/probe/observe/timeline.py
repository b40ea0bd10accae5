"""Writes memory and progress over time, ever more rarely, so that a long job's record stays small."""

from __future__ import annotations

import os
import time

import torch

from ..channel import emit
from ..compat.allocator import AllocatorUsage
from ..events.gpu import GpuMemory, OutOfMemory
from ..events.training import Progress
from ..hooks import signals
from . import Options, allocator, model_state, phases

_WINDOWS = 60  # a window lasts this fraction of the time so far, so their number grows with its logarithm
_MOST_SHAPES = 1000
_NOTABLE = 1.002  # a peak that rises by this factor is written at once


class _Timeline:
    def __init__(self) -> None:
        self.start = self.window_end = time.monotonic()
        self.pending: dict[tuple[int, str, bool], GpuMemory] = {}
        self.written: dict[tuple[int, str, bool], tuple[int, int]] = {}
        self.counted = (0, 0)  # backward passes and batches, when the last interval closed
        self.phases_seen: set[str] = set()
        self.shapes_seen: set[object] = set()
        self.progress: tuple[str, int, int, int] | None = None

    def add(self, phase: str, usages: dict[int, AllocatorUsage]) -> None:
        due = phase not in self.phases_seen or time.monotonic() >= self.window_end
        self.phases_seen.add(phase)
        batch_bytes = self._batch_bytes(phase)
        tuning = bool(usages) and batch_bytes is not None and self._is_tuning(phase)
        for device, usage in usages.items():
            key = (device, phase, tuning)
            peaks = (usage.peak_allocated, usage.peak_reserved)
            best = self.pending.get(key)
            if best is None or peaks > (best.peak_allocated_bytes, best.peak_reserved_bytes):
                gpu = allocator.gpus[device].index
                self.pending[key] = GpuMemory(
                    gpu,
                    phase,
                    phases.counts.real_steps,
                    *peaks,
                    usage.allocated,
                    tuning=tuning,
                    batch_bytes=batch_bytes,
                )
            due = due or any(new > old * _NOTABLE for new, old in zip(peaks, self.written.get(key, (0, 0))))
        if due:
            self.flush(phase)

    def _batch_bytes(self, phase: str) -> int | None:
        latest, before = phases.latest_epoch(), self.counted
        self.counted = (phases.counts.backwards, phases.counts.batches)
        if self.counted[0] > before[0] or (phase == "validation" and (self.counted[1] > before[1] or not latest)):
            return latest.bytes if latest else 0
        return None

    def _is_tuning(self, phase: str) -> bool:
        """Whether cuDNN may be trying algorithms.

        With cudnn.benchmark, it does the first time that a phase meets a shape.
        """
        if not torch.backends.cudnn.benchmark or len(self.shapes_seen) > _MOST_SHAPES:
            return False
        latest = phases.latest_epoch()
        key = (phase, str(latest.shapes) if latest else min(phases.counts.backwards, 2))
        first = key not in self.shapes_seen and phase in ("train", "validation")
        self.shapes_seen.add(key)
        return first

    def flush(self, phase: str) -> None:
        for key, sample in self.pending.items():
            allocated, reserved = self.written.get(key, (0, 0))
            self.written[key] = max(allocated, sample.peak_allocated_bytes), max(reserved, sample.peak_reserved_bytes)
            if sample.phase not in ("setup", "resume"):
                levels = sample.peak_allocated_bytes, sample.allocated_bytes
                sample.categories = model_state.categories(key[0], sample.phase, *levels) or {}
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


def install(options: Options) -> None:
    signals.interval_ended.connect(lambda phase, usages: _timeline.add(phase, usages))
    signals.out_of_memory.connect(_on_oom)
    signals.exiting.connect(lambda: _timeline.flush(phases.current()))
    os.register_at_fork(after_in_child=_forget)


def _on_oom(event: OutOfMemory) -> None:
    """Write the open interval at once.

    The process may not live to close this interval, and the stack has told its phase.
    """
    _timeline.add(event.phase, allocator.end_interval())
    _timeline.flush(event.phase)


def _forget() -> None:
    global _timeline
    _timeline = _Timeline()
