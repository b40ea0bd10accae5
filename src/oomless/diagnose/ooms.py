"""The times that a GPU ran out."""

from __future__ import annotations

import re

from ..probe.events.gpu import OomOutcome, OutOfMemory
from ..probe.events.job import CardDenied, JobEnded
from ..probe.events.process import Crash
from ..record.logs.figures import read_figures
from ..record.logs.matches import squash
from ..record.model import Record
from .facts import fact
from .incident import Incident, by_mode, set_location
from .model import Failure

_SAYS_OOM = re.compile(r"(CUDA|HIP)( error:)? out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED")
_DURING = {
    "setup": "during set-up",
    "resume": "on loading a checkpoint",
    "train": "in training",
    "optimizer": "in the optimizer step",
    "validation": "in validation",
    "save": "on saving a checkpoint",
}


def outcome_of(record: Record, oom: OutOfMemory) -> OomOutcome | None:
    later = (each for each in record.of(OomOutcome) if each.process == oom.process and each.number >= oom.number > 0)
    return next(later, None)


@fact
def unrecovered(record: Record) -> list[OutOfMemory]:
    """The out-of-memory errors that ended a process or a thread, or after which the data was not processed."""
    failed = []
    for oom in record.of(OutOfMemory):
        outcome = outcome_of(record, oom)
        if outcome is None or not outcome.recovered:
            failed.append(oom)
    return failed or _from_messages(record)


def _from_messages(record: Record) -> list[OutOfMemory]:
    """Read out-of-memory errors from exceptions' text.

    An old torch has no observer, and a library's own allocation passes it by.
    """
    found = []
    for crash in record.of(Crash):
        if _SAYS_OOM.search(crash.message) and not record.of(CardDenied) and not record.is_aftermath(crash):
            figures = read_figures(squash(crash.message))[0]
            oom = OutOfMemory(
                0,
                figures.gpu or 0,
                figures.requested,
                figures.allocated or 0,
                figures.reserved or 0,
                figures.free,
                figures.capacity or 0,
                crash.message,
                crash.stack,
                crash.phase or "setup",
                crash.step,
            )
            oom.time, oom.pid, oom.node = crash.time, crash.pid, crash.node
            found.append(oom)
    return found


def gpu_incidents(record: Record) -> list[Incident]:
    return [_from_oom(record, oom) for oom in unrecovered(record)[:1]] + _from_denials(record)


def _from_oom(record: Record, oom: OutOfMemory) -> Incident:
    failure = Failure(
        "gpu_oom",
        oom.phase,
        oom.requested_bytes,
        oom.capacity_bytes,
        oom.allocated_bytes,
        oom.reserved_bytes,
        oom.free_bytes,
        oom.card,
        message=oom.message,
        step=oom.step,
    )
    if not oom.capacity_bytes:  # the message had no figures
        failure.capacity_bytes = failure.allocated_bytes = failure.reserved_bytes = failure.gpu = None
    parts = [f"{by_mode(record, 'Runs', 'Ran')} out of GPU memory {_DURING.get(oom.phase, '')}".rstrip()]
    if oom.batch and oom.batch.staged:
        parts.append("on its largest batches")
    elif oom.phase == "train":
        parts.append(f"at step {oom.step + 1:,}")
    elif oom.phase == "validation" and oom.batch:
        parts.append(f"at batch {oom.batch.number:,}")
    if oom.step and oom.phase != "train" and not (oom.batch and oom.batch.staged):
        parts.append(f"after step {oom.step:,}")
    if outcome_of(record, oom):
        parts.append(by_mode(record, "and drops the batch", "and dropped the batch"))
    return Incident(oom.time, set_location(failure, oom.stack), ", ".join(parts), oom.process, certain=True)


def _from_denials(record: Record) -> list[Incident]:
    """Find memory outside PyTorch's allocator, such as a context, that did not fit."""
    denial = record.first(CardDenied)
    if denial is None:
        return []
    gpus = record.job.cards
    capacity = gpus[denial.card].capacity_bytes if denial.card < len(gpus) else None
    failure = Failure(
        "gpu_oom", "setup", denial.requested_bytes, capacity, free_bytes=denial.free_bytes, gpu=denial.card
    )
    crashes = [crash for crash in record.of(Crash) if crash.time >= denial.at]
    for crash in sorted(crashes, key=lambda crash: not any(frame.user for frame in crash.stack))[:1]:
        failure.message, failure.phase = f"{crash.type}: {crash.message}", crash.phase or failure.phase
        set_location(failure, crash.stack)
    ended = record.first(JobEnded)
    failure.message = failure.message or (ended.output_tail[-600:] if ended else None)
    what = "another CUDA context" if denial.what == "context" else "a library's buffers"
    headline = f"Runs out of GPU memory: GPU {denial.card} has no room for {what}"
    return [Incident(denial.at, failure, headline, (denial.node, denial.job_pid), certain=True)]
