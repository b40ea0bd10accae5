"""One pass over a loader: which batch comes next, and when the pass ends."""

from __future__ import annotations

import inspect
import math
import time
import weakref
from typing import Any, Callable

from ... import sites
from ...guard import guarded
from ...source import source_of
from ...watch import loaders
from .. import budget, holds, values
from ..iterators import next_operation
from .kept import Kept
from .supply import supply_of

_HOLD = 0.1  # the share of the planned time that may go on waiting for real batches that others ask for
_ITERATING = ("FOR_ITER", "SEND", "YIELD_FROM", "GET_YIELD_FROM_ITER", "LOAD_CONST")  # the last two precede YIELD_FROM


class Feed:
    def __init__(self, current: loaders.Pass, loader: Any, has_workers: bool) -> None:
        self._pass, self._loader = weakref.ref(current), loader
        self._supply = supply_of(loader)
        self._may_fetch = has_workers or not loader.num_workers
        self._served = self._real = 0
        self._skipped = 0.0
        self._worst: list[Kept] | None = None  # still to be served
        self._last: Kept | None = None
        self._began = time.monotonic()
        try:
            self._total: float = len(loader)
        except Exception:
            self._total = math.inf

    def remaining(self) -> float:
        return 0 if math.isinf(self._skipped) else max(self._total - self._served - self._skipped, 0)

    def skip(self, count: float) -> None:
        self._skipped += count

    def has_more_to_show(self) -> bool:
        supply = self._supply
        unserved = supply.search_wanted or bool(supply.worst if self._worst is None else self._worst)
        return self._real < supply.real_wanted or (supply.reusable and unserved) or supply.varies_unexplained()

    def next(self, iterator: Any, fetch: Callable[[Any], Any]) -> Any:
        if self.remaining() < 1 and (self._skipped or self._real < self._served):
            if _expects_an_end() or (not self._skipped and self._served == self._total):
                raise StopIteration
            self._skipped, self._total = 0, math.inf if self._served >= self._total else self._total
        self._served += 1
        kept = self._choose()
        current = self._pass()
        if current:
            current.staged = kept in self._supply.worst
        if kept is not self._last or kept is None:
            self._compute_values(kept)
        if kept is not None:
            loaders.drawn_indices(iterator).appendleft(kept.indices)
            return kept.serve()
        start = time.monotonic()
        batch = fetch(iterator)
        self._supply.loading_seconds += (time.monotonic() - start) * (self._real >= self._supply.real_wanted)
        self._real += 1
        self._keep(iterator, batch)
        return batch

    def _compute_values(self, kept: Kept | None) -> None:
        """Remembered values fit only the batch that they came from."""
        if kept is None or self._last is not None or len(self._supply.kept) > 1:
            values.resume()
        self._last = kept

    @guarded
    def _choose(self) -> Kept | None:
        """None for a real batch."""
        supply = self._supply
        if self._real < supply.real_wanted or not supply.may_reuse():
            return None
        if self._served == self._total and self._ends_short():
            return self._short_batch()
        if supply.search_wanted:
            supply.find_worst(self._loader)
        if self._worst is None:
            self._worst = [*supply.worst, *supply.worst[-1:]]  # twice, since a step holds parts of the one before
        if self._worst and (supply.known.trains or budget.settings.cuts == "all"):
            return self._worst.pop(0)
        self._worst = []
        if self._may_fetch and (
            (math.isinf(self._total) and supply.is_stream) or supply.varies_unexplained() or self.is_held()
        ):
            return None
        kept = supply.kept[self._served % len(supply.kept)]
        return None if kept.spoilt else kept

    def is_held(self) -> bool:
        """Whether another part of the probe wants more real batches, and can have them."""
        return self._may_fetch and self._supply.loading_seconds < budget.share(_HOLD) and holds.wanted(self._pass())

    def _ends_short(self) -> bool:
        loader = self._loader
        sized = loader.batch_size and hasattr(loader.sampler, "__len__") and not self._supply.is_stream
        return bool(sized and not loader.drop_last and len(loader.sampler) % loader.batch_size)

    def _short_batch(self) -> Kept | None:
        """A pass that runs to its end gives exactly as many samples as the real one."""
        loader = self._loader
        indices = list(self._supply.kept[0].indices)[: len(loader.sampler) % loader.batch_size]
        try:
            return Kept(indices, loader.collate_fn([loader.dataset[index] for index in indices]), clone=False)
        except Exception:
            return None

    @guarded
    def _keep(self, iterator: Any, batch: Any) -> None:
        if self._real == 1:
            self._supply.start_seconds = max(self._supply.start_seconds, time.monotonic() - self._began)
        drawn = loaders.drawn_indices(iterator)
        with values.paused():
            self._supply.keep(self._loader, drawn[0] if drawn else None, batch)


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


def start_feed(current: loaders.Pass, loader: Any, iterator: Any) -> None:
    if not loaders.fetching.active:
        vars(current)["feed"] = Feed(current, loader, has_workers=iterator._num_workers > 0)


def feed_of_pass(current: loaders.Pass) -> Feed | None:
    return vars(current).get("feed")


def is_replaying(current: loaders.Pass) -> bool:
    """Whether the latest batch of the pass was served again, not loaded."""
    feed = feed_of_pass(current)
    return feed is not None and feed._last is not None


def feed_of(iterator: Any) -> Feed | None:
    current = loaders.pass_of(iterator) if hasattr(iterator, "__dict__") else None
    return feed_of_pass(current) if current else None
