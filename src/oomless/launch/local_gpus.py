"""This machine's GPUs, as a SPEC."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from concurrent.futures import wait

import pynvml

from ..errors import UserError
from ..sizes import MIB
from ..virtual.spec import format_spec, gpus_named
from .nvml import START_SECONDS, NvmlGpu, in_background, list_gpus

_SAME_SIZE = 0.9  # NVML's total includes what the driver keeps, and the catalog's capacities do not
_USABLE = 0.97  # of NVML's total, where an old driver does not say what it keeps


def local_spec(environment: Mapping[str, str]) -> str | None:
    """The SPEC of the GPUs that CUDA_VISIBLE_DEVICES leaves to the job. None without any."""
    gpus = list_gpus()
    visible = _visible([gpu for gpu in gpus or () if gpu.uuid], environment.get("CUDA_VISIBLE_DEVICES"))
    names = in_background(lambda: [_name(gpu) for gpu in visible])
    if gpus is None or not wait([names], START_SECONDS).done:
        raise UserError("The NVIDIA driver does not answer.", "Name the GPU with --gpu, and look for Xid in `dmesg`.")
    try:
        return format_spec(names.result()) or None
    except pynvml.NVMLError:
        return None


def _visible(gpus: list[NvmlGpu], wanted: str | None) -> list[NvmlGpu]:
    """CUDA numbers only the GPUs that it may use, and stops at a bad entry."""
    whole = [gpu for gpu in gpus if not gpu.is_slice]
    if wanted is None:
        return whole
    chosen = (_find(whole if entry.isdecimal() else gpus, entry) for entry in map(str.strip, wanted.split(",")))
    return list(filter(None, itertools.takewhile(bool, chosen)))


def _find(gpus: list[NvmlGpu], entry: str) -> NvmlGpu | None:
    if entry.isdecimal():
        return gpus[int(entry)] if int(entry) < len(gpus) else None
    return next((gpu for gpu in gpus if entry.startswith(("GPU-", "MIG-")) and gpu.uuid.startswith(entry)), None)


def _name(gpu: NvmlGpu) -> str:
    """The catalog's name for the GPU, or else its size and capability.

    One name may be sold in several sizes, so both must agree.
    """
    handle = gpu.handle
    whole = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle) if gpu.is_slice else handle
    named = gpus_named(pynvml.nvmlDeviceGetName(whole))
    try:
        total = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    except pynvml.NVMLError:  # a GPU that shares the host's memory, as the GB10 does
        if not named:
            raise
        return named[0].name
    for known in named:
        if total * _SAME_SIZE <= known.capacity_bytes <= total:
            return known.name
    try:
        usable = total - pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2).reserved
    except pynvml.NVMLError:
        usable = int(total * _USABLE)
    return "{}MiB@{}.{}".format(usable // MIB, *pynvml.nvmlDeviceGetCudaComputeCapability(whole))
