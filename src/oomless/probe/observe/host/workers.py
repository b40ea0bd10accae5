"""Watches a loader start its workers: what they are given, and how long that takes."""

from __future__ import annotations

import multiprocessing
import threading
import time
import weakref
from typing import Any

import torch

from ...channel import emit
from ...compat import dataloader
from ...events.host import BatchSeen, WorkersStarted, WorkersStarting
from ...hooks import loaders, signals
from ...hooks.epochs import LoaderEpoch, LoaderInfo
from ...inspect import sites
from ...inspect.sizes import tensors_in
from .. import Options
from .datasets import inspect_loader

_RECORDED_LOADERS = 50
_RECORDED_STARTS = 3
_NOTABLE = 1.1  # a batch that is larger than all before it by this factor is recorded


class _Start(threading.local):
    """The start of workers that this thread has under way."""

    loader: int | None = None  # its number, if the start is to be recorded
    began = pickling_seconds = 0.0
    pickled_bytes = 0


class _WorkerStarts:
    """What is known of one loader's workers."""

    def __init__(self) -> None:
        self.starts = self.largest_batch = 0


_start = _Start()
_starts: weakref.WeakKeyDictionary[LoaderInfo, _WorkerStarts] = weakref.WeakKeyDictionary()


NEEDS = (dataloader.FEATURE,)


def install(options: Options) -> None:
    signals.workers_starting.connect(_on_starting)
    signals.pickled_for_child.connect(_on_pickled)
    signals.workers_started.connect(_on_started)
    signals.batch_fetched.connect(_on_batch)


def _on_starting(loader: Any) -> None:
    _start.loader = _announce(loader)
    _start.pickled_bytes, _start.pickling_seconds, _start.began = 0, 0.0, time.monotonic()


def _announce(loader: Any) -> int | None:
    """Record a loader's first start. Return its number, if this start's end is to be recorded too."""
    found = loaders.known(loader)
    if found is None or found.number > _RECORDED_LOADERS:
        return None
    pool = _starts.setdefault(found, _WorkerStarts())
    pool.starts += 1
    if pool.starts == 1:
        method, inherited = _start_method(loader)
        emit(
            WorkersStarting(
                found.number,
                method,
                inherited,
                int(loader.num_workers),
                int(loader.prefetch_factor),
                bool(loader.persistent_workers),
                bool(loader.pin_memory),
                sites.user_site(),
                *inspect_loader(loader),
            )
        )
    return found.number if pool.starts <= _RECORDED_STARTS else None


def _start_method(loader: Any) -> tuple[str, bool]:
    if loader.multiprocessing_context is not None:
        return loader.multiprocessing_context.get_start_method(), False
    # Asking for the default would fix it, and the job may yet want to set it.
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method, method != "fork" and multiprocessing.parent_process() is not None


def _on_pickled(size: int, seconds: float) -> None:
    _start.pickled_bytes = size
    _start.pickling_seconds += seconds


def _on_started(iterator: Any) -> None:
    if _start.loader and iterator is not None:
        pids, seconds = [worker.pid for worker in dataloader.workers_of(iterator)], time.monotonic() - _start.began
        pickling = round(_start.pickling_seconds, 3)
        emit(WorkersStarted(_start.loader, pids, round(seconds, 3), _start.pickled_bytes, pickling))


def _on_batch(current: LoaderEpoch, batch: Any) -> None:
    pool = _starts.get(current.loader)
    if pool and current.bytes > pool.largest_batch * _NOTABLE:
        pool.largest_batch = current.bytes
        tensors = [tensor for tensor in tensors_in(batch) if tensor.device == torch.device("cpu")]
        emit(BatchSeen(current.loader.number, current.bytes if tensors else 0, len(tensors)))
