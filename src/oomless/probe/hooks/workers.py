"""Sends signals as a loader starts its workers, waits for them, and as a batch is loaded."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import threading
import time
from typing import Any, Iterator

from torch.utils.data import Subset

from ..compat.dataloader import is_iterator, workers_of
from . import signals, targets
from .patch import Interceptor
from .wrappers import hide_from_warnings


class _Starting(threading.local):
    pid = 0  # of the process in which a start is under way; forked workers inherit it


_starting = _Starting()


def install() -> None:
    targets.START_WORKERS.intercept(_start_workers)
    targets.OWN_NEW_ITERATOR.intercept(_start_own_workers)
    targets.PICKLE_FOR_CHILD.intercept(_pickle)
    targets.LOAD_BATCH.intercept(_wait)
    targets.FETCH_BY_INDEX.intercept(_fetch_by_index)
    targets.FETCH_FROM_STREAM.intercept(_fetch_from_stream)
    targets.QUEUE_ERROR.intercept(_on_queue_error)
    hide_from_warnings(_load)
    hide_from_warnings(_collate)


def _start_workers(proceed: Interceptor, iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    with _signalling_start(loader) as started:
        proceed(iterator, loader, *args, **kwargs)
        started.append(iterator)


def _start_own_workers(proceed: Interceptor, loader: Any, *args: Any, **kwargs: Any) -> Any:
    """Make the iterator of a loader that may start workers in its own way, as torchdata's does."""
    if not loader.num_workers:
        return proceed(loader, *args, **kwargs)
    with _signalling_start(loader) as started:
        iterator = proceed(loader, *args, **kwargs)
        started.extend([iterator] if is_iterator(iterator) else [])
    return iterator


@contextlib.contextmanager
def _signalling_start(loader: Any) -> Iterator[list[Any]]:
    """Send the signals around the outermost start. The block adds the iterator to the list that it is given."""
    started: list[Any] = []
    if _starting.pid == os.getpid():
        yield started
        return
    signals.workers_starting.send(loader)
    _starting.pid = os.getpid()
    try:
        yield started
    finally:
        _starting.pid = 0
        signals.workers_started.send(started[0] if started else None)


def _pickle(proceed: Interceptor, value: Any, file: Any, *args: Any, **kwargs: Any) -> None:
    start = time.monotonic()
    proceed(value, file, *args, **kwargs)
    if type(file) is io.BytesIO:
        signals.pickled_for_child.send(file.tell(), time.monotonic() - start)


def _wait(proceed: Interceptor, iterator: Any) -> Any:
    if not workers_of(iterator):
        return proceed(iterator)
    signals.waiting_for_workers.send(True)
    try:
        return proceed(iterator)
    finally:
        signals.waiting_for_workers.send(False)


class _Indices(list):  # type: ignore[type-arg]
    """Tells which index the fetcher has come to. The dataset itself is left as it is."""

    def __iter__(self) -> Iterator[Any]:
        for index in super().__iter__():
            signals.sample_loading.send(index)
            yield index
        signals.sample_loading.send(None)


def _fetch_by_index(proceed: Interceptor, fetcher: Any, indices: Any) -> Any:
    dataset, is_listed = fetcher.dataset, fetcher.auto_collation and type(indices) is list and bool(indices)
    signals.batch_loading.send(dataset, indices[0] if is_listed else None)
    collate = fetcher.collate_fn
    if is_listed and signals.batch_collated.is_heard():
        fetcher.collate_fn = functools.partial(_collate, collate, dataset, indices)
    if not fetcher.auto_collation:
        signals.sample_loading.send(indices)
    elif is_listed and (isinstance(dataset, Subset) or not hasattr(type(dataset), "__getitems__")):
        indices = _Indices(indices)
    try:
        return _load(proceed, fetcher, indices)
    finally:
        fetcher.collate_fn = collate


def _collate(collate: Interceptor, dataset: Any, indices: list[Any], samples: Any) -> Any:
    given = samples[:] if type(samples) is list else None  # many a collate function sorts them in place
    batch = collate(samples)
    signals.batch_collated.send(dataset, indices, given, batch)
    return batch


def _fetch_from_stream(proceed: Interceptor, fetcher: Any, indices: Any) -> Any:
    """Fetch a batch from an iterable dataset. The indices are all None here, and only count the samples."""
    signals.batch_loading.send(fetcher.dataset, None)
    return _load(proceed, fetcher, _Indices(indices) if type(indices) is list else indices)


def _load(proceed: Interceptor, fetcher: Any, indices: Any) -> Any:
    try:
        batch = proceed(fetcher, indices)
    except BaseException as error:
        signals.batch_loaded.send(type(error))
        raise
    signals.batch_loaded.send(None)
    return batch


def _on_queue_error(proceed: Interceptor, error: Exception, item: object) -> None:
    signals.hand_over_failed.send(error)
    proceed(error, item)
