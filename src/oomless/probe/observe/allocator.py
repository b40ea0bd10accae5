"""Reads PyTorch's allocator, interval by interval, and opens no context to do so.

Measuring the peak of an interval means resetting the allocator's peaks. The job may read those too, so its view
is patched to include the intervals that were closed.
"""

from __future__ import annotations

import ctypes
import itertools
import operator
import os
from typing import Any, Callable

import torch

from ..channel import emit
from ..compat import allocator as cuda
from ..compat.allocator import AllocatorUsage
from ..events.gpu import CardOpened
from ..hooks import signals, targets
from . import Options


class _OpenGpu:
    def __init__(self, device: int) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.index = gpu_index(device)
        self.capacity: int = properties.total_memory
        self.job_peaks: list[int] = []  # of closed intervals, since the job last reset them
        self.failures = 0
        self.carried = (0, 0)  # this interval's peaks from before the job's last reset
        emit(CardOpened(self.index, properties.name, self.capacity))


gpus: dict[int, _OpenGpu] = {}  # by the process's device number
_device_count = 0
_uuids: list[str] = []
_places: list[tuple[str, str]] = []  # in the statistics, of the figures that have a peak
_PEAK = operator.itemgetter("peak")


NEEDS = (cuda.FEATURE,)


def install(options: Options) -> None:
    if not cuda.is_gpu_build():
        return
    _uuids[:] = options.gpu_uuids
    for target in targets.MEMORY_STATS:
        target.intercept(_stats_for_job)
    for target in targets.RESET_PEAKS:
        target.intercept(_reset_for_job)
    signals.cuda_started.connect(_count_devices)
    os.register_at_fork(after_in_child=_forget)


def gpu_index(device: int) -> int:
    """The machine's index for one of this process's devices. CUDA numbers the fastest GPU first, and NVML by bus."""
    uuid = cuda.device_uuid(device) if _uuids else None
    for index, known in enumerate(_uuids):
        if known.partition("-")[2] == uuid:  # after "GPU-" or "MIG-"
            return index
    stub = getattr(ctypes.CDLL(None), "oomless_gpu_index", None)
    if stub is not None:
        return int(stub(device))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return int(visible[device]) if device < len(visible) and visible[device].strip().isdigit() else device


def devices() -> list[int]:
    """The devices on which this process has a context."""
    for device in range(_device_count):
        if device not in gpus and cuda.has_context(device):
            gpus[device] = _OpenGpu(device)
    return list(gpus)


def read() -> dict[int, AllocatorUsage]:
    """The open interval so far."""
    return {device: _usage(device, cuda.read_stats(device)) for device in devices()}


def allocations() -> int:
    """Count the allocations ever made, on all GPUs."""
    return sum(usage.allocations for usage in read().values())


def end_interval() -> dict[int, AllocatorUsage]:
    usages = {}
    for device in devices():
        stats, gpu = cuda.read_stats(device), gpus[device]
        usages[device] = _usage(device, stats)
        gpu.job_peaks = list(map(max, gpu.job_peaks or itertools.repeat(0), map(_PEAK, _figures(stats))))
        gpu.carried = (0, 0)
        cuda.reset_peaks(device)
    return usages


def _usage(device: int, stats: dict[str, Any]) -> AllocatorUsage:
    allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
    carried, large = gpus[device].carried, stats["allocated_bytes"]["large_pool"]["current"]
    return AllocatorUsage(
        allocated["current"],
        reserved["current"],
        max(allocated["peak"], carried[0]),
        max(reserved["peak"], carried[1]),
        stats["allocation"]["all"]["allocated"],
        stats.get("num_ooms", 0),
        allocated["allocated"],
        large - stats["requested_bytes"]["large_pool"]["current"] if "requested_bytes" in stats else 0,
    )


def _figures(stats: dict[str, Any]) -> list[dict[str, int]]:
    """The figures that have a peak, always in one order. This runs four times a step."""
    if not _places:
        _places[:] = _find_places(stats)
    return [stats[name][pool] if pool else stats[name] for name, pool in _places]


def _find_places(stats: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, pool)
        for name, pools in stats.items()
        if isinstance(pools, dict)
        for pool, figures in ([("", pools)] if "peak" in pools else pools.items())
        if isinstance(figures, dict) and "peak" in figures
    ]


def _stats_for_job(original: Callable[[int], dict[str, Any]], device: int) -> dict[str, Any]:
    stats = original(device)
    if device in gpus:
        for figures, peak in zip(_figures(stats), gpus[device].job_peaks):
            figures["peak"] = max(figures["peak"], peak)
    return stats


def _reset_for_job(original: Callable[[int], None], device: int) -> None:
    if device in devices():
        usage = _usage(device, cuda.read_stats(device))
        gpus[device].carried = (usage.peak_allocated, usage.peak_reserved)
        gpus[device].job_peaks.clear()
    original(device)


def _count_devices() -> None:
    global _device_count
    _device_count = cuda.device_count()


def _forget() -> None:
    """Forget the GPUs in a forked child, which cannot use its parent's contexts."""
    global _device_count
    _device_count = 0
    gpus.clear()
