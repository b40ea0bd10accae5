"""Keeps the counters of this process's pulse. Each update is a store to memory, so even a sample can afford one."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Any, Callable, Iterator

import torch
from torch.utils.data import Subset, dataloader, get_worker_info
from torch.utils.data._utils import fetch

from .. import pulse
from ..patch import around
from ..pulse import BEATS, DOING, SAMPLE
from ..settings import Settings
from . import signals

_Call = Callable[..., Any]
_MAP_FIXED = 0x10

# The pulse is mapped over this page. Mapping it with Python's own mmap would take a second descriptor.
_page = mmap.mmap(-1, pulse.COUNTER_BYTES, flags=mmap.MAP_PRIVATE)
counters = memoryview(_page).cast("q")


def install(settings: Settings) -> None:
    _map_pulse()
    os.register_at_fork(after_in_child=_map_pulse)
    signals.batch_fetched.connect(lambda *_: count(pulse.BATCHES))
    signals.backward_done.connect(lambda: count(pulse.BACKWARDS))
    signals.step_done.connect(lambda _: count(BEATS))
    with_workers = dataloader._MultiProcessingDataLoaderIter
    around(with_workers, "__init__", _while_doing(pulse.STARTING_WORKERS))
    around(with_workers, "_next_data", _while_doing(pulse.WAITING_FOR_BATCH))
    around(fetch._MapDatasetFetcher, "fetch", _load_samples)
    around(fetch._IterableDatasetFetcher, "fetch", _load_from_stream)


def count(counter: int) -> None:
    counters[counter] += 1
    counters[BEATS] += 1


def _map_pulse() -> None:
    """After a fork the page is still the parent's, so it is replaced even where there is no pulse."""
    source = (mmap.MAP_SHARED, pulse.descriptor) if pulse.is_open() else (mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    ctypes.CDLL(None).mmap(
        ctypes.byref(ctypes.c_char.from_buffer(_page)), ctypes.c_size_t(pulse.COUNTER_BYTES),
        mmap.PROT_READ | mmap.PROT_WRITE, source[0] | _MAP_FIXED, source[1], ctypes.c_long(0),
    )  # fmt: skip


def _while_doing(activity: int) -> _Call:
    def call(original: _Call, *args: Any, **kwargs: Any) -> Any:
        counters[DOING] = activity
        try:
            return original(*args, **kwargs)
        finally:
            counters[DOING] = pulse.NOTHING

    return call


class _Indices(list):  # type: ignore[type-arg]
    """Tells which index the fetcher has come to. The dataset itself is left as it is."""

    def __iter__(self) -> Iterator[Any]:
        for index in super().__iter__():
            counters[BEATS] += 1
            counters[SAMPLE] = index + 1 if type(index) is int and 0 <= index < 1 << 62 else _stored(index)
            yield index
        counters[SAMPLE] = 0


def _stored(index: Any) -> int:
    if isinstance(index, torch.Tensor) and index.is_cuda:
        return 0  # reading it would wait for the card
    try:
        return index.__index__() + 1 if 0 <= index.__index__() < 1 << 62 else 0
    except (AttributeError, TypeError):
        return 0


def _load_samples(original: _Call, fetcher: Any, indices: Any) -> Any:
    if not fetcher.auto_collation:
        counters[SAMPLE] = _stored(indices)
    elif type(indices) is list and indices:
        counters[pulse.BATCH_START] = _stored(indices[0])
        dataset = fetcher.dataset
        if isinstance(dataset, Subset) or not hasattr(type(dataset), "__getitems__"):
            indices = _Indices(indices)
    return _load(original, fetcher, indices)


def _load_from_stream(original: _Call, fetcher: Any, indices: Any) -> Any:
    """The indices are all None here, and only count the samples."""
    return _load(original, fetcher, _Indices(indices) if type(indices) is list else indices)


def _load(original: _Call, fetcher: Any, indices: Any) -> Any:
    worker = get_worker_info()
    counters[pulse.WORKER] = worker.id + 1 if worker else 0
    counters[DOING] = pulse.LOADING
    try:
        return original(fetcher, indices)
    finally:
        counters[BEATS] += 1
        counters[DOING] = counters[SAMPLE] = counters[pulse.BATCH_START] = 0
