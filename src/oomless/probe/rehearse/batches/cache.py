"""The batches that one loader has given so far, and whether they still stand for its dataset."""

from __future__ import annotations

import collections
import dataclasses
import weakref
from typing import Any, Mapping

from ...channel import emit
from ...events.data import WorstBatchOwed
from ...hooks import loaders
from ...inspect import sizes
from ...observe.host.process_memory import as_overhead
from .. import budget, values
from ..budget import CYCLE
from .cached_batch import CachedBatch
from .load import StepWeights, load
from .loader_parts import LoaderParts, draws_undone
from .search import sample_at
from .survey import DataSurvey
from .surveyor import surveyor_for, unread
from .work import varies

_FIRST_REAL = 4  # batches of a first pass; later passes need fewer
_LATER_REAL = 2
_REAL_IF_VARIED = 200  # where no child can read the data
_OUTGROWN = 1.5  # a real batch this much larger than the worst shows that the data has changed
_COSTLY = 0.05  # units of work for a batch, above which a later epoch that looks the same gets no real ones
_THRIFTY = 0.2  # of the planned time; until then the worst are served anyway, since a metric may need their variety
_LEAST_ROOM = 3  # times the peak
_QUICK_START = 1.5  # seconds; workers that start this fast are started for the second pass too


class BatchCache:
    def __init__(self, loader: Any) -> None:
        self.known = loaders.known(loader)
        self.surveyor = surveyor_for(loader)
        self.survey: DataSurvey | None = None
        self.kept: list[CachedBatch] = []
        self.worst: list[CachedBatch] = []
        self.last: CachedBatch | None = None  # of a stream
        self.weights = StepWeights()
        self.real_wanted = _FIRST_REAL  # in the present pass
        self.search_wanted = self.reusable = True
        self.is_prepared = False  # for the epoch that is about to start
        self.start_seconds = self.loading_seconds = 0.0
        self._clone = self._owes_worst = self._showed_worst = False
        self._seen: collections.Counter[int] = collections.Counter()  # real batches of full length, by their bytes
        self.latest_bytes = 0  # of those
        self._surveyed_in = 0  # the epoch
        self._largest = 0  # of those and the worst
        self._witness: Any = None  # the indices of one batch, and what its first sample looked like
        self._steady_witness = False

    def prepare(self, parts: LoaderParts) -> bool:
        """Get ready for an epoch that reads the dataset anew, and tell whether that looks as it did."""
        self.is_prepared = True
        if not self.kept:
            return False
        self.real_wanted = _LATER_REAL
        if parts.is_stream:
            self._seen.clear()
            self.search_wanted = not self._is_unread()
            return False
        if self._witness is None:
            return False
        is_same = self.looks_the_same(parts)
        if is_same and parts.is_plain and self._is_costly():
            self.real_wanted = 0
        if not is_same and self._steady_witness:
            self._seen.clear()
            self.kept, self.worst, self._witness = [], [], None
            self.survey, self.search_wanted, self._largest = None, True, 0
        return bool(is_same)

    def prepare_for_old_workers(self, parts: LoaderParts) -> None:
        """Get ready for an epoch of workers that hold the dataset as it was, but for what it shares with them."""
        is_same = self.may_reuse() and not parts.is_stream and self.looks_the_same(parts)
        self.real_wanted = int(not parts.is_plain) if is_same and self._is_costly() else _LATER_REAL

    def _is_costly(self) -> bool:
        searched = self.survey and self.survey.summary.searched
        return bool(self.survey and searched and self.survey.work / searched * _count(self.kept[0].indices) > _COSTLY)

    def looks_the_same(self, parts: LoaderParts) -> bool:
        """Where two looks at one sample differ, as when it is mixed with others, its largest part must do."""
        if self._witness is None:
            return False
        now, before = _look_at(parts, self._witness[0]), self._witness[1]
        if now is None or self._steady_witness or self.survey is None:
            return bool(now == before)
        return bool((max(now[0], default=0), *now[1:]) == (max(before[0], default=0), *before[1:]))

    def can_spare_the_worst(self) -> bool:
        """Whether two passes have served it, and the GPU would hold the job if all grew with the square of its size."""
        if self.known.epochs <= 2 or budget.spent() < _THRIFTY or not (self._showed_worst and self.kept and self.worst):
            return False
        ratio = max(each.bytes for each in self.worst) / max(min(each.bytes for each in self.kept), 1)
        return 0 < load.share * max(ratio**2, _LEAST_ROOM) < 1

    def can_do_without_workers(self) -> bool:
        """Whether an epoch of the same data can be served from the batches of earlier ones."""
        second_start = self.known.epochs <= 2 and self.start_seconds < _QUICK_START
        return not second_start and self.may_reuse()

    def may_reuse(self) -> bool:
        """Whether batches may be repeated. After a crash that cuts may have caused, validation gets each sample."""
        return self.reusable and bool(self.kept) and (budget.settings.skip_mode != "none" or bool(self.known.trains))

    def keep(self, parts: LoaderParts, indices: Any, batch: Any) -> None:
        """Take note of a real batch."""
        if self.kept and _count(indices) < _count(self.kept[0].indices) and _has_one_size(parts):
            return  # the short batch at the end
        self._note_size(parts, sizes.size_of(batch).bytes)
        if any(kept.spoilt for kept in self.kept):
            self.kept, self._clone = [], True
        try:
            self.reusable = self.reusable and not any(tensor.is_cuda for tensor in sizes.tensors_in(batch))
            kept = CachedBatch(indices, batch, self._clone) if self.reusable else None
        except Exception:  # it holds something that cannot be copied
            self.reusable, kept = False, None
        if kept is None:
            self.kept, self.worst, self.search_wanted = [], [], False
            if not self._is_unread():
                self._adopt(unread(parts, self._seen))
            return
        alike = all(each.shapes == kept.shapes for each in self.kept)
        self.kept = [kept] if alike else [*self.kept[1 - CYCLE :], kept]
        if self._witness is None and not parts.is_stream and indices is not None:
            look = _look_at(parts, indices)
            self._witness = look and (indices, look)
            self._steady_witness = look == _look_at(parts, indices)

    def _note_size(self, parts: LoaderParts, size: int) -> None:
        self._seen[size] += 1
        self.latest_bytes = size
        if self.survey and not self.survey.is_read:
            is_news = not self.survey.varies and varies(self._seen)
            summary = self.survey.summary
            is_whole = summary.stream == "read" or summary.samples is not None
            if size > self._largest if is_whole else is_news or self._count_seen() == _REAL_IF_VARIED:
                self._adopt(unread(parts, self._seen, summary.timed_out))
        elif self.survey and not parts.is_stream and size > self._largest * _OUTGROWN:
            self.search_wanted = True
        self._largest = max(self._largest, size)

    @property
    def sizes_vary(self) -> bool:
        return bool(self.worst) or varies(self._seen)

    def _count_seen(self) -> int:
        return sum(self._seen.values())

    def _is_unread(self) -> bool:
        return self.survey is not None and not self.survey.is_read

    def wants_real_batches(self) -> bool:
        """Whether sizes vary, and only the job's own batches can show how far."""
        return (
            self.survey is not None
            and self._is_unread()
            and self.survey.varies
            and self._count_seen() < _REAL_IF_VARIED
        )

    def note_real_end(self, batches: int) -> None:
        """Close the gap of data that no child could read, since the job has had all of it."""
        if self.survey and self._is_unread():
            summary = self.survey.summary
            summary.searched, summary.timed_out = batches, False
            summary.stream, summary.samples = ("read", None) if summary.stream else (None, batches)
            self._record()

    def find_worst(self, parts: LoaderParts, running: Any, most: float) -> None:
        """Look through the data, up to the `most` batches. `running` is the job's own iterator over a stream."""
        self.search_wanted = False
        look = _glimpse(parts, self._seen)
        with values.paused(), as_overhead():
            found = self.surveyor.survey(parts, running, self._seen, repr(look), most)
        if found is self.survey:
            return
        self.worst, self.last = found.worst, found.last
        self._largest = max([self._largest, *(batch.bytes for batch in found.worst)])
        self._showed_worst = False
        self._adopt(found)
        self.surveyor.ask_for_absent_ranks(parts, found, bool(self.known.trains))

    def _adopt(self, found: DataSurvey) -> None:
        self.survey, self._surveyed_in = found, self.known.epochs
        self._record()

    def _record(self) -> None:
        assert self.survey is not None
        may_part = self.survey.summary.ranks_may_part and self.known.trains is not False
        number, epoch = self.known.number, self._surveyed_in
        emit(dataclasses.replace(self.survey.summary, loader=number, epoch=epoch, ranks_may_part=may_part))

    def note_cut(self) -> None:
        """Leave a gap if batches are left out before the worst has ever been served."""
        is_due = (self.search_wanted and self.survey is None) or (self.worst and not self._showed_worst)
        if is_due and not self._owes_worst and budget.settings.skip_mode != "none":
            self._owes_worst = True
            emit(WorstBatchOwed(self.known.number, True))

    def note_worst_served(self) -> None:
        self._showed_worst = True
        if self._owes_worst:
            self._owes_worst = False
            emit(WorstBatchOwed(self.known.number, False))


def _count(indices: Any) -> int:
    return len(indices) if isinstance(indices, (list, tuple)) else 1


def _has_one_size(parts: LoaderParts) -> bool:
    return bool(parts.batch_size or getattr(parts.index_sampler, "batch_size", None))


def _glimpse(parts: LoaderParts, seen: Mapping[int, int]) -> Any:
    """Something of the data that is the same whenever the data is."""
    if not parts.is_stream:
        return _look_at(parts, [0] if parts.batched else 0), max(seen, default=0).bit_length()
    settings = getattr(parts.dataset, "__dict__", {}).items()
    plain = {name: value for name, value in settings if type(value) in (int, float, str, bool) and "epoch" not in name}
    return plain, max(seen, default=0).bit_length()


def _look_at(parts: LoaderParts, indices: Any) -> Any:
    """What a batch of just the first of these samples looks like now. None if it can be loaded only by a worker."""
    was_fetching, loaders.fetching.active = loaders.fetching.active, True
    try:
        with values.paused(), draws_undone():
            batch = parts.batch_of([sample_at(parts.dataset, indices[0] if parts.batched else indices)])
            return list(sizes.parts(batch)), getattr(parts.index_sampler, "batch_size", None), parts.claimed
    except Exception:
        return None
    finally:
        loaders.fetching.active = was_fetching


_caches: weakref.WeakKeyDictionary[Any, BatchCache] = weakref.WeakKeyDictionary()


def cache_of(loader: Any) -> BatchCache:
    if loader not in _caches:
        _caches[loader] = BatchCache(loader)
    return _caches[loader]
