"""Stalls that did not end, and the job's own timeouts."""

from __future__ import annotations

from ..probe.events.base import Frame
from ..probe.events.job import JobStopped
from ..probe.events.process import Crash
from ..probe.events.stall import StacksTaken, Stalled
from ..probe.events.training import Progress
from ..record.model import Record
from .crashes import fatal_crashes, lost_a_peer
from .incident import Incident, by_mode, format_location, set_location
from .model import Failure, Report
from .waits import BlockedProcess, HangSnapshot, blocked_processes, hang_snapshot, is_inside, waiting_threads


def hang_incidents(record: Record) -> list[Incident]:
    hang = hang_snapshot(record)
    if hang is None or any(crash.time < hang.time and not lost_a_peer(crash) for crash in fatal_crashes(record)):
        return []
    culprit, stack = culprit_of(hang)
    failure = Failure("hang", message=hang.timeout)
    if hang.timeout:  # named as in a log, which shows only the error
        failure.kind = "collective_timeout" if hang.is_collective_timeout else "worker_crash"
    process = (culprit.owner if culprit.is_worker and culprit.owner else culprit).process if culprit else None
    for progress in record.of(Progress):
        if progress.process == process:
            failure.phase = "train" if progress.phase == "optimizer" else progress.phase
    failure.phase = failure.phase or "setup"
    headline = headline_of(hang, by_mode(record, "Hangs", "Hung"))
    if died := next((crash for crash in record.of(Crash) if crash.thread and crash.time < hang.time), None):
        headline += f", after the thread {died.thread} died of {died.type}"
        failure.message = failure.message or f"{died.type}: {died.message}"
    return [Incident(hang.time, set_location(failure, stack), headline, process)]


def starting_workers(hang: HangSnapshot) -> list[BlockedProcess]:
    """The processes that are inside `iter(loader)`, or whose workers have not got as far as their first task."""
    unborn = [
        each.owner
        for each in hang.processes
        if is_inside(each.stack, "/multiprocessing/spawn.py", "_main") and not each.is_worker
    ]
    return [each for each in hang.processes if each.is_starting_workers or (each.waits_for_batch and each in unborn)]


def culprit_of(hang: HangSnapshot) -> tuple[BlockedProcess | None, list[Frame]]:
    """The process that the others most likely wait for, and the stack of its thread that matters."""
    in_user_code = [each for each in hang.processes if not each.is_worker and each.at and each.at.user]
    parents = [each.owner for each in in_user_code]
    in_user_code.sort(key=lambda each: (each in parents, each.collective is not None))
    culprit = next(
        iter(
            [
                *hang.stuck_workers,
                *starting_workers(hang),
                *filter(None, [hang.astray, hang.laggard]),
                *in_user_code,
                *hang.processes,
            ]
        ),
        None,
    )
    return culprit, culprit.stack if culprit else []


def headline_of(hang: HangSnapshot, verb: str) -> str:
    culprit, _ = culprit_of(hang)
    quiet = f" (no progress for {hang.seconds:,.0f} s)" if hang.seconds else ""
    if hang.stuck_workers:
        return f"{verb}: a DataLoader worker is stuck on {hang.stuck_workers[0].sample}{quiet}"
    if starting_workers(hang):
        return f"Still starting its DataLoader workers, which may be slow rather than hung{quiet}"
    if hang.is_collective_timeout:
        return f"{verb} until a collective timed out"
    at = f" at {format_location(culprit.at)}" if culprit and culprit.at else ""
    loading = f", loading {culprit.sample}" if culprit and culprit.state.doing == "loading" else ""
    return f"{verb}{at}{loading}{quiet}"


def add_waits(record: Record, report: Report) -> None:
    """Add to the report where the threads were, and what a stall says about its failure."""
    hang, failure = hang_snapshot(record), report.failure
    if hang and failure:
        report.threads = waiting_threads(hang.processes)
        if failure.kind == "worker_crash" and hang.timeout and hang.stuck_workers:
            report.headline = headline_of(hang, by_mode(record, "Times out", "Timed out"))
        elif failure.kind not in ("hang", "collective_timeout") and (hang.seconds or hang.is_collective_timeout):
            report.headline += by_mode(record, ", and then hangs", ", and then hung")
    elif any(stop.reason == "time" for stop in record.of(JobStopped)):
        for taken in record.of(StacksTaken)[-1:]:
            report.threads = waiting_threads(blocked_processes(record, taken.node, taken.processes))
    elif stalls := record.of(Stalled):
        longest = max(stalls, key=lambda stall: stall.seconds)
        culprit, _ = culprit_of(HangSnapshot(longest.time, blocked_processes(record, longest.node, longest.processes)))
        at = format_location(culprit.at if culprit else None)
        report.notes.append(f"It made no progress for at least {longest.seconds:,.0f} s at {at}, and then went on.")
