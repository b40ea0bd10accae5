"""Sends signals when CUDA starts, and when the job changes its device or its share of it."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from ..compat import allocator, compiler
from ..guard import guarded
from ..inspect import sites
from . import signals, targets
from .patch import Interceptor

_PROBE = __name__.partition(".")[0]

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
    compiled = proceed(*args, **kwargs)
    _hide_from_compiler(sum(name.startswith(_PROBE) for name in list(sys.modules)))
    return compiled


@guarded
@functools.lru_cache(maxsize=None)
def _hide_from_compiler(_modules_loaded: int) -> None:
    importlib.import_module("torch._dynamo.eval_frame")  # which a decorator with arguments has not done yet
    compiler.skip_files(sites.is_probe)
