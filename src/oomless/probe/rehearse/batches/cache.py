"""The batches that one loader has given so far, and whether they still stand for its dataset."""

from __future__ import annotations

import time
import weakref
from typing import Any

from torch.utils.data import IterableDataset

from ...channel import emit
from ...compat.dataloader import is_batched
from ...events.data import VARIES, DataSearched
from ...hooks import loaders
from ...inspect.sizes import parts, tensors_in
from ...observe.host.process_memory import as_overhead
from .. import budget, values
from ..budget import CYCLE
from .cached_batch import CachedBatch
from .search import search

_FIRST_REAL = 4  # batches of a first pass; later passes need fewer
_LATER_REAL = 2
_REAL_IF_VARIED = 200  # where the search cannot explain why batches differ
_IF_VARIED = 0.1  # the share of the planned time for those
_QUICK_START = 1.5  # seconds; workers that start this fast are started for the second pass too


class BatchCache:
    def __init__(self, loader: Any) -> None:
        self.known = loaders.known(loader)
        self.is_stream = isinstance(loader.dataset, IterableDataset)
        self.kept: list[CachedBatch] = []
        self.worst: list[CachedBatch] = []
        self.real_wanted = _FIRST_REAL  # in the present pass
        self.search_wanted = not self.is_stream
        self.reusable = True
        self.start_seconds = self.loading_seconds = 0.0
        self._clone = self._searched = False
        self._samples_vary = False
        self._seen: list[int] = []  # the bytes of real batches of full length
        self._first_real_at = time.monotonic()
        self._witness: Any = None  # the indices of one batch, and what its first sample looked like
        self._steady_witness = False

    def begin_epoch(self, loader: Any) -> bool:
        """Start an epoch, and tell whether it needs no workers, because its batches would be like the cached ones."""
        if not self.kept or not self.reusable:
            return False
        self.real_wanted = _LATER_REAL
        if self.is_stream or self._witness is None:
            return False
        if _look_at(loader, self._witness[0]) != self._witness[1]:
            if self._steady_witness:
                self._start_over()
            return False
        second_start = self.known.epochs <= 2 and self.start_seconds < _QUICK_START
        if second_start or loader.persistent_workers or not self.may_reuse():
            return False
        self.real_wanted = 0
        return True

    def _start_over(self) -> None:
        self.kept, self.worst, self._seen, self._witness = [], [], [], None
        self.search_wanted = True

    def may_reuse(self) -> bool:
        """Whether batches may be repeated. After a crash that cuts may have caused, validation gets each sample."""
        return self.reusable and bool(self.kept) and (budget.settings.skip_mode != "none" or bool(self.known.trains))

    def keep(self, loader: Any, indices: Any, batch: Any) -> None:
        if any(kept.spoilt for kept in self.kept):
            self.kept, self._clone = [], True
        try:
            self.reusable = self.reusable and not any(tensor.is_cuda for tensor in tensors_in(batch))
            kept = CachedBatch(indices, batch, self._clone) if self.reusable else None
        except Exception:  # it holds something that cannot be copied
            self.reusable, kept = False, None
        if kept is None:
            self.kept, self.search_wanted = [], False
            return
        if self.kept and _count(indices) < _count(self.kept[0].indices) and loader.batch_size:
            return  # the short batch at the end
        if not self._seen:
            self._first_real_at = time.monotonic()
        self._seen.append(kept.bytes)
        alike = all(each.shapes == kept.shapes for each in self.kept)
        self.kept = [kept] if alike else [*self.kept[1 - CYCLE :], kept]
        if self._witness is None and not self.is_stream and indices is not None:
            look = _look_at(loader, indices)
            self._witness = look and (indices, look)
            self._steady_witness = look == _look_at(loader, indices)

    def varies_unexplained(self) -> bool:
        """Whether more real batches are needed, since sizes come from the collate function or a stream."""
        if (
            self._samples_vary
            or self.search_wanted
            or max(self._seen, default=0) <= min(self._seen, default=0) * VARIES
        ):
            return False
        if len(self._seen) < _REAL_IF_VARIED and time.monotonic() - self._first_real_at < budget.share(_IF_VARIED):
            return True
        self._report_stream()
        return False

    def find_worst(self, loader: Any) -> None:
        self.search_wanted = False
        with values.paused(), as_overhead():
            found = search(loader)
        if found is None:
            self._report_stream()
            return
        self._samples_vary = found.largest > found.smallest * VARIES
        self.worst = [CachedBatch(indices, batch, clone=True) for indices, batch in found.worst]
        emit(
            DataSearched(
                self.known.number,
                self.known.epochs,
                found.searched,
                found.samples,
                found.smallest,
                found.largest,
                found.largest_index,
                found.at_largest,
                found.one_batch_in,
                found.typical,
            )
        )

    def _report_stream(self) -> None:
        seen = sorted(self._seen)
        if seen and not self._searched:
            self._searched = True
            at_largest = sum(each >= seen[-1] * 0.98 for each in seen)
            emit(
                DataSearched(
                    self.known.number, self.known.epochs, len(seen), None, seen[0], seen[-1], None, at_largest, None
                )
            )


def _count(indices: Any) -> int:
    return len(indices) if isinstance(indices, (list, tuple)) else 1


def _look_at(loader: Any, indices: Any) -> Any:
    """What a batch of just the first of these samples looks like now. None if it can be loaded only by a worker."""
    was_fetching, loaders.fetching.active = loaders.fetching.active, True
    try:
        with values.paused():
            batched = is_batched(loader)
            sample = loader.dataset[indices[0] if batched else indices]
            batch = loader.collate_fn([sample] if batched else sample)
            return list(parts(batch)), getattr(loader.batch_sampler, "batch_size", None), len(loader)
    except Exception:
        return None
    finally:
        loaders.fetching.active = was_fetching


_caches: weakref.WeakKeyDictionary[Any, BatchCache] = weakref.WeakKeyDictionary()


def cache_of(loader: Any) -> BatchCache:
    if loader not in _caches:
        _caches[loader] = BatchCache(loader)
    return _caches[loader]
