"""Reasons for which a job that did not fail is still not "ok"."""

from __future__ import annotations

from ..probe.events.host import WorkerUsedCuda
from ..probe.events.job import CallRefused, CardOverhead, JobEnded, JobStarted, JobStopped, RetryTimedOut
from ..probe.events.process import Crash, Fault, TorchImported
from ..probe.events.training import OptimizerBuilt, Progress
from ..record.model import Record
from ..sizes import format_size
from .crashes import was_interrupted
from .incident import format_location
from .model import Gpu

_STOPS = {
    "time": "The rehearsal ran out of time before the job ended. Allow more with --seconds, or use --full.",
    "scratch": "The job wrote more than {detail} of files, so it was stopped. Allow more with --scratch.",
    "interrupt": "The rehearsal was interrupted.",
}


def obstacles(record: Record) -> list[str]:
    """What the rehearsal itself put in the job's way. An error that follows one says nothing about the job."""
    found = [
        f"The virtual GPU does not support the CUDA call {refused.symbol}: {refused.reason.rstrip('.')}."
        for refused in record.of(CallRefused)
    ]
    if record.of(RetryTimedOut) and any(ended.status for ended in record.of(JobEnded)):
        found.append("Cutting its loops may have caused this, and uncut there was no time to get that far. Try --full.")
    for ended in record.of(JobEnded):
        if ended.refused_connections and ended.status:
            found.append(refused_download(ended))
    return found


def refused_download(ended: JobEnded) -> str:
    hosts = ", ".join(ended.refused_connections[:3])
    return f"A download or other connection ({hosts}) was refused. Fetch the files first, or pass --allow-network."


def doubts(record: Record, gpus: list[Gpu]) -> list[str]:
    about_room = _about_room(gpus) or _about_late_contexts(record, gpus)
    return [*_about_the_end(record), *_about_watching(record), *_about_training(record), *about_room]


def _about_the_end(record: Record) -> list[str]:
    found = [_STOPS[stop.reason].format(detail=stop.detail) for stop in record.of(JobStopped) if stop.reason in _STOPS]
    if len(record.of(JobEnded)) < len(record.of(JobStarted)):
        found.append("The record has no end: the job is still running, or oomless was killed.")
    elif was_interrupted(record) and not found:
        found.append("The job was interrupted before its end.")
    for crash in record.of(Crash):
        if crash.thread is not None and not record.is_aftermath(crash):
            found.append(f"The thread {crash.thread} died of {crash.type}: {crash.message[:200]}")
    return found


def _about_watching(record: Record) -> list[str]:
    if not record.of(TorchImported):
        return [
            "The command never imported torch where oomless could see it. If it does train, keep PYTHONPATH as "
            "oomless sets it, use Python 3.8 or later, and start it without -E, -I or -S."
        ]
    faults = {fault.part: fault.message.strip().rpartition("\n")[2] for fault in record.of(Fault)}
    return [f"A part of oomless failed and was switched off ({part}): {error}" for part, error in faults.items()]


def took_a_step(record: Record) -> bool:
    return any(progress.steps or progress.backwards for progress in record.of(Progress))


def _about_training(record: Record) -> list[str]:
    if not record.job.rehearsal:
        return []
    if record.job.resumes and not took_a_step(record):
        return ["It took no training step. Give it more epochs or steps than the first checkpoint has done."]
    stepped = any(progress.steps for progress in record.of(Progress))
    return [
        f"The {built.type} optimizer built at {format_location(built.site)} never stepped, so its state was never allocated."
        for built in record.of(OptimizerBuilt)[:1]
        if not stepped
    ]


def _about_room(gpus: list[Gpu]) -> list[str]:
    tight = [gpu for gpu in gpus if gpu.headroom_bytes is not None and gpu.headroom_bytes < (gpu.margin_bytes or 0)]
    return [
        f"GPU {gpu.index} has {format_size(max(gpu.headroom_bytes or 0, 0))} to spare, which is within the "
        f"{format_size(gpu.margin_bytes)} by which one GPU or run may differ from another."
        for gpu in sorted(tight, key=lambda gpu: gpu.headroom_bytes or 0)[:1]
    ]


def _about_late_contexts(record: Record, gpus: list[Gpu]) -> list[str]:
    """A rehearsal lets workers open their contexts first. PyTorch frees its cache for itself, but for no one else."""
    crowded = max(record.of(CardOverhead), key=lambda each: each.contexts, default=None)
    if not (record.job.rehearsal and record.of(WorkerUsedCuda) and crowded and crowded.contexts):
        return []
    room = crowded.overhead_bytes + crowded.overhead_bytes // crowded.contexts
    return [
        f"PyTorch's cache nearly fills GPU {gpu.index}, so a worker that opens its CUDA context after the first step "
        "may find no room."
        for gpu in gpus
        if gpu.index == crowded.card and (gpu.peak_reserved_bytes or 0) + room > (gpu.capacity_bytes or 0)
    ]
