"""Why the host ran short, as far as a log can tell."""

from __future__ import annotations

import re

from ...record.logs.matches import squash
from ...sizes import GIB, format_size
from ..advice.traits import JobTraits
from ..causes.catalog import finding
from ..model import Cause, Finding
from .first_failure import FirstFailure, is_workers

_HUGE = 16 * GIB  # a log does not say how much RAM there was, but no ordinary batch is as large as this


def host_finding(failure: FirstFailure, phase: str | None, traits: JobTraits) -> Finding | None:
    cause = _cause(failure, phase, traits)
    if cause == "checkpoint_load" and not traits.hold("ranks"):
        return finding(cause, "RAM ran out while loading a checkpoint.", in_cpu_ram=True)
    if cause == "worker_memory" and failure.match.pattern.name == "commit_limit":
        return finding(cause, "Windows could not commit more memory, in RAM or the page file, for the job's workers.")
    if cause == "fd_limit" and traits.hold("windows"):
        return finding(cause, "The limit on open files was reached.")
    return finding(cause, in_cpu_ram=True) if cause else None


def host_facts(failure: FirstFailure) -> list[str]:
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


def _cause(failure: FirstFailure, phase: str | None, traits: JobTraits) -> Cause | None:
    match = failure.match
    if failure.kind == "shared_memory":
        return "shm_too_small"
    if failure.kind == "file_descriptors":
        return "fd_limit"
    if failure.kind != "host_oom" or match.pattern.name == "pinned":
        return None
    if (match.figures.requested or 0) >= _HUGE:
        return "single_huge_request"
    mapping = "(oserror1455)" in squash(match.message)  # Rust's wording, so from safetensors
    if (phase == "resume" or mapping) and match.pattern.name != "worker_killed":
        return "checkpoint_load"
    names = {s.pattern.name for s in failure.repeats}
    victim = re.search(r"process\d+\(pt_data_worker", match.squashed)
    # On Windows a worker imports torch anew. Only a traceback can show that it was the main process instead.
    importing = "errorloading" in match.squashed[:120] and not match.frames
    spawned = "commit_limit" in names and (importing or traits.hold("spawned")) and not traits.hold("inference")
    return "worker_memory" if victim or spawned or is_workers(match) or names & {"worker_killed", "fork"} else None
