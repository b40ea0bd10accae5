"""Creates and reads the file in which a job's processes account for each GPU. native/core/ledger.h has the layout."""

from __future__ import annotations

import fcntl
import os
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .catalog import GpuSpec
from .spec import MAX_GPUS

_HEADER = struct.Struct("IIII")  # GPUs, holdings, the bell, whether NVML was asked for memory
# Name, capacity, context, peak used, peak overhead, capability, multiprocessors, NVLink, peak communicators.
_GPU = struct.Struct("64sQQQQiiII")
_HOLDING = struct.Struct("iiQQQ")  # pid, GPU, and the bytes of its context, libraries and allocator
_FLOCK = struct.Struct("hhqqi4x")
_HOLDINGS_OFFSET = _HEADER.size + MAX_GPUS * _GPU.size
_MAX_HOLDINGS = 16384


@dataclass(frozen=True)
class ProcessUsage:
    pid: int
    context_bytes: int
    library_bytes: int
    allocator_bytes: int


@dataclass(frozen=True)
class GpuUsage:
    index: int
    capacity_bytes: int
    used_bytes: int
    peak_used_bytes: int
    peak_overhead_bytes: int  # the most that contexts and library buffers took at once
    processes: list[ProcessUsage]
    peak_communicators: int  # of NCCL: the most that one process had connected


def create_ledger(path: Path, gpus: Sequence[GpuSpec]) -> None:
    with path.open("wb") as file:
        file.write(_HEADER.pack(len(gpus), 0, 0, 0))
        for gpu in gpus:
            major, minor = gpu.compute_capability
            sizes = (gpu.capacity_bytes, gpu.context_bytes, 0, 0)
            kind = (10 * major + minor, gpu.multiprocessors, gpu.has_nvlink)
            file.write(_GPU.pack(gpu.label.encode()[:63], *sizes, *kind, 0))
        file.truncate(_HOLDINGS_OFFSET + _MAX_HOLDINGS * _HOLDING.size)


def read_ledger(path: Path) -> list[GpuUsage]:
    with path.open("rb", buffering=0) as file:
        gpu_count, holding_count, *_ = _HEADER.unpack(file.read(_HEADER.size))
        holders = _live_holdings(file.fileno(), holding_count)
        gpus = file.read(gpu_count * _GPU.size)
    usage = []
    for index, (_, capacity, _, peak_used, peak_overhead, *_, communicators) in enumerate(_GPU.iter_unpack(gpus)):
        used = sum(held.context_bytes + held.library_bytes + held.allocator_bytes for held in holders[index])
        usage.append(GpuUsage(index, capacity, used, peak_used, peak_overhead, holders[index], communicators))
    return usage


def was_measured(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        return bool(_HEADER.unpack(file.read(_HEADER.size))[-1])


def _live_holdings(descriptor: int, count: int) -> defaultdict[int, list[ProcessUsage]]:
    holders = defaultdict(list)
    holdings = os.pread(descriptor, count * _HOLDING.size, _HOLDINGS_OFFSET)
    for slot, (pid, gpu, *sizes) in enumerate(_HOLDING.iter_unpack(holdings)):
        if pid and _is_locked(descriptor, _HOLDINGS_OFFSET + slot * _HOLDING.size):
            holders[gpu].append(ProcessUsage(pid, *sizes))
    return holders


def _is_locked(descriptor: int, offset: int) -> bool:
    answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0))
    return _FLOCK.unpack(answer)[0] != fcntl.F_UNLCK
