"""Tells whether the batch that ran out was unusually large, and which of its samples made it so."""

from __future__ import annotations

import collections
import functools
import math
import numbers
import statistics
import weakref
from typing import Any, Callable

from ...channel import emit
from ...events.census import LargeSample, SampleStoodOut
from ...events.gpu import OutOfMemory
from ...forked import in_children
from ...hooks import signals
from ...hooks.epochs import LoaderEpoch, LoaderInfo
from ...inspect.sizes import Size, size_of, tensors_in
from .. import Options

_REMEMBERED = 64
_UNUSUAL = 1.25
_NEW_PEAK = 1.05
_MOST_REPORTS = 3
_SECONDS = 10.0

_recent: weakref.WeakKeyDictionary[LoaderInfo, collections.deque[int]] = weakref.WeakKeyDictionary()
_datasets: weakref.WeakKeyDictionary[LoaderInfo, Callable[[], Any]] = weakref.WeakKeyDictionary()
_held: list[Any] = []  # datasets, from a failed allocation to the next batch: an error may unwind their last owner
_largest_batches: dict[int, int] = {}  # the bytes, by the dataset's id. A forked worker starts from its parent's
_reports = 0


def install(options: Options) -> None:
    signals.epoch_starting.connect(_note_dataset)
    signals.batch_fetched.connect(_remember)
    signals.out_of_memory.connect(lambda oom: _report(oom, options.may_read_data))
    if options.may_read_data:
        signals.allocation_failed.connect(lambda: _held.extend(each() for each in list(_datasets.values())))
        signals.batch_wanted.connect(lambda _: _held.clear())
    else:
        signals.batch_collated.connect(_note_outlier)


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
    if current.loader in _datasets:
        _is_new_peak(_datasets[current.loader](), current.bytes)


def _is_new_peak(dataset: Any, size: int) -> bool:
    is_new = size > _largest_batches.get(id(dataset), 0) * _NEW_PEAK
    if is_new:
        _largest_batches[id(dataset)] = size
    return is_new


def _note_outlier(dataset: Any, indices: list[Any], samples: list[Any] | None, batch: Any) -> None:
    """Record the sample that makes a batch the largest so far, since padding will hide it."""
    if not _is_new_peak(dataset, sum(each.numel() * each.element_size() for each in tensors_in(batch))):
        return
    sizes = [size_of(sample) for sample in samples or ()]
    if len(sizes) == len(indices) and max(sizes).bytes >= statistics.median_low(sizes).bytes * _UNUSUAL:
        index = indices[sizes.index(max(sizes))]
        if isinstance(index, numbers.Integral):
            emit(SampleStoodOut(int(index), list(max(sizes).shape)))


def _report(oom: OutOfMemory, may_read_data: bool) -> None:
    global _reports
    batch = oom.batch
    known = next((each for each in list(_recent) if batch and each.number == batch.loader), None)
    if batch is None or known is None or not _recent[known] or _reports >= _MOST_REPORTS:
        return
    typical = statistics.median_low(_recent[known])
    if batch.bytes < typical * _UNUSUAL:
        return
    _reports += 1
    dataset = _datasets[known]() if may_read_data and known in _datasets else None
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
