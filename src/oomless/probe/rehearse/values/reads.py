"""Every way in which values leave the GPU or decide a shape.

These replace CUDA's own kernels, so they are reached from every thread, from inside other kernels, and during a replay.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Hashable

import torch

from ...guard import guarded
from ...inspect.sites import is_probe
from .. import budget
from . import capture, dispatch, generation, policy, replay, size_events, taint_events
from .deferred import values_of
from .dispatch import HOST, interception_off, on_host, state
from .flows import Flow, flow_from
from .operators import Operator
from .origins import CHOICE, MASKS, RAW, ROUNDED, THRESHOLD
from .shadow import ShadowView, covers, table, view_of

_EMPTY_IF_TRUE = ("aten::eq", "aten::lt", "aten::le", "aten::logical_not", "aten::bitwise_not")


class ValueReader:
    """The reads of one kernel. Make it before the kernel changes the thread's keys."""

    def __init__(self, steers: bool = True, sizes: bool = False) -> None:
        """With `steers` the values can change what the script does. With `sizes` they decide the size of a result."""
        self._inner, self._steers, self._sizes = dispatch.inside_kernel(), steers, sizes
        self.synthetic = False
        self.origin = 0
        self.is_steered = True  # all that was read is as the policy wants it
        dispatch.refresh()

    def read(self, tensor: Any, takes_any: bool = False) -> Any:
        """With `takes_any`, other synthetic values will do, which spares computing these."""
        view, frame = ShadowView(tensor, None) if takes_any else view_of(tensor), caller()
        if not (state.exact or self._sizes) and view.numel > 1 and capture.is_costly_junk(view):
            table.forget(tensor)  # so that later reads agree
            view.shadow = None
        site = frame and (frame.f_code, frame.f_lasti)
        if view.shadow is not None and view.shadow.is_telling and not dispatch.is_paused():
            view.shadow.note_needed()
        dispatch.note_read(site)
        budget.done.reads += 1
        name = None if dispatch.is_paused() else replay.name_read((site, tensor.get_device(), view.dtype, view.shape))
        read = replay.recall(name, view.synthetic) if name else None
        if read is not None:
            self.synthetic = self.synthetic or state.replaying
        else:
            if state.replaying and name and self._steers:
                replay.resume()
            read = self._compute(view, frame)
            if name and not state.replaying:
                replay.remember(name, read, self._steers)
        self.synthetic = self.synthetic or view.synthetic
        self.origin, self.is_steered = self.origin | read.origin, self.is_steered and read.is_steered
        return read.values

    def _compute(self, view: ShadowView, frame: FrameType | None) -> replay.Read:
        is_open = bool(view.origin) and self._steers and not (state.exact or dispatch.is_paused())
        is_steered = True
        if is_open and self._sizes:
            is_steered = bool(_steer(view, frame and (frame.f_code, frame.f_lasti)))
        if view.shadow is None and self._inner and view.numel == 1:
            values = torch.zeros(view.shape, dtype=view.dtype, device=HOST)  # a kernel's own error flag or bounds check
        elif is_open and frame and not (self._sizes or self._inner) and _may_decide(view):
            values = _decide(view, frame)
            values = values_of(view) if values is None else values
        else:
            values = values_of(view)
        lineage = view.shadow.lineage if view.shadow else 0
        return replay.Read(values, view.synthetic, lineage, view.origin * is_open, is_steered)

    def hand_to_program(self) -> None:
        if self.synthetic and not (self._inner or state.replaying or dispatch.is_paused()):
            taint_events.note_read(caller())


def _may_decide(view: ShadowView) -> bool:
    """Whether the values may be a mask, a count or a token. A loss, or weights that are being saved, are none."""
    is_raw_number = view.dtype.is_floating_point and view.origin & RAW
    return view.dtype is torch.bool or (not is_raw_number and view.numel <= capture.SMALL_ELEMENTS)


@guarded
def _steer(view: ShadowView, place: Hashable) -> bool:
    return policy.current.steer(view, place)


@guarded
def _decide(view: ShadowView, frame: FrameType) -> Any:
    """The values that the script gets, where it may use them to end a loop or as a size."""
    flow, place = flow_from(frame), (frame.f_code, frame.f_lasti)
    if generation.keep_going(view, flow, frame):
        return values_of(view)
    is_size, is_gate = _is_size(view, flow), flow.gates and view.numel == 1 and view.origin & (THRESHOLD | CHOICE)
    rises = not (view.shadow and view.shadow.op and view.shadow.op.operator.name in _EMPTY_IF_TRUE)
    if is_size or is_gate:
        policy.current.steer(view, place)
    else:
        policy.current.anticipate(view, place)
    values = values_of(view)
    if is_size or (is_gate and not (rises and values.item())):  # behind an open gate, sizes speak for themselves
        size_events.note_count(view.origin, frame)
    return generation.without_end_tokens(values, view, flow, frame)


def _is_size(view: ShadowView, flow: Flow) -> bool:
    if view.dtype is torch.bool:  # a mask that selects on the host
        return flow.selects and view.numel > 1 and bool(view.origin & THRESHOLD)
    is_index = flow.indexes and view.numel == 1 and not view.dtype.is_floating_point
    is_count = view.origin & (MASKS | ROUNDED) or (view.origin == CHOICE and view.numel > 1)
    return bool(is_count) and (flow.sizes or is_index)


def caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and is_probe(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def answer(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The kernel of `item` and `equal`."""
    reader = ValueReader()
    with on_host():
        result = operator.call(*(reader.read(each) if each.is_cuda else each for each in args))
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
