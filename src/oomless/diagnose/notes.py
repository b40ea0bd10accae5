"""What else a reader should know about a job, and what to try next."""

from __future__ import annotations

import shlex
from pathlib import Path, PurePosixPath

from ..probe.events.census import SnapshotWritten
from ..probe.events.data import VARIES
from ..probe.events.gpu import CardOpened, OomOutcome
from ..probe.events.job import CardOverhead, DriverSilent, JobEnded
from ..probe.events.loops import ClockAdvanced, CounterAdvanced, DrawSteered, LoopCut
from ..probe.events.process import Fault, TorchImported
from ..probe.events.training import CheckpointSaved
from ..record import layout
from ..record.model import Record
from ..sizes import format_size
from . import managed, weights
from .data_coverage import in_epoch, searches
from .facts import oldest_architecture
from .find_gaps import only_describes, refused_connection
from .host.usage import usages
from .incident import format_location
from .model import Failure

_AT_LIMIT = 0.03
_NCCL_SHM = 256 << 20


def uses_no_gpu(record: Record) -> bool:
    return bool(record.of(TorchImported)) and not record.of(CardOpened)


def notes(record: Record, failure: Failure | None) -> list[str]:
    found = []
    if uses_no_gpu(record) and record.job.cards and not (failure and failure.kind in ("not_memory", "gpu_oom")):
        found.append("The job never used the GPU, so it is judged on the host alone.")
    if any(outcome.recovered for outcome in record.of(OomOutcome)):
        found.append("The job ran out of GPU memory and recovered, which is no failure.")
    found += weights.notes(record) or [
        refused_connection(ended).summary
        for ended in record.of(JobEnded)
        if ended.refused_connections and not ended.status
    ]
    found += [*managed.notes(record), *_search_notes(record), *_architecture_notes(record)]
    found += _surroundings_notes(record, failure)
    for each in record.of(SnapshotWritten):
        path = record.folder / layout.NODES / each.node / PurePosixPath(each.path).name if record.folder else each.path
        found.append(f"A snapshot for https://pytorch.org/memory_viz is in {path}")
    saved = record.first(CheckpointSaved)
    if saved and record.job.rehearsal and not record.then and not record.job.resumes:
        found.append(
            f"It saves a checkpoint at {format_location(saved.site)}. "
            "To rehearse resuming from it, add --then 'COMMAND'."
        )
    return found


def _surroundings_notes(record: Record, failure: Failure | None) -> list[str]:
    found = [
        f"The rehearsal reached a service on this machine ({', '.join(ended.reached_services[:3])}), "
        "which may now hold junk from it."
        for ended in record.of(JobEnded)
        if ended.reached_services
    ]
    found += [
        f"The NVIDIA driver did not answer for {each.seconds:,.0f} s, as when a GPU hangs. Look for Xid in `dmesg`."
        for each in record.of(DriverSilent)[:1]
    ]
    uses_nccl = record.job.rehearsal and any(each.communicators for each in record.of(CardOverhead))
    if uses_nccl and any((usage.limits.shm_bytes or _NCCL_SHM) < _NCCL_SHM for usage in usages(record)):
        found.append(
            "/dev/shm is small here, and NCCL may keep buffers there that a rehearsal does not count. "
            "In Docker, pass --shm-size=1g or more."
        )
    for usage in usages(record) if failure and failure.kind == "hang" else []:
        limit = usage.limits.ram_bytes
        if usage.limits.throttles and any(each.available_bytes < limit * _AT_LIMIT for each in usage.samples[-1:]):
            found.append(
                f"It has reached its cgroup's memory.high of {format_size(limit)}, where the kernel slows it to a "
                "crawl. That looks like a hang."
            )
    return found


def _search_notes(record: Record) -> list[str]:
    """One note for each line that builds loaders, about the largest samples that any of them had."""
    found = []
    by_size = sorted(searches(record), key=lambda each: each[0].largest_bytes)
    for search, site in {(format_location(site), search.samples): (search, site) for search, site in by_size}.values():
        if search.largest_bytes > search.smallest_bytes * VARIES:
            total = f" of {search.samples:,}" if search.samples else ""
            often = f"; one like it comes about once in {search.one_batch_in:,.0f}" if search.one_batch_in else ""
            found.append(
                f"Samples of the loader at {format_location(site)}{in_epoch(search)} "
                f"vary from {format_size(search.smallest_bytes)} to "
                f"{format_size(search.largest_bytes)} ({search.searched:,}{total} searched). "
                f"The worst batch was rehearsed{often if (search.one_batch_in or 0) >= 1.5 else ''}."
            )
    return found


def _architecture_notes(record: Record) -> list[str]:
    oldest = divmod(oldest_architecture(record), 10)
    too_old = {gpu.name for gpu in record.job.cards if (0, 0) < gpu.capability < oldest}
    return [
        f"This build of torch has no kernels for a real {name}; use an older one there." for name in sorted(too_old)
    ]


def method(record: Record) -> list[str]:
    cuts = {format_location(cut.site): cut for cut in reversed(record.of(LoopCut))}
    advanced = {(format_location(each.site), each.name): each.value for each in reversed(record.of(CounterAdvanced))}
    return [
        *record.job.method,
        *(f"A fault in {each.part} left out some detail." for each in record.of(Fault) if only_describes(each)),
        *(f"The loop at {site} was cut after {cut.ran:,} iterations." for site, cut in cuts.items()),
        *(
            f"`{name}` was advanced to {value:,} to take the branch at {site}."
            for (site, name), value in advanced.items()
        ),
        *dict.fromkeys(
            f"The clock was moved on by {each.seconds:,.0f} s to take the branch at {format_location(each.site)}."
            for each in record.of(ClockAdvanced)
        ),
        *dict.fromkeys(
            f"The draw at {format_location(each.site)} got its extreme outcomes." for each in record.of(DrawSteered)
        ),
    ]


def fit_from(folder: Path | None) -> str:
    return shlex.join(["oomless", "fit", "--from", str(folder or "RECORD_DIR")])


def next_commands(record: Record, failure: Failure | None) -> list[str]:
    job = record.job
    if failure is None or failure.kind not in ("gpu_oom", "host_oom", "file_descriptors") or job.plan:
        return []
    if not job.rehearsal:
        return [fit_from(record.folder)]
    options = ["--gpu", job.spec] if job.spec else []
    options += ["--ram", f"{job.ram_bytes / (1 << 30):g}GiB"] if job.ram_bytes else []
    options += ["--then", shlex.join(record.then.job.command)] if record.then else []
    return [shlex.join(["oomless", "fit", *options, "--", *job.command])]
