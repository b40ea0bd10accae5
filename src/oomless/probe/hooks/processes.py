"""Sends signals when a process or a thread ends, and when a child has failed."""

from __future__ import annotations

import atexit
import sys
import time
from typing import Any

import torch

from ..inspect import sites
from . import signals, targets
from .patch import Interceptor


def install() -> None:
    targets.EXCEPTHOOK.intercept(_on_uncaught)
    targets.THREAD_EXCEPTHOOK.intercept(_on_thread_uncaught)
    targets.PROCESS_START.intercept(_bootstrap)
    for target in targets.CHILD_POLLS:
        target.intercept(_reap)
    atexit.register(_at_exit)


def _on_uncaught(proceed: Interceptor, kind: Any, error: BaseException, trace: Any) -> None:
    try:
        signals.crashed.send(error, None)
    except RuntimeError as death:  # the DataLoader's signal handler has noticed the dead worker only now
        signals.crashed.send(death, None)
    proceed(kind, error, _without_probe(error, trace))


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


def _on_thread_uncaught(proceed: Interceptor, details: Any) -> None:
    if details.exc_value is not None:
        signals.crashed.send(details.exc_value, getattr(details.thread, "name", "unknown"))
    proceed(details)


def _bootstrap(proceed: Interceptor, process: Any, *args: Any, **kwargs: Any) -> int:
    """Watch a child of multiprocessing, which reaches neither the exception hook nor, when forked, exit handlers."""
    run = process.run

    def watched_run() -> None:
        try:
            run()
        except BaseException as error:
            signals.crashed.send(error, None)
            raise
        finally:
            signals.exiting.send()

    process.run = watched_run
    return proceed(process, *args, **kwargs)


def _reap(proceed: Interceptor, child: Any, *args: Any, **kwargs: Any) -> Any:
    """Tell of a child's failure. One that a signal ends cannot say so itself."""
    was_running = child.returncode is None
    result = proceed(child, *args, **kwargs)
    if was_running and child.returncode:
        signals.child_failed.send(child.pid, child.returncode)
    return result


def _at_exit() -> None:
    error = getattr(sys, "last_value", None)  # the job may have replaced the exception hook
    if error is not None:
        signals.crashed.send(error, None)
    signals.exiting.send()
    if torch.cuda.is_initialized():
        time.sleep(0.05)  # torch aborts if Python ends while autograd's thread waits for the GIL to free its last graph
