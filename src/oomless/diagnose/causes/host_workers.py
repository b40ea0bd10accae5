"""What a DataLoader's workers cost: copies of the dataset, caches, and the time that they take to start."""

from __future__ import annotations

from typing import Any

from ...probe.events.host import DatasetPart
from ...record.model import Record
from ...sizes import GIB, MIB, format_size
from ..advice.remedies import FEWER_WORKERS, LESS_PREFETCH
from ..host.summary import Roles
from ..host.usage import HostUsage, usages
from ..host.worker_pools import WorkerPool
from ..incident import format_location
from ..model import Finding, Remedy, Report
from .catalog import FORK, finding

_SHARE = 0.15  # of the job's RAM, from which a cause is worth naming when RAM is short
_FORKED_SHARE, _SPAWNED_SHARE = 0.5, 0.3  # likewise, for workers that hold nothing in particular
_TIGHT = 0.85  # of the limit
_WASTE = GIB  # that is worth naming however much RAM there is
_SLOW_SECONDS = 3.0
_SLOW_PICKLING = 2.0  # seconds for one worker
_LARGE_PICKLE = 8 * MIB


def is_short_of_ram(usage: HostUsage, report: Report) -> bool:
    failed = report.failure is not None and report.failure.kind == "host_oom"
    return failed or usage.ram.is_close or usage.ram.projected > (usage.ram.limit or 0) * _TIGHT


def worker_findings(record: Record, report: Report) -> list[Finding]:
    found = usages(record)
    memory = _worker_memory(record, found[0], is_short_of_ram(found[0], report)) if found else []
    slow = [pool for usage in found for pool in usage.pools if _is_slow(pool)]
    return memory + [_slow_start(pool) for pool in sorted(slow, key=lambda pool: -_seconds(pool))[:1]]


def _worker_memory(record: Record, usage: HostUsage, short: bool) -> list[Finding]:
    if not usage.pools:
        return []
    roles = Roles(record, usage)
    workers = [process for process in usage.peak.processes if roles.owner(process) is not None]
    copies = [(_copied_bytes(pool, usage, roles), pool) for pool in usage.pools]
    copied, kept = sum(size for size, _ in copies), sum(pool.kept_bytes() for pool in usage.pools)
    least = usage.ram.projected * _SHARE / usage.scale if short else _WASTE
    pool = max(copies, key=lambda each: each[0])[1]
    if kept > max(copied, least) and short:
        return [_caches(max(usage.pools, key=WorkerPool.kept_bytes), int(kept * usage.scale))]
    if copied > least and (short or not pool.forks) and (part := pool.largest_part):
        alike = [each for size, each in copies if size and each.site == pool.site]
        count = round(sum(each.plan.workers for each in alike) * usage.scale)
        return [_copies(pool, part, count, int(copied * usage.scale))]
    held = sum(process.pss_bytes for process in workers) + usage.peak.unmapped_shm_bytes
    pool = max(usage.pools, key=lambda pool: (pool.plan.workers, pool.queued_bytes))
    share = _FORKED_SHARE if pool.forks else _SPAWNED_SHARE
    if short and workers and held * usage.scale > usage.ram.projected * share:
        return [_many_workers(pool, round(len(workers) * usage.scale), int(held * usage.scale))]
    return []


def _copied_bytes(pool: WorkerPool, usage: HostUsage, roles: Roles) -> int:
    if not pool.forks:
        return sum(map(pool.copy_bytes, pool.plan.parts)) * pool.plan.workers
    own = [process for process in usage.peak.processes if roles.owner(process) == pool.plan.pid]
    measured = sum(process.private_bytes for process in own)
    return min(measured + pool.copied_later(), pool.plan.object_bytes * pool.plan.workers)


def _evidence(pool: WorkerPool, part: DatasetPart | None) -> dict[str, Any]:
    return {
        "attribute": part.path if part else None,
        "attribute_bytes": part.object_bytes + part.buffer_bytes if part else None,
        "items": part.items if part else None,
        "start_method": pool.plan.method,
        "workers": pool.plan.workers,
        "seconds": _seconds(pool) if pool.starts else None,
        "pickled_bytes": pool.starts[0].pickled_bytes if pool.starts and not pool.forks else None,
        "loader": format_location(pool.site),
    }


def _describe(part: DatasetPart) -> str:
    items = f" in {part.items:,} items" if part.items else ""
    return f"`{part.path}` is about {format_size(part.object_bytes + part.buffer_bytes)}{items}"


def _why_spawned(pool: WorkerPool) -> list[str]:
    if pool.forks or not pool.plan.inherited_method:
        return []
    return [f"A process that was itself spawned starts its workers by {pool.plan.method} too"]


def _remedies_for_copies(pool: WorkerPool, part: DatasetPart | None) -> list[Remedy]:
    name = f"`{part.path}`" if part else "the dataset's data"
    if part and part.object_bytes > part.buffer_bytes / 4:
        compact = f"Hold {name} in {'NumPy arrays' if pool.forks else 'tensors'}, or call oomless.share(dataset)"
    else:
        compact = f"Hold {name} in a tensor, or in a file that each worker maps"
    return [*([] if pool.forks else [FORK]), Remedy(compact, True)]


def _copies(pool: WorkerPool, part: DatasetPart, workers: int, copied: int) -> Finding:
    how = "copies it page by page as it reads it" if pool.forks else f"is sent a pickled copy ({pool.plan.method})"
    details = [f"{_describe(part)}, and each worker {how}", *_why_spawned(pool)]
    if not pool.forks and _seconds(pool) >= 1:
        details.append(f"Starting them at {format_location(pool.plan.site)} takes {_seconds(pool):.0f} s")
    return finding(
        "worker_memory",
        f"{workers} DataLoader workers each hold a copy of `{part.path}`: {format_size(copied)} in all.",
        part.site or pool.site,
        evidence={**_evidence(pool, part), "workers": workers, "copied_bytes": copied},
        details=details,
        remedies=[*_remedies_for_copies(pool, part), FEWER_WORKERS],
    )


def _caches(pool: WorkerPool, kept: int) -> Finding:
    assert pool.trend is not None
    keeper = pool.trend.keeper
    place = f" in `{keeper.path}`" if keeper else ""
    remedies = [Remedy(f"Bound or drop what is kept{place}, if loading a sample again gives the same", True)]
    return finding(
        "worker_memory",
        f"Each DataLoader worker keeps what it loads{place}: {format_size(kept)} in all.",
        (keeper.site if keeper else None) or pool.site,
        evidence={
            **_evidence(pool, None),
            "attribute": keeper.path if keeper else None,
            "kept_bytes": kept,
            "bytes_per_batch": pool.trend.kept_per_batch,
        },
        details=[f"Each of {pool.plan.workers} workers grows by {format_size(pool.trend.kept_per_batch)} a batch"],
        remedies=remedies,
    )


def _many_workers(pool: WorkerPool, workers: int, held: int) -> Finding:
    details = (
        [] if pool.forks else [f"Each imports the script and torch anew ({pool.plan.method})", *_why_spawned(pool)]
    )
    remedies = [] if pool.forks else [FORK]
    if pool.batch and pool.queued_bytes > held / 10:
        details.append(f"Each prefetches {pool.plan.prefetch} batches of {format_size(pool.batch.bytes)}")
        remedies += [LESS_PREFETCH] if pool.plan.prefetch > 1 else []
    return finding(
        "worker_memory",
        f"{workers} DataLoader workers and their batches hold {format_size(held)}.",
        pool.site,
        evidence={**_evidence(pool, None), "workers": workers, "worker_bytes": held, "queued_bytes": pool.queued_bytes},
        details=details,
        remedies=[*remedies, FEWER_WORKERS],
    )


def _seconds(pool: WorkerPool) -> float:
    return max((start.seconds for start in pool.starts), default=0.0)


def _is_slow(pool: WorkerPool) -> bool:
    """Whether pickling the dataset made the workers slow to start.

    A pickle that outgrows the pipe makes the parent wait for each worker in turn. Importing alone does not.
    """
    return not pool.forks and any(
        start.seconds >= _SLOW_SECONDS
        and (start.pickled_bytes >= _LARGE_PICKLE or start.pickling_seconds >= _SLOW_PICKLING * len(start.pids))
        for start in pool.starts
    )


def _slow_start(pool: WorkerPool) -> Finding:
    part, start = pool.largest_part, pool.starts[0]
    name = f"`{part.path}`" if part else "the dataset"
    again = "" if pool.plan.persistent else " in every epoch"
    details = [
        f"{format_size(start.pickled_bytes)} is pickled for each of {pool.plan.workers} workers ({pool.plan.method})"
    ]
    remedies = _remedies_for_copies(pool, part)
    if not pool.plan.persistent:
        remedies.append(Remedy("Pass persistent_workers=True, which changes the seeds of later epochs", False))
    return finding(
        "slow_worker_start",
        f"Starting the workers takes {_seconds(pool):.0f} s{again}, because {name} is pickled for each in turn.",
        pool.plan.site or pool.site,
        evidence=_evidence(pool, part),
        details=[*([_describe(part)] if part else []), *details, *_why_spawned(pool)],
        remedies=remedies,
    )
