"""The report on a log."""

from __future__ import annotations

import re
import textwrap
from typing import cast

from ...record.frames import users_frame
from ...record.logs.matches import Log, LogMatch, squash
from ...sizes import format_size
from ..causes.oom_facts import OomFacts
from ..gaps import gap
from ..model import Cause, Failure, Finding, Gpu, Kind, Report
from ..verdict import conclude
from . import gpu_causes
from .commands import next_commands
from .first_failure import FirstFailure, first_failure, is_workers, recovered_lines
from .host_causes import host_facts, host_finding
from .phases import phase_of_output, phase_of_stack

_EVENTS = {
    "gpu_oom": "ran out of GPU memory",
    "host_oom": "ran out of CPU RAM",
    "shared_memory": "ran out of shared memory",
    "file_descriptors": "ran out of open files",
    "worker_crash": "lost a DataLoader worker",
    "collective_timeout": "timed out waiting for other ranks",
    "hang": "hung waiting for the DataLoader",
    "not_memory": "failed, and the log does not blame memory",
}
_PHASES = {
    "resume": " while loading a checkpoint",
    "optimizer": " in the optimizer's step",
    "validation": " in validation",
    "save": " while saving",
}
# These errors are raised from a signal handler, so the frames above them are wherever the main process happened to be.
_UNRELATED_FRAMES = re.compile("iskilledbysignal|exitedunexpectedly")
_LINES_BEFORE = 8
_METHOD = "Only the log was read. The cause follows from its first failure's figures, traceback and last progress line."


def diagnose_log(log: Log) -> Report:
    first = first_failure(log)
    report = _failed(first, log) if first else _nothing_found(log)
    report.method.append(_METHOD)
    if log.truncated:
        report.notes.append("The compressed file is truncated. This covers the part that could be read.")
    report.next_commands = next_commands(report, first.match.frames if first else ())
    return report


def _nothing_found(log: Log) -> Report:
    report = conclude(Report("This log shows no failure", "log"), [gap("clean_log")])
    if recovered_lines(log):
        report.notes.append("It ran out of GPU memory while it searched for a batch size, and recovered.")
    return report


def _failed(first: FirstFailure, log: Log) -> Report:
    match, pattern = first.match, first.match.pattern
    failure = _failure(first, log)
    doubtful = first.survived or pattern.weight in ("possible", "warning")
    report = Report(_headline(first, failure), "log", failure)
    finding = _gpu_finding(first, failure) if _on_gpu(first) else host_finding(first, failure.phase)
    if finding and not doubtful:
        finding.file, finding.line, finding.source = failure.file, failure.line, failure.source
        report.findings.append(finding)
    (finding.details if finding else report.notes).extend(host_facts(first))
    if first.survived:
        report.gaps.append(gap("survived_error"))
    elif doubtful:
        report.gaps.append(gap("ambiguous_error", meaning=pattern.meaning))
    elif pattern.meaning and (pattern.weight != "proof" or not finding):
        report.notes.append(pattern.meaning)
    if first.kind == "gpu_oom":
        report.gpus = _gpus(match)
        report.notes += _gpu_notes(match, finding)
    if first.last:
        last = textwrap.shorten(first.last.message, 120, placeholder=" ...")
        report.notes.append(f"The log's last error came after this failure, and may only follow from it: {last}")
    return conclude(report)


def _failure(first: FirstFailure, log: Log) -> Failure:
    match, figures = first.match, first.match.figures
    frames = () if _UNRELATED_FRAMES.search(squash(match.message)) else match.frames
    before = [line.text for line in log.lines[: match.start][-_LINES_BEFORE:]]
    failure = Failure(cast(Kind, first.kind), message=match.message, rank=match.rank)
    if first.kind != "not_memory":
        failure.phase = phase_of_stack(frames) or phase_of_output(before, frames)
    failure.requested_bytes = figures.requested
    if first.kind == "gpu_oom":
        failure.capacity_bytes, failure.free_bytes, failure.gpu = figures.capacity, figures.free, figures.gpu
        failure.allocated_bytes, failure.reserved_bytes = figures.allocated, figures.reserved
    if at := users_frame(frames):
        failure.file, failure.line, failure.source = at.file, at.line or None, at.source
    return failure


def _headline(first: FirstFailure, failure: Failure) -> str:
    weight = first.match.pattern.weight
    if weight == "warning":
        return "This log shows a warning, and no failure"
    event = _EVENTS[first.kind]
    if weight in ("likely", "possible"):
        event = f"probably {event}" if weight == "likely" else f"may have {re.sub('^ran', 'run', event)}"
    # The rank that reports a timeout is not the one at fault.
    who = f"Rank {failure.rank}" if failure.rank is not None and first.kind != "collective_timeout" else "The job"
    request = f", asking for {format_size(failure.requested_bytes)}" if failure.requested_bytes else ""
    ending = ", and carried on" if first.swallowed else request
    return f"{who} {event}{_PHASES.get(failure.phase or '', '')}{ending}"


def _on_gpu(first: FirstFailure) -> bool:
    return first.kind == "gpu_oom" or first.match.pattern.name == "forked_cuda"


def _gpu_finding(first: FirstFailure, failure: Failure) -> Finding | None:
    match = first.match
    name = match.pattern.name
    cause: Cause | None = "swallowed_oom" if first.swallowed else None
    if first.kind == "gpu_oom":
        cause = cause or OomFacts.of_message(match.figures).likeliest_cause(
            failure.phase, name in ("exabyte", "block_limit")
        )
    if cause is None and is_workers(match):
        cause = "worker_cuda_context"
    if cause is None:
        return None
    finding = gpu_causes.gpu_finding(cause, match.figures)
    if name == "exabyte":
        finding.details = ["No real tensor is that large: a size overflowed, or came from a collective that went wrong"]
    elif name == "block_limit":
        finding.details = ["The device limits the size of one block, however much is free"]
    return finding


def _gpus(match: LogMatch) -> list[Gpu]:
    """The GPU that an error message describes.

    A message tells what was held at one moment, so the peaks stay unknown.
    """
    figures = match.figures
    if figures.capacity is None and figures.allocated is None:
        return []
    return [Gpu(figures.gpu or 0, figures.capacity, breakdown=gpu_causes.breakdown(figures))]


def _gpu_notes(match: LogMatch, finding: Finding | None) -> list[str]:
    figures, notes = match.figures, []
    if figures.capacity and max(figures.reserved or 0, figures.allocated or 0) > figures.capacity:
        notes.append("PyTorch held more than the GPU has, so the driver was probably spilling to CPU RAM.")
    if finding is None and OomFacts.of_message(figures).has_room:
        free, requested = format_size(figures.free), format_size(figures.requested)
        notes.append(
            f"{free} was free for a request of {requested}, so the figures do not explain the failure. Another "
            "process may just have let go of memory, or the driver or the host may have refused."
        )
    elif finding is None and not match.pattern.meaning:
        notes.append("The message has too few figures to tell why.")
    elif finding and finding.cause == "too_large":
        notes.append("One message cannot tell a job that is too large from one that leaks. A rehearsal can.")
    return notes
