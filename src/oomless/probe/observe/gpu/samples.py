"""Tells whether the batch that ran out was unusually large, and which of its samples made it so."""

from __future__ import annotations

import collections
import functools
import math
import statistics
import weakref
from typing import Any, Callable

from ...channel import emit
from ...events.census import LargeSample
from ...events.gpu import OutOfMemory
from ...forked import in_children
from ...hooks import signals
from ...hooks.epochs import LoaderEpoch, LoaderInfo
from ...inspect.sizes import Size, size_of
from .. import Options

_REMEMBERED = 64
_UNUSUAL = 1.25
_MOST_REPORTS = 3
_SECONDS = 10.0

_recent: weakref.WeakKeyDictionary[LoaderInfo, collections.deque[int]] = weakref.WeakKeyDictionary()
_datasets: weakref.WeakKeyDictionary[LoaderInfo, Callable[[], Any]] = weakref.WeakKeyDictionary()
_held: list[Any] = []  # datasets, from a failed allocation to the next batch: an error may unwind their last owner
_reports = 0


def install(options: Options) -> None:
    signals.epoch_starting.connect(_note_dataset)
    signals.batch_fetched.connect(_remember)
    signals.allocation_failed.connect(lambda: _held.extend(each() for each in list(_datasets.values())))
    signals.batch_wanted.connect(lambda _: _held.clear())
    signals.out_of_memory.connect(_report)


def _note_dataset(known: LoaderInfo, loader: Any) -> None:
    try:
        _datasets[known] = weakref.ref(loader.dataset)
    except TypeError:  # a plain list
        owner = weakref.ref(loader)
        _datasets[known] = lambda: getattr(owner(), "dataset", None)


def _remember(current: LoaderEpoch, _batch: Any) -> None:
    if current.loader not in _recent:
        _recent[current.loader] = collections.deque(maxlen=_REMEMBERED)
    if current.origin != "largest":
        _recent[current.loader].append(current.bytes)


def _report(oom: OutOfMemory) -> None:
    global _reports
    batch = oom.batch
    known = next((each for each in list(_recent) if batch and each.number == batch.loader), None)
    if batch is None or known is None or not _recent[known] or _reports >= _MOST_REPORTS:
        return
    typical = statistics.median_low(_recent[known])
    if batch.bytes < typical * _UNUSUAL:
        return
    _reports += 1
    dataset = _datasets[known]() if known in _datasets else None
    # Padding hides which sample is the long one, so they are loaded again, in a child that cannot disturb the job.
    (found,) = (
        in_children([functools.partial(_largest, dataset, batch.indices)], _SECONDS) if dataset is not None else [None]
    )
    only = batch.indices[0] if len(batch.indices) == 1 else None
    shape = tuple(max(batch.shapes, key=math.prod, default=()))
    is_the_same = found and 2 * max(found[0].shape, default=0) >= max(shape[1:], default=0)  # a dataset may draw anew
    size, index = found if found and is_the_same else (Size(0, shape), None if found else only)
    emit(LargeSample(oom.number, typical, index, list(size.shape)))


def _largest(dataset: Any, indices: list[int]) -> tuple[Size, int]:
    return max((size_of(dataset[index]), index) for index in indices)
