"""Follows each DataLoader: its epochs and its batches."""

from __future__ import annotations

import collections
import itertools
import threading
import time
import weakref
from typing import Any, Callable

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
    targets.LOADER_INIT.intercept(_build)
    targets.LOADER_ITER.intercept(_iterate)
    targets.NEXT_BATCH.intercept(_fetch)
    targets.NEXT_INDICES.intercept(_draw)
    targets.ITERATOR_RESET.intercept(_reset)


@guarded
def known(loader: Any) -> LoaderInfo:
    if loader not in _loaders:
        _loaders[loader] = LoaderInfo(next(_numbers))
        signals.loader_seen.send(_loaders[loader], loader)
    return _loaders[loader]


def epoch_of(iterator: Any) -> LoaderEpoch | None:
    return vars(iterator).get("_oomless_epoch")


def drawn_indices(iterator: Any) -> collections.deque[Any]:
    """The batches that the sampler has given and the job has not yet received."""
    return vars(iterator).setdefault("_oomless_drawn", collections.deque(maxlen=_MOST_ITEMS))


def _build(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    original(loader, *args, **kwargs)
    known(loader)


def _iterate(original: Callable[[Any], Any], loader: Any) -> Any:
    found = known(loader)
    if found is None:
        return original(loader)
    found.epochs += 1
    signals.epoch_starting.send(found, loader)
    start = time.monotonic()
    iterator = original(loader)
    _begin_epoch(found, loader, iterator, time.monotonic() - start)
    return iterator


@guarded
def _begin_epoch(found: LoaderInfo, loader: Any, iterator: Any, seconds: float) -> None:
    if dataloader.is_iterator(iterator):
        epoch = vars(iterator)["_oomless_epoch"] = LoaderEpoch(found, seconds)
        signals.epoch_started.send(epoch, loader, iterator)


def _fetch(original: Callable[[Any], Any], iterator: Any) -> Any:
    current = epoch_of(iterator)
    if current is None or fetching.active:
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
    tensors = [tensor for tensor in tensors_in(batch) if not getattr(tensor, "is_nested", False)]
    current.shapes = [list(tensor.shape) for tensor in tensors[:_MOST_SHAPES]]
    current.bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _draw(original: Callable[[Any], Any], iterator: Any) -> Any:
    indices = original(iterator)
    drawn_indices(iterator).append(indices)
    return indices


def _reset(original: Callable[..., None], iterator: Any, *args: Any, **kwargs: Any) -> None:
    drawn_indices(iterator).clear()
    original(iterator, *args, **kwargs)
