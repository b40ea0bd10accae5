"""From a record to its report."""

from __future__ import annotations

import dataclasses

from ..record.model import Record
from ..sizes import format_size
from . import fixes, fragmentation, notes, synthetic_sizes, values
from .assumptions import accept
from .causes import find_causes
from .coverage import coverage_of
from .facts import ran_elsewhere
from .failure import first_incident
from .fake_ranks import add_fake_ranks
from .find_gaps import find_gaps
from .gaps import Effect, effect_of
from .gpu_summary import fullest_gpu, summarise_gpus
from .hangs import add_waits
from .holders import add_holders
from .host.summary import summarise_host
from .incident import as_clause, by_mode
from .inference import name_inference
from .model import Gpu, Host, Remedy, Report
from .need import add_need
from .timing import estimate_time
from .verdict import conclude

_SEVERITY = {"ok": 0, "unsure": 1, "fails": 2}


def diagnose(record: Record) -> Report:
    report = _diagnose_command(record)
    if record.then:
        report = _combine(report, _diagnose_command(record.then))
    name_inference(record, report)
    report.notes = list(dict.fromkeys(report.notes))
    report.next_commands = notes.next_commands(record, report.failure)
    return report


def room_to_spare(gpus: list[Gpu]) -> str | None:
    """Such as "2.1 GiB to spare on GPU 0", for the fullest GPU. None if none was used."""
    tightest = fullest_gpu(gpus)
    return f"{format_size(tightest.headroom_bytes)} to spare on GPU {tightest.index}" if tightest else None


def _diagnose_command(record: Record, is_variant: bool = False) -> Report:
    job, incident = record.job, first_incident(record)
    failure = dataclasses.replace(incident.failure) if incident else None
    report = Report(
        incident.headline if incident else "",
        "check" if job.rehearsal else "run",
        failure,
        gpus=summarise_gpus(record, failure),
        host=Host() if ran_elsewhere(record) else summarise_host(record),
        notes=[*fixes.notes(record), *notes.notes(record, failure)],
        method=notes.method(record),
        command=job.command,
        invented_shapes=values.invented_shapes(record),
        plan=[Remedy(*fix) for fix in job.plan.items()],
        coverage=coverage_of(record) if job.rehearsal else None,
    )
    report.findings = find_causes(record, report)
    add_holders(record, report)
    add_waits(record, report)
    conclude(report, find_gaps(record, report))
    variants = {name: _diagnose_command(each, is_variant=True) for name, each in record.variants.items()}
    if not is_variant:
        report.notes += [*synthetic_sizes.notes(record, report, variants), *values.generation_notes(record)]
        sizes = synthetic_sizes.size_gaps(record, report, variants)
        conclude(report, [*sizes, *fragmentation.fragmentation_gaps(record, report, variants)])
    if "roomy" in variants and failure and failure.kind == "gpu_oom":
        add_need(report, record, record.variants["roomy"], variants["roomy"])
    report.gaps, accepted = accept(report.gaps, job.assumed)
    report.notes += accepted
    conclude(report)
    if report.verdict != "fails":
        report.headline = _headline_unless_it_fails(record, report)
    add_fake_ranks(record, report)
    report.time = estimate_time(record) if failure is None and not is_variant else None
    return report


def _headline_unless_it_fails(record: Record, report: Report) -> str:
    codes, tightest = {gap.code for gap in report.gaps}, fullest_gpu(report.gpus)
    if "needs_all_ranks" in codes:
        return "Cannot tell from representative ranks"
    if "synthetic_size" in codes:
        return "Cannot tell: it depends on a size that real data decides"
    if "fragmentation_decides" in codes:
        return "Too close to call: fragmentation decides whether it fits"
    if report.failure and codes & {"synthetic_crash", "synthetic_exit"}:
        return "Cannot tell: the job stopped because of synthetic values"
    if report.failure:
        return "Cannot tell: the job stopped, and the rehearsal itself may be the reason"
    if report.verdict == "unsure":
        if tightest and (tightest.headroom_bytes or 0) < (tightest.margin_bytes or 0):
            return by_mode(record, "Too close to call: it barely fits", "It fitted, but only just")
        return by_mode(record, "Cannot tell whether it fits", "No failure was recorded, but the record leaves doubts")
    if tightest is None:
        return by_mode(record, "Fits on the host; it never uses a GPU", "Ran to its end with no memory problem")
    return f"{by_mode(record, 'Fits', 'Ran to its end')}, with {room_to_spare(report.gpus)}"


def _combine(first: Report, resumed: Report) -> Report:
    """The worse of the two reports, with the higher peaks of both."""
    if first.verdict == "fails":
        return first
    resumed.headline = f"On resume: {as_clause(resumed.headline)}"
    new = [gap for gap in resumed.gaps if gap not in first.gaps or effect_of(gap) is not Effect.UNSEEN]
    resumed.gaps = [dataclasses.replace(gap, summary=f"On resume: {gap.summary}") for gap in new]
    worse = _SEVERITY[resumed.verdict] > _SEVERITY[first.verdict] or (
        first.verdict == resumed.verdict and _least_room(resumed) < _least_room(first)
    )
    kept, other = (resumed, first) if worse else (first, resumed)
    conclude(kept, [gap for gap in other.gaps if kept.verdict != "fails" or effect_of(gap) is Effect.UNSEEN])
    for gpu, twin in zip(kept.gpus, other.gpus, strict=False):
        gpu.peak_allocated_bytes = max(gpu.peak_allocated_bytes or 0, twin.peak_allocated_bytes or 0)
        gpu.peak_reserved_bytes = max(gpu.peak_reserved_bytes or 0, twin.peak_reserved_bytes or 0)
        gpu.phases = {**twin.phases, **{name: max(peak, twin.phases.get(name, 0)) for name, peak in gpu.phases.items()}}
    if kept.verdict == "ok":
        kept.notes.append("Both commands were rehearsed: from scratch, and resuming from the first checkpoint.")
    return kept


def _least_room(report: Report) -> int:
    return min((gpu.headroom_bytes for gpu in report.gpus if gpu.headroom_bytes is not None), default=0)
