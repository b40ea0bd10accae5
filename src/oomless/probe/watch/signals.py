"""Moments in the job that other parts of the probe can listen to."""

from __future__ import annotations

from typing import Any, Callable

from ..guard import guarded


class Signal:
    def __init__(self) -> None:
        self._listeners: list[Callable[..., None]] = []

    def connect(self, listener: Callable[..., None]) -> None:
        self._listeners.append(guarded(listener))

    def send(self, *args: Any) -> None:
        for listener in self._listeners:
            listener(*args)


# Their arguments are in the comments. A listener must not keep the job's objects alive.
pass_starting = Signal()  # Loader, DataLoader: before `iter(loader)`
pass_started = Signal()  # Pass, DataLoader, its iterator
pass_ended = Signal()  # Pass: the iterator is exhausted
batch_wanted = Signal()  # Pass: before `next(iterator)`
batch_fetched = Signal()  # Pass, the batch
backward_starting = Signal()
backward_done = Signal()
gradients_wanted = Signal()  # before `torch.autograd.grad`
optimizer_built = Signal()  # optimizer
step_starting = Signal()  # optimizer
step_done = Signal()  # optimizer
mode_set = Signal()  # module: after the outermost `train()` or `eval()`
model_moved = Signal()  # module: after the outermost `to()`, `cuda()` or the like
checkpoint_loading = Signal()
checkpoint_loaded = Signal()  # what was loaded
checkpoint_saving = Signal()
checkpoint_saved = Signal()  # path or None
cuda_started = Signal()
stretch_closed = Signal()  # phase, {device: Usage}
allocation_failed = Signal()  # PyTorch may yet handle it
out_of_memory = Signal()  # the OutOfMemory event
exiting = Signal()
