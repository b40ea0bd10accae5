"""One epoch of a loader: which batch comes next, and when the epoch ends."""

from __future__ import annotations

import collections
import inspect
import math
import time
import weakref
from typing import Any, Callable

from ...compat.dataloader import batches_given, is_iterator, open_stream, workers_of
from ...compat.iterators import next_operation
from ...guard import guarded
from ...hooks import loaders
from ...hooks.epochs import LoaderEpoch
from ...inspect import sites
from ...inspect.source import source_of
from ...observe import phases
from .. import budget, keep_running, values
from ..keep_running import Need
from . import other_ranks
from .cache import BatchCache, cache_of
from .cached_batch import CachedBatch
from .endless import is_in_endless_loop
from .load import load
from .loader_parts import LoaderParts, length_of

_HOLD = 0.1  # the share of the planned time that may go on waiting for real batches that others ask for
_EXTENSIONS = 3  # times that a stream is read a little further, before it is read as far as can be
_AHEAD = 8  # batches that a loader's own `__iter__` may fetch beyond its length
_ITERATING = ("FOR_ITER", "SEND", "YIELD_FROM", "GET_YIELD_FROM_ITER", "LOAD_CONST")  # the last two precede YIELD_FROM


class _Served:
    def __init__(self) -> None:
        self.sizes: collections.deque[int] = collections.deque(maxlen=256)  # of the latest; 0 if all are alike
        self.last_new = -math.inf  # how many the job had taken before the latest training batch that was no repeat

    def likeness(self, count: int) -> tuple[int, ...]:
        """What bears on the memory of an iteration that took so many batches: the last few, and the largest."""
        sizes = list(self.sizes)[-count - 2 :] if count else []
        return (*sizes[-3:], max(sizes, default=0))


served = _Served()


class BatchReplayer:
    def __init__(self, current: LoaderEpoch, parts: LoaderParts, cache: BatchCache, iterator: Any) -> None:
        self._epoch, self._parts, self._cache = weakref.ref(current), parts, cache
        self._continues, self._number = current.continues, current.number
        self._may_fetch = bool(workers_of(iterator)) or not parts.workers
        self._served = self._real = 0
        self._skipped: float = 0 if parts.is_stream or iterator in _used else batches_given(iterator)
        self._most, self._extensions = math.inf, 0
        self._worst: list[CachedBatch] | None = None  # still to be served
        self._last: CachedBatch | None = None
        self._trained_before = load.trained  # the last batch
        self._began = time.monotonic()
        self._kept_apart = False
        self._claimed = parts.claimed
        self._own_length = parts.claimed if parts.is_stream else length_of(parts.index_sampler)  # the iterator's
        if math.isinf(self._own_length) and not cache.known.wraps:
            self._own_length = parts.claimed
        self._learn_length()

    @property
    def outlives_epoch(self) -> bool:
        """Whether the loader's own `__iter__` ends the epoch, while the iterator could go on."""
        return self._continues or (self._cache.known.wraps and self._own_length > self._claimed)

    @property
    def length(self) -> float:
        """The batches of the whole epoch. Infinite where that is unknown, or there is no end."""
        return self._claimed if self.outlives_epoch else self._own_length

    @property
    def position(self) -> float:
        """The batches that have been served or left out."""
        return self._served + self._skipped

    @property
    def left_out(self) -> float:
        """How far the position is ahead of the batches that were served. It is negative after a move backwards."""
        return self._skipped

    def remaining(self) -> float:
        return 0 if math.isinf(self._skipped) else max(self.length - self.position, 0)

    def skip(self, count: float) -> None:
        """Leave batches out. Infinitely many end the epoch, but ranks with epochs of unlike length stay apart."""
        self._cache.note_cut()
        if math.isinf(count) and not self._kept_apart and self._cache.known.trains and self.length < math.inf:
            self._kept_apart = True
            shortest = min([self.length, *self._compare_lengths()])
            count = max(shortest - self.position, 0) if shortest < self.length else count
        self._skipped += count

    def move_to(self, position: int) -> None:
        """Go on as if so many batches had been served. It may lie behind, which stands for a later epoch."""
        self._cache.note_cut()
        self._skipped = position - self._served

    def expect(self, batches: float) -> None:
        """Take it that the job stops after so many batches of this epoch, so that a stream is read no further."""
        self._most = math.inf if self._cache.known.wraps else batches
        survey, planned = self._cache.survey, keep_running.planned_batches
        planned[self._cache.known] = max(planned.get(self._cache.known, 0), batches)
        if survey and survey.falls_short_of(self._most) and not self._cache.search_wanted:
            self._extensions += 1
            self._cache.search_wanted = True

    def has_more_to_show(self) -> bool:
        cache = self._cache
        has_worst = bool(cache.worst if self._worst is None else self._worst) and not cache.can_spare_the_worst()
        unserved = cache.search_wanted or has_worst
        return self._real < cache.real_wanted or (cache.may_reuse() and unserved) or cache.wants_real_batches()

    def need(self) -> Need:
        """How much another part of the probe needs more real batches, as far as it can have them."""
        need = keep_running.need_of(self._epoch()) if self._may_fetch else Need.NONE
        has_time = budget.spent() < 1 if need is Need.REQUIRED else self._cache.loading_seconds < budget.share(_HOLD)
        return need if has_time else Need.NONE

    def next(self, iterator: Any, fetch: Callable[[Any], Any]) -> Any:
        if self.remaining() < 1:
            self._end_or_go_on()
        self._served += 1
        if self.position > self._most:
            self.expect(math.inf)
        self._weigh_last_step()
        kept = self._choose(iterator)
        if kept is None:
            self._note_origin(None)
            try:
                return self._load(iterator, fetch)
            except StopIteration:
                kept = self._after_real_end()
                if kept is None:
                    raise
        self._note_origin(kept)
        self._note_size(kept.bytes)
        loaders.drawn_indices(iterator).appendleft(kept.indices)
        return kept.serve()

    def _weigh_last_step(self) -> None:
        allocated, self._trained_before = load.trained - self._trained_before, load.trained
        cache, last = self._cache, self._last
        if allocated and cache.worst and last is not None and last not in cache.worst:
            worst_size = max(each.bytes for each in cache.worst)
            if cache.weights.calls_for_the_worst(last.bytes, worst_size, allocated):
                self._worst = None

    def _end_or_go_on(self) -> None:
        """Raise StopIteration, unless the job or the real iterator is to find the end, or the job could not cope."""
        if self.outlives_epoch and not self._skipped:
            self._claimed = self._claimed if self._served < self._claimed + _AHEAD else math.inf
        elif self._skipped or self._real < self._served:
            if _expects_an_end() or (not self._skipped and self._served == self.length):
                raise StopIteration
            if self._served >= self.length:
                self._claimed = self._own_length = math.inf
            self._skipped = 0

    def _load(self, iterator: Any, fetch: Callable[[Any], Any]) -> Any:
        start = time.monotonic()
        batch = fetch(iterator)
        self._cache.loading_seconds += (time.monotonic() - start) * (self._real >= self._cache.real_wanted)
        self._real += 1
        self._keep(iterator, batch)
        if self._real == self.length:
            self._cache.note_worst_served()
        return batch

    @guarded
    def _after_real_end(self) -> CachedBatch | None:
        """The batch to go on with, if the iterator has ended only because the position was moved backwards."""
        if self._skipped < 0 and self.position <= self.length < math.inf and self._cache.may_reuse():
            self._may_fetch = False
            return self._cache.kept[-1]
        self._served -= 1
        if self._real == self._served:
            self._cache.note_real_end(self._real)
            self._own_length = self._own_length if self._skipped else self._real
        return None

    def _note_origin(self, kept: CachedBatch | None) -> None:
        """Say which batch this is. If it changes, stop replaying values, which fit only the one that they came from."""
        current = self._epoch()
        if current:
            current.origin = "loaded" if kept is None else "largest" if kept in self._cache.worst else "repeated"
        if (kept is None or kept in self._cache.worst) and self._cache.known.trains is not False:
            served.last_new = phases.counts.batches
        if kept is None or (kept is not self._last and (self._last is not None or len(self._cache.kept) > 1)):
            values.resume()
        self._last = kept

    @guarded
    def _choose(self, iterator: Any) -> CachedBatch | None:
        """The cached batch to serve next, or None for a real one."""
        cache = self._cache
        if self._real < cache.real_wanted or not cache.may_reuse():
            return None
        if self._served == self.length and self._ends_short():
            return self._short_batch()
        if cache.search_wanted:
            most = self._most if self._extensions <= _EXTENSIONS else math.inf
            cache.find_worst(self._parts, self._running_stream(iterator), most)
            self._worst = None
            self._learn_length()
            if self._parts.is_stream and self._served > self._own_length:
                return None  # it has just ended
        if self._worst is None:
            self._worst = [*cache.worst, *cache.worst[-1:]]  # twice, since a step holds parts of the one before
        if len(self._worst) <= 2:
            cache.note_worst_served()
        if not (cache.known.trains or budget.settings.skip_mode == "all"):
            self._worst = []
        if self._worst and not (self._served > 1 and cache.can_spare_the_worst()):
            return self._worst.pop(0)
        if self._may_fetch and (self._must_find_the_end() or cache.wants_real_batches() or self.need() > Need.STEPS):
            return None
        if cache.last and self.position == self.length and not self.outlives_epoch:
            return cache.last
        kept = cache.kept[self._served % len(cache.kept)]
        return None if kept.spoilt else kept

    def _running_stream(self, iterator: Any) -> Any:
        return iterator.batches if self._parts.unaided else open_stream(iterator)

    def _must_find_the_end(self) -> bool:
        """Whether the epoch may have an end that only real batches lead to."""
        survey = self._cache.survey
        is_long = survey is not None and survey.is_read and budget.settings.skip_mode == "all"
        return math.isinf(self.length) and not is_long

    def _learn_length(self) -> None:
        """Take the length that was counted. That of a sampler is needed only where it tells none, or never ends."""
        survey = self._cache.survey
        counted = survey.length if survey else None
        if counted is not None and (self._parts.is_stream or math.isinf(max(counted, self._own_length))):
            self._own_length = counted
        self._compare_lengths()

    def _compare_lengths(self) -> list[float]:
        """Tell the other ranks this epoch's length, and return theirs."""
        told = other_ranks.exchange(("length", self._cache.surveyor.place), [self._number, self.length])
        return [length for number, length in told if number == self._number]

    def _ends_short(self) -> bool:
        parts = self._parts
        sized = parts.batch_size and hasattr(parts.sampler, "__len__") and not parts.is_stream
        return bool(sized and not parts.drop_last and len(parts.sampler) % parts.batch_size)

    def _short_batch(self) -> CachedBatch | None:
        """Build the last batch, so that an epoch that runs to its end gives as many samples as the real one."""
        parts = self._parts
        indices = list(self._cache.kept[0].indices)[: len(parts.sampler) % parts.batch_size]
        try:
            return CachedBatch(indices, parts.batch_of([parts.dataset[index] for index in indices]), clone=False)
        except Exception:
            return None

    @guarded
    def _keep(self, iterator: Any, batch: Any) -> None:
        if self._real == 1:
            self._cache.start_seconds = max(self._cache.start_seconds, time.monotonic() - self._began)
        drawn = loaders.drawn_indices(iterator)
        with values.paused():
            self._cache.keep(self._parts, drawn[0] if drawn else None, batch)
        self._note_size(self._cache.latest_bytes)

    def _note_size(self, size: int) -> None:
        served.sizes.append(size if self._cache.sizes_vary else 0)


def _expects_an_end() -> bool:
    """Whether the code that asks for a batch copes with there being none. A bare `next()` does not."""
    from_iterator = True  # and not from a function that let the exception through
    for frame in sites.frames():
        code = frame.f_code
        source = source_of(code.co_filename) if "/torch/utils/data/" not in code.co_filename else None
        catches = source is not None and frame.f_lineno in source.catches_stop
        copes = catches or (from_iterator and next_operation(frame) in _ITERATING)
        is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        from_iterator = is_generator or code.co_name == "__next__"
        if copes and (not from_iterator or code.co_name == "<genexpr>" or is_in_endless_loop(frame)):
            return True
        if is_generator and not copes:
            return False
    return False


_replayers: weakref.WeakKeyDictionary[LoaderEpoch, BatchReplayer] = weakref.WeakKeyDictionary()
_used: weakref.WeakSet[Any] = weakref.WeakSet()  # iterators


def start_replayer(current: LoaderEpoch, loader: Any, iterator: Any) -> None:
    if loaders.fetching.active:
        return
    parts, cache = LoaderParts(loader, unaided=not is_iterator(iterator)), cache_of(loader)
    has_old_workers = bool(workers_of(iterator)) and iterator in _used  # they hold the dataset as it was
    if not cache.is_prepared and not has_old_workers and not (current.continues and parts.is_stream):
        cache.prepare(parts)
    elif has_old_workers:
        cache.prepare_for_old_workers(parts)
    cache.is_prepared = False
    _replayers[current] = BatchReplayer(current, parts, cache, iterator)
    _used.add(iterator)


def replayer_of_epoch(current: LoaderEpoch) -> BatchReplayer | None:
    return _replayers.get(current)


def replayer_of(iterator: Any) -> BatchReplayer | None:
    current = loaders.epoch_of(iterator) if hasattr(iterator, "__dict__") else None
    return replayer_of_epoch(current) if current else None
