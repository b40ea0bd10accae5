"""The inside of a DataLoader and of its iterators."""

from __future__ import annotations

import itertools
from typing import Any, Container, Iterable

import torch
from torch.utils.data import DataLoader, dataloader

from .feature import Feature

BaseIterator: type = getattr(dataloader, "_BaseDataLoaderIter", object)
BUILT = "_DataLoader__initialized"  # the attribute that a loader's `__init__` sets last


def is_iterator(value: Any) -> bool:
    return isinstance(value, BaseIterator)


def is_batched(loader: Any) -> bool:
    """Whether it collates several samples into each batch."""
    return loader._auto_collation


def index_sampler(loader: Any) -> Any:
    """What gives the indices of each batch."""
    return loader._index_sampler


def workers_of(iterator: Any) -> list[Any]:
    """The iterator's worker processes."""
    return getattr(iterator, "_workers", [])


def batches_given(iterator: Any) -> int:
    """How many batches it has given. One that was restored from a checkpoint does not start at 0."""
    return getattr(iterator, "_num_yielded", 0)


def open_stream(iterator: Any) -> Any:
    """The iterator over an iterable dataset from which it takes its samples. None if workers do that."""
    return getattr(getattr(iterator, "_dataset_fetcher", None), "dataset_iter", None)


def batches_asked(iterator: Any) -> int:
    """How many batches it has asked its workers for in this epoch."""
    return iterator._send_idx


def batches_awaited(iterator: Any) -> int:
    """How many of those it has yet to give."""
    return iterator._send_idx - iterator._rcvd_idx


def unordered_tasks(iterator: Any) -> Container[int] | None:
    """The numbers of the batches that it still awaits, if it gives batches as they come: `in_order=False`."""
    return None if getattr(iterator, "_in_order", True) else iterator._task_info


def loads_by_index(iterator: Any) -> bool:
    return iterator._dataset_kind == dataloader._DatasetKind.Map


def take_turns(iterator: Any, workers: Iterable[int]) -> None:
    """Have it ask these workers for its next batches, in turn."""
    iterator._worker_queue_idx_cycle = itertools.cycle(list(workers))


def early_batches(iterator: Any) -> list[Any]:
    """The batches that came out of turn, and wait in the iterator."""
    return [task[1] for task in list(getattr(iterator, "_task_info", {}).values()) if len(task) == 2]


def pose_as_worker(number: int, count: int, dataset: Any) -> None:
    """Make `get_worker_info` answer in this process as in one of a loader's workers."""
    worker = torch.utils.data._utils.worker
    worker._worker_info = worker.WorkerInfo(id=number, num_workers=count, seed=number, dataset=dataset)


def _self_test() -> bool:
    """Check the iterators' private fields.

    Workers are too slow to start for it, so their iterator is only searched for the names.
    """
    loader = DataLoader(range(3), 2, generator=torch.Generator())
    kind = dataloader._MultiProcessingDataLoaderIter
    names = {name for method in (kind.__init__, kind._reset) for name in method.__code__.co_names}
    is_known = {"_workers", "_send_idx", "_rcvd_idx", "_task_info", "_worker_queue_idx_cycle"} <= names and hasattr(
        dataloader._utils.worker, "_worker_info"
    )
    is_known = is_known and vars(loader)[BUILT] and hasattr(dataloader._BaseDataLoaderIter, "_next_data")
    return is_known and is_iterator(iter(loader)) and is_batched(loader) and [*index_sampler(loader)] == [[0, 1], [2]]


FEATURE = Feature("the DataLoader's internals", _self_test)
