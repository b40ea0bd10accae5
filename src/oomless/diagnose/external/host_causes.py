"""Why the host ran short or a collective timed out, as far as a log can tell."""

from __future__ import annotations

import re

from ...record.logs.matches import LogMatch
from ...sizes import GIB, format_size
from ..causes.catalog import finding
from ..model import Cause, Finding, Remedy
from .first_failure import FirstFailure, is_workers

_HUGE = 16 * GIB  # a log does not say how much RAM there was, but no ordinary batch is as large as this
_WORK = re.compile(r"worknccl\((?:seqnum=(\d{1,12}),)?optype=([a-z_]+)(,numelin=1,)?")

_PAGE_FILE = Remedy("Enlarge the Windows page file: each worker commits gigabytes by importing torch", True)


def host_finding(failure: FirstFailure, phase: str | None) -> Finding | None:
    cause = _cause(failure, phase)
    if cause is None:
        return None
    found = finding(cause, in_cpu_ram=True)
    if failure.match.pattern.name == "commit_limit":
        found.remedies.insert(0, _PAGE_FILE)
    return found


def host_facts(failure: FirstFailure) -> list[str]:
    if failure.kind == "collective_timeout":
        return _collective_facts(failure.repeats)
    if failure.kind != "host_oom":
        return []
    figures = failure.match.figures
    facts = []
    if figures.host_used and figures.host_limit:
        facts.append(f"The node was using {format_size(figures.host_used)} of {format_size(figures.host_limit)}.")
    elif figures.host_used:
        facts.append(f"The process that was killed held {format_size(figures.host_used)}, not counting mapped files.")
    if any(s.squashed.startswith("memorycgroup") for s in failure.repeats):
        facts.append("The limit was that of a container or a job, not of the machine.")
    return facts


def _cause(failure: FirstFailure, phase: str | None) -> Cause | None:
    match = failure.match
    if failure.kind == "shared_memory":
        return "shm_too_small"
    if failure.kind == "file_descriptors":
        return "fd_limit"
    if failure.kind == "collective_timeout":
        return "rank_mismatch" if len(set(_waits(failure.repeats).values())) > 1 else None
    if failure.kind != "host_oom" or match.pattern.name == "pinned":
        return None
    if (match.figures.requested or 0) >= _HUGE:
        return "single_huge_request"
    if phase == "resume" and match.pattern.name != "worker_killed":
        return "checkpoint_load"
    names = {s.pattern.name for s in failure.repeats}
    victim = re.search(r"process\d+\(pt_data_worker", match.squashed)
    return "worker_memory" if victim or is_workers(match) or names & {"worker_killed", "fork", "commit_limit"} else None


def _waits(timeouts: list[LogMatch]) -> dict[int, str]:
    """The first collective that each rank timed out in."""
    waits: dict[int, str] = {}
    for timeout in timeouts:
        if timeout.rank is not None and (work := _WORK.search(timeout.squashed[:120])):
            operation = "a barrier" if work[2] == "allreduce" and work[3] else work[2].upper()
            waits.setdefault(timeout.rank, operation + (f" (collective {work[1]})" if work[1] else ""))
    return waits


def _collective_facts(timeouts: list[LogMatch]) -> list[str]:
    waits = _waits(timeouts)
    facts = [
        f"{_ranks([rank for rank in sorted(waits) if waits[rank] == wait])} waited in {wait}."
        for wait in list(dict.fromkeys(waits.values()))[:3]
    ]
    silent = [rank for rank in range(max(waits, default=0)) if rank not in waits]
    if silent and len(silent) <= len(waits):
        facts.append(f"{_ranks(silent)} reported no timeout here, so start there.")
    return facts


def _ranks(ranks: list[int]) -> str:
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
    return f"Ranks {listed}" if len(ranks) > 1 else f"Rank {listed}"
