"""This machine's GPUs, as a SPEC."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import pynvml

from ..sizes import MIB
from ..virtual.spec import format_spec, gpus_named

_SAME_SIZE = 0.9  # NVML's total includes what the driver keeps, and the catalog's capacities do not
_USABLE = 0.97  # of NVML's total, where an old driver does not say what it keeps


def local_spec(environment: Mapping[str, str]) -> str | None:
    """The SPEC of the GPUs that CUDA_VISIBLE_DEVICES leaves to the job. None without any."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    try:
        names = [_name(handle) for handle in _visible(environment.get("CUDA_VISIBLE_DEVICES"))]
    except pynvml.NVMLError:
        return None
    finally:
        pynvml.nvmlShutdown()
    return format_spec(names) or None


def _visible(wanted: str | None) -> list[Any]:
    handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    if wanted is None:
        return handles
    chosen = (_find(handles, entry.strip()) for entry in wanted.split(","))
    return list(itertools.takewhile(lambda handle: handle is not None, chosen))  # CUDA stops at a bad entry too


def _find(handles: list[Any], entry: str) -> Any:
    if entry.isdecimal():
        return handles[int(entry)] if int(entry) < len(handles) else None
    by_uuid = (
        each for each in handles if entry.startswith("GPU-") and pynvml.nvmlDeviceGetUUID(each).startswith(entry)
    )
    return next(by_uuid, None)


def _name(handle: Any) -> str:
    """The catalog's name for the GPU, or else its size and capability.

    One name may be sold in several sizes, so both must agree.
    """
    total = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    for gpu in gpus_named(pynvml.nvmlDeviceGetName(handle)):
        if total * _SAME_SIZE <= gpu.capacity_bytes <= total:
            return gpu.name
    try:
        usable = total - pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2).reserved
    except pynvml.NVMLError:
        usable = int(total * _USABLE)
    return "{}MiB@{}.{}".format(usable // MIB, *pynvml.nvmlDeviceGetCudaComputeCapability(handle))
