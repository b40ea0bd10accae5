"""Runs a self-test's function under a trace function, as the tracer runs the job's."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Callable


def run_traced(function: Callable[[], Any], on_line: Callable[[FrameType], None]) -> Any:
    """Call `function`, and `on_line` before each of its lines. Any other tracer is put back afterwards."""

    def trace(frame: FrameType, event: str, _argument: Any) -> Any:
        if frame.f_code is not function.__code__:
            return None
        if event == "line":
            on_line(frame)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return function()
    finally:
        sys.settrace(before)
