"""Gathers what the record says of each loader's workers, and projects their memory over a whole epoch."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...probe.events.base import Frame
from ...probe.events.host import (
    BatchSeen,
    DatasetPart,
    LoopTrend,
    QueuesFilled,
    WorkersStarted,
    WorkersStarting,
    WorkerTrend,
)  # fmt: skip
from ...probe.events.training import LoaderBuilt
from ...record.model import Record
from ...sizes import MIB
from ..facts import fact


@dataclass
class WorkerPool:
    """The workers of one loader in one process."""

    plan: WorkersStarting
    built_at: Frame | None
    starts: list[WorkersStarted]
    batch: BatchSeen | None
    missing_batches: int
    trend: WorkerTrend | None
    loop: LoopTrend | None  # only where a rehearsal shortened the job

    @property
    def pids(self) -> set[int]:
        return {pid for start in self.starts for pid in start.pids}

    @property
    def forks(self) -> bool:
        return self.plan.method == "fork"

    @property
    def site(self) -> Frame | None:
        return self.built_at or self.plan.site

    @property
    def queued_bytes(self) -> int:
        return self.plan.workers * self.plan.prefetch * (self.batch.bytes if self.batch else 0)

    def copy_bytes(self, part: DatasetPart) -> int:
        """What one worker's copy of the part can come to."""
        return part.object_bytes + (0 if self.forks else part.buffer_bytes)

    @property
    def largest_part(self) -> DatasetPart | None:
        large = (part for part in self.plan.parts if self.copy_bytes(part) >= MIB)
        return max(large, key=self.copy_bytes, default=None)

    def _batches_per_worker(self) -> float:
        if self.loop is None:
            return self.trend.batches if self.trend else 0
        return (self.loop.total if self.plan.persistent else self.loop.per_pass) / max(self.plan.workers, 1)

    def copied_later(self) -> int:
        """The bytes of the dataset that the workers, all together, have yet to copy.

        A forked worker copies each page that it first writes to, so it copies ever fewer as the epoch goes on.
        """
        if not (self.forks and self.trend and self.plan.object_bytes):
            return 0
        whole, rate = self.plan.object_bytes, self.trend.copied_per_batch
        copied = -whole * math.expm1(-rate * self._batches_per_worker() / whole)
        return int(max(copied - rate * self.trend.batches, 0) * self.plan.workers)

    def kept_bytes(self) -> int:
        """What the workers' caches come to."""
        if self.trend is None:
            return 0
        batches, keeper = self._batches_per_worker(), self.trend.keeper
        if keeper and self.loop and (whole := self.loop.per_pass):
            # A worker that outlives an epoch draws samples that it has seen before.
            batches = min(batches, max(whole / max(self.plan.workers, 1), -whole * math.expm1(-batches / whole)))
        if keeper and keeper.most_iterations is not None:
            batches = min(batches, keeper.most_iterations)
        return int(self.trend.kept_per_batch * batches * self.plan.workers)

    def kept_later(self) -> int:
        so_far = self.trend.kept_per_batch * self.trend.batches * self.plan.workers if self.trend else 0
        return max(self.kept_bytes() - so_far, 0)

    def queued_later(self) -> int:
        return self.missing_batches * (self.batch.bytes if self.batch else 0)


def is_shortened(record: Record) -> bool:
    return record.job.rehearsal and not record.job.full


@fact
def latest_loops(record: Record) -> dict[tuple[tuple[str, int], int], LoopTrend]:
    return {(loop.process, loop.loader): loop for loop in record.of(LoopTrend)}


@fact
def worker_pools(record: Record) -> list[WorkerPool]:
    built = {(each.process, each.loader): each.site for each in record.of(LoaderBuilt)}
    batches = {(each.process, each.loader): each for each in record.of(BatchSeen)}
    missing = {(each.process, each.loader): each.missing_batches for each in record.of(QueuesFilled)}
    trends = {each.process: each for each in record.of(WorkerTrend)}
    loops = latest_loops(record) if is_shortened(record) else {}
    found = []
    for plan in record.of(WorkersStarting):
        key = (plan.process, plan.loader)
        starts = [each for each in record.of(WorkersStarted) if (each.process, each.loader) == key]
        trend = next(
            (trends[plan.node, pid] for each in starts for pid in each.pids if (plan.node, pid) in trends), None
        )
        found.append(
            WorkerPool(plan, built.get(key), starts, batches.get(key), missing.get(key, 0), trend, loops.get(key))
        )
    return found
