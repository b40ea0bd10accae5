"""Reads PyTorch's allocator, stretch by stretch, and opens no context to do so.

Measuring the peak of a stretch means resetting the allocator's peaks. The job may read those too, so its view
is patched to include the stretches that were closed.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any, Callable, NamedTuple

import torch

from ..channel import emit
from ..events.gpu import CardOpened
from ..patch import around
from ..settings import Settings
from . import signals


class Usage(NamedTuple):
    allocated: int
    reserved: int
    peak_allocated: int
    peak_reserved: int
    allocations: int  # ever made
    failures: int


class _Card:
    def __init__(self, device: int) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.index = card_index(device)
        self.capacity: int = properties.total_memory
        self.job_peaks: dict[tuple[str, str], int] = {}  # of closed stretches, since the job last reset them
        self.failures = 0
        self.carried = (0, 0)  # this stretch's peaks from before the job's last reset
        emit(CardOpened(self.index, properties.name, self.capacity))


cards: dict[int, _Card] = {}  # by the process's device number
_read_stats = getattr(torch._C, "_cuda_memoryStats", None)
_reset_peaks = getattr(torch._C, "_cuda_resetPeakMemoryStats", None)
_device_count = 0


def install(settings: Settings) -> None:
    if _read_stats is None:
        return
    for name in ("_cuda_memoryStats", "_accelerator_getDeviceStats"):
        if hasattr(torch._C, name):
            around(torch._C, name, _stats_for_job)
    for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        if hasattr(torch._C, name):
            around(torch._C, name, _reset_for_job)
    signals.cuda_started.connect(_count_devices)
    os.register_at_fork(after_in_child=_forget)
    torch.cuda._lazy_call(signals.cuda_started.send)


def card_index(device: int) -> int:
    """The machine's index for one of this process's devices."""
    stand_in = getattr(ctypes.CDLL(None), "oomless_card_index", None)
    if stand_in is not None:
        return int(stand_in(device))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return int(visible[device]) if device < len(visible) and visible[device].strip().isdigit() else device


def devices() -> list[int]:
    """Those on which this process has a context."""
    for device in range(_device_count):
        if device not in cards and torch._C._cuda_hasPrimaryContext(device):
            cards[device] = _Card(device)
    return list(cards)


def read() -> dict[int, Usage]:
    """The open stretch so far."""
    return {device: _usage(device, _stats(device)) for device in devices()}


def allocations() -> int:
    """Ever made, on all cards."""
    return sum(usage.allocations for usage in read().values())


def close_stretch() -> dict[int, Usage]:
    usages = {}
    for device in devices():
        stats, card = _stats(device), cards[device]
        usages[device] = _usage(device, stats)
        for key, figures in _figures(stats):
            if figures["peak"] > card.job_peaks.get(key, 0):
                card.job_peaks[key] = figures["peak"]
        card.carried = (0, 0)
        assert _reset_peaks is not None
        _reset_peaks(device)
    return usages


def _stats(device: int) -> dict[str, Any]:
    assert _read_stats is not None
    return _read_stats(device)


def _usage(device: int, stats: dict[str, Any]) -> Usage:
    allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
    carried = cards[device].carried
    return Usage(
        allocated["current"],
        reserved["current"],
        max(allocated["peak"], carried[0]),
        max(reserved["peak"], carried[1]),
        stats["allocation"]["all"]["allocated"],
        stats.get("num_ooms", 0),
    )


def _figures(stats: dict[str, Any]) -> list[tuple[tuple[str, str], dict[str, int]]]:
    return [
        ((name, pool), figures)
        for name, pools in stats.items()
        if isinstance(pools, dict)
        for pool, figures in ([("", pools)] if "peak" in pools else pools.items())
        if isinstance(figures, dict) and "peak" in figures
    ]


def _stats_for_job(original: Callable[[int], dict[str, Any]], device: int) -> dict[str, Any]:
    stats = original(device)
    if device in cards:
        for key, figures in _figures(stats):
            figures["peak"] = max(figures["peak"], cards[device].job_peaks.get(key, 0))
    return stats


def _reset_for_job(original: Callable[[int], None], device: int) -> None:
    if device in devices():
        usage = _usage(device, _stats(device))
        cards[device].carried = (usage.peak_allocated, usage.peak_reserved)
        cards[device].job_peaks.clear()
    original(device)


def _count_devices() -> None:
    global _device_count
    _device_count = torch._C._cuda_getDeviceCount()


def _forget() -> None:
    """A forked child cannot use its parent's contexts."""
    global _device_count
    _device_count = 0
    cards.clear()
