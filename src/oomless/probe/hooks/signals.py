"""The moments in a job that parts of the probe can listen to.

A listener cannot change the job, and one that raises is switched off. It must not keep the job's objects alive.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Generic, TypeVar, cast

from ..guard import guarded

if TYPE_CHECKING:
    from ..compat.allocator import AllocatorUsage
    from ..events.gpu import OutOfMemory
    from .epochs import LoaderEpoch, LoaderInfo

Listener = TypeVar("Listener", bound=Callable[..., Any])
# Names for torch's types, which differ between its releases.
DataLoader = Any
LoaderIterator = Any
Module = Any
Optimizer = Any


class Signal(Generic[Listener]):
    """`send` takes what the listeners take, and calls them in the order in which they connected."""

    def __init__(self) -> None:
        listeners = self._listeners = cast("list[Listener]", [])

        def send(*args: Any) -> None:
            for listener in listeners:
                listener(*args)

        self.send = cast(Listener, send)

    def connect(self, listener: Listener) -> None:
        self._listeners.append(guarded(listener))

    def is_heard(self) -> bool:
        return bool(self._listeners)


# Processes
crashed: Signal[Callable[[BaseException, str | None], object]] = Signal()  # the thread's name, unless the main one
child_failed: Signal[Callable[[int, int], object]] = Signal()  # its pid and status
exiting: Signal[Callable[[], object]] = Signal()

# Training
backward_starting: Signal[Callable[[], object]] = Signal()
backward_done: Signal[Callable[[], object]] = Signal()
gradients_wanted: Signal[Callable[[], object]] = Signal()  # before `torch.autograd.grad`
optimizer_built: Signal[Callable[[Optimizer], object]] = Signal()
step_starting: Signal[Callable[[Optimizer], object]] = Signal()
step_done: Signal[Callable[[Optimizer], object]] = Signal()
mode_set: Signal[Callable[[Module], object]] = Signal()  # after the outermost `train()` or `eval()`
model_moved: Signal[Callable[[Module], object]] = Signal()  # after the outermost `to()`, `cuda()` or the like
compiling: Signal[Callable[[], object]] = Signal()  # before `torch.compile`
checkpoint_loading: Signal[Callable[[], object]] = Signal()
checkpoint_loaded: Signal[Callable[[Any], object]] = Signal()  # what was loaded, or None after an error
checkpoint_saving: Signal[Callable[[], object]] = Signal()
checkpoint_saved: Signal[Callable[[str | None], object]] = Signal()  # its path

# Loaders, in the process that iterates them
loader_seen: Signal[Callable[[LoaderInfo, DataLoader], object]] = Signal()
epoch_starting: Signal[Callable[[LoaderInfo, DataLoader], object]] = Signal()  # before `iter(loader)`
epoch_started: Signal[Callable[[LoaderEpoch, DataLoader, LoaderIterator], object]] = Signal()
epoch_ended: Signal[Callable[[LoaderEpoch], object]] = Signal()  # the iterator is exhausted
batch_wanted: Signal[Callable[[LoaderEpoch], object]] = Signal()  # before `next(iterator)`
batch_fetched: Signal[Callable[[LoaderEpoch, Any], object]] = Signal()
workers_starting: Signal[Callable[[DataLoader], object]] = Signal()
workers_started: Signal[Callable[[LoaderIterator | None], object]] = Signal()  # None after an error
pickled_for_child: Signal[Callable[[int, float], object]] = Signal()  # bytes and seconds
waiting_for_workers: Signal[Callable[[bool], object]] = Signal()  # True before the wait for a batch, False after

# Loading, in a worker if there is one
batch_loading: Signal[Callable[[Any, Any], object]] = Signal()  # the dataset, and the first index if it is batched
sample_loading: Signal[Callable[[Any], object]] = Signal()  # its index, or None after the last and in a stream
batch_collated: Signal[Callable[[Any, list[Any], Any, Any], object]] = Signal()  # dataset, indices, samples, batch
batch_loaded: Signal[Callable[[type | None], object]] = Signal()  # the type of the exception, if one was raised
hand_over_failed: Signal[Callable[[Exception], object]] = Signal()  # a queue could not send an item

# CUDA
cuda_started: Signal[Callable[[], object]] = Signal()
device_set: Signal[Callable[[], object]] = Signal()
memory_fraction_set: Signal[Callable[[float], object]] = Signal()

# Ranks
group_joined: Signal[Callable[[], object]] = Signal()
collective_starting: Signal[Callable[[str, Any], object]] = Signal()  # its name and first argument
collective_done: Signal[Callable[[], object]] = Signal()

# Sent by `observe`
interval_ended: Signal[Callable[[str, dict[int, AllocatorUsage]], object]] = Signal()  # its phase; by device
allocation_failed: Signal[Callable[[], object]] = Signal()  # PyTorch may yet handle it
out_of_memory: Signal[Callable[[OutOfMemory], object]] = Signal()
# A worker's batches so far, from 0, or None if it has no more; and whether more would tell more of what it keeps.
worker_measured: Signal[Callable[[int | None, bool], object]] = Signal()

# Sent by whatever moves the job along faster than it runs
steps_skipped: Signal[Callable[[int], object]] = Signal()
iterations_skipped: Signal[Callable[[int, int], object]] = Signal()  # the backward passes in them, and their number
