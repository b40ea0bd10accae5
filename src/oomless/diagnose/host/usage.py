"""What a job takes of one machine: as measured, and for a rehearsal as the whole job would."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ...probe.events.host import GrowthRate, HostLimits, HostSample, LoopTrend
from ...probe.events.process import RankJoined
from ...probe.events.ranks import RankAssigned, RanksLeftOut
from ...record.model import Record
from ..facts import fact
from ..fixes import extra_host_bytes
from ..managed import paged_out_bytes
from .worker_pools import WorkerPool, is_shortened, latest_loops, worker_pools

_MARGIN = 0.05  # of a limit
_ERROR = 0.15  # of what a projection adds
_DEFAULT_SHM = 0.45  # of the RAM; a /dev/shm of this size or more was not chosen, and grows with the machine


@dataclass
class Demand:
    """One resource against its limit."""

    measured: int
    projected: int
    limit: int | None
    unconfirmed: int = 0  # the part of the projection that rests on a rise seen only briefly

    @property
    def is_over(self) -> bool:
        added = self.projected - self.measured - self.unconfirmed
        return self.limit is not None and self.measured + added * (1 - _ERROR) > self.limit

    @property
    def enough(self) -> float:
        """The least limit that leaves the margin."""
        return (self.projected + (self.projected - self.measured) * _ERROR) / (1 - _MARGIN)

    @property
    def is_close(self) -> bool:
        return self.limit is not None and self.enough > self.limit


@dataclass
class HostUsage:
    node: str
    limits: HostLimits
    samples: list[HostSample]
    pools: list[WorkerPool]
    loops: list[LoopTrend]
    scale: float  # real ranks for each that ran
    pss: Demand
    ram: Demand  # what must fit: the PSS and queued batches, without mapped files
    shm: Demand
    descriptors: Demand

    @property
    def peak(self) -> HostSample:
        return max(self.samples, key=lambda sample: sample.needed_bytes)


def iterations_kept(loop: LoopTrend) -> int:
    """For how many iterations what the loop keeps piles up."""
    outlives = loop.trains if loop.outlives_pass is None else loop.outlives_pass
    keeper = loop.keeper
    count = loop.total if outlives and not (keeper and keeper.in_dataset) else loop.per_pass
    return min(count, keeper.most_iterations) if keeper and keeper.most_iterations is not None else count


def risen(loop: LoopTrend, rise: GrowthRate) -> int:
    """The bytes that a rate of growth adds by the end of the job."""
    return int(rise.per_iteration * iterations_kept(loop))


@fact
def usages(record: Record) -> list[HostUsage]:
    """Each machine's use of its host, the one that is shortest of RAM first."""
    found = []
    for node, limits in {each.node: each for each in record.of(HostLimits)}.items():
        if samples := [sample for sample in record.of(HostSample) if sample.node == node]:
            found.append(_HostProjection(record, limits, samples).usage())
    return sorted(found, key=lambda usage: -usage.ram.projected / (usage.ram.limit or 1))


class _HostProjection:
    def __init__(self, record: Record, limits: HostLimits, samples: list[HostSample]) -> None:
        self._record, self._limits, self._samples = record, limits, samples
        node = limits.node
        self._pools = [pool for pool in worker_pools(record) if pool.plan.node == node]
        self._loops = [loop for loop in latest_loops(record).values() if loop.node == node]
        left_out = record.first(RanksLeftOut)
        self._scale = left_out.local_real / max(left_out.local_live, 1) if left_out else 1.0
        self._ranks = {each.pid for each in (*record.of(RankJoined), *record.of(RankAssigned)) if each.node == node}

    def usage(self) -> HostUsage:
        limit = self._record.job.ram_bytes or self._limits.ram_bytes
        return HostUsage(
            self._limits.node,
            self._limits,
            self._samples,
            self._pools,
            self._loops,
            self._scale,
            pss=self._memory(lambda sample: sample.pss_bytes, limit, with_queues=False),
            ram=self._memory(lambda sample: sample.needed_bytes, limit, with_queues=True),
            shm=self._shm(limit),
            descriptors=self._descriptors(),
        )

    def _memory(self, figure: Callable[[HostSample], int], limit: int, with_queues: bool) -> Demand:
        heap, doubtful_heap = self._growth(lambda loop: loop.heap, sum)
        shm, doubtful_shm = self._growth(lambda loop: loop.shm, sum)

        def whole(sample: HostSample) -> float:
            working = self._pools_in(sample)
            later = heap + shm + sum(pool.copied_later() + pool.kept_later() for pool in working)
            later += sum(pool.queued_later() for pool in working) if with_queues else 0
            of_ranks = self._of_ranks(sample) + (sample.unmapped_shm_bytes if with_queues else 0)
            return figure(sample) + later * self._scale + of_ranks * (self._scale - 1)

        elsewhere = extra_host_bytes(self._record) + paged_out_bytes(self._record)
        projected = max(map(whole, self._samples)) + elsewhere * self._scale
        doubtful_caches = sum(pool.kept_later() for pool in self._pools if pool.trend and not pool.trend.sure)
        doubtful = int((doubtful_heap + doubtful_shm + doubtful_caches) * self._scale)
        return Demand(max(map(figure, self._samples)), int(projected), limit, doubtful)

    def _shm(self, ram_bytes: int) -> Demand:
        kept, doubtful = self._growth(lambda loop: loop.shm, sum)
        fullest = max(
            sample.shm_bytes + sum(pool.queued_later() for pool in self._pools_in(sample)) for sample in self._samples
        )
        limit = self._limits.shm_bytes
        if limit and limit >= self._limits.ram_bytes * _DEFAULT_SHM:
            limit = max(limit, int(ram_bytes * _DEFAULT_SHM))
        measured = max(sample.shm_bytes for sample in self._samples)
        return Demand(measured, int((fullest + kept) * self._scale), limit, int(doubtful * self._scale))

    def _descriptors(self) -> Demand:
        tightest = max(self._samples, key=lambda sample: sample.descriptors / (sample.descriptor_limit or 1 << 30))
        kept, doubtful = self._growth(lambda loop: loop.descriptors, max)
        return Demand(tightest.descriptors, tightest.descriptors + kept, tightest.descriptor_limit, doubtful)

    def _growth(
        self, rise_of: Callable[[LoopTrend], GrowthRate], combine: Callable[[list[int]], int]
    ) -> tuple[int, int]:
        """What the loops would still add, and the part of it that is unconfirmed."""
        loops = self._loops if is_shortened(self._record) else []

        def total(chosen: list[LoopTrend]) -> int:
            # Loaders that feed one loop each see all of its growth.
            largest: defaultdict[int, dict[bool, int]] = defaultdict(lambda: {True: 0, False: 0})
            for loop in chosen:
                later = risen(loop, rise_of(loop)) - rise_of(loop).so_far
                largest[loop.pid][loop.trains] = max(largest[loop.pid][loop.trains], later)
            return combine([0, *(sum(each.values()) for each in largest.values())])

        return total(loops), total(loops) - total([loop for loop in loops if loop.sure])

    def _pools_in(self, sample: HostSample) -> list[WorkerPool]:
        alive = {process.pid for process in sample.processes}
        return [pool for pool in self._pools if pool.pids & alive]

    def _of_ranks(self, sample: HostSample) -> int:
        """The memory of the ranks and their children, without files.

        Another rank would share the files that these map.
        """
        theirs = [each for each in sample.processes if each.pid in self._ranks or each.parent in self._ranks]
        return int(sum(each.pss_bytes for each in theirs) * (1 - sample.file_bytes / max(sample.pss_bytes, 1)))
