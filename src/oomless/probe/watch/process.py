"""Who this process is, and how it ends."""

from __future__ import annotations

import atexit
import multiprocessing.process
import os
import platform
import sys
import threading
import time
from typing import Any, Callable

import torch

from .. import sites
from ..channel import emit
from ..events.process import Crash, KernelsBuilt, RankJoined, TorchImported
from ..events.stall import COLLECTIVE_TIMEOUT, LOADER_TIMEOUT
from ..guard import guarded
from ..patch import around
from ..settings import Settings
from . import allocator, phases, signals

_MESSAGE_LENGTH = 4000
_MOST_CRASHES = 20
_STACK_SECONDS = 1.5  # after a timeout, for the launcher to see the process that never answered before it is ended

_crashes = 0


def install(settings: Settings) -> None:
    python, version = platform.python_version(), str(torch.__version__)
    # Workers that are spawned anew for each epoch would fill the record.
    if settings.rehearsal or not getattr(multiprocessing.process.current_process(), "_inheriting", False):
        emit(TorchImported(os.getppid(), python, version, torch.version.cuda))
    if settings.rehearsal:
        # Asking any sooner would keep the job's forked children from using CUDA.
        signals.cuda_started.connect(lambda: emit(KernelsBuilt((torch._C._cuda_getArchFlags() or "").split())))
    around(sys, "excepthook", _on_uncaught)
    around(threading, "excepthook", _on_thread_uncaught)
    around(multiprocessing.process.BaseProcess, "_bootstrap", _bootstrap)
    if torch.distributed.is_available():
        around(torch.distributed, "init_process_group", _join_group)
    atexit.register(_at_exit)


@guarded
def record_crash(error: BaseException | None, thread: str | None = None) -> None:
    global _crashes
    while isinstance(error, SystemExit):  # `mp.spawn`, and many a script, turn an error into an exit
        error = error.__context__ if error.code else None
    if error is None or _crashes >= _MOST_CRASHES or getattr(error, "_oomless_recorded", False):
        return
    _crashes += 1
    phases.counts.crashed = True
    vars(error)["_oomless_recorded"] = True
    message = str(error)
    if len(message) > _MESSAGE_LENGTH:
        message = f"{message[: _MESSAGE_LENGTH // 2]} ... {message[-_MESSAGE_LENGTH // 2 :]}"
    stack = sites.stack_of(error.__traceback__)
    emit(Crash(type(error).__name__, message, stack, phases.current(), phases.counts.real_steps, thread))
    if LOADER_TIMEOUT in message or COLLECTIVE_TIMEOUT.search(message):
        time.sleep(_STACK_SECONDS)


def _on_uncaught(original: Callable[..., None], kind: Any, error: BaseException, trace: Any) -> None:
    try:
        record_crash(error)
    except RuntimeError as death:  # the DataLoader's signal handler has noticed the dead worker only now
        record_crash(death)
    original(kind, error, _without_probe(error, trace))


def _without_probe(error: BaseException, trace: Any) -> Any:
    """The traceback as it would have been printed."""
    first = last = None
    while trace is not None:
        if not sites.is_probe(trace.tb_frame.f_code.co_filename):
            if last is None:
                first = trace
            else:
                last.tb_next = trace
            last = trace
        trace = trace.tb_next
    if last is not None:
        last.tb_next = None
        error.__traceback__ = first
    return first


def _on_thread_uncaught(original: Callable[..., None], details: Any) -> None:
    record_crash(details.exc_value, getattr(details.thread, "name", "unknown"))
    original(details)


def _bootstrap(original: Callable[..., int], process: Any, *args: Any, **kwargs: Any) -> int:
    """Children of multiprocessing reach neither the exception hook nor, when forked, exit handlers."""
    run = process.run

    def watched_run() -> None:
        try:
            run()
        except BaseException as error:
            record_crash(error)
            raise
        finally:
            signals.exiting.send()

    process.run = watched_run
    return original(process, *args, **kwargs)


def _join_group(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    _record_rank()
    return result


@guarded
def _record_rank() -> None:
    local = os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", ""))
    distributed = torch.distributed
    emit(RankJoined(distributed.get_rank(), distributed.get_world_size(), int(local) if local.isdigit() else None))


def _at_exit() -> None:
    record_crash(getattr(sys, "last_value", None))  # the job may have replaced the exception hook
    signals.exiting.send()
    if allocator.cards:
        time.sleep(0.05)  # torch aborts if Python ends while autograd's thread waits for the GIL to free its last graph
