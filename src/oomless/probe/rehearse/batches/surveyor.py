"""Decides how a loader's data is looked through, and when an earlier look still stands."""

from __future__ import annotations

import dataclasses
import math
import time
import weakref
from typing import Any, Mapping

from ...channel import emit
from ...events.data import VARIES
from ...events.ranks import AllRanksNeeded
from ...inspect import sites
from .. import budget
from . import other_ranks, streams
from .loader_parts import LoaderParts, length_of
from .search import search
from .survey import DataSurvey, summary_of

_SHARE_OF_TIME, _LEAST_SECONDS = 0.75, 10.0
_REPEATS, _FORKS = 3.0, 0.3  # the work up to which each epoch is looked through anew, and that of the children
_LATER_SCALE = 0.5
_REMEMBERED = 3
# A batch this many times larger than its samples shows that they were only references, such as numbers or paths.
_GROWN_IF_ALIKE, _GROWN = 4, 64
_DEALT_EVENLY = ("accelerate.data_loader.IterableDatasetShard",)


class Surveyor:
    """Serves one loader, or a series that the job builds in one place, as for each epoch."""

    def __init__(self, loader: Any, place: object) -> None:
        self.loader, self.place = weakref.ref(loader), place
        self._repeats_left = _REPEATS
        self._earlier: dict[str, DataSurvey] = {}  # by how the data looked then

    def survey(self, parts: LoaderParts, running: Any, seen: Mapping[int, int], look: str, most: float) -> DataSurvey:
        """Look through the data. `seen` counts the real batches that the job has had, by size.

        `look` is a glimpse of the data. When repeats have had their work, a change in it still earns another.
        """
        if self._repeats_left <= 0 and look in self._earlier and not self._earlier[look].falls_short_of(most):
            return self._earlier[look]
        deadline = time.monotonic() + max(budget.share(_SHARE_OF_TIME), _LEAST_SECONDS)
        scale = 1.0 if self._repeats_left > 0 else _LATER_SCALE
        if parts.is_stream:
            found = streams.read(parts, running, seen, most, deadline, scale)
        else:
            found = _search(parts, seen, deadline, scale, (self.place, parts.claimed, look, scale))
        if found is None:
            return unread(parts, seen, timed_out=time.monotonic() > deadline)
        found.summary.ranks_may_part = _may_part(parts)
        self._repeats_left -= found.work + _FORKS
        self._earlier = dict([*self._earlier.items(), (look, found)][-_REMEMBERED:])
        return found

    def ask_for_absent_ranks(self, parts: LoaderParts, found: DataSurvey, trains: bool) -> None:
        """Have all ranks started if those that were left out have data of their own, which may be different."""
        if not other_ranks.some_are_absent():
            return
        summary = found.summary
        is_open = found.varies and not summary.truncated
        others = other_ranks.exchange(("data", self.place), [found.digest, is_open])
        if parts.is_stream:
            if others and summary.stream == "read" and (is_open or (trains and summary.ranks_may_part)):
                emit(AllRanksNeeded("each rank reads a stream of its own"))
        elif found.digest and any(digest != found.digest and (is_open or varies) for digest, varies in others):
            emit(AllRanksNeeded("each rank has a dataset of its own, whose samples vary in size"))


def _search(
    parts: LoaderParts, seen: Mapping[int, int], deadline: float, scale: float, topic: object
) -> DataSurvey | None:
    """Search the samples, and then the batches if their sizes only arise in the collate function."""
    found = search(parts, deadline, scale, topic)
    if found is None or not parts.batched:
        return found
    size = getattr(parts.index_sampler, "batch_size", None)
    largest = max(seen, default=0)
    grown = largest / max(found.summary.largest_bytes * size, 8 * size) if isinstance(size, int) and size else 1
    unlike = largest > min(seen, default=0) * VARIES
    if grown <= _GROWN and (found.worst or found.varies or not (unlike or grown > _GROWN_IF_ALIKE)):
        return found
    batches = streams.read(parts, None, {}, math.inf, deadline, scale)
    if batches is None:
        return None
    samples = found.summary.samples if batches.summary.stream == "read" else None
    summary = dataclasses.replace(batches.summary, stream=None, samples=samples)
    summary.searched = samples or summary.searched
    return DataSurvey(summary, found.work + batches.work, found.length, batches.worst, digest=summary.largest_bytes)


def unread(parts: LoaderParts, seen: Mapping[int, int], timed_out: bool = False) -> DataSurvey:
    """What the job's own batches show of data that no child can read."""
    summary = summary_of(seen or {0: 1})
    summary.stream, summary.ranks_may_part = "open" if parts.is_stream else None, _may_part(parts)
    summary.timed_out = timed_out
    return DataSurvey(summary, is_read=False)


def _may_part(parts: LoaderParts) -> bool:
    kind = type(parts.dataset)
    is_dealt_evenly = f"{kind.__module__}.{kind.__name__}" in _DEALT_EVENLY
    return parts.is_stream and other_ranks.world_size() > 1 and parts.claimed == math.inf and not is_dealt_evenly


_surveyors: dict[object, list[Surveyor]] = {}


def surveyor_for(loader: Any) -> Surveyor:
    """The surveyor of a loader that is being built. It is that of an earlier one which it has replaced."""
    place = [(frame.f_code.co_filename, frame.f_lineno) for frame in sites.frames()]
    key = (*(each for each in place if sites.is_user(each[0])), type(loader.dataset).__name__)
    series = _surveyors.setdefault((key, length_of(loader.dataset)), [])
    surveyor = next((each for each in series if each.loader() is None), None)
    if surveyor is None:
        surveyor = Surveyor(loader, (key, len(series)))
        series.append(surveyor)
    surveyor.loader = weakref.ref(loader)
    return surveyor
