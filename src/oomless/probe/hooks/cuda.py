"""Sends signals when CUDA starts, and when the job changes its device or its share of it."""

from __future__ import annotations

from typing import Any

from ..compat import allocator
from . import signals, targets
from .patch import Interceptor

NEEDS = (allocator.FEATURE,)


def install() -> None:
    if allocator.is_gpu_build():
        allocator.when_cuda_starts(signals.cuda_started.send)
        targets.SET_DEVICE.intercept(_set_device)
        targets.SET_MEMORY_FRACTION.intercept(_set_fraction)
        targets.COMPILE.intercept(_compile)


def _set_device(proceed: Interceptor, *args: Any, **kwargs: Any) -> None:
    proceed(*args, **kwargs)
    signals.device_set.send()


def _set_fraction(proceed: Interceptor, fraction: Any, *args: Any, **kwargs: Any) -> None:
    proceed(fraction, *args, **kwargs)
    signals.memory_fraction_set.send(fraction)


def _compile(proceed: Interceptor, *args: Any, **kwargs: Any) -> Any:
    signals.compiling.send()
    return proceed(*args, **kwargs)
