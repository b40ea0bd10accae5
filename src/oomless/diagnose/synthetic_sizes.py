"""Whether the verdict rests on a size that synthetic values decided, and what the rehearsal of its bound showed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal

from ..probe.events.base import Frame
from ..probe.events.job import JobStopped
from ..probe.events.values import SizeDecided
from ..record.model import Record, Variant
from ..sizes import format_size
from .facts import fact
from .failure import first_incident
from .gaps import gap
from .gpu_summary import fullest_gpu
from .incident import as_clause, format_location
from .model import Failure, Gap, Report
from .variants import lacks_margin, new_doubts, ran_out, used_bytes

_FOLLOW_SIZES = ("host_growth", "single_huge_request")
_ALL_VALUES = "Settle it with --values all on a small model, or with `oomless run`."


@fact
def decided_sizes(record: Record) -> list[SizeDecided]:
    """The places that decided a size before the job failed, if it did. The one that may grow most comes first."""
    incident = first_incident(record)
    end = incident.time if incident and not incident.failure.projected else math.inf
    latest = {(each.process, each.place): each for each in record.of(SizeDecided) if each.time <= end}
    return sorted(latest.values(), key=lambda each: (each.has_bound, -(each.spread or math.inf)))


def bound_to_rehearse(record: Record, report: Report) -> Literal["largest", "smallest"] | None:
    """The sizes under which the verdict could be another. None if it stands with any."""
    sizes = decided_sizes(record)
    if report.failure:
        causes = {finding.cause for finding in report.findings}
        if report.failure.kind != "gpu_oom" and "worker_memory" in causes and causes.isdisjoint(_FOLLOW_SIZES):
            return None  # no size on a GPU reaches the workers
        routes = any(each.routed for each in sizes)  # however tokens are routed, all of them go somewhere
        return "smallest" if ran_out(report) and any(not (routes and each.chosen) for each in sizes) else None
    ended = all(stop.reason == "answered" for stop in record.of(JobStopped))
    return "largest" if sizes and ended and sizes[0].has_bound and not _has_room_for_any(sizes, report) else None


def _has_room_for_any(sizes: list[SizeDecided], report: Report) -> bool:
    """Whether the job would fit if all that it holds grew with the square of every size, as attention does."""
    growth = max(
        math.prod(min(each.spread or math.inf, 1e9) for each in sizes if each.process == process)
        for process in {each.process for each in sizes}
    )
    for gpu in report.gpus:
        peak = used_bytes(gpu) - (gpu.overhead_bytes or 0)
        if peak > 0 and peak * (growth * growth - 1) > max((gpu.headroom_bytes or 0) - (gpu.margin_bytes or 0), 0):
            return False
    return True


def size_gaps(record: Record, report: Report, variants: Mapping[Variant, Report]) -> list[Gap]:
    sizes, wanted = decided_sizes(record), bound_to_rehearse(record, report)
    if sizes and not report.failure and not sizes[0].has_bound:
        return [gap("synthetic_size", sizes[0].site, range="Nothing in the script bounds it.", settle=_ALL_VALUES)]
    if wanted is None:
        return []
    variant = variants.get(wanted)
    if variant is None:
        outcome: str | None = "were not rehearsed"
    else:
        outcome = _against_failure(variant) if report.failure else _against_fit(variant, report)
    if outcome is None:
        return []
    found = f"With typical sizes it {_need(report)}; the {wanted} {outcome}."
    failed = record if report.failure else record.variants.get(wanted, record)
    return [gap("synthetic_size", _nearest_to_failure(failed) or sizes[0].site, range=found, settle=_ALL_VALUES)]


def _nearest_to_failure(record: Record) -> Frame | None:
    """The size that was decided on the line that failed, or else the last before it."""
    incident = first_incident(record)
    if incident is None or not decided_sizes(record):
        return None
    line = incident.failure.file, incident.failure.line
    return max(decided_sizes(record), key=lambda each: ((each.site.file, each.site.line) == line, each.time)).site


def _against_fit(largest: Report, typical: Report) -> str | None:
    if ran_out(largest) or (lacks_margin(largest) and not lacks_margin(typical)):
        return _need(largest, plural=True)
    if largest.failure:
        return _stopped(largest.failure)
    # Extreme values can end a thread that draws or logs results. One that runs out of memory is a failure.
    doubts = [each for each in new_doubts(largest, typical) if each.code != "thread_died"]
    return f"leave a doubt ({as_clause(doubts[0].summary).rstrip('.')})" if doubts else None


def _against_failure(smallest: Report) -> str | None:
    if ran_out(smallest):
        return None
    return _stopped(smallest.failure) if smallest.failure else _need(smallest, True)


def _stopped(failure: Failure) -> str:
    error = (failure.message or failure.kind).strip().partition("\n")[0][:120].rstrip(": .")
    return f"could not be rehearsed ({error})"


def _need(report: Report, plural: bool = False) -> str:
    gpu, needs = fullest_gpu(report.gpus), "need" if plural else "needs"
    if report.failure and report.failure.kind == "host_oom":
        return f"{needs} more CPU RAM than there is"
    if gpu is None:
        return f"{needs} nothing of a GPU"
    least = "at least " if report.failure else ""
    return f"{needs} {least}{format_size(used_bytes(gpu))} of {format_size(gpu.capacity_bytes)}"


def notes(record: Record, report: Report, variants: Mapping[Variant, Report]) -> list[str]:
    largest = variants.get("largest")
    if largest is None or not decided_sizes(record) or _against_fit(largest, report):
        return []
    at = format_location(decided_sizes(record)[0].site)
    return [f"Real data decides a size at {at}. With the largest that it can be, the job {_need(largest)}."]
