"""One epoch of a loader: which batch comes next, and when the epoch ends."""

from __future__ import annotations

import inspect
import math
import time
import weakref
from typing import Any, Callable

from ...compat.dataloader import workers_of
from ...compat.iterators import next_operation
from ...guard import guarded
from ...hooks import loaders
from ...hooks.epochs import LoaderEpoch
from ...inspect import sites
from ...inspect.source import source_of
from .. import budget, keep_running, values
from ..keep_running import Need
from .cache import cache_of
from .cached_batch import CachedBatch

_HOLD = 0.1  # the share of the planned time that may go on waiting for real batches that others ask for
_ITERATING = ("FOR_ITER", "SEND", "YIELD_FROM", "GET_YIELD_FROM_ITER", "LOAD_CONST")  # the last two precede YIELD_FROM


class BatchReplayer:
    def __init__(self, current: LoaderEpoch, loader: Any, has_workers: bool) -> None:
        self._epoch, self._loader = weakref.ref(current), loader
        self._cache = cache_of(loader)
        self._may_fetch = has_workers or not loader.num_workers
        self._served = self._real = 0
        self._skipped = 0.0
        self._worst: list[CachedBatch] | None = None  # still to be served
        self._last: CachedBatch | None = None
        self._began = time.monotonic()
        try:
            self._total: float = len(loader)
        except Exception:
            self._total = math.inf

    def remaining(self) -> float:
        return 0 if math.isinf(self._skipped) else max(self._total - self._served - self._skipped, 0)

    def skip(self, count: float) -> None:
        self._skipped += count

    @property
    def length(self) -> float:
        """The batches of the whole epoch. Infinite where that is unknown."""
        return self._total

    @property
    def position(self) -> float:
        """The batches that have been served or left out."""
        return self._served + self._skipped

    def move_to(self, position: int) -> None:
        """Go on as if so many batches had been served. It may lie behind, which stands for a later epoch."""
        self._skipped = position - self._served

    def has_more_to_show(self) -> bool:
        cache = self._cache
        unserved = cache.search_wanted or bool(cache.worst if self._worst is None else self._worst)
        return self._real < cache.real_wanted or (cache.reusable and unserved) or cache.varies_unexplained()

    def next(self, iterator: Any, fetch: Callable[[Any], Any]) -> Any:
        if self.remaining() < 1 and (self._skipped or self._real < self._served):
            if _expects_an_end() or (not self._skipped and self._served == self._total):
                raise StopIteration
            self._skipped, self._total = 0, math.inf if self._served >= self._total else self._total
        self._served += 1
        kept = self._choose()
        current = self._epoch()
        if current:
            current.origin = "loaded" if kept is None else "largest" if kept in self._cache.worst else "repeated"
        if kept is not self._last or kept is None:
            self._compute_values(kept)
        if kept is not None:
            loaders.drawn_indices(iterator).appendleft(kept.indices)
            return kept.serve()
        start = time.monotonic()
        batch = fetch(iterator)
        self._cache.loading_seconds += (time.monotonic() - start) * (self._real >= self._cache.real_wanted)
        self._real += 1
        self._keep(iterator, batch)
        return batch

    def _compute_values(self, kept: CachedBatch | None) -> None:
        """Stop replaying values when the batch changes, since they fit only the one that they came from."""
        if kept is None or self._last is not None or len(self._cache.kept) > 1:
            values.resume()
        self._last = kept

    @guarded
    def _choose(self) -> CachedBatch | None:
        """The cached batch to serve next, or None for a real one."""
        cache = self._cache
        if self._real < cache.real_wanted or not cache.may_reuse():
            return None
        if self._served == self._total and self._ends_short():
            return self._short_batch()
        if cache.search_wanted:
            cache.find_worst(self._loader)
        if self._worst is None:
            self._worst = [*cache.worst, *cache.worst[-1:]]  # twice, since a step holds parts of the one before
        if self._worst and (cache.known.trains or budget.settings.skip_mode == "all"):
            return self._worst.pop(0)
        self._worst = []
        if self._may_fetch and (
            (math.isinf(self._total) and cache.is_stream) or cache.varies_unexplained() or self.need()
        ):
            return None
        kept = cache.kept[self._served % len(cache.kept)]
        return None if kept.spoilt else kept

    def need(self) -> Need:
        """How much another part of the probe needs more real batches, as far as it can have them."""
        need = keep_running.need_of(self._epoch()) if self._may_fetch else Need.NONE
        has_time = budget.spent() < 1 if need is Need.REQUIRED else self._cache.loading_seconds < budget.share(_HOLD)
        return need if has_time else Need.NONE

    def _ends_short(self) -> bool:
        loader = self._loader
        sized = loader.batch_size and hasattr(loader.sampler, "__len__") and not self._cache.is_stream
        return bool(sized and not loader.drop_last and len(loader.sampler) % loader.batch_size)

    def _short_batch(self) -> CachedBatch | None:
        """Build the last batch, so that an epoch that runs to its end gives as many samples as the real one."""
        loader = self._loader
        indices = list(self._cache.kept[0].indices)[: len(loader.sampler) % loader.batch_size]
        try:
            return CachedBatch(indices, loader.collate_fn([loader.dataset[index] for index in indices]), clone=False)
        except Exception:
            return None

    @guarded
    def _keep(self, iterator: Any, batch: Any) -> None:
        if self._real == 1:
            self._cache.start_seconds = max(self._cache.start_seconds, time.monotonic() - self._began)
        drawn = loaders.drawn_indices(iterator)
        with values.paused():
            self._cache.keep(self._loader, drawn[0] if drawn else None, batch)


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
        if copes and (not from_iterator or code.co_name == "<genexpr>"):
            return True
        if is_generator and not copes:
            return False
    return False


_replayers: weakref.WeakKeyDictionary[LoaderEpoch, BatchReplayer] = weakref.WeakKeyDictionary()


def start_replayer(current: LoaderEpoch, loader: Any, iterator: Any) -> None:
    if not loaders.fetching.active:
        _replayers[current] = BatchReplayer(current, loader, has_workers=bool(workers_of(iterator)))


def replayer_of_epoch(current: LoaderEpoch) -> BatchReplayer | None:
    return _replayers.get(current)


def replayer_of(iterator: Any) -> BatchReplayer | None:
    current = loaders.epoch_of(iterator) if hasattr(iterator, "__dict__") else None
    return replayer_of_epoch(current) if current else None
