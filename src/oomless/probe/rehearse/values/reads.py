"""Every way in which values leave the card or decide a shape.

These replace CUDA's own kernels, so they are reached from every thread, from inside other kernels, and during a replay.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch

from ...sites import is_probe
from . import capture, evidence, switch, turns
from .cells import covers, ref_to, table
from .operators import Operator
from .steps import values_of
from .switch import HOST, beneath, on_host, state


class Reader:
    """The reads of one kernel. Make it before the kernel changes the thread's keys."""

    def __init__(self, steers: bool = True) -> None:
        self._inner, self._steers = switch.inside_kernel(), steers
        self.invented = False
        switch.refresh()

    def read(self, tensor: Any) -> Any:
        ref, frame = ref_to(tensor), caller()
        site = frame and (frame.f_code, frame.f_lasti)
        name = None if switch.is_paused() else turns.name_read((site, tensor.get_device(), ref.dtype, ref.shape))
        recalled = name and turns.recall(name, ref.invented)
        if recalled is not None:
            self.invented = self.invented or ref.invented or state.replaying
            return recalled
        if state.replaying and name and self._steers:
            turns.resume()
        if ref.cell is None and self._inner and ref.numel == 1:
            values = torch.zeros(ref.shape, dtype=ref.dtype, device=HOST)  # a kernel's own error flag or bounds check
        else:
            values = values_of(ref)
        self.invented = self.invented or ref.invented
        if name and not state.replaying:
            turns.remember(name, turns.Read(values, ref.invented, ref.cell.lineage if ref.cell else 0), self._steers)
        return values

    def hand_to_program(self) -> None:
        if self.invented and not (self._inner or state.replaying or switch.is_paused()):
            evidence.note_read(caller())


def caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and is_probe(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def answer(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """`item` and `equal`."""
    reader = Reader()
    with on_host():
        result = operator.call(*(reader.read(each) if each.is_cuda else each for each in args))
    reader.hand_to_program()
    return result


def check_solver(operator: Operator, args: Any, kwargs: dict[str, Any]) -> None:
    """An invented matrix may be singular, which says nothing of the script."""
    reader = Reader(steers=False)
    with on_host():
        status = reader.read(args[0])
        if not reader.invented:
            operator.call(status, *args[1:], **kwargs)


def hold_for_all(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """`all`. Where the layer cannot see its operand it is true, as in `isfinite(x).all()` inside a solver's kernel."""
    seen = not switch.inside_kernel() and switch.refresh()
    with beneath():
        result = args[0].new_empty((), dtype=torch.uint8 if args[0].dtype is torch.uint8 else torch.bool)
        torch.ops.aten.all.all_out(args[0], out=result)
        if seen:
            capture.note(operator, args, kwargs, [args[0]], result, None)
        else:
            capture.assign(result, True, invented=True)
    return result


def find_no_overflow(operator: Operator, args: Any, kwargs: dict[str, Any]) -> None:
    """GradScaler must take every step, or the optimizer's state would never be allocated."""
    for gradient in args[0]:
        table.forget(gradient)
    if covers(args[1]):
        capture.assign(args[1], 0.0, invented=False)


def keep_scale(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    return args[0]
