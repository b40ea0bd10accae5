"""Watches a loader start its workers: what they are given, and how long that takes."""

from __future__ import annotations

import io
import multiprocessing
import multiprocessing.reduction
import threading
import time
import weakref
from typing import Any, Callable

import torch
from torch.utils.data import dataloader

from ... import sites
from ...channel import emit
from ...events.host import BatchSeen, WorkersStarted, WorkersStarting
from ...guard import guarded
from ...patch import around
from ...settings import Settings
from .. import loaders, signals
from .datasets import inspect_loader

_RECORDED_LOADERS = 50
_RECORDED_STARTS = 3
_NOTABLE = 1.1  # a batch that is larger than all before it by this factor is recorded


class _Pickling(threading.local):
    bytes = 0
    seconds = 0.0


class _Crew:
    """What is known of one loader's workers."""

    def __init__(self) -> None:
        self.starts = self.largest_batch = 0


_pickling = _Pickling()
_crews: weakref.WeakKeyDictionary[loaders.Loader, _Crew] = weakref.WeakKeyDictionary()


def install(settings: Settings) -> None:
    around(dataloader._MultiProcessingDataLoaderIter, "__init__", _start_workers)
    around(multiprocessing.reduction, "dump", _dump)
    signals.batch_fetched.connect(_on_batch)


def _start_workers(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    number = _announce(loader)
    _pickling.bytes, _pickling.seconds, start = 0, 0.0, time.monotonic()
    original(iterator, loader, *args, **kwargs)
    if number:
        _report(number, iterator, time.monotonic() - start)


@guarded
def _announce(loader: Any) -> int | None:
    """The loader's number, if this start is to be recorded."""
    found = loaders.known(loader)
    if found is None or found.number > _RECORDED_LOADERS:
        return None
    crew = _crews.setdefault(found, _Crew())
    crew.starts += 1
    if crew.starts == 1:
        method, inherited = _start_method(loader)
        emit(
            WorkersStarting(
                found.number, method, inherited, int(loader.num_workers), int(loader.prefetch_factor),
                bool(loader.persistent_workers), bool(loader.pin_memory), sites.user_site(), *inspect_loader(loader),
            )
        )  # fmt: skip
    return found.number if crew.starts <= _RECORDED_STARTS else None


def _start_method(loader: Any) -> tuple[str, bool]:
    if loader.multiprocessing_context is not None:
        return loader.multiprocessing_context.get_start_method(), False
    # Asking for the default would fix it, and the job may yet want to set it.
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method, method != "fork" and multiprocessing.parent_process() is not None


@guarded
def _report(number: int, iterator: Any, seconds: float) -> None:
    pids = [worker.pid for worker in iterator._workers]
    emit(WorkersStarted(number, pids, round(seconds, 3), _pickling.bytes, round(_pickling.seconds, 3)))


def _dump(original: Callable[..., None], value: Any, file: Any, *args: Any, **kwargs: Any) -> None:
    start = time.monotonic()
    original(value, file, *args, **kwargs)
    if type(file) is io.BytesIO:
        _pickling.bytes = file.tell()
        _pickling.seconds += time.monotonic() - start


def _on_batch(current: loaders.Pass, batch: Any) -> None:
    crew = _crews.get(current.loader)
    if crew and current.bytes > crew.largest_batch * _NOTABLE:
        crew.largest_batch = current.bytes
        tensors = [tensor for tensor in loaders.tensors_in(batch) if tensor.device == torch.device("cpu")]
        emit(BatchSeen(current.loader.number, current.bytes if tensors else 0, len(tensors)))
