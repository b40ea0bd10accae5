"""Reads a loader's batches one after another in forked children, to find the largest and the end."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import random
import signal
import time
from typing import Any, Iterator, Mapping, NamedTuple

from ...forked import in_children
from ...inspect.sizes import size_of
from . import other_ranks, work
from .cached_batch import CachedBatch
from .draws import key_of
from .endless import never_ends
from .loader_parts import LoaderParts, seed_all
from .search import GRACE_SECONDS, sample_at
from .survey import DataSurvey, summary_of

_STUCK_SECONDS = 3.0
_LOOK_EVERY = 0.25  # work


class _Stuck(BaseException):
    """A copy of a running stream waits for a thread, which a fork does not copy."""


class _ReadingLimits(NamedTuple):
    batches: float
    deadline: float
    scale: float  # of the usual work
    ranks: int


class _StreamShare:
    """One worker's part of a stream."""

    def __init__(self, before: Mapping[int, int]) -> None:
        """`before` counts the batches that the job has had already, by size."""
        self.counts = collections.Counter(before)
        self.largest: Any = None
        self.last: Any = None
        self.largest_bytes = self.last_bytes = -1
        self.work = 0.0
        self.ended = self.endless = self.timed_out = False

    @property
    def batches(self) -> int:
        return sum(self.counts.values())

    def go_through(self, batches: Iterator[Any], source: Any, limits: _ReadingLimits, watched: bool = False) -> None:
        meter, look, left = work.WorkMeter(), _LOOK_EVERY, limits.batches - self.batches
        while left > 0 and not self.timed_out:
            if watched:
                signal.setitimer(signal.ITIMER_REAL, _STUCK_SECONDS)
            try:
                self.last = meter.load(next, batches)
            except StopIteration:
                self.ended = True
                break
            self.last_bytes, left = size_of(self.last).bytes, left - 1
            self.counts[self.last_bytes] += 1
            meter.add(self.last_bytes)
            if self.last_bytes > self.largest_bytes:
                self.largest, self.largest_bytes = self.last, self.last_bytes
            if meter.spent > look:
                look, self.endless = meter.spent + _LOOK_EVERY, self.endless or never_ends(source)
                if meter.spent > limits.scale * work_for(self.counts, self.endless, limits.ranks):
                    break
            self.timed_out = left > 0 and time.monotonic() > limits.deadline
        self.work, self.endless = meter.spent, self.endless or never_ends(source)


def work_for(counts: collections.Counter[int], endless: bool, ranks: int) -> float:
    """How much work a stream gets, given the sizes of its batches so far."""
    is_open = work.varies(counts) and not work.is_truncated(counts)
    if endless:
        return work.WHOLE if is_open else work.GLANCE
    return work.THOROUGH if is_open or ranks > 1 else work.WHOLE


def read(
    parts: LoaderParts, running: Any, before: Mapping[int, int], most: float, deadline: float, scale: float
) -> DataSurvey | None:
    """Read up to the `most` batches, with `scale` times the usual work. None if no child can read them.

    `running` is the job's own iterator over the stream, if it has no workers, and `before` counts what it gave.
    """
    count = max(parts.workers, 1) if parts.is_stream else 1
    ranks = other_ranks.world_size() if parts.is_stream else 1
    limits = _ReadingLimits(-(-most // count) if most < math.inf else most, deadline, scale / count, ranks)

    def in_a_child_each(*tasks: Any) -> list[Any]:
        return in_children(tasks, deadline - time.monotonic() + GRACE_SECONDS, cut_off=parts.is_stream)

    readings: list[Any] = [None]
    if running is not None:
        readings = in_a_child_each(functools.partial(_go_on, parts, running, before, limits, random.getstate()))
    if not all(readings) and not parts.unaided:
        readings = in_a_child_each(*(functools.partial(_start_anew, parts, n, limits) for n in range(count)))
    return _survey_of(readings, most) if all(readings) and any(each.counts for each in readings) else None


def _go_on(
    parts: LoaderParts, running: Any, before: Mapping[int, int], limits: _ReadingLimits, chance: Any
) -> _StreamShare:
    """Read a copy of the job's own iterator. A new one may give other samples, or only those that are left."""

    def give_up(*_: object) -> None:
        raise _Stuck

    parts.act_as_worker()
    random.setstate(chance)  # a fork seeds it anew
    signal.signal(signal.SIGALRM, give_up)
    reading = _StreamShare(before)
    reading.go_through(running if parts.unaided else _collated(parts, running), running, limits, not parts.unaided)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return reading


def _start_anew(parts: LoaderParts, worker: int, limits: _ReadingLimits) -> _StreamShare:
    seed_all(worker)
    parts.act_as_worker(worker)
    reading = _StreamShare({})
    source = iter(parts.dataset if parts.is_stream else parts.index_sampler)
    reading.go_through(_collated(parts, source) if parts.is_stream else _looked_up(parts, source), source, limits)
    return reading


def _collated(parts: LoaderParts, samples: Iterator[Any]) -> Iterator[Any]:
    size = parts.batch_size if parts.batched else 1
    while True:
        taken = list(itertools.islice(samples, size))
        if len(taken) == size or (taken and not parts.drop_last):
            yield parts.batch_of(taken)
        if len(taken) < size:
            return


def _looked_up(parts: LoaderParts, drawn: Iterator[Any]) -> Iterator[Any]:
    for indices in drawn:
        yield parts.batch_of([sample_at(parts.dataset, key_of(i)) for i in (indices if parts.batched else [indices])])


def _survey_of(readings: list[Any], most: float) -> DataSurvey:
    counts: collections.Counter[int] = sum((each.counts for each in readings), collections.Counter())
    batches, ended = sum(counts.values()), all(each.ended for each in readings)
    endless = any(each.endless for each in readings)
    for each in readings:
        if each.ended and counts[each.last_bytes] and each.last_bytes < max(counts):
            counts -= collections.Counter([each.last_bytes])  # a short last batch is no sign that sizes vary
    summary = summary_of(counts)
    summary.searched, summary.timed_out = batches, any(each.timed_out for each in readings)
    summary.stream = "read" if ended or batches >= most else "endless" if endless else "open"
    halfway = (summary.typical_bytes + summary.largest_bytes) / 2
    summary.one_batch_in = batches / sum(count for size, count in counts.items() if size >= halfway)
    holder = max(readings, key=lambda each: each.largest_bytes)
    last = readings[-1].last
    is_new = len(counts) > 1 and holder.largest_bytes == summary.largest_bytes
    return DataSurvey(
        summary,
        sum(each.work for each in readings),
        batches if ended else math.inf if endless else None,
        [CachedBatch(None, holder.largest, clone=True)] if is_new else [],
        CachedBatch(None, last, clone=True) if ended and last is not None else None,
    )
