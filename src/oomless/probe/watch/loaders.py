"""Follows each DataLoader: where it is built, its passes and its batches."""

from __future__ import annotations

import collections
import itertools
import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any, Callable, Iterator

import torch
from torch.utils.data import DataLoader, dataloader

from .. import sites
from ..channel import emit
from ..events.gpu import BatchInfo
from ..events.training import LoaderBuilt, PassStarted
from ..guard import guarded
from ..patch import around
from ..settings import Settings
from . import signals

_RECORDED_LOADERS = 200
_RECORDED_PASSES = 3
_MOST_SHAPES = 8
_MOST_INDICES = 256
_MOST_ITEMS = 1024


class Loader:
    """What is known of one DataLoader."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.passes = 0
        self.trains: bool | None = None  # whether backward follows its batches; None until that shows


class Pass:
    """One iteration over a loader."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.number = loader.passes
        self.batches = 0
        self.indices: Any = None  # of the latest batch, as the sampler gave them
        self.shapes: list[list[int]] = []
        self.bytes = 0
        self.staged = False  # a rehearsal put its worst batch here

    def latest_batch(self) -> BatchInfo:
        drawn = self.indices if isinstance(self.indices, (list, tuple)) else [self.indices]
        indices = [int(index) for index in drawn[:_MOST_INDICES] if hasattr(type(index), "__index__")]
        return BatchInfo(self.loader.number, self.number, self.batches, self.shapes, self.bytes, indices, self.staged)


class _Fetching(threading.local):
    active = False


fetching = _Fetching()  # `active` while this thread is inside `next(iterator)`
_loaders: weakref.WeakKeyDictionary[Any, Loader] = weakref.WeakKeyDictionary()
_numbers = itertools.count(1)


def install(settings: Settings) -> None:
    around(DataLoader, "__init__", _build)
    around(DataLoader, "__iter__", _iterate)
    base = dataloader._BaseDataLoaderIter
    around(base, "__next__", _fetch)
    around(base, "_next_index", _draw)
    around(base, "_reset", _reset)


@guarded
def known(loader: Any) -> Loader:
    if loader not in _loaders:
        found = _loaders[loader] = Loader(next(_numbers))
        if found.number <= _RECORDED_LOADERS:
            dataset, size = loader.dataset, getattr(loader.batch_sampler, "batch_size", loader.batch_size)
            size = size if isinstance(size, int) else None
            name, workers = type(dataset).__name__, int(loader.num_workers)
            emit(LoaderBuilt(found.number, id(dataset), name, size, workers, sites.user_site()))
    return _loaders[loader]


def pass_of(iterator: Any) -> Pass | None:
    return vars(iterator).get("_oomless_pass")


def drawn_indices(iterator: Any) -> collections.deque[Any]:
    """The batches that the sampler has given and the job has not yet received."""
    return vars(iterator).setdefault("_oomless_drawn", collections.deque(maxlen=_MOST_ITEMS))


def tensors_in(batch: Any, depth: int = 5) -> Iterator[Any]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif depth and not isinstance(batch, (str, bytes, int, float, type)):
        if isinstance(batch, Mapping):
            items: Any = batch.values()
        else:
            items = batch if isinstance(batch, (list, tuple)) else getattr(batch, "__dict__", {}).values()
        for item in itertools.islice(items, _MOST_ITEMS):
            yield from tensors_in(item, depth - 1)


def _build(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    original(loader, *args, **kwargs)
    known(loader)


def _iterate(original: Callable[[Any], Any], loader: Any) -> Any:
    found = known(loader)
    if found is None:
        return original(loader)
    found.passes += 1
    signals.pass_starting.send(found, loader)
    start = time.monotonic()
    iterator = original(loader)
    _begin_pass(found, loader, iterator, time.monotonic() - start)
    return iterator


@guarded
def _begin_pass(found: Loader, loader: Any, iterator: Any, seconds: float) -> None:
    if not isinstance(iterator, dataloader._BaseDataLoaderIter):
        return
    iterator._oomless_pass = begun = Pass(found)
    if found.number <= _RECORDED_LOADERS and begun.number <= _RECORDED_PASSES:
        emit(PassStarted(found.number, begun.number, round(seconds, 3), sites.user_site()))
    signals.pass_started.send(begun, loader, iterator)


def _fetch(original: Callable[[Any], Any], iterator: Any) -> Any:
    current = pass_of(iterator)
    if current is None or fetching.active:
        return original(iterator)
    signals.batch_wanted.send(current)
    fetching.active = True
    try:
        batch = original(iterator)
    except StopIteration:
        signals.pass_ended.send(current)
        raise
    finally:
        fetching.active = False
    _measure(current, iterator, batch)
    signals.batch_fetched.send(current, batch)
    return batch


@guarded
def _measure(current: Pass, iterator: Any, batch: Any) -> None:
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
