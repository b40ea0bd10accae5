"""What the job learns of its GPUs' size, and the overdraft by which a rehearsal finds what a failing job needs.

With an overdraft, PyTorch and cuDNN see a GPU with room. The job's own questions still get the true answers, and the
errors that it recovered from still happen.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from ..channel import emit
from ..compat.allocator import properties_class
from ..events.gpu import OVERDRAFT_BYTES, OutOfMemory
from ..events.job import CapacityRead
from ..guard import guarded
from ..hooks import signals, targets
from ..hooks.patch import Interceptor
from ..inspect import sites
from ..settings import Settings

indifferent: set[str] = set()  # libraries' functions whose reading of the size changes no peak


class _Capacity:
    overdraft = 0
    was_read = False


_state = _Capacity()


def install(settings: Settings) -> None:
    for target in targets.MEMORY_INFO:
        target.intercept(_memory_info)
    if settings.watches_capacity:
        _watch("total_memory", in_libraries=True)
        _watch("name", in_libraries=False)

    def on_error(error: OutOfMemory) -> None:
        if error.number >= (settings.overdraft_after or 0):
            _allow_overdraft()

    if settings.overdraft_after == 0:
        _allow_overdraft()
    elif settings.overdraft_after:
        signals.out_of_memory.connect(on_error)


def _allow_overdraft() -> None:
    allow = getattr(
        ctypes.CDLL(None), "oomless_allow_overdraft", None
    )  # a child may have been started without the stub
    if allow is not None:
        allow(ctypes.c_size_t(OVERDRAFT_BYTES))
        _state.overdraft = OVERDRAFT_BYTES


def _memory_info(proceed: Interceptor, *args: Any, **kwargs: Any) -> tuple[int, int]:
    free, total = proceed(*args, **kwargs)
    _note_reading(in_libraries=True)
    return max(free - _state.overdraft, 0), total


def _watch(name: str, in_libraries: bool) -> None:
    original = getattr(properties_class(), name)

    def read(properties: Any) -> Any:
        if not sites.is_probe(sys._getframe(1).f_code.co_filename):
            _note_reading(in_libraries)
        return original.fget(properties)

    setattr(properties_class(), name, property(read))


@guarded
def _note_reading(in_libraries: bool) -> None:
    code = next((each.f_code for each in sites.frames() if "/torch/" not in each.f_code.co_filename), None)
    matters = code is not None and (sites.is_user(code.co_filename) or in_libraries) and code.co_name not in indifferent
    if matters and not _state.was_read:
        _state.was_read = True
        emit(CapacityRead())
