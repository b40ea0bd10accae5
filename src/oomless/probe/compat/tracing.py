"""Runs a self-test's function under a trace function, as the tracer runs the job's, and the probe's own under none."""

from __future__ import annotations

import contextlib
import sys
from types import FrameType
from typing import Any, Callable, Iterator

SHOWS_ENDLESS_HEADS = sys.version_info >= (3, 10)  # before, `while True:` has no code, and so no event


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Any trace function doubles the time of Python code, even of code that it passes over."""
    before = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(before)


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
