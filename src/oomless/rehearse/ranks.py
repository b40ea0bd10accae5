"""How many ranks of a large job a rehearsal starts."""

from __future__ import annotations

from collections.abc import Sequence

import psutil

from ..diagnose.fake_ranks import MOST_RANKS
from ..probe.events.base import Event
from ..probe.events.job import JobStopped
from ..probe.events.ranks import AllRanksNeeded, RanksLeftOut
from ..virtual.catalog import GpuSpec

_REPRESENTATIVES = 2  # rank 0 often does more than the others, and only another rank can stray onto its GPU


def live_ranks(gpus: Sequence[GpuSpec]) -> int | None:
    """How many ranks to start. None for all: on unequal GPUs no rank stands for another."""
    return _REPRESENTATIVES if gpus and all(gpu == gpus[0] for gpu in gpus) else None


class RankFallback:
    """Ends an attempt as soon as it is certain to be repeated with all ranks."""

    def __init__(self) -> None:
        self._can_repeat = False

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        for event in events:
            if isinstance(event, RanksLeftOut):
                self._can_repeat = event.real <= MOST_RANKS
            elif isinstance(event, AllRanksNeeded) and self._can_repeat:
                return JobStopped("ranks")
        return None
