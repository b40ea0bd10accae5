"""Notes where a worker first uses CUDA, and the line at which a rank opens each GPU.

A context is opened deep inside whatever call first needs it, and torch has no hook for that. So after each moment
at which that tends to happen, a rank is profiled for a few milliseconds. Otherwise only the next such moment is known.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
from types import FrameType
from typing import Any

import torch
from torch.utils.data import get_worker_info

from ..channel import emit
from ..compat import allocator as cuda
from ..compat import variables
from ..compat.stdlib import is_unpickling
from ..compat.variables import local_variables
from ..events.host import ContextOpened, WorkerUsedCuda
from ..guard import guarded
from ..hooks import signals
from ..inspect import sites
from . import Options, allocator

_CALLS, _MOST_CALLS = 20_000, 300_000  # that are profiled after one moment, and in all
_EARLY_MOMENTS = 40


class _ContextSearch:
    def __init__(self) -> None:
        self.unopened: list[int] = []  # empty unless this is a rank with several GPUs in sight
        self.calls_left = 0
        self.allowance = _MOST_CALLS
        self.moments = 0


_state = _ContextSearch()


NEEDS = (cuda.FEATURE, variables.READING)


def install(options: Options) -> None:
    if not torch.version.cuda:
        return
    signals.cuda_started.connect(_on_cuda_started)
    signals.checkpoint_loading.connect(_on_moment)
    signals.model_moved.connect(lambda _: _on_moment())
    signals.optimizer_built.connect(lambda _: _on_moment())
    signals.batch_fetched.connect(lambda *_: _on_loop_moment())
    signals.step_done.connect(lambda _: _on_loop_moment())
    signals.checkpoint_loaded.connect(lambda _: _look(exact=True))
    signals.out_of_memory.connect(lambda _: _look(exact=True))
    signals.exiting.connect(_on_exit)
    signals.device_set.connect(_on_device_set)
    signals.compiling.connect(_on_compile)
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def _on_cuda_started() -> None:
    if get_worker_info() is not None or _is_unpickling_worker():
        emit(WorkerUsedCuda(sites.user_site(), os.getppid()))
    elif _may_be_rank() and cuda.device_count() > 1:
        _state.unopened = list(range(cuda.device_count()))
        _on_moment()


def _on_exit() -> None:
    _look(exact=False)
    _state.unopened.clear()
    if sys.getprofile() is _profile:
        sys.setprofile(None)


def _is_unpickling_worker() -> bool:
    """Whether this is a spawned child that is still being unpickled.

    Nothing yet says what kind of child this is, but the launcher knows which are workers.
    """
    return is_unpickling() and sites.user_site() is None


def _may_be_rank() -> bool:
    started_as_one = any(name in os.environ for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"))
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    return started_as_one or joined or multiprocessing.current_process().name != "MainProcess"


def _on_device_set() -> None:
    _look(exact=True)
    _on_moment()


def _on_compile() -> None:
    _state.allowance = _state.calls_left = 0  # the compiler must not meet the profiler's frames


def _on_loop_moment() -> None:
    _state.moments += 1
    if _state.moments <= _EARLY_MOMENTS or _state.moments % _EARLY_MOMENTS == 0:
        _on_moment()


@guarded
def _on_moment() -> None:
    _look(exact=False)
    if _state.unopened and _state.allowance > 0 and sys.getprofile() in (None, _profile):
        _state.allowance -= _CALLS - max(_state.calls_left, 0)
        _state.calls_left = _CALLS
        sys.setprofile(_profile)


def _profile(frame: FrameType, event: str, function: Any) -> None:
    _state.calls_left -= 1
    if _state.calls_left <= 0 or not _state.unopened:
        if event == "return":  # the variables of a frame that is being profiled must be left alone
            _stop_profiling(frame)
    elif event == "c_return":
        owner = type(getattr(function, "__self__", None))
        if issubclass(owner, torch.Tensor) or str(getattr(function, "__module__", "")).startswith("torch"):
            _look(exact=True)


def _stop_profiling(ending: FrameType) -> None:
    sys.setprofile(None)
    if sys.version_info < (3, 11) and ending.f_back:  # these copy a frame's variables for each event
        for frame in sites.frames(ending.f_back):
            local_variables(frame)  # which drops the copy


@guarded
def _look(exact: bool) -> None:
    opened = list(filter(cuda.has_context, _state.unopened))
    _state.unopened = [device for device in _state.unopened if device not in opened]
    for device in opened:
        current = allocator.gpu_index(cuda.current_device())
        emit(ContextOpened(allocator.gpu_index(device), sites.user_site(), exact, current))
