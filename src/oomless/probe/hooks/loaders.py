"""Follows each DataLoader: its epochs and its batches."""

from __future__ import annotations

import collections
import itertools
import threading
import time
import weakref
from typing import Any, Callable, Hashable

from ..compat import dataloader
from ..guard import guarded
from ..inspect.sizes import tensors_in
from . import signals, targets
from .epochs import LoaderEpoch, LoaderInfo

_MOST_SHAPES = 8
_MOST_ITEMS = 1024


class _Fetching(threading.local):
    active = False


fetching = _Fetching()  # `active` while this thread is inside `next(iterator)`
_loaders: weakref.WeakKeyDictionary[Any, LoaderInfo] = weakref.WeakKeyDictionary()
_numbers = itertools.count(1)


NEEDS = (dataloader.FEATURE,)


def install() -> None:
    targets.LOADER_SET.intercept(_set)
    targets.LOADER_ITER.intercept(_iterate)
    targets.OWN_ITER.intercept(_iterate_in_own_way)
    targets.ITERATOR_INIT.intercept(_adopt)
    targets.NEXT_BATCH.intercept(fetch)
    targets.NEXT_INDICES.intercept(_draw)
    targets.ITERATOR_RESET.intercept(_reset)


@guarded
def known(loader: Any) -> LoaderInfo:
    if loader not in _loaders:
        _loaders[loader] = LoaderInfo(next(_numbers))
        targets.OWN_ITER.cover(type(loader))
        targets.OWN_NEW_ITERATOR.cover(type(loader))
        signals.loader_seen.send(_loaders[loader], loader)
    return _loaders[loader]


def info_of(loader: Any) -> LoaderInfo | None:
    """What is known of a loader, or None if it was never built as a DataLoader."""
    return _loaders.get(loader) if isinstance(loader, Hashable) else None


def epoch_of(iterator: Any) -> LoaderEpoch | None:
    return vars(iterator).get("_oomless_epoch")


def drawn_indices(iterator: Any) -> collections.deque[Any]:
    """The batches that the sampler has given and the job has not yet received."""
    return vars(iterator).setdefault("_oomless_drawn", collections.deque(maxlen=_MOST_ITEMS))


def _indices_by_task(iterator: Any) -> dict[int, Any]:
    return vars(iterator).setdefault("_oomless_tasks", {})


def _set(original: Callable[..., None], loader: Any, name: str, value: Any) -> None:
    """Notice a loader as it is marked as built. Some subclasses do that without `DataLoader.__init__`."""
    original(loader, name, value)
    if name == dataloader.BUILT and value:
        known(loader)


def _adopt(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    original(iterator, loader, *args, **kwargs)
    _note_iterator(iterator, loader)


@guarded
def _note_iterator(iterator: Any, loader: Any) -> None:
    targets.LOAD_BATCH.cover(type(iterator))
    vars(iterator)["_oomless_loader"] = weakref.ref(loader)


def _iterate(original: Callable[[Any], Any], loader: Any) -> Any:
    found = known(loader)
    if found is None:
        return original(loader)
    _announce_epoch(found, loader)
    start = time.monotonic()
    iterator = original(loader)
    if dataloader.is_iterator(iterator):
        _start_epoch(found, loader, iterator, time.monotonic() - start)
    return iterator


def _iterate_in_own_way(original: Callable[[Any], Any], loader: Any) -> Any:
    """Follow a subclass's `__iter__`. Unless that gives one of torch's iterators, the epoch begins with its batches."""
    found = info_of(loader)
    if found is None:
        return original(loader)
    found.awaits_epoch, start = True, time.monotonic()
    iterator = original(loader)
    found.wraps = not dataloader.is_iterator(iterator)
    if found.awaits_epoch and not found.wraps:
        begin_epoch(found, loader, iterator, time.monotonic() - start)
    return iterator


def begin_epoch(found: LoaderInfo, loader: Any, iterator: Any, seconds: float = 0.0) -> None:
    """Begin an epoch on an iterator that `DataLoader.__iter__` did not make."""
    _announce_epoch(found, loader)
    _start_epoch(found, loader, iterator, seconds)


def _announce_epoch(found: LoaderInfo, loader: Any) -> None:
    found.epochs += 1
    signals.epoch_starting.send(found, loader)


@guarded
def _start_epoch(found: LoaderInfo, loader: Any, iterator: Any, seconds: float, continues: bool = False) -> None:
    found.awaits_epoch = False
    epoch = vars(iterator)["_oomless_epoch"] = LoaderEpoch(found, seconds)
    epoch.continues = continues
    signals.epoch_started.send(epoch, loader, iterator)


@guarded
def _begin_late(iterator: Any, before: LoaderEpoch | None) -> LoaderEpoch | None:
    """Begin an epoch as its first batch is asked for: the iterator is kept across epochs, or was made by hand."""
    reference = vars(iterator).get("_oomless_loader")
    loader = reference() if reference else None
    found = info_of(loader) if loader is not None else None
    if found is None:
        return before
    if before is None or before.batches:
        _announce_epoch(found, loader)
    seconds = before.start_seconds if before and not before.batches else 0.0
    _start_epoch(found, loader, iterator, seconds, continues=before is not None)
    return epoch_of(iterator)


def fetch(original: Callable[[Any], Any], iterator: Any) -> Any:
    """Get a batch by `original(iterator)`, and send the signals around it."""
    if fetching.active:
        return original(iterator)
    current = epoch_of(iterator)
    if current is None or current.loader.awaits_epoch:
        current = _begin_late(iterator, current)
    if current is None:
        return original(iterator)
    signals.batch_wanted.send(current)
    fetching.active = True
    try:
        batch = original(iterator)
    except StopIteration:
        signals.epoch_ended.send(current)
        raise
    finally:
        fetching.active = False
    _measure(current, iterator, batch)
    signals.batch_fetched.send(current, batch)
    return batch


@guarded
def _measure(current: LoaderEpoch, iterator: Any, batch: Any) -> None:
    drawn = drawn_indices(iterator)
    current.batches += 1
    current.indices = drawn.popleft() if drawn else None
    if (awaited := dataloader.unordered_tasks(iterator)) is not None:
        tasks = _indices_by_task(iterator)
        for number in [number for number in tasks if number not in awaited]:
            current.indices = tasks.pop(number)
    tensors = [tensor for tensor in tensors_in(batch) if not getattr(tensor, "is_nested", False)]
    current.shapes = [list(tensor.shape) for tensor in tensors[:_MOST_SHAPES]]
    current.bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _draw(original: Callable[[Any], Any], iterator: Any) -> Any:
    indices = original(iterator)
    drawn_indices(iterator).append(indices)
    if dataloader.unordered_tasks(iterator) is not None:
        _indices_by_task(iterator)[dataloader.batches_asked(iterator)] = indices
    return indices


def _reset(original: Callable[..., None], iterator: Any, *args: Any, **kwargs: Any) -> None:
    drawn_indices(iterator).clear()
    _indices_by_task(iterator).clear()
    original(iterator, *args, **kwargs)
