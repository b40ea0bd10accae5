"""Notes where a worker first uses CUDA, and the line at which a rank opens each card.

A context is opened deep inside whatever call first needs it, and torch has no hook for that. So after each moment
at which that tends to happen, a rank is profiled for a few milliseconds. Otherwise only the next such moment is known.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
from types import FrameType
from typing import Any, Callable

import torch
from torch.utils.data import get_worker_info

from .. import sites
from ..channel import emit
from ..events.host import ContextOpened, WorkerUsedCuda
from ..guard import guarded
from ..patch import around
from ..settings import Settings
from ..variables import local_variables
from . import allocator, signals

_CALLS, _MOST_CALLS = 20_000, 300_000  # that are profiled after one moment, and in all
_EARLY_MOMENTS = 40


class _State:
    def __init__(self) -> None:
        self.unopened: list[int] = []  # empty unless this is a rank with several cards in sight
        self.calls_left = 0
        self.allowance = _MOST_CALLS
        self.moments = 0


_state = _State()


def install(settings: Settings) -> None:
    if not torch.version.cuda:
        return
    signals.cuda_started.connect(_on_cuda_started)
    for signal in (signals.checkpoint_loading, signals.model_moved, signals.optimizer_built):
        signal.connect(lambda *_: _on_moment())
    for signal in (signals.batch_fetched, signals.step_done):
        signal.connect(lambda *_: _on_loop_moment())
    signals.checkpoint_loaded.connect(lambda _: _look(exact=True))
    signals.out_of_memory.connect(lambda _: _look(exact=True))
    signals.exiting.connect(_on_exit)
    around(torch.cuda, "set_device", _then_watch)
    if hasattr(torch, "compile"):
        around(torch, "compile", _compile)
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def _on_cuda_started() -> None:
    if get_worker_info() is not None or _is_unpickling_worker():
        emit(WorkerUsedCuda(sites.user_site(), os.getppid()))
    elif _may_be_rank() and torch._C._cuda_getDeviceCount() > 1:
        _state.unopened = list(range(torch._C._cuda_getDeviceCount()))
        _on_moment()


def _on_exit() -> None:
    _look(exact=False)
    _state.unopened.clear()
    if sys.getprofile() is _profile:
        sys.setprofile(None)


def _is_unpickling_worker() -> bool:
    """Nothing yet says what kind of child this is, but the launcher knows which are workers."""
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False)) and sites.user_site() is None


def _may_be_rank() -> bool:
    started_as_one = any(name in os.environ for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"))
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    return started_as_one or joined or multiprocessing.current_process().name != "MainProcess"


def _then_watch(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    _look(exact=True)
    _on_moment()
    return result


def _compile(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _state.allowance = _state.calls_left = 0  # the compiler must not meet the profiler's frames
    return original(*args, **kwargs)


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
    for device in list(filter(torch._C._cuda_hasPrimaryContext, _state.unopened)):
        _state.unopened.remove(device)
        current = allocator.card_index(torch._C._cuda_getDevice())
        emit(ContextOpened(allocator.card_index(device), sites.user_site(), exact, current))
