"""CUDA contexts that a job has no need of: in DataLoader workers, and on other ranks' GPUs."""

from __future__ import annotations

from collections import defaultdict

from ...probe.events.gpu import GpuMemory
from ...probe.events.host import ContextOpened, WorkerUsedCuda
from ...record.model import Record
from ...sizes import format_size
from ..advice.remedies import FEWER_WORKERS
from ..facts import context_bytes, rank_of
from ..fixes import applied_fixes
from ..host.worker_pools import WorkerPool, worker_pools
from ..incident import format_location
from ..model import Finding, Remedy, Report
from .catalog import CPU_DATASET, finding

_Process = tuple[str, int]


def context_findings(record: Record, report: Report) -> list[Finding]:
    return _in_workers(record) + _strays(record)


def _cost(count: int, size: int | None) -> str:
    contexts = f"{count} context{'s' if count != 1 else ''}"
    return f"{contexts} of about {format_size(size)}: {format_size(count * size)}" if size else contexts


def _in_workers(record: Record) -> list[Finding]:
    sent = "keep_cuda_out_of_workers" not in applied_fixes(record)
    spawned = [pool for pool in worker_pools(record) if not pool.forks]
    guilty = [pool for pool in spawned if (sent and _sends_cuda(pool)) or _uses(record, pool)]
    if not guilty:
        return []
    pool = guilty[0]
    count = sum(each.plan.workers for each in guilty if each.plan.process == pool.plan.process)
    size = context_bytes(record)
    part = max(
        (each for each in pool.plan.parts if each.cuda_tensors), key=lambda each: each.cuda_tensors, default=None
    )
    if part:
        summary = f"Each DataLoader worker opens a CUDA context, because `{part.path}` holds CUDA tensors."
        site, details = (
            part.site or pool.site,
            [f"{part.cuda_tensors:,} CUDA tensors are sent to each worker ({pool.plan.method})"],
        )
        remedies = [
            Remedy(f"Keep `{part.path}` out of the dataset, or give it copies on the CPU", True),
            Remedy('If the workers never use them, pass multiprocessing_context="fork" to the DataLoader', True),
        ]
    else:
        used_at = next((each.site for each in _uses(record, pool) if each.site), None)
        summary = "Each DataLoader worker opens a CUDA context, because it uses the GPU."
        site, details = used_at or pool.site, [f"The workers are those of the loader at {format_location(pool.site)}"]
        remedies = [CPU_DATASET]
    evidence = {
        "path": part.path if part else None,
        "cuda_tensors": part.cuda_tensors if part else None,
        "contexts": count,
        "context_bytes": size,
        "start_method": pool.plan.method,
        "loader": format_location(pool.site),
    }
    details.insert(0, f"The workers take {_cost(count, size)}")
    return [
        finding(
            "worker_cuda_context",
            summary,
            site,
            evidence=evidence,
            details=details,
            remedies=[*remedies, FEWER_WORKERS],
        )
    ]


def _sends_cuda(pool: WorkerPool) -> bool:
    return any(part.cuda_tensors for part in pool.plan.parts)


def _uses(record: Record, pool: WorkerPool) -> list[WorkerUsedCuda]:
    return [each for each in record.of(WorkerUsedCuda) if each.node == pool.plan.node and each.pid in pool.pids]


def _strays(record: Record) -> list[Finding]:
    opened: defaultdict[_Process, list[ContextOpened]] = defaultdict(list)
    for each in record.of(ContextOpened):
        if rank_of(record, each.process) is not None:
            opened[each.process].append(each)
    own = {process: _own_gpu(record, contexts) for process, contexts in opened.items()}
    owners = {(process[0], gpu): process for process, gpu in own.items()}
    strays = [
        each
        for process, contexts in opened.items()
        for each in contexts
        if each.card != own[process] and (each.node, each.card) in owners
    ]
    if not strays:
        return []
    first = min(strays, key=lambda each: (not each.exact, each.time))
    count = sum((each.node, each.card) == (first.node, first.card) for each in strays)
    rank, owner = rank_of(record, first.process), rank_of(record, owners[first.node, first.card])
    size, held = context_bytes(record), _peak(record, first)
    details = [f"GPU {first.card} holds {_cost(count, size)} for other ranks"]
    details += [f"Rank {rank} also has up to {format_size(held)} of tensors there"] if held >= 1 << 20 else []
    details += [] if first.exact else ["It was opened before this line, perhaps in another thread"]
    evidence = {
        "rank": rank,
        "gpu": first.card,
        "own_gpu": own[first.process],
        "contexts": count,
        "context_bytes": size,
    }
    summary = f"Rank {rank} opens a CUDA context on GPU {first.card}, which is rank {owner}'s."
    return [
        finding(
            "stray_context", summary, first.site, evidence=evidence, details=details, remedies=[_stray_remedy(first)]
        )
    ]


def _stray_remedy(stray: ContextOpened) -> Remedy:
    if stray.site and "load(" in stray.site.source:
        return Remedy('Pass map_location="cpu" to torch.load', True)
    if stray.card == stray.current_card:
        return Remedy("Call torch.cuda.set_device(local_rank) before any other use of CUDA, in each thread", True)
    return Remedy(f"Use the rank's own device at that line, not GPU {stray.card}", True)


def _own_gpu(record: Record, contexts: list[ContextOpened]) -> int:
    """The GPU that it trains on or, if it did not get that far, the one that it chose last."""
    trained = max(contexts, key=lambda each: _churn(record, each))
    return (
        trained.card
        if _churn(record, trained)
        else max(contexts, key=lambda each: (each.card == each.current_card, each.time)).card
    )


def _samples(record: Record, context: ContextOpened) -> list[GpuMemory]:
    return [each for each in record.of(GpuMemory) if (each.process, each.card) == (context.process, context.card)]


def _churn(record: Record, context: ContextOpened) -> int:
    """The most memory that a training step took and gave back in this context.

    A checkpoint that was loaded onto the wrong GPU may be large, but it only lies there.
    """
    trained = [each for each in _samples(record, context) if each.phase == "train"]
    return max((each.peak_allocated_bytes - each.allocated_bytes for each in trained), default=0)


def _peak(record: Record, context: ContextOpened) -> int:
    return max((each.peak_allocated_bytes for each in _samples(record, context)), default=0)
