"""Reads and sets a running frame's variables, and keeps none of them alive.

Before Python 3.13, `frame.f_locals` is a copy that stays on the frame. Left there, it would keep the tensors of one
step until the function returns, and so change the memory that we came to measure.
"""

from __future__ import annotations

import ctypes
import inspect
import sys
from types import FrameType
from typing import Any

from .feature import Feature
from .tracing import run_traced


def local_variables(frame: FrameType) -> dict[str, Any]:
    variables = frame.f_locals
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return variables
    copy = dict(variables)
    _drop_copy(frame, variables)
    return copy


def set_variable(frame: FrameType, name: str, value: Any) -> None:
    """Set a variable of a frame that is stopped in a trace function or in a call."""
    variables = frame.f_locals
    (variables if name in variables else frame.f_globals)[name] = value
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        _drop_copy(frame, variables)


def _drop_copy(frame: FrameType, variables: Any) -> None:
    if sys.version_info >= (3, 13):
        return
    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    # Up to 3.10 a traced frame refreshes its copy at each line, and would write an empty one back.
    refreshed = sys.version_info < (3, 11) and (frame.f_trace is not None or _is_in_trace_call(frame))
    if not refreshed and not {"locals", "vars", "exec"}.intersection(frame.f_code.co_names):
        variables.clear()


def _is_in_trace_call(frame: FrameType) -> bool:
    """Whether Python has called a trace or profile function for the frame, as it does on entry to each."""
    callee: FrameType | None = sys._getframe()
    while callee is not None and callee.f_back is not frame:
        callee = callee.f_back
    return callee is not None and callee.f_code.co_argcount >= 3 and "frame" in callee.f_code.co_varnames[:2]


def _reads() -> bool:
    marker = object()
    return local_variables(sys._getframe())["marker"] is marker


def _sets() -> bool:
    def function() -> int:
        counter = 1
        return counter

    def on_line(frame: FrameType) -> None:
        if "counter" in local_variables(frame):
            set_variable(frame, "counter", 2)

    return run_traced(function, on_line) == 2


READING = Feature("reading a frame's variables", _reads)
SETTING = Feature("setting a frame's variables", _sets)
