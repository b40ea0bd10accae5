"""The host's part of a report: its peaks, and each process by its role."""

from __future__ import annotations

from collections import Counter

from ...probe.events.host import HostSample, ProcessSample
from ...probe.events.job import JobStarted
from ...probe.events.process import RankJoined
from ...probe.events.ranks import RankAssigned
from ...record.model import Record
from ..model import Host, HostProcess
from .usage import Demand, HostUsage, usages

_WORKER_NAME = "pt_data_worker"
_MOST_PROCESSES = 64
_MOST_POINTS = 300
_SMALL = 16 << 20  # bytes; a shell or a resource tracker


def summarise_host(record: Record) -> Host:
    found = usages(record)
    if not found:
        return Host()
    tightest = found[0]
    shm, files = (
        max(demands, key=_share) for demands in zip(*((each.shm, each.descriptors) for each in found), strict=True)
    )
    projects = record.job.rehearsal
    processes = [process for usage in found for process in _processes(record, usage)]
    return Host(
        peak_pss_bytes=tightest.pss.projected,
        measured_pss_bytes=tightest.pss.measured,
        projected_pss_bytes=tightest.pss.projected if projects else None,
        needed_bytes=tightest.ram.projected,
        limit_bytes=tightest.ram.limit,
        peak_shm_bytes=shm.measured,
        projected_shm_bytes=shm.projected if projects else None,
        shm_limit_bytes=shm.limit,
        peak_descriptors=files.measured,
        projected_descriptors=files.projected if projects else None,
        descriptor_limit=files.limit,
        processes=sorted(processes, key=lambda process: -(process.peak_pss_bytes or 0))[:_MOST_PROCESSES],
    )


def _share(demand: Demand) -> float:
    return demand.projected / demand.limit if demand.limit else 0


class Roles:
    """Names the processes of one machine. The workers of each new epoch take the names of the last."""

    def __init__(self, record: Record, usage: HostUsage) -> None:
        ranked: list[RankAssigned | RankJoined] = [*record.of(RankAssigned), *record.of(RankJoined)]
        self._ranks = {each.pid: each.rank for each in ranked if each.node == usage.node}
        self._owners = {pool.plan.pid for pool in usage.pools}
        self._workers = {pid: pool.plan.pid for pool in usage.pools for pid in pool.pids}

    def owner(self, process: ProcessSample) -> int | None:
        """The process that it loads batches for, if it is a worker."""
        is_worker = process.name == _WORKER_NAME or (process.parent in self._owners and process.pss_bytes > _SMALL)
        return self._workers.get(process.pid, process.parent if is_worker and process.pid not in self._ranks else None)

    def of(self, sample: HostSample) -> dict[int, str]:
        pids = {process.pid for process in sample.processes}
        roles: dict[int, str] = {}
        numbers: Counter[int] = Counter()
        for process in sorted(sample.processes, key=lambda process: process.pid):
            owner = self.owner(process)
            if owner is not None:
                roles[process.pid] = f"worker {numbers[owner]} of {self._name(owner)}"
                numbers[owner] += 1
            elif process.pid in self._ranks or process.pid in self._owners or process.parent not in pids:
                roles[process.pid] = self._name(process.pid)
            else:
                roles[process.pid] = process.name
        return roles

    def _name(self, pid: int) -> str:
        return f"rank {self._ranks[pid]}" if pid in self._ranks else "main"


def _processes(record: Record, usage: HostUsage) -> list[HostProcess]:
    roles, node = Roles(record, usage), usage.node if len(record.of(JobStarted)) > 1 else None
    found: dict[str, HostProcess] = {}
    stride = len(usage.samples) // _MOST_POINTS + 1
    for number, sample in enumerate(usage.samples):
        names = roles.of(sample)
        totals: Counter[str] = Counter()
        for process in sample.processes:
            totals[names[process.pid]] += process.pss_bytes
            found.setdefault(names[process.pid], HostProcess(process.pid, names[process.pid], 0, node))
        for role, size in totals.items():
            found[role].peak_pss_bytes = max(found[role].peak_pss_bytes or 0, size)
            if number % stride == 0 or sample is usage.samples[-1]:
                found[role].timeline.append((round(sample.time - record.job.time, 2), size))
    return list(found.values())
