"""What a loop keeps on the host, and why /dev/shm or the descriptors do not suffice."""

from __future__ import annotations

from typing import Any

from ...probe.events.base import Frame
from ...probe.events.host import LoopTrend
from ...probe.events.training import Progress
from ...record.model import Record
from ...sizes import GIB, MIB, format_size
from ..advice.remedies import FEWER_WORKERS, LESS_PREFETCH
from ..host.summary import Roles
from ..host.usage import HostUsage, iterations_kept, risen, usages
from ..host.worker_pools import WorkerPool, is_shortened
from ..model import Finding, Remedy, Report
from .catalog import FILE_SYSTEM_SHARING, finding
from .host_workers import is_short_of_ram

_SHARE = 0.15  # of the job's RAM, from which growth is worth naming when RAM is short
_LEAK = 512 * MIB  # that is worth naming however much RAM there is
_MANY_STEPS = 10


def limit_findings(record: Record, report: Report) -> list[Finding]:
    found, failure = usages(record), report.failure
    if not found:
        return []
    usage = next((each for each in found if failure and each.node == failure.node), found[0])
    kind, rehearsal = failure.kind if failure else None, record.job.rehearsal
    failed_at = Frame(failure.file, failure.line or 0, "", failure.source or "") if failure and failure.file else None
    findings = _growth(record, usage, is_short_of_ram(usage, report))
    if kind == "shared_memory" or (rehearsal and not failure and usage.shm.is_close):
        findings.append(_shm(usage, failed_at))
    if kind == "file_descriptors" or (rehearsal and not failure and usage.descriptors.is_close):
        findings.append(_descriptors(usage, failed_at))
    if failure and kind == "host_oom" and (failure.requested_bytes or 0) > (usage.ram.limit or 0) / 2:
        return [_huge_request(failure.requested_bytes or 0, usage, failed_at)]
    return findings


def _unit(loop: LoopTrend) -> str:
    return "step" if loop.trains else "validation batch"


def _kept_in(loop: LoopTrend) -> str:
    return f" in `{loop.keeper.path}`" if loop.keeper else ""


def _loop_evidence(loop: LoopTrend | None) -> dict[str, Any]:
    if loop is None:
        return {}
    return {
        "holder": loop.keeper.path if loop.keeper else None,
        "bytes_per_iteration": int(loop.heap.per_iteration + loop.shm.per_iteration),
        "descriptors_per_iteration": loop.descriptors.per_iteration,
        "iterations": iterations_kept(loop),
    }


def _clone(loop: LoopTrend) -> Remedy:
    return Remedy(f"Keep a .clone() of each tensor from the loader{_kept_in(loop)}, not the tensor itself", True)


def _growth(record: Record, usage: HostUsage, short: bool) -> list[Finding]:
    def grown(loop: LoopTrend) -> int:
        rises = [rise for rise in (loop.heap, loop.shm) if rise.per_iteration]
        return sum(risen(loop, rise) if is_shortened(record) else rise.so_far for rise in rises)

    loop = max(usage.loops, key=grown, default=None)
    if loop is None or not grown(loop):
        return _unnamed_growth(record, usage) if short else []
    is_cache = bool(loop.keeper and (loop.keeper.in_dataset or loop.keeper.most_iterations is not None))
    is_leak = loop.sure and loop.trains and loop.outlives_pass is not False and not is_cache and grown(loop) > _LEAK
    if not is_leak and not (short and sum(map(grown, usage.loops)) * usage.scale > usage.ram.projected * _SHARE):
        return []
    keeper, same_results, details = (
        loop.keeper,
        True,
        [f"That is {format_size(grown(loop))} over {iterations_kept(loop):,} iterations"],
    )
    if keeper and keeper.kind == "figures":
        remedy = "Call plt.close(figure) once it is saved or logged"
        details.append(f"pyplot keeps each figure until it is closed, and {keeper.items} were open")
    elif keeper and keeper.kind == "cycle":
        remedy, same_results = (
            "Start the loader again instead: `while True: yield from loader`, which shuffles anew",
            False,
        )
        details.append("It keeps every batch, to repeat them")
    elif keeper and keeper.keeps_graphs:
        remedy = f"Store .item() or .detach(){_kept_in(loop)}: each tensor there keeps its graph"
    elif is_cache:
        remedy = f"Bound or drop the cache{_kept_in(loop)}, if loading a sample again gives the same"
    else:
        remedy = f"Keep a running total, or write to disk, instead of keeping each {_unit(loop)}'s data{_kept_in(loop)}"
    rate = format_size(loop.heap.per_iteration + loop.shm.per_iteration)
    return [
        finding(
            "host_growth",
            f"CPU RAM grows by {rate} with each {_unit(loop)}, kept{_kept_in(loop) or ' by something unnamed'}.",
            (keeper.site if keeper and (is_cache or keeper.kind) else None) or loop.site,
            evidence={**_loop_evidence(loop), "grown_bytes": grown(loop)},
            details=details,
            remedies=[Remedy(remedy, same_results)],
        )
    ]


def _unnamed_growth(record: Record, usage: HostUsage) -> list[Finding]:
    """Find growth that was seen only from outside, in a process that kept growing long after training had begun."""
    begun = next(
        (each for each in record.of(Progress) if each.node == usage.node and each.backwards >= _MANY_STEPS), None
    )
    roles = Roles(record, usage)
    samples = [sample for sample in usage.samples if begun and begun.time <= sample.time <= usage.peak.time]
    sizes = [sum(each.pss_bytes for each in sample.processes if roles.owner(each) is None) for sample in samples]
    if len(sizes) < 4:
        return []
    grown, middle = sizes[-1] - sizes[0], sizes[len(sizes) // 2] - sizes[0]
    if grown < usage.ram.projected * 2 * _SHARE or not grown * 0.1 < middle < grown * 0.9:
        return []
    seconds = samples[-1].time - samples[0].time
    return [
        finding(
            "host_growth",
            f"CPU RAM grew by {format_size(grown)} in {seconds:,.0f} s of training, outside the workers.",
            evidence={"grown_bytes": grown, "seconds": round(seconds, 1), "holder": None},
            remedies=[Remedy("Look for a list, cache or figure that gains an item in each step or epoch", True)],
        )
    ]


def _busiest(usage: HostUsage) -> WorkerPool | None:
    return max(usage.pools, key=lambda pool: (pool.queued_bytes, pool.plan.workers), default=None)


def _shm(usage: HostUsage, failed_at: Frame | None) -> Finding:
    pool = _busiest(usage)
    loop = max(
        (each for each in usage.loops if each.shm.per_iteration), key=lambda each: risen(each, each.shm), default=None
    )
    queued = int(sum(each.queued_bytes for each in usage.pools) * usage.scale)
    needed, limit = max(usage.shm.projected, queued), usage.shm.limit
    size = max(2 * needed, 4 * (limit or 0), GIB) // GIB + 1
    remedies = [
        Remedy(f"Enlarge it: docker run --shm-size={size}g or --ipc=host, or an emptyDir with medium: Memory", True)
    ]
    details = []
    if loop:
        details.append(f"Each {_unit(loop)} keeps {format_size(loop.shm.per_iteration)} of it{_kept_in(loop)}")
        remedies.insert(0, _clone(loop))
    elif pool:
        plan = pool.plan
        batches = f" of {format_size(pool.batch.bytes)}" if pool.batch else ""
        details.append(f"{plan.workers} workers each prefetch {plan.prefetch} batches{batches} into it")
        moved = [part for part in plan.parts if not pool.forks and part.tensor_bytes > (limit or 0) / 4]
        details += [f"Spawning them moves `{part.path}` ({format_size(part.tensor_bytes)}) into it" for part in moved]
        remedies += [*([LESS_PREFETCH] if plan.prefetch > 1 else []), FEWER_WORKERS]
    evidence = {
        "shm_limit_bytes": limit,
        "needed_bytes": needed if needed > (limit or 0) * 0.9 else None,
        "batch_bytes": pool.batch.bytes if pool and pool.batch else None,
        "workers": pool.plan.workers if pool else None,
        "prefetch_factor": pool.plan.prefetch if pool else None,
    }
    need = f", and the job needs {format_size(needed)}" if evidence["needed_bytes"] else ", which is too little"
    return finding(
        "shm_too_small",
        f"/dev/shm, through which workers pass their batches, has {format_size(limit)}{need}.",
        (loop.site if loop else pool.site if pool else None) or failed_at,
        evidence={**evidence, **_loop_evidence(loop)},
        details=details,
        remedies=remedies,
    )


def _descriptors(usage: HostUsage, failed_at: Frame | None) -> Finding:
    pool, limit = _busiest(usage), usage.descriptors.limit
    rising = (each for each in usage.loops if each.descriptors.per_iteration)
    loop = max(rising, key=lambda each: each.descriptors.per_iteration, default=None)
    remedies = [Remedy(f"Raise the limit: ulimit -n {max(65536, 2 * usage.descriptors.projected)}", True)]
    details, site = [], failed_at
    if loop and loop.shm.per_iteration:
        why, site = f"the script keeps tensors from its loader{_kept_in(loop)}, and each holds one open", loop.site
        remedies.insert(0, _clone(loop))
    elif loop:
        why, site = f"the script opens files and keeps them open{_kept_in(loop)}", failed_at or loop.site
        remedies.insert(0, Remedy("Close each file after use, as a `with` block does", True))
    elif pool:
        why, site = "each tensor that a worker sends holds one open", pool.site
        details += [f"A batch has {pool.batch.tensors:,} tensors"] if pool.batch else []
        remedies.append(Remedy("Return NumPy arrays or a few stacked tensors, and .clone() any that you keep", True))
    else:
        why = "the job opens more than that"
    if loop:
        details.append(f"Each {_unit(loop)} leaves {loop.descriptors.per_iteration:.3g} more open")
    if pool and not (loop and not loop.shm.per_iteration):
        remedies.append(FILE_SYSTEM_SHARING)
    evidence = {
        "descriptor_limit": limit,
        "peak_descriptors": usage.descriptors.measured,
        "tensors_per_batch": pool.batch.tensors if pool and pool.batch else None,
    }
    allowed = f"A process may have {limit:,} files open" if limit else "A process may have only so many files open"
    return finding(
        "fd_limit",
        f"{allowed}, but {why}.",
        site,
        evidence={**evidence, **_loop_evidence(loop)},
        details=details,
        remedies=remedies,
    )


def _huge_request(requested: int, usage: HostUsage, site: Frame | None) -> Finding:
    return finding(
        "single_huge_request",
        f"One request asks for {format_size(requested)} of a host with {format_size(usage.ram.limit)}.",
        site,
        evidence={"requested_bytes": requested, "limit_bytes": usage.ram.limit},
        in_cpu_ram=True,
    )
