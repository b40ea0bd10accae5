"""Picks, of all that a log complains about, the failure that came first and caused the rest."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace

from ...record.logs.matches import Log, LogMatch, squash
from .phases import in_worker

_SURVIVED = 5  # lines of progress after an error, which show that the job lived on
_NEARBY = 60  # lines
_SKIP_REMARK = 12  # lines from an OOM to the script's word that it skipped the batch, which allows for wrapping
_AFTERMATH = {"collective", "killed", "loader_timeout", "interrupted_loader", "stopped", "kernel_died"}
_NODE = re.compile(r"(?:Node Type:\W*|Error occurred when executing )(\w[\w ()+.-]{0,60})")
_CUDA_ECHOES = {"library", "driver", "nccl"}


@dataclass
class FirstFailure:
    match: LogMatch  # with what its repeats add: figures, frames, proof
    kind: str
    repeats: list[LogMatch]  # every match of its kind, itself included
    swallowed: bool = False
    survived: bool = False
    last: LogMatch | None = None  # a different error that ends the log
    node: str | None = None  # of a ComfyUI workflow


def first_failure(log: Log) -> FirstFailure | None:
    recovered = recovered_lines(log)
    matches = [s for s in log.matches if s.pattern.weight != "remark" and s.line not in recovered]
    # A vague message counts only if nothing better is known, and the job did not outlive it.
    is_known = any(s.pattern.name != "error" and s.pattern.weight == "proof" for s in matches)
    matches = [s for s in matches if s.pattern.name != "vague" or not (is_known or _is_outlived(s, log))]
    first = _first(matches, log)
    if first is None:
        return None
    kind = first.pattern.kind
    repeats = [s for s in matches if s.pattern.kind == kind and s.line >= first.line]
    failure = FirstFailure(_completed(first, repeats), kind, repeats)
    if first.pattern.name == "error" and (is_workers(first) or any(s.pattern.name == "worker_exit" for s in matches)):
        failure.kind = "worker_crash"
    failure.swallowed = kind == "gpu_oom" and _swallowed(first, repeats, log)
    failure.survived = first.pattern.name == "error" and _is_outlived(first, log)
    named = (_NODE.search(line.text) for line in log.lines[max(first.line - _SKIP_REMARK, 0) : first.line])
    failure.node = next((node[1].strip() for node in named if node), None)
    later = [s for s in matches if s.line > first.line and s.pattern.weight == "proof"]
    if later and (later[-1].pattern.kind != kind):
        failure.last = later[-1]
    return failure


def is_workers(match: LogMatch) -> bool:
    return in_worker(match.frames) or "indataloaderworker" in match.wrapper + squash(match.message)


def recovered_lines(log: Log) -> set[int]:
    """Where a search for a batch size met an OOM on purpose."""
    searches = {s.line - back for s in log.matches if s.pattern.name == "searched" for back in range(_NEARBY)}
    return searches & {s.line for s in log.matches if s.pattern.kind == "gpu_oom" and not s.frames}


def _first(matches: list[LogMatch], log: Log) -> LogMatch | None:
    errors = [s for s in matches if s.pattern.name == "error" and s.pattern.weight == "proof"]
    known = _first_known([s for s in matches if s.pattern.name != "error"])
    if known and known.pattern.name not in _AFTERMATH:
        return known
    end = known.line if known else len(log.lines)
    fatal = (error for error in errors if error.line < end and _progress(log, error.line, end) < _SURVIVED)
    echoes = [s for s in matches if s.pattern.weight == "echo"]
    echoes.sort(key=lambda echo: echo.pattern.name != "worker_exit")
    return next(fatal, known) or next(iter([*echoes, *errors[-1:], *matches]), None)


def _first_known(matches: list[LogMatch]) -> LogMatch | None:
    strong = [s for s in matches if s.pattern.weight in ("proof", "likely")]
    first = next(iter(strong or [s for s in matches if s.pattern.weight == "possible"]), None)
    if first and first.pattern.name in _CUDA_ECHOES and first.pattern.weight != "proof":
        # Kernels report late, so the assertion may be printed after the error that it caused.
        return next((s for s in matches if s.pattern.name == "device_fault"), first)
    return first


def _completed(first: LogMatch, repeats: list[LogMatch]) -> LogMatch:
    """Complete the first mention of a failure from its repeats.

    One failure is often told several times: by the library, by Python, and by the launcher or the kernel.
    """
    same = [s for s in repeats if s.writer == first.writer and s.line - first.line <= 5 * _NEARBY]
    if first.pattern.name == "error":
        return first
    if first.pattern.kind == "host_oom" and first.pattern.name in ("killed", "job_limit", "kernel"):
        same = [s for s in repeats if s.pattern.name in ("killed", "job_limit", "kernel")]
    known = [s for s in same if s.pattern.name != "error"]
    best = max(known, key=lambda s: (s.pattern.weight == "proof", _figure_count(s)))
    told = next((s for s in [best, *same] if s.frames), best)
    return replace(best, start=first.start, frames=told.frames, wrapper=told.wrapper)


def _figure_count(match: LogMatch) -> int:
    figures = match.figures
    return sum(size is not None for size in (figures.requested, figures.capacity, figures.reserved, figures.host_used))


def _swallowed(first: LogMatch, repeats: list[LogMatch], log: Log) -> bool:
    if any(s.pattern.name == "caught" for s in repeats):
        return True
    if any(s.pattern.name == "skipped" and 0 <= s.line - first.line <= _SKIP_REMARK for s in log.matches):
        return True
    # With no word from the script, the sign is that one process printed the error again and again, and went on.
    place = (first.pattern.name, first.writer, first.figures.gpu)
    printed = [s for s in repeats if not s.raised and (s.pattern.name, s.writer, s.figures.gpu) == place]
    if len(printed) < 2 or first.pattern.name != "allocator":
        return False
    never_raised = len(printed) > 2 and first.figures.gpu is not None and not any(s.raised for s in repeats)
    return never_raised or _progress(log, printed[0].line, printed[-1].line) > 0


def _is_outlived(match: LogMatch, log: Log) -> bool:
    return _progress(log, match.line, len(log.lines)) >= _SURVIVED


def _progress(log: Log, after: int, before: int) -> int:
    """Lines of progress between two lines."""
    return bisect_left(log.progress, before) - bisect_right(log.progress, after)
