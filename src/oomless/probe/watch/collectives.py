"""Follows a rank's collectives, and notes how the ranks that this process started have ended."""

from __future__ import annotations

import multiprocessing.popen_fork
import multiprocessing.process
import os
import subprocess
from typing import Any, Callable

import torch

from .. import pulse
from ..channel import emit
from ..events.ranks import ChildEnded, RankAssigned, RankFinished
from ..guard import guarded
from ..imports import when_imported
from ..patch import around
from ..settings import Settings
from . import signals
from .beats import count, counters

_Call = Callable[..., Any]
_MOST_FAILED_CHILDREN = 500

_failed_children = 0


def install(settings: Settings) -> None:
    rank = os.environ.get("RANK", "")
    is_helper = getattr(multiprocessing.process.current_process(), "_inheriting", False)
    # Some schedulers set RANK for the launcher too, where it counts machines.
    if rank.isdecimal() and "LOCAL_RANK" in os.environ and not is_helper:
        counters[pulse.RANK] = int(rank) + 1
        emit(RankAssigned(int(rank)))
    around(subprocess.Popen, "_handle_exitstatus", _reap)
    around(multiprocessing.popen_fork.Popen, "poll", _reap)
    when_imported("multiprocessing.popen_forkserver", lambda module: around(module.Popen, "poll", _reap))
    signals.exiting.connect(_on_exit)
    if torch.distributed.is_available():
        around(torch.distributed, "init_process_group", _join)
        for number, name in enumerate(pulse.COLLECTIVE_NAMES, 1):
            if hasattr(torch.distributed, name):
                around(torch.distributed, name, _collective(number))


def _join(original: _Call, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if torch.distributed.is_initialized():
        counters[pulse.RANK] = torch.distributed.get_rank() + 1
    return result


def _on_exit() -> None:
    if counters[pulse.RANK]:
        emit(RankFinished())


def _collective(number: int) -> _Call:
    def call(original: _Call, *args: Any, **kwargs: Any) -> Any:
        if counters[pulse.DOING] == pulse.IN_COLLECTIVE:  # those for objects are made of several for tensors
            return original(*args, **kwargs)
        count(pulse.COLLECTIVES)
        counters[pulse.COLLECTIVE] = number
        counters[pulse.ELEMENTS] = args[0].numel() + 1 if args and type(args[0]) is torch.Tensor else 0
        counters[pulse.DOING] = pulse.IN_COLLECTIVE
        try:
            return original(*args, **kwargs)
        finally:
            counters[pulse.DOING] = pulse.NOTHING

    return call


def _reap(original: _Call, child: Any, *args: Any, **kwargs: Any) -> Any:
    """A rank that a signal ends cannot say so, and only its parent learns of it."""
    was_running = child.returncode is None
    result = original(child, *args, **kwargs)
    if was_running and child.returncode:
        _record_end(child.pid, child.returncode)
    return result


@guarded
def _record_end(pid: int, status: int) -> None:
    global _failed_children
    _failed_children += 1
    if _failed_children <= _MOST_FAILED_CHILDREN:
        emit(ChildEnded(pid, status))
