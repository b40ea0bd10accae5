"""Every way in which values leave the card or decide a shape.

These replace CUDA's own kernels, so they are reached from every thread, from inside other kernels, and during a replay.
"""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any, Callable

import torch

from ...sites import is_probe
from . import capture, evidence, switch, turns
from .cells import ELEMENT_LIMIT, covers, on_card, ref_to, table
from .operators import Operator
from .steps import flatten, too_large, values_of
from .switch import beneath, on_host, state

_COMPOSITE = torch._C.DispatchKey.CompositeExplicitAutograd


class _Thread(threading.local):
    copying = False


_thread = _Thread()


class Reader:
    """The reads of one kernel. Make it before the kernel changes the thread's keys."""

    def __init__(self, steers: bool = True) -> None:
        self._inner, self._steers = switch.inside_kernel(), steers
        self.invented = False
        switch.refresh()

    def read(self, tensor: Any) -> Any:
        ref, caller = ref_to(tensor), _caller()
        site = caller and (caller.f_code, caller.f_lasti)
        name = None if switch.is_paused() else turns.name_read((site, tensor.get_device(), ref.dtype, ref.shape))
        recalled = name and turns.recall(name, ref.invented)
        if recalled is not None:
            self.invented = self.invented or ref.invented or state.replaying
            return recalled
        if state.replaying and name and self._steers:
            turns.resume()
        if ref.cell is None and self._inner and ref.numel == 1:
            values = torch.zeros(ref.shape, dtype=ref.dtype)  # a kernel's own error flag or bounds check
        else:
            values = values_of(ref)
        self.invented = self.invented or ref.invented
        if name and not state.replaying:
            turns.remember(name, turns.Read(values, ref.invented, ref.cell.lineage if ref.cell else 0), self._steers)
        return values

    def hand_to_program(self) -> None:
        if self.invented and not (self._inner or state.replaying or switch.is_paused()):
            evidence.note_read(_caller())


def _caller() -> FrameType | None:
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


def shape_from_values(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Operators whose kernels read a count back from the card. The host computes them, and the card holds the result."""
    reader, device = Reader(), args[0].device
    with on_host():
        operands = [reader.read(each) if on_card(each) else each for each in args]
        out = kwargs.pop("out", None)
        results = _ON_HOST.get(operator.name, operator.call)(*operands, **kwargs)
        scratch = _scratch(operator.name, args[0])
        placed = [_place(result, device, reader.invented, out) for result in flatten(results)]
        del scratch
    if reader.invented and not (state.replaying or switch.is_paused()):
        evidence.note_shape(operator.name, placed[0].shape, _caller())
    return tuple(placed) if isinstance(results, tuple) else placed[0]


def _nonzero(mask: Any) -> Any:
    if mask.numel() > ELEMENT_LIMIT and not any(mask.stride()):
        count = mask.numel() if mask[(0,) * mask.dim()] else 0
        return torch.zeros((), dtype=torch.int64).expand(count, mask.dim())
    return mask.nonzero()


def _nms(boxes: Any, scores: Any, threshold: float) -> Any:
    kind = torch.float64 if boxes.dtype is torch.float64 else torch.float32  # the host's kernel has no half precision
    return torch.ops.torchvision.nms(boxes.to(kind), scores.to(kind), threshold)


_ON_HOST: dict[str, Callable[..., Any]] = {"aten::nonzero": _nonzero, "torchvision::nms": _nms}


def _scratch(name: str, operand: Any) -> Any:
    """The one large temporary of the kernel that was replaced: the bit matrix of overlaps, or the sorted copy."""
    if name == "torchvision::nms":
        return operand.new_empty(len(operand) * -(-len(operand) // 64), dtype=torch.int64)
    return operand.new_empty(operand.numel()) if "unique" in name else None


def _place(result: Any, device: Any, invented: bool, out: Any) -> Any:
    if out is not None:
        tensor = out.resize_(result.shape)
    elif result.dim() == 2 and not result.is_contiguous():  # CUDA's nonzero lays its result out by columns too
        tensor = torch.empty(result.shape[::-1], dtype=result.dtype, device=device).t()
    else:
        tensor = torch.empty(result.shape, dtype=result.dtype, device=device)
    if covers(tensor) and not too_large(tensor.numel()):
        capture.assign(tensor, result, invented)
    else:
        table.forget(tensor)
    return tensor


def copy(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """`copy_`, which is behind `cuda`, `cpu`, `tolist`, casts and `torch.save`."""
    target, source = args[:2]
    if _thread.copying:
        return operator.overload._op_dk(_COMPOSITE, *args, **kwargs)
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, dtype=target.dtype, device="cpu")
    reader = None if target.is_cuda else Reader()
    seen = not switch.inside_kernel() and switch.refresh()
    with beneath():
        _thread.copying = True
        try:
            operator.overload._op_dk(_COMPOSITE, target, source, *args[2:], **kwargs)
        finally:
            _thread.copying = False
        state.card_operations += 1
        if target.is_meta or source.is_meta or not target.numel():
            return target
        if reader is not None:
            with on_host():
                target.copy_(reader.read(source))
            reader.hand_to_program()
        else:
            _copy_to_card(operator, target, source, seen)
    return target


def _copy_to_card(operator: Operator, target: Any, source: Any, seen: bool) -> None:
    uploaded = not source.is_cuda
    small = source.numel() <= capture.SMALL_ELEMENTS
    weight = not state.exact and not small and uploaded and (source.requires_grad or target.requires_grad)
    if weight or not (seen or (uploaded and small)):
        table.forget(target)
    elif uploaded and covers(target) and not too_large(target.numel()):
        turns.note_writes([target])
        capture.assign(target, source, invented=state.replaying)
    else:
        capture.note(operator, (target, source), {}, [target, source], target, None)
