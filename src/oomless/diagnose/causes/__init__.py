"""Names the causes that a record proves. One module holds one family of them."""

from __future__ import annotations

from collections.abc import Callable

from ...record.model import Record
from ..model import Cause, Finding, Report
from .contexts import context_findings
from .gpu import gpu_findings
from .hangs import hang_findings
from .host_limits import limit_findings
from .host_workers import worker_findings

# Each is given the report as far as it is known: its failure, GPUs and host.
_FAMILIES: tuple[Callable[[Record, Report], list[Finding]], ...] = (
    gpu_findings,
    context_findings,
    worker_findings,
    limit_findings,
    hang_findings,
)

# What hides a failure comes first, then particular causes, then those that are left when nothing else explains it.
_IMPORTANCE: tuple[Cause, ...] = (
    "hang_after_oom", "swallowed_oom", "worker_stuck", "rank_mismatch", "memory_fraction", "other_process",
    "worker_cuda_context", "stray_context", "eval_keeps_graph", "checkpoint_load", "growing_memory",
    "single_huge_request", "large_sample", "optimizer_state", "validation", "fragmentation", "too_large",
    "shm_too_small", "fd_limit", "worker_memory", "host_growth", "slow_worker_start",
)  # fmt: skip
_WASTED_ROOM = ("worker_cuda_context", "stray_context")  # where these hold, the following only follow from them
_FOR_WANT_OF_ROOM = ("other_process", "too_large", "optimizer_state", "validation")


def find_causes(record: Record, report: Report) -> list[Finding]:
    findings = [finding for family in _FAMILIES for finding in family(record, report)]
    if any(finding.cause in _WASTED_ROOM for finding in findings):
        findings = [finding for finding in findings if finding.cause not in _FOR_WANT_OF_ROOM]
    return sorted(findings, key=lambda finding: _IMPORTANCE.index(finding.cause))
