"""Records each out-of-memory error where it is raised, and what the job then does with the batch.

The allocator calls an observer for every failure, also for those that PyTorch goes on to handle itself, such as a
cuDNN plan that is too large. So the observer only takes notes. They become an event when Python builds the exception.
"""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any

import torch

from .. import sites
from ..channel import emit
from ..events.gpu import OomOutcome, OutOfMemory
from ..guard import guarded
from ..settings import Settings
from . import allocator, loaders, phases, signals

_ALWAYS_RECORDED = 30
_THREAD_ROOTS = ("<module>", "_bootstrap", "_run_module_as_main")


class _State:
    def __init__(self) -> None:
        self.noted: dict[int, OutOfMemory] = {}  # by the thread in which the exception will surface
        self.errors = self.dropped = 0
        self.open: OutOfMemory | None = None  # caught, and its data not yet processed or dropped
        self.open_pass: loaders.Pass | None = None
        self.allocations = 0  # when it was raised
        self.backward_thread = 0


_state = _State()


def install(settings: Settings) -> None:
    error = getattr(torch.cuda, "OutOfMemoryError", None)
    if error is None or not hasattr(torch._C, "_cuda_attach_out_of_memory_observer"):
        return
    error.__init__ = _build_error
    signals.cuda_started.connect(lambda: torch._C._cuda_attach_out_of_memory_observer(_observe))
    signals.backward_starting.connect(_on_backward_start)
    signals.backward_done.connect(_on_backward_done)
    signals.batch_wanted.connect(_on_batch_wanted)


def errors() -> int:
    return _state.errors


def _failing_thread() -> tuple[int, FrameType | None]:
    """Autograd's threads have no Python callers; the thread that called backward stands for them."""
    callers = list(sites.frames())
    if _state.backward_thread and not (callers and callers[-1].f_code.co_name in _THREAD_ROOTS):
        return _state.backward_thread, sys._current_frames().get(_state.backward_thread)
    return threading.get_ident(), callers[0] if callers else None


@guarded
def _observe(device: int, requested: int, capacity: int, free: int) -> None:
    thread, frame = _failing_thread()
    usage, latest = allocator.read()[device], phases.latest_pass()
    card = allocator.cards[device]
    _state.noted[thread] = OutOfMemory(
        0, card.index, requested, usage.allocated, usage.reserved, free, card.capacity, "",
        sites.stack(frame), phases.at(frame), phases.counts.real_steps, latest.latest_batch() if latest else None,
    )  # fmt: skip


def _build_error(error: BaseException, *args: Any) -> None:
    RuntimeError.__init__(error, *args)
    _confirm(str(args[0]) if args else "")


@guarded
def _confirm(message: str) -> None:
    event = _state.noted.pop(threading.get_ident(), None)
    if event is None:
        return  # raised again, as DataParallel does
    _state.errors += 1
    event.number, event.message = _state.errors, message[:1500]
    _state.open, _state.open_pass = event, phases.latest_pass()
    _state.allocations = _allocations()
    if _is_recorded(event.number):
        emit(event)
        signals.out_of_memory.send(event)


def _is_recorded(number: int) -> bool:
    return number <= _ALWAYS_RECORDED or number & (number - 1) == 0


def _allocations() -> int:
    return sum(usage.allocations for usage in allocator.read().values())


def _on_backward_start() -> None:
    _state.backward_thread = threading.get_ident()


def _on_backward_done() -> None:
    _state.backward_thread = 0
    _settle(recovered=True)


def _on_batch_wanted(wanted: loaders.Pass) -> None:
    if _state.open is None or _state.open_pass is None or wanted.loader is not _state.open_pass.loader:
        return  # a search for the batch size builds a new loader, and its next backward settles this
    _settle(recovered=_state.open.phase == "validation" and _allocations() - _state.allocations >= 8)


def _settle(recovered: bool) -> None:
    if _state.open is not None:
        _state.dropped += not recovered
        if _is_recorded(_state.open.number) or (not recovered and _state.dropped == 1):
            emit(OomOutcome(_state.open.number, recovered, _state.dropped))
        _state.open = None
