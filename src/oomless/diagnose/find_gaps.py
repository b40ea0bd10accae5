"""Finds the gaps that a record leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..probe.events.base import user_frame
from ..probe.events.host import WorkerUsedCuda
from ..probe.events.job import CallRefused, JobEnded, JobStarted, JobStopped, RetryTimedOut
from ..probe.events.loops import LoopCut, OptimizerIdle
from ..probe.events.process import Crash, Fault, FeatureOff, TorchImported
from ..probe.events.training import OptimizerBuilt, Progress
from ..record.model import Record
from ..sizes import format_size
from . import fixes, values
from .coverage import coverage_gaps
from .crashes import was_interrupted
from .facts import context_bytes, most_crowded_gpu, ran_elsewhere, took_a_step
from .fake_ranks import rank_gaps
from .gaps import gap
from .host.incidents import machine_gaps
from .host.usage import usages
from .model import Gap, Gpu, Report
from .timing import is_of_timing
from .weights import weight_gaps


def find_gaps(record: Record, report: Report) -> list[Gap]:
    """List the record's gaps.

    After a failure, only what was not reached and what may explain the failure are of interest.
    """
    failure, obstacles = report.failure, [*_obstacles(record), *machine_gaps(record)]
    if failure is None:
        found = [*obstacles, *_about_the_end(record), *_about_the_probe(record), *_about_training(record)]
        found += [
            *(_about_room(report.gpus) or _about_late_contexts(record, report.gpus)),
            *coverage_gaps(record, report),
        ]
        found += [*fixes.failed_fixes(record), *values.value_gaps(record), *_about_the_host(record)]
    else:
        unexplained = failure.kind in ("not_memory", "worker_crash") or (failure.kind == "hang" and not report.findings)
        synthetic = values.synthetic_errors(record) if failure.kind == "not_memory" else []
        found = [*(obstacles if obstacles and unexplained else synthetic), *coverage_gaps(record, report)]
    if record.undecoded:
        found.append(gap("undecoded_events", lines=f"{record.undecoded:,} line{'s' * (record.undecoded != 1)}"))
    return [*found, *rank_gaps(record, report)]


def refused_connection(ended: JobEnded) -> Gap:
    return gap("connection_refused", hosts=", ".join(ended.refused_connections[:3]))


def _obstacles(record: Record) -> Iterator[Gap]:
    """What the rehearsal itself put in the job's way. An error that follows one says nothing about the job."""
    for refused in record.of(CallRefused):
        yield gap("cuda_call_refused", symbol=refused.symbol, reason=refused.reason.rstrip("."))
    yield from weight_gaps(record)
    failed = [ended for ended in record.of(JobEnded) if ended.status]
    if record.first(RetryTimedOut) is not None and failed:
        yield gap("retry_timed_out")
    yield from (refused_connection(ended) for ended in failed if ended.refused_connections)


def _about_the_end(record: Record) -> list[Gap]:
    found = []
    for stop in record.of(JobStopped):
        codes = {"time": "out_of_time", "scratch": "scratch_full", "interrupt": "interrupted"}
        found += [gap(codes[stop.reason], size=stop.detail, what="rehearsal")] if stop.reason in codes else []
    if len(record.of(JobEnded)) < len(record.of(JobStarted)):
        found.append(gap("no_end"))
    elif was_interrupted(record) and not found:
        found.append(gap("interrupted", what="job"))
    for crash in record.of(Crash):
        if crash.thread is not None and not record.is_aftermath(crash):
            at = user_frame(crash.stack)
            found.append(gap("thread_died", at, thread=crash.thread, error=crash.type, message=crash.message[:200]))
    return found


def only_describes(fault: Fault) -> bool:
    """Whether its part has no bearing on the verdict."""
    parts = ("model_state", "batch_in_hand", "job_setup", "step_profile", "gpu.attribution")
    return is_of_timing(fault) or any(part in fault.part for part in parts)


def _about_the_probe(record: Record) -> list[Gap]:
    if elsewhere := ran_elsewhere(record):
        return [gap("ran_elsewhere", program=elsewhere.program or "A launcher")]
    if not record.of(TorchImported):
        return [gap("torch_not_seen")]
    faults = {
        fault.part: fault.message.strip().rpartition("\n")[2] for fault in record.of(Fault) if not only_describes(fault)
    }
    return [
        *(gap("feature_off", feature=each.feature, reason=each.reason) for each in record.of(FeatureOff)),
        *(gap("probe_fault", part=part, error=error) for part, error in faults.items()),
    ]


def _about_training(record: Record) -> list[Gap]:
    if not record.job.rehearsal:
        return []
    if record.job.resumes and not took_a_step(record):
        return [gap("no_step_on_resume")]
    idle: Sequence[OptimizerBuilt | OptimizerIdle] = record.of(OptimizerBuilt)[:1]
    if any(progress.steps for progress in record.of(Progress)):
        idle = record.of(OptimizerIdle) if record.of(LoopCut) else []
    return [gap("optimizer_never_stepped", each.site, optimizer=each.type) for each in idle]


def _about_room(gpus: list[Gpu]) -> list[Gap]:
    tight = [gpu for gpu in gpus if gpu.headroom_bytes is not None and gpu.headroom_bytes < (gpu.margin_bytes or 0)]
    return [
        gap(
            "gpu_margin",
            gpu=gpu.index,
            spare=format_size(max(gpu.headroom_bytes or 0, 0)),
            margin=format_size(gpu.margin_bytes),
        )
        for gpu in sorted(tight, key=lambda gpu: gpu.headroom_bytes or 0)[:1]
    ]


def _about_late_contexts(record: Record, gpus: list[Gpu]) -> list[Gap]:
    """Doubt a GPU whose cache leaves no room for a worker's context. A rehearsal lets workers open theirs first."""
    crowded = most_crowded_gpu(record)
    if not (record.job.rehearsal and record.of(WorkerUsedCuda) and crowded):
        return []
    room = crowded.overhead_bytes + (context_bytes(record) or 0)
    return [
        gap("late_context", gpu=gpu.index)
        for gpu in gpus
        if gpu.index == crowded.card and (gpu.peak_reserved_bytes or 0) + room > (gpu.capacity_bytes or 0)
    ]


def _about_the_host(record: Record) -> Iterator[Gap]:
    """Yield a gap for each close call on the host, in a rehearsal. A real job that ended well did fit."""
    for usage in usages(record) if record.job.rehearsal else []:
        for name, demand in (("RAM", usage.ram), ("/dev/shm", usage.shm), ("open files", usage.descriptors)):
            if demand.is_close:
                show = "{:,}".format if demand is usage.descriptors else format_size
                code = "unconfirmed_host_growth" if demand.unconfirmed else "host_margin"
                yield gap(code, resource=name, amounts=f"{show(demand.projected)} of {show(demand.limit)}")
