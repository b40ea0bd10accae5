"""What a DataLoader's workers cost: copies of the dataset, caches, and the time that they take to start."""

from __future__ import annotations

from typing import Any

from ...probe.events.base import Frame
from ...probe.events.host import DatasetPart
from ...record.model import Record
from ...sizes import GIB, MIB, format_size
from ..host.crews import Crew
from ..host.summary import Roles
from ..host.usage import Usage, usages
from ..incident import where
from ..model import Cause, Finding, Remedy, Report

_SHARE = 0.15  # of the job's RAM, from which a cause is worth naming when RAM is short
_WORKERS_SHARE = 0.5  # likewise, for workers that hold nothing in particular
_TIGHT = 0.85  # of the limit
_WASTE = GIB  # that is worth naming however much RAM there is
_SLOW_SECONDS = 3.0
_SLOW_PICKLING = 2.0  # seconds for one worker
_LARGE_PICKLE = 8 * MIB

FEWER_WORKERS = Remedy("Use fewer workers, which changes the random numbers of augmentations", False)
LESS_PREFETCH = Remedy("Pass prefetch_factor=1 to the DataLoader", True)
_FORK = Remedy('Pass multiprocessing_context="fork" to the DataLoader', True)


def finding_at(cause: Cause, summary: str, site: Frame | None, **rest: Any) -> Finding:
    file, line, source = (site.file, site.line, site.source) if site else (None, None, None)
    return Finding(cause, summary, file, line, source=source, **rest)


def is_short_of_ram(usage: Usage, report: Report) -> bool:
    failed = report.failure is not None and report.failure.kind == "host_oom"
    return failed or usage.ram.is_close or usage.ram.projected > (usage.ram.limit or 0) * _TIGHT


def worker_findings(record: Record, report: Report) -> list[Finding]:
    found = usages(record)
    memory = _worker_memory(record, found[0], is_short_of_ram(found[0], report)) if found else []
    slow = [crew for usage in found for crew in usage.crews if _is_slow(crew)]
    return memory + [_slow_start(crew) for crew in sorted(slow, key=lambda crew: -_seconds(crew))[:1]]


def _worker_memory(record: Record, usage: Usage, short: bool) -> list[Finding]:
    if not usage.crews:
        return []
    roles = Roles(record, usage)
    workers = [process for process in usage.peak.processes if roles.owner(process) is not None]
    copies = [(_copied_bytes(crew, usage, roles), crew) for crew in usage.crews]
    copied, kept = sum(size for size, _ in copies), sum(crew.kept_bytes() for crew in usage.crews)
    least = usage.ram.projected * _SHARE / usage.scale if short else _WASTE
    crew = max(copies, key=lambda each: each[0])[1]
    if kept > max(copied, least) and short:
        return [_caches(max(usage.crews, key=Crew.kept_bytes), int(kept * usage.scale))]
    if copied > least and (short or not crew.forks) and (part := crew.largest_part):
        alike = [each for size, each in copies if size and each.site == crew.site]
        count = round(sum(each.plan.workers for each in alike) * usage.scale)
        return [_copies(crew, part, count, int(copied * usage.scale))]
    held = sum(process.pss_bytes for process in workers) + usage.peak.unmapped_shm_bytes
    if short and workers and held * usage.scale > usage.ram.projected * _WORKERS_SHARE:
        crew = max(usage.crews, key=lambda crew: (crew.plan.workers, crew.queued_bytes))
        return [_many_workers(crew, round(len(workers) * usage.scale), int(held * usage.scale))]
    return []


def _copied_bytes(crew: Crew, usage: Usage, roles: Roles) -> int:
    if not crew.forks:
        return sum(map(crew.copy_bytes, crew.plan.parts)) * crew.plan.workers
    own = [process for process in usage.peak.processes if roles.owner(process) == crew.plan.pid]
    measured = sum(process.private_bytes for process in own)
    return min(measured + crew.copied_later(), crew.plan.object_bytes * crew.plan.workers)


def _evidence(crew: Crew, part: DatasetPart | None) -> dict[str, Any]:
    return {
        "attribute": part.path if part else None,
        "attribute_bytes": part.object_bytes + part.buffer_bytes if part else None,
        "items": part.items if part else None,
        "start_method": crew.plan.method,
        "workers": crew.plan.workers,
        "seconds": _seconds(crew) if crew.starts else None,
        "pickled_bytes": crew.starts[0].pickled_bytes if crew.starts and not crew.forks else None,
        "loader": where(crew.site),
    }


def _describe(part: DatasetPart) -> str:
    items = f" in {part.items:,} items" if part.items else ""
    return f"`{part.path}` is about {format_size(part.object_bytes + part.buffer_bytes)}{items}"


def _why_spawned(crew: Crew) -> list[str]:
    if crew.forks or not crew.plan.inherited_method:
        return []
    return [f"A process that was itself spawned starts its workers by {crew.plan.method} too"]


def _remedies_for_copies(crew: Crew, part: DatasetPart | None) -> list[Remedy]:
    name = f"`{part.path}`" if part else "the dataset's data"
    if part and part.object_bytes > part.buffer_bytes / 4:
        compact = f"Hold {name} in {'NumPy arrays' if crew.forks else 'tensors'}, or call oomless.share(dataset)"
    else:
        compact = f"Hold {name} in a tensor, or in a file that each worker maps"
    return [*([] if crew.forks else [_FORK]), Remedy(compact, True)]


def _copies(crew: Crew, part: DatasetPart, workers: int, copied: int) -> Finding:
    how = "copies it page by page as it reads it" if crew.forks else f"is sent a pickled copy ({crew.plan.method})"
    details = [f"{_describe(part)}, and each worker {how}", *_why_spawned(crew)]
    if not crew.forks and _seconds(crew) >= 1:
        details.append(f"Starting them at {where(crew.plan.site)} takes {_seconds(crew):.0f} s")
    return finding_at(
        "worker_memory",
        f"{workers} DataLoader workers each hold a copy of `{part.path}`: {format_size(copied)} in all.",
        part.site or crew.site,
        evidence={**_evidence(crew, part), "workers": workers, "copied_bytes": copied},
        details=details,
        remedies=[*_remedies_for_copies(crew, part), FEWER_WORKERS],
    )


def _caches(crew: Crew, kept: int) -> Finding:
    assert crew.trend is not None
    keeper = crew.trend.keeper
    place = f" in `{keeper.path}`" if keeper else ""
    remedies = [Remedy(f"Bound or drop what is kept{place}, if loading a sample again gives the same", True)]
    return finding_at(
        "worker_memory",
        f"Each DataLoader worker keeps what it loads{place}: {format_size(kept)} in all.",
        (keeper.site if keeper else None) or crew.site,
        evidence={
            **_evidence(crew, None), "attribute": keeper.path if keeper else None, "kept_bytes": kept,
            "bytes_per_batch": crew.trend.kept_per_batch,
        },
        details=[f"Each of {crew.plan.workers} workers grows by {format_size(crew.trend.kept_per_batch)} a batch"],
        remedies=remedies,
    )  # fmt: skip


def _many_workers(crew: Crew, workers: int, held: int) -> Finding:
    details = (
        [] if crew.forks else [f"Each imports the script and torch anew ({crew.plan.method})", *_why_spawned(crew)]
    )
    remedies = [] if crew.forks else [_FORK]
    if crew.batch and crew.queued_bytes > held / 10:
        details.append(f"Each prefetches {crew.plan.prefetch} batches of {format_size(crew.batch.bytes)}")
        remedies += [LESS_PREFETCH] if crew.plan.prefetch > 1 else []
    return finding_at(
        "worker_memory",
        f"{workers} DataLoader workers and their batches hold {format_size(held)}.",
        crew.site,
        evidence={**_evidence(crew, None), "workers": workers, "worker_bytes": held, "queued_bytes": crew.queued_bytes},
        details=details,
        remedies=[*remedies, FEWER_WORKERS],
    )


def _seconds(crew: Crew) -> float:
    return max((start.seconds for start in crew.starts), default=0.0)


def _is_slow(crew: Crew) -> bool:
    """A pickle that outgrows the pipe makes the parent wait for each worker in turn. Importing alone does not."""
    return not crew.forks and any(
        start.seconds >= _SLOW_SECONDS
        and (start.pickled_bytes >= _LARGE_PICKLE or start.pickling_seconds >= _SLOW_PICKLING * len(start.pids))
        for start in crew.starts
    )


def _slow_start(crew: Crew) -> Finding:
    part, start = crew.largest_part, crew.starts[0]
    name = f"`{part.path}`" if part else "the dataset"
    again = "" if crew.plan.persistent else " in every epoch"
    details = [
        f"{format_size(start.pickled_bytes)} is pickled for each of {crew.plan.workers} workers ({crew.plan.method})"
    ]
    remedies = _remedies_for_copies(crew, part)
    if not crew.plan.persistent:
        remedies.append(Remedy("Pass persistent_workers=True, which changes the seeds of later epochs", False))
    return finding_at(
        "slow_worker_start",
        f"Starting the workers takes {_seconds(crew):.0f} s{again}, because {name} is pickled for each in turn.",
        crew.plan.site or crew.site,
        evidence=_evidence(crew, part),
        details=[*([_describe(part)] if part else []), *details, *_why_spawned(crew)],
        remedies=remedies,
    )
