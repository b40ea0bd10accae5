"""Stalls that did not end, and the job's own timeouts."""

from __future__ import annotations

from ..probe.events.base import Frame
from ..probe.events.job import JobStopped
from ..probe.events.process import Crash
from ..probe.events.stall import StacksTaken, Stalled
from ..probe.events.training import Progress
from ..record.model import Record
from .crashes import fatal_crashes, lost_a_peer
from .incident import Incident, place, tense, where
from .model import Failure, Report
from .waits import Standstill, Waiter, is_inside, standstill, waiters_of, waiting_threads


def hang_incidents(record: Record) -> list[Incident]:
    still = standstill(record)
    if still is None or any(crash.time < still.time and not lost_a_peer(crash) for crash in fatal_crashes(record)):
        return []
    culprit, stack = culprit_of(still)
    failure = Failure("hang", message=still.timeout)
    if still.timeout:  # named as in a log, which shows only the error
        failure.kind = "collective_timeout" if still.is_collective_timeout else "worker_crash"
    process = (culprit.owner if culprit.is_worker and culprit.owner else culprit).process if culprit else None
    for progress in record.of(Progress):
        if progress.process == process:
            failure.phase = "train" if progress.phase == "optimizer" else progress.phase
    failure.phase = failure.phase or "setup"
    headline = headline_of(still, tense(record, "Hangs", "Hung"))
    if died := next((crash for crash in record.of(Crash) if crash.thread and crash.time < still.time), None):
        headline += f", after the thread {died.thread} died of {died.type}"
        failure.message = failure.message or f"{died.type}: {died.message}"
    return [Incident(still.time, place(failure, stack), headline, process)]


def starting_workers(still: Standstill) -> list[Waiter]:
    """The processes that are inside `iter(loader)`, or whose workers have not got as far as their first task."""
    unborn = [
        each.owner
        for each in still.waiters
        if is_inside(each.stack, "/multiprocessing/spawn.py", "_main") and not each.is_worker
    ]
    return [each for each in still.waiters if each.is_starting_workers or (each.waits_for_batch and each in unborn)]


def culprit_of(still: Standstill) -> tuple[Waiter | None, list[Frame]]:
    """The process that the others most likely wait for, and the stack of its thread that matters."""
    in_user_code = [each for each in still.waiters if not each.is_worker and each.at and each.at.user]
    parents = [each.owner for each in in_user_code]
    in_user_code.sort(key=lambda each: (each in parents, each.collective is not None))
    culprit = next(iter([*still.stuck_workers, *starting_workers(still), *in_user_code, *still.waiters]), None)
    return culprit, culprit.stack if culprit else []


def headline_of(still: Standstill, verb: str) -> str:
    culprit, _ = culprit_of(still)
    quiet = f" (no progress for {still.seconds:,.0f} s)" if still.seconds else ""
    if still.stuck_workers:
        return f"{verb}: a DataLoader worker is stuck on {still.stuck_workers[0].sample}{quiet}"
    if starting_workers(still):
        return f"Still starting its DataLoader workers, which may be slow rather than hung{quiet}"
    if still.is_collective_timeout:
        return f"{verb} until a collective timed out"
    at = f" at {where(culprit.at)}" if culprit and culprit.at else ""
    loading = f", loading {culprit.sample}" if culprit and culprit.state.doing == "loading" else ""
    return f"{verb}{at}{loading}{quiet}"


def add_waits(record: Record, report: Report) -> None:
    """Where the threads were, and what a stall adds to the rest of the report."""
    still, failure = standstill(record), report.failure
    if still and failure:
        report.threads = waiting_threads(still.waiters)
        if failure.kind == "worker_crash" and still.timeout and still.stuck_workers:
            report.headline = headline_of(still, tense(record, "Times out", "Timed out"))
        elif failure.kind not in ("hang", "collective_timeout") and (still.seconds or still.is_collective_timeout):
            report.headline += tense(record, ", and then hangs", ", and then hung")
    elif any(stop.reason == "time" for stop in record.of(JobStopped)):
        for taken in record.of(StacksTaken)[-1:]:
            report.threads = waiting_threads(waiters_of(record, taken.node, taken.processes))
    elif stalls := record.of(Stalled):
        longest = max(stalls, key=lambda stall: stall.seconds)
        culprit, _ = culprit_of(Standstill(longest.time, waiters_of(record, longest.node, longest.processes)))
        at = where(culprit.at if culprit else None)
        report.notes.append(f"It made no progress for at least {longest.seconds:,.0f} s at {at}, and then went on.")
