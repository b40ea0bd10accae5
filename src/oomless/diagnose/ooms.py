"""The times that a card ran out."""

from __future__ import annotations

from ..probe.events.gpu import OomOutcome, OutOfMemory
from ..probe.events.job import CardDenied, JobEnded
from ..probe.events.process import Crash
from ..record.model import Record
from .incident import Incident, place, tense
from .model import Failure

_DURING = {
    "setup": "during set-up",
    "resume": "on loading a checkpoint",
    "train": "in training",
    "optimizer": "in the optimizer step",
    "validation": "in validation",
    "save": "on saving a checkpoint",
}


def outcome_of(record: Record, oom: OutOfMemory) -> OomOutcome | None:
    later = (each for each in record.of(OomOutcome) if each.process == oom.process and each.number >= oom.number)
    return next(later, None)


def unrecovered(record: Record) -> list[OutOfMemory]:
    """Those that ended a process or a thread, or after which the data was not processed."""
    failed = []
    for oom in record.of(OutOfMemory):
        outcome = outcome_of(record, oom)
        if outcome is None or not outcome.recovered:
            failed.append(oom)
    return failed


def gpu_incidents(record: Record) -> list[Incident]:
    return [_from_oom(record, oom) for oom in unrecovered(record)[:1]] + _from_denials(record)


def _from_oom(record: Record, oom: OutOfMemory) -> Incident:
    failure = Failure(
        "gpu_oom", oom.phase, oom.requested_bytes, oom.capacity_bytes, oom.allocated_bytes, oom.reserved_bytes,
        oom.free_bytes, oom.card, message=oom.message, step=oom.step,
    )  # fmt: skip
    parts = [f"{tense(record, 'Runs', 'Ran')} out of GPU memory {_DURING.get(oom.phase, '')}".rstrip()]
    if oom.phase == "train":
        parts.append(f"at step {oom.step + 1:,}")
    elif oom.phase == "validation" and oom.batch:
        parts.append(f"at batch {oom.batch.number:,}")
    if oom.step and oom.phase != "train":
        parts.append(f"after step {oom.step:,}")
    if outcome_of(record, oom):
        parts.append(tense(record, "and drops the batch", "and dropped the batch"))
    return Incident(oom.time, place(failure, oom.stack), ", ".join(parts), oom.process, certain=True)


def _from_denials(record: Record) -> list[Incident]:
    """Memory outside PyTorch's allocator, such as a context, did not fit."""
    denial = record.first(CardDenied)
    if denial is None:
        return []
    cards = record.job.cards
    failure = Failure(
        "gpu_oom", "setup", denial.requested_bytes, cards[denial.card].capacity_bytes if denial.card < len(cards) else None,
        free_bytes=denial.free_bytes, gpu=denial.card,
    )  # fmt: skip
    crashes = [crash for crash in record.of(Crash) if crash.time >= denial.at]
    for crash in sorted(crashes, key=lambda crash: not any(frame.user for frame in crash.stack))[:1]:
        failure.message, failure.phase = f"{crash.type}: {crash.message}", crash.phase or failure.phase
        place(failure, crash.stack)
    ended = record.first(JobEnded)
    failure.message = failure.message or (ended.output_tail[-600:] if ended else None)
    what = "another CUDA context" if denial.what == "context" else "a library's buffers"
    headline = f"Runs out of GPU memory: GPU {denial.card} has no room for {what}"
    return [Incident(denial.at, failure, headline, (denial.node, denial.job_pid), certain=True)]
