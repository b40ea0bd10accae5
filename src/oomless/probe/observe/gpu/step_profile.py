"""Follows the allocated bytes through the second step, which is the first to have the optimizer's state."""

from __future__ import annotations

import os

from ...channel import emit
from ...events.census import StepProfile
from ...hooks import signals
from .. import Options, allocator, phases
from . import memory_history

_MOST_EVENTS = 60_000
_STRETCHES = 120  # of each, the lowest and the highest point are kept
_SIGNS = {"alloc": 1, "free_requested": -1}

_device: list[int] = []  # the one that is being followed
_stages: list[tuple[int, str]] = []  # the allocations made before each began
_ends: list[int] = []  # and before the end of backward


def install(options: Options) -> None:
    if options.detailed:
        signals.step_done.connect(lambda _: _begin() if phases.counts.steps == 1 else _end())
        signals.backward_starting.connect(lambda: _end() if len(_stages) > 1 else _enter("backward"))
        signals.backward_done.connect(lambda: _ends.extend(allocator.read()[each].allocations for each in _device))
        signals.step_starting.connect(lambda _: _enter("optimizer"))
        signals.epoch_ended.connect(lambda _: _end())
        os.register_at_fork(after_in_child=_device.clear)


def _begin() -> None:
    usages = allocator.read()
    if usages and memory_history.start_trace(_MOST_EVENTS):
        _device.append(max(usages, key=lambda device: usages[device].allocated))
        _enter("forward")


def _enter(stage: str) -> None:
    if _device:
        _stages.append((allocator.read()[_device[0]].allocations, stage))


def _end() -> None:
    """Walk back from what is allocated now. Where gradients are accumulated, only the first batch is kept."""
    if not _device:
        return
    device = _device.pop()
    usage, points = allocator.read()[device], []
    level, made = usage.allocated, usage.allocations
    last = _ends[0] if _ends and _stages[-1][1] != "optimizer" else made
    for event in reversed(memory_history.end_trace(device)):
        if event["action"] in _SIGNS and made > _stages[0][0]:
            if made <= last:
                points.append((next(stage for start, stage in reversed(_stages) if start < made), level))
            level -= _SIGNS[event["action"]] * event["size"]
            made -= event["action"] == "alloc"
    points.reverse()
    stride = len(points) // _STRETCHES + 1
    stretches = (range(start, min(start + stride, len(points))) for start in range(0, len(points), stride))
    kept = sorted({pick(each, key=lambda index: points[index][1]) for each in stretches for pick in (min, max)})
    if len(_stages) > 1 and kept:
        stages, levels = zip(*(points[index] for index in kept))
        emit(StepProfile(allocator.gpus[device].index, 2, list(stages), list(levels)))
