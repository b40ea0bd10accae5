"""Projects GPU memory that rises with each iteration over the real length of its loop."""

from __future__ import annotations

from dataclasses import dataclass

from ..probe.events.job import CardOverhead
from ..probe.events.loops import Growth
from ..record.model import Record
from ..sizes import format_size
from .facts import fact
from .gaps import gap
from .incident import Incident, set_location
from .model import Failure, Gap, Report


@dataclass
class GrowthProjection:
    growth: Growth
    capacity_bytes: int
    peak_bytes: int | None  # allocated at the end of the loop; None if it has no known end
    runs_out_at: int | None  # the iteration, if the loop gets that far


@fact
def projections(record: Record) -> list[GrowthProjection]:
    latest = {(each.process, each.site.file, each.site.line, each.card): each for each in record.of(Growth)}
    gpus = record.job.cards
    return [
        _project(record, growth, gpus[growth.card].capacity_bytes)
        for growth in latest.values()
        if growth.bytes_per_iteration > 0 and 0 <= growth.card < len(gpus)
    ]


def _project(record: Record, growth: Growth, capacity: int) -> GrowthProjection:
    overhead = max((each.overhead_bytes for each in record.of(CardOverhead) if each.card == growth.card), default=0)
    last_to_fit = growth.iteration + max(capacity - overhead - growth.peak_bytes, 0) // growth.bytes_per_iteration
    if growth.length is None:
        return GrowthProjection(growth, capacity, None, None)
    end = growth.until or growth.length
    peak = growth.peak_bytes + growth.bytes_per_iteration * max(end - growth.iteration, 0)
    return GrowthProjection(growth, capacity, peak, last_to_fit + 1 if last_to_fit < end else None)


def growth_incidents(record: Record) -> list[Incident]:
    incidents = []
    for projection in projections(record):
        growth = projection.growth
        if projection.runs_out_at is None:
            continue
        validating = growth.phase == "validation"
        failure = Failure(
            "gpu_oom",
            growth.phase,
            capacity_bytes=projection.capacity_bytes,
            gpu=growth.card,
            projected=True,
            step=None if validating else projection.runs_out_at,
        )
        unit = "validation batch" if validating else "step"
        headline = f"Runs out of GPU memory near {unit} {_roughly(projection.runs_out_at):,} of {growth.length:,}"
        incidents.append(Incident(growth.time, set_location(failure, [growth.site]), headline, growth.process))
    return incidents


def growth_gaps(record: Record, report: Report) -> list[Gap]:
    """Doubt a projection where the growth may stop, and where the job may go on to need that memory twice."""
    found = []
    for projection in projections(record):
        growth = projection.growth
        rate = format_size(growth.bytes_per_iteration)
        if projection.peak_bytes is None:
            found.append(gap("unbounded_growth", growth.site, rate=rate))
        elif projection.runs_out_at is not None:
            is_the_failure = report.failure is not None and report.failure.projected
            found += [gap("unconfirmed_growth", growth.site, rate=rate)] * (growth.may_be_bounded and is_the_failure)
        elif growth.is_used_later or _may_not_fit_later(growth, report):
            found.append(gap("unfollowed_growth", growth.site, rate=rate))
    return found


def _may_not_fit_later(growth: Growth, report: Report) -> bool:
    """What a validation collects is often joined, which takes as much again."""
    debt = growth.debt_bytes * (1 if growth.phase == "train" else 2)
    return any(
        max(gpu.phases.values(), default=0) + (gpu.overhead_bytes or 0) + debt > (gpu.capacity_bytes or 0)
        for gpu in report.gpus
        if gpu.index == growth.card and debt
    )


def _roughly(number: int) -> int:
    unit = 10 ** max(len(str(number)) - 2, 0)
    return number // unit * unit
