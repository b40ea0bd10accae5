"""Keeps faults of the probe away from the job."""

from __future__ import annotations

import functools
import traceback
from typing import Any, Callable, TypeVar, cast

from .channel import emit
from .events.process import Fault

Function = TypeVar("Function", bound=Callable[..., Any])


def report_fault(part: str) -> None:
    """Record the exception that is being handled."""
    emit(Fault(part, traceback.format_exc(limit=-4)))


def guarded(function: Function, retries: bool = False) -> Function:
    """If the function raises, record that and never call it again; it then returns None.

    Never put the job's own work inside: its exceptions must reach it. With `retries`, it is still called after
    a fault, of which only the first is recorded.
    """
    broken = False

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal broken
        if broken and not retries:
            return None
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if _came_from_job(error):
                raise
            if not broken:
                report_fault(f"{function.__module__.partition('.')[2]}.{function.__qualname__}")
            broken = True
            return None

    return cast(Function, call)


def _came_from_job(error: Exception) -> bool:
    """A signal handler of the job, such as the DataLoader's for dead workers, may raise in the middle of our code."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
        if frame.f_back is not None and any(frame.f_locals.get(name) is frame.f_back for name in names[1:]):
            return frame.f_globals.get("__name__", "").partition(".")[0] != __name__.partition(".")[0]
    return False
