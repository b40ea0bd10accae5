"""Names the causes that a record proves. One module holds one family of them."""

from __future__ import annotations

from collections.abc import Callable

from ...record.model import Record
from ..model import HOST_KINDS, Finding, Report
from .catalog import CAUSES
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

_WASTED_ROOM = ("worker_cuda_context", "stray_context")  # where these hold, the following only follow from them
_FOR_WANT_OF_ROOM = ("other_process", "too_large", "optimizer_state", "validation")


def find_causes(record: Record, report: Report) -> list[Finding]:
    findings = [finding for family in _FAMILIES for finding in family(record, report)]
    if any(finding.cause in _WASTED_ROOM for finding in findings):
        findings = [finding for finding in findings if finding.cause not in _FOR_WANT_OF_ROOM]
    asides = _WASTED_ROOM if report.failure and report.failure.kind in HOST_KINDS else ()
    return sorted(findings, key=lambda finding: (finding.cause in asides, list(CAUSES).index(finding.cause)))
