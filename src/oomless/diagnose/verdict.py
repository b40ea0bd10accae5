"""From a record to its report."""

from __future__ import annotations

from ..record.model import Record
from ..sizes import format_size
from . import fixes, notes, values
from .causes import find_causes
from .coverage import gaps
from .doubts import doubts, obstacles
from .failure import first_incident
from .fake_ranks import add_absent_ranks
from .gpu_summary import summarise_gpus
from .hangs import add_waits
from .holders import add_holders
from .host.doubts import host_doubts
from .host.incidents import host_obstacles
from .host.summary import summarise_host
from .incident import by_mode
from .model import Remedy, Report

_SEVERITY = {"ok": 0, "unsure": 1, "fails": 2}


def diagnose(record: Record) -> Report:
    report = _diagnose_command(record)
    if record.then:
        report = _combine(report, _diagnose_command(record.then))
    report.next_commands = notes.next_commands(record, report.failure)
    return report


def _diagnose_command(record: Record) -> Report:
    job = record.job
    incident, blocked = first_incident(record), obstacles(record) + host_obstacles(record)
    failure = incident.failure if incident else None
    not_reached = gaps(record)
    report = Report(
        "fails",
        incident.headline if incident else "",
        "check" if job.rehearsal else "run",
        failure,
        gpus=summarise_gpus(record, failure),
        host=summarise_host(record),
        not_reached=[gap.text for gap in not_reached],
        notes=notes.notes(record, failure),
        method=notes.method(record),
        command=job.command,
        plan=[Remedy(*fix) for fix in job.plan.items()],
    )
    report.notes[:0] = fixes.notes(record)
    report.invented_shapes = values.invented_shapes(record)
    report.findings = find_causes(record, report)
    add_holders(record, report)
    add_waits(record, report)
    if failure is None:
        open_questions = [gap.text for gap in not_reached if gap.matters] + fixes.doubts(record)
        open_questions += values.doubts(record)
        open_questions += host_doubts(record)
        report.unsure_because = list(dict.fromkeys([*blocked, *doubts(record, report.gpus), *open_questions]))
        report.verdict = "unsure" if report.unsure_because else "ok"
        report.headline = _headline_without_failure(record, report)
    elif blocked and (
        failure.kind in ("not_memory", "worker_crash") or (failure.kind == "hang" and not report.findings)
    ):
        report.verdict, report.unsure_because = "unsure", blocked
        report.headline = "Cannot tell: the job stopped, and the rehearsal itself may be the reason"
    elif failure.kind == "not_memory" and (synthetic := values.errors_on_synthetic(record)):
        report.verdict, report.unsure_because = "unsure", synthetic
        report.headline = "Cannot tell: the job stopped because of synthetic values"
    add_absent_ranks(record, report)
    return report


def _headline_without_failure(record: Record, report: Report) -> str:
    used = [gpu for gpu in report.gpus if gpu.headroom_bytes is not None and gpu.peak_allocated_bytes]
    tightest = min(used, key=lambda gpu: gpu.headroom_bytes or 0, default=None)
    if report.verdict == "unsure":
        if tightest and (tightest.headroom_bytes or 0) < (tightest.margin_bytes or 0):
            return by_mode(record, "Too close to call: it barely fits", "It fitted, but only just")
        return by_mode(record, "Cannot tell whether it fits", "No failure was recorded, but the record leaves doubts")
    if tightest is None:
        return by_mode(record, "Fits on the host; it never uses a GPU", "Ran to its end with no memory problem")
    spare = f"with {format_size(tightest.headroom_bytes)} to spare on GPU {tightest.index}"
    return f"{by_mode(record, 'Fits', 'Ran to its end')}, {spare}"


def _combine(first: Report, resumed: Report) -> Report:
    """The worse of the two reports, with the higher peaks of both."""
    resumed.headline = f"On resume: {resumed.headline[:1].lower()}{resumed.headline[1:]}"
    resumed.unsure_because = [f"The command of --then: {reason}" for reason in resumed.unsure_because]
    resumed.not_reached = [f"On resume: {text}" for text in resumed.not_reached if text not in first.not_reached]
    if first.verdict == "fails":
        return first
    worse = _SEVERITY[resumed.verdict] > _SEVERITY[first.verdict] or (
        first.verdict == resumed.verdict and _least_room(resumed) < _least_room(first)
    )
    kept, other = (resumed, first) if worse else (first, resumed)
    if kept.verdict != "fails":
        kept.unsure_because += other.unsure_because
    kept.not_reached += other.not_reached
    for gpu, twin in zip(kept.gpus, other.gpus, strict=False):
        gpu.peak_allocated_bytes = max(gpu.peak_allocated_bytes or 0, twin.peak_allocated_bytes or 0)
        gpu.peak_reserved_bytes = max(gpu.peak_reserved_bytes or 0, twin.peak_reserved_bytes or 0)
        gpu.phases = {**twin.phases, **{name: max(peak, twin.phases.get(name, 0)) for name, peak in gpu.phases.items()}}
    if kept.verdict == "ok":
        kept.notes.append("Both commands were rehearsed: from scratch, and resuming from the first checkpoint.")
    return kept


def _least_room(report: Report) -> int:
    return min((gpu.headroom_bytes for gpu in report.gpus if gpu.headroom_bytes is not None), default=0)
