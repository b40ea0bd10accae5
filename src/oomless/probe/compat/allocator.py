"""PyTorch's CUDA allocator and contexts, read without opening a context."""

from __future__ import annotations

import ctypes
import uuid
from typing import Any, Callable, NamedTuple

import torch

from .feature import Feature, have

_C = torch._C
# Taken before the probe patches them for the job. A CPU-only build has neither.
read_stats: Any = getattr(_C, "_cuda_memoryStats", None)
reset_peaks: Any = getattr(_C, "_cuda_resetPeakMemoryStats", None)
# Whether a device has a context. It is not wrapped, since a profile function calls it and must see no call.
has_context: Any = getattr(_C, "_cuda_hasPrimaryContext", None)
# None before torch 2.1, whose history cannot be switched on and off.
record_history: Any = (
    torch.cuda.memory._record_memory_history if hasattr(torch.cuda.memory, "_record_memory_history_impl") else None
)
OBSERVES_ONE_GPU = tuple(map(int, torch.__version__.split(".")[:2])) < (2, 3)  # the one that is current at the start


class AllocatorUsage(NamedTuple):
    allocated: int
    reserved: int
    peak_allocated: int
    peak_reserved: int
    allocations: int  # ever made
    failures: int
    traffic: int  # the bytes ever allocated
    padding: int  # of those allocated: what large blocks have beyond the request, which comes and goes by chance


def is_gpu_build() -> bool:
    return bool(torch.version.cuda or getattr(torch.version, "hip", None))


def when_cuda_starts(callback: Callable[[], object]) -> None:
    torch.cuda._lazy_call(callback)


def device_count() -> int:
    return _C._cuda_getDeviceCount()


def current_device() -> int:
    return _C._cuda_getDevice()


def device_uuid(device: int) -> str | None:
    """The UUID of a GPU or a MIG slice, from the driver. Torch has it only from 2.5 on."""
    found, handle = ctypes.create_string_buffer(16), ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        failed = driver.cuDeviceGet(ctypes.byref(handle), device) or driver.cuDeviceGetUuid_v2(found, handle)
    except (OSError, AttributeError):
        return None
    return None if failed else str(uuid.UUID(bytes=found.raw))


def is_native() -> bool:
    """Whether PyTorch's own allocator is in use, and not cudaMallocAsync or a plug-in."""
    return getattr(torch.cuda, "get_allocator_backend", lambda: "native")() == "native"


def available_bytes(device: int) -> int:
    """What CUDA would still give the allocator. The job's own `mem_get_info` may say less."""
    return torch.cuda.cudart().cudaMemGetInfo(device)[0]


def properties_class() -> Any:
    return _C._CudaDeviceProperties


def architectures() -> list[str]:
    """The GPU architectures that this build has kernels for, such as "sm_86"."""
    return (_C._cuda_getArchFlags() or "").split()


def snapshot() -> Any:
    return torch.cuda.memory._snapshot()


def observe_failures(observer: Callable[[int, int, int, int], None]) -> bool:
    """Call `observer(device, requested, capacity, free)` when an allocation fails. False before torch 1.13."""
    if not hasattr(torch.cuda, "OutOfMemoryError") or not hasattr(_C, "_cuda_attach_out_of_memory_observer"):
        return False
    if is_native():  # the others take no observer
        _C._cuda_attach_out_of_memory_observer(observer)
    return True


def _self_test() -> bool:
    """Check that the functions exist. Calling any would start CUDA, which a job that forks must be spared."""
    names = ("memoryStats", "resetPeakMemoryStats", "getDeviceCount", "getDevice", "hasPrimaryContext", "getArchFlags")
    return have(torch.cuda, "_lazy_call") and (not is_gpu_build() or have(_C, *(f"_cuda_{name}" for name in names)))


FEATURE = Feature("the CUDA allocator's statistics", _self_test)
