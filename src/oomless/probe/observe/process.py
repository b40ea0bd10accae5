"""Records which torch this process runs, and the exceptions that end it or its threads."""

from __future__ import annotations

import os
import platform
import time

import torch

from ..channel import emit
from ..compat.allocator import architectures
from ..compat.stdlib import is_unpickling
from ..events.process import Crash, KernelsBuilt, TorchImported
from ..events.stall import COLLECTIVE_TIMEOUT, LOADER_TIMEOUT
from ..hooks import signals
from ..inspect import sites
from . import Options, phases
from .missing_names import is_never_set

_MESSAGE_LENGTH = 4000
_MOST_CRASHES = 20
_STACK_SECONDS = 1.5  # after a timeout, for the launcher to see the process that never answered before it is ended

_crashes = 0
_detailed = False


def install(options: Options) -> None:
    global _detailed
    _detailed = options.detailed
    # Workers that are spawned anew for each epoch would fill a long job's record.
    if options.detailed or not is_unpickling():
        emit(TorchImported(os.getppid(), platform.python_version(), str(torch.__version__), torch.version.cuda))
    if options.detailed:
        # Asking any sooner would keep the job's forked children from using CUDA.
        signals.cuda_started.connect(lambda: emit(KernelsBuilt(architectures())))
    signals.crashed.connect(_record_crash)


def _record_crash(error: BaseException | None, thread: str | None) -> None:
    global _crashes
    while isinstance(error, SystemExit):  # `mp.spawn`, and many a script, turn an error into an exit
        error = error.__context__ if error.code else None
    if error is None or _crashes >= _MOST_CRASHES or getattr(error, "_oomless_recorded", False):
        return
    _crashes += 1
    phases.counts.crashed = True
    vars(error)["_oomless_recorded"] = True
    message = str(error)
    if len(message) > _MESSAGE_LENGTH:
        message = f"{message[: _MESSAGE_LENGTH // 2]} ... {message[-_MESSAGE_LENGTH // 2 :]}"
    stack = sites.stack_of(error.__traceback__)
    crash = Crash(type(error).__name__, message, stack, phases.current(), phases.counts.real_steps, thread)
    crash.never_set = _detailed and bool(is_never_set(error, [frame.file for frame in stack]))
    emit(crash)
    if LOADER_TIMEOUT in message or COLLECTIVE_TIMEOUT.search(message):
        time.sleep(_STACK_SECONDS)
