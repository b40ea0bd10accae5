"""Lets an epoch be shortened when a subclass of DataLoader makes it in its own `__iter__`."""

from __future__ import annotations

import collections
import operator
import threading
import weakref
from types import GeneratorType
from typing import Any, Callable, Iterator

from ...compat import iterators
from ...hooks import loaders, signals, targets
from ...hooks.epochs import LoaderEpoch, LoaderInfo
from .replayer import replayer_of, replayer_of_epoch

_RANGE = type(iter(range(0)))
_END = object()

_iterators: weakref.WeakKeyDictionary[LoaderInfo, weakref.ref[Any]] = weakref.WeakKeyDictionary()  # the latest of each


class _Fetches(threading.local):
    count = 0  # from any loader


_fetches = _Fetches()


def install() -> None:
    targets.OWN_ITER.intercept(_iterate)
    signals.epoch_started.connect(_note_iterator)
    signals.batch_wanted.connect(lambda _: setattr(_fetches, "count", _fetches.count + 1))


def _note_iterator(current: LoaderEpoch, _loader: Any, iterator: Any) -> None:
    _iterators[current.loader] = weakref.ref(iterator)


def _iterate(original: Callable[[Any], Any], loader: Any) -> Any:
    """Wrap what the loader gives, if nobody could tell: a generator or the like has no attributes of its own."""
    batches, known = original(loader), loaders.info_of(loader)
    if known is None or loaders.fetching.active or type(batches).__module__ not in ("builtins", "itertools"):
        return batches
    return _epoch(known, loader, batches, original)


def _epoch(known: LoaderInfo, loader: Any, batches: Iterator[Any], start: Callable[[Any], Any]) -> Iterator[Any]:
    """Yield the loader's batches. Each is handed on through a list, so that this frame keeps none on the GPU."""
    before = _fetches.count
    in_hand = [next(batches, _END)]
    if in_hand[0] is _END:
        return
    if known.awaits_epoch and _fetches.count == before:
        unaided = _UnaidedIterator(batches, in_hand)
        loaders.begin_epoch(known, loader, unaided)
        yield from unaided
        return
    # Whoever shortens the loop finds the iterator in this variable.
    iterator = _iterators[known]() if known in _iterators and not known.awaits_epoch else None
    current = loaders.epoch_of(iterator) if iterator is not None else None
    replayer = replayer_of_epoch(current) if current else None
    while in_hand[0] is not _END:
        yield in_hand.pop()
        is_ours = replayer is not None and replayer.outlives_epoch and replayer_of(iterator) is replayer
        if replayer is None or current is None or not is_ours:
            iterator = iterator if replayer is not None and replayer.remaining() else None
            in_hand.append(next(batches, _END))
            continue
        if replayer.left_out and replayer.remaining() < 1:
            _finish(batches)
            in_hand.append(_END)
        else:
            in_hand.append(next(batches, _END))
        if in_hand[0] is _END and replayer.left_out < 0 and replayer.remaining() >= 1:
            batches = start(loader)  # the position was moved backwards, so its count ran out early
            known.awaits_epoch = False
            in_hand[0] = next(batches, _END)
        if in_hand[0] is _END:
            signals.epoch_ended.send(current)


def _finish(batches: Any) -> None:
    """End a generator early. One that counts its batches with a range gets to run what follows its loop."""
    ranges = [each for each in iterators.sources(batches, 2) if isinstance(each, _RANGE)]
    if len(ranges) == 1 and operator.length_hint(ranges[0]) < 1 << 24:
        collections.deque(ranges[0], maxlen=0)
        next(batches, None)
    if isinstance(batches, GeneratorType):
        batches.close()


class _UnaidedIterator:
    """Stands for torch's iterator, where the loader makes its batches without one."""

    def __init__(self, batches: Iterator[Any], first: list[Any]) -> None:
        self.batches, self._first = batches, first

    def __iter__(self) -> _UnaidedIterator:
        return self

    def __next__(self) -> Any:
        return loaders.fetch(_UnaidedIterator._serve, self)

    def _serve(self) -> Any:
        replayer = replayer_of(self)
        return replayer.next(self, _UnaidedIterator._load) if replayer else self._load()

    def _load(self) -> Any:
        return self._first.pop() if self._first else next(self.batches)
