"""Every way in which values leave the GPU or decide a shape.

These replace CUDA's own kernels, so they are reached from every thread, from inside other kernels, and during a replay.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch

from ...inspect.sites import is_probe
from . import capture, dispatch, replay, taint_events
from .deferred import values_of
from .dispatch import HOST, interception_off, on_host, state
from .operators import Operator
from .shadow import covers, table, view_of


class ValueReader:
    """The reads of one kernel. Make it before the kernel changes the thread's keys."""

    def __init__(self, steers: bool = True) -> None:
        self._inner, self._steers = dispatch.inside_kernel(), steers
        self.synthetic = False
        dispatch.refresh()

    def read(self, tensor: Any) -> Any:
        view, frame = view_of(tensor), caller()
        site = frame and (frame.f_code, frame.f_lasti)
        name = None if dispatch.is_paused() else replay.name_read((site, tensor.get_device(), view.dtype, view.shape))
        recalled = name and replay.recall(name, view.synthetic)
        if recalled is not None:
            self.synthetic = self.synthetic or view.synthetic or state.replaying
            return recalled
        if state.replaying and name and self._steers:
            replay.resume()
        if view.shadow is None and self._inner and view.numel == 1:
            values = torch.zeros(view.shape, dtype=view.dtype, device=HOST)  # a kernel's own error flag or bounds check
        else:
            values = values_of(view)
        self.synthetic = self.synthetic or view.synthetic
        if name and not state.replaying:
            replay.remember(
                name, replay.Read(values, view.synthetic, view.shadow.lineage if view.shadow else 0), self._steers
            )
        return values

    def reveal(self, tensor: Any) -> Any:
        """Read values that leave the GPU. Those that the script will see pass through the policy."""
        values = self.read(tensor)
        return state.policy.branch(values) if self.synthetic and not self._inner else values

    def hand_to_program(self) -> None:
        if self.synthetic and not (self._inner or state.replaying or dispatch.is_paused()):
            taint_events.note_read(caller())


def caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and is_probe(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def answer(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The kernel of `item` and `equal`."""
    reader = ValueReader()
    with on_host():
        result = operator.call(*(reader.reveal(each) if each.is_cuda else each for each in args))
    reader.hand_to_program()
    return result


def check_solver(operator: Operator, args: Any, kwargs: dict[str, Any]) -> None:
    """Check a solver's status only if it is computed. A synthetic matrix may be singular by chance."""
    reader = ValueReader(steers=False)
    with on_host():
        status = reader.read(args[0])
        if not reader.synthetic:
            operator.call(status, *args[1:], **kwargs)


def hold_for_all(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run `all`. It is true where its operand cannot be seen, as in `isfinite(x).all()` inside a solver's kernel."""
    seen = not dispatch.inside_kernel() and dispatch.refresh()
    with interception_off():
        result = args[0].new_empty((), dtype=torch.uint8 if args[0].dtype is torch.uint8 else torch.bool)
        torch.ops.aten.all.all_out(args[0], out=result)
        if seen:
            capture.note(operator, args, kwargs, [args[0]], result, None)
        else:
            capture.assign(result, True, is_synthetic=True)
    return result


def find_no_overflow(operator: Operator, args: Any, kwargs: dict[str, Any]) -> None:
    """Report no overflow. GradScaler must take every step, or the optimizer's state would never be allocated."""
    for gradient in args[0]:
        table.forget(gradient)
    if covers(args[1]):
        capture.assign(args[1], 0.0, is_synthetic=False)


def keep_scale(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    return args[0]
