"""Records each out-of-memory error where it is raised.

The allocator calls an observer for every failure, also for those that PyTorch goes on to handle itself, such as a
cuDNN plan that is too large. So the observer only takes notes. They become events when Python builds the exception.
"""

from __future__ import annotations

import re
import sys
import threading
import time
from types import FrameType
from typing import Any, NamedTuple

from ..channel import emit
from ..compat import variables
from ..compat.allocator import OBSERVES_ONE_GPU, AllocatorUsage, available_bytes, current_device, observe_failures
from ..compat.autograd import backward_pass
from ..events.census import Census
from ..events.gpu import OutOfMemory
from ..guard import guarded
from ..hooks import signals, targets
from ..hooks.patch import Interceptor
from ..inspect import sites
from . import Options, allocator, batch_in_hand, phases, recovery
from .gpu import attribution

_THREAD_ROOTS = ("<module>", "_bootstrap", "_run_module_as_main")
_CENSUS_SECONDS = 10.0  # for all of them: a job may catch errors, or cuDNN retry, for ever
_MESSAGE_LENGTH = 1500
# The errors that no observer hears of: cudaMallocAsync's, and a request that is rejected beforehand.
_UNOBSERVED = r"Allocation on device |CUDA out of memory\. Allocation was preemptively rejected"
_ON_ANOTHER_GPU = r"|CUDA out of memory\. Tried to allocate"
_DEVICE = re.compile(r"(?:on device|GPU) (\d+)")
_REQUESTED = re.compile(r"(?:Requested(?: size)? *:|Tried to allocate) ([\d.]+) (bytes|[KMG]iB)")


class _PendingOom(NamedTuple):
    event: OutOfMemory
    census: Census | None
    catch: recovery.Catch


class _OomState:
    def __init__(self) -> None:
        self.noted: dict[int, _PendingOom] = {}  # by the thread that ran out
        self.errors = 0
        self.backward_thread = 0
        self.census_seconds = 0.0


_state = _OomState()


NEEDS = (variables.READING,)


def install(options: Options) -> None:
    signals.cuda_started.connect(_attach)


def _attach() -> None:
    if not observe_failures(_observe):
        signals.interval_ended.connect(_count_errors)
        return
    targets.OUT_OF_MEMORY_INIT.intercept(_build_error)
    signals.backward_starting.connect(_note_backward_thread)
    signals.gradients_wanted.connect(_note_backward_thread)
    signals.backward_done.connect(lambda: setattr(_state, "backward_thread", 0))


def _note_backward_thread() -> None:
    if backward_pass() == -1:  # otherwise one of autograd's threads asks, on behalf of the same caller
        _state.backward_thread = threading.get_ident()


def _failing_thread() -> tuple[int, FrameType | None]:
    """The thread that ran out, and its frame.

    Autograd's threads have no Python callers; the thread that called backward stands for them.
    """
    callers = list(sites.frames())
    if _state.backward_thread and not (callers and callers[-1].f_code.co_name in _THREAD_ROOTS):
        return _state.backward_thread, sys._current_frames().get(_state.backward_thread)
    return threading.get_ident(), callers[0] if callers else None


def _describe(device: int, usage: AllocatorUsage, phase: str, frame: FrameType | None = None) -> OutOfMemory:
    gpu, batch, step = allocator.gpus[device], batch_in_hand.at(frame), phases.counts.real_steps
    return OutOfMemory(
        0, gpu.index, None, usage.allocated, usage.reserved, None, gpu.capacity, "", [], phase, step, batch
    )


@guarded
def _observe(device: int, requested: int | None, _capacity: int, free: int) -> None:
    thread, frame = _failing_thread()
    signals.allocation_failed.send()
    catch = recovery.Catch(frame)
    event = _describe(device, allocator.read()[device], phases.at(frame), frame)
    event.requested_bytes, event.free_bytes = requested, free
    event.stack, event.caught_at = sites.stack(frame), catch.site
    start = time.thread_time()
    wanted = _state.census_seconds < _CENSUS_SECONDS and _state.errors < 8
    census = attribution.take(device, event.phase, frame, has_failed=True) if wanted else None
    _state.noted[thread] = _PendingOom(event, census, catch)
    _state.census_seconds += time.thread_time() - start


def _build_error(proceed: Interceptor, error: BaseException, *args: Any) -> None:
    proceed(error, *args)
    _confirm(str(args[0]) if args else "")


@guarded
def _confirm(message: str) -> None:
    if _failing_thread()[0] not in _state.noted and re.match(_UNOBSERVED + _ON_ANOTHER_GPU * OBSERVES_ONE_GPU, message):
        _observe_late(message)
    # Where an autograd thread runs Python, as in a hook or a custom function, it builds the exception itself.
    pending = _state.noted.pop(_failing_thread()[0], None)
    if pending is not None:  # or it is being raised again, as DataParallel does
        pending.event.message = message[:_MESSAGE_LENGTH]
        _record(pending)


def _observe_late(message: str) -> None:
    named, size = _DEVICE.search(message), _REQUESTED.search(message)
    device = int(named[1]) if named else current_device()
    if device in allocator.devices():  # and not an error that another process has sent
        requested = int(float(size[1]) * 1024 ** "bKMG".index(size[2][0])) if size else None
        _observe(device, requested, 0, available_bytes(device))


def _record(pending: _PendingOom) -> None:
    _state.errors += 1
    pending.event.number = _state.errors
    recovery.follow(pending.event, pending.catch)
    if recovery.is_recorded(_state.errors):
        emit(pending.event)
        if pending.census:
            pending.census.oom = _state.errors
            emit(pending.census)
        signals.out_of_memory.send(pending.event)


def _count_errors(phase: str, usages: dict[int, AllocatorUsage]) -> None:
    """Record out-of-memory errors without an observer.

    Before torch 1.13 there is only a counter, which includes cuDNN's retries. A batch with no backward tells.
    """
    latest = phases.latest_epoch()
    for device, usage in usages.items():
        gpu = allocator.gpus[device]
        failed, gpu.failures = usage.failures > gpu.failures, usage.failures
        if failed and latest and latest.loader.trains and phases.batch_is_untrained():
            _record(_PendingOom(_describe(device, usage, "train"), None, recovery.Catch(None)))
