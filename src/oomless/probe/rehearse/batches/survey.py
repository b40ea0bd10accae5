"""What a look through a loader's data found."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Mapping

from ...events.data import VARIES, DataSearched
from .cached_batch import CachedBatch
from .work import is_truncated

_NEARLY = 0.98


@dataclass
class DataSurvey:
    summary: DataSearched  # its loader and epoch are filled in when it is recorded
    work: float = 0.0
    length: float | None = None  # the batches of an epoch, where they were counted; infinite if there is no end
    worst: list[CachedBatch] = field(default_factory=list)  # none if all batches are alike
    last: CachedBatch | None = None  # a stream's last batch, which may be short
    digest: int | None = None  # of some samples' sizes; None if the other ranks' samples were searched too
    is_read: bool = True  # or it tells only of the batches that the job has had

    @property
    def varies(self) -> bool:
        return self.summary.largest_bytes > self.summary.smallest_bytes * VARIES

    def falls_short_of(self, batches: float) -> bool:
        """Whether a stream was read only as far as the job seemed to go, and that is less than so many batches."""
        return self.is_read and self.summary.stream == "read" and not self.ended and batches > self.summary.searched

    @property
    def ended(self) -> bool:
        return self.length is not None and self.length < math.inf


def summary_of(counts: Mapping[int, int], samples: int | None = None) -> DataSearched:
    """Summarise sizes. `counts` tells how many items have each."""
    sizes, total = sorted(counts), sum(counts.values())
    reached = itertools.accumulate(counts[size] for size in sizes)
    typical = next(size for size, below in zip(sizes, reached) if below > total // 2)
    near = sum(counts[size] for size in sizes if size >= sizes[-1] * _NEARLY)
    return DataSearched(
        0, 0, total, samples, sizes[0], sizes[-1], None, near, None, typical, truncated=is_truncated(counts)
    )
