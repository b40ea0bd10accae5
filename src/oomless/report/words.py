"""Phrases that the terminal and the page share."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ..diagnose.model import Coverage, Finding, Holder, Host, Location, Remedy, Report, SyntheticShape, WaitingThread
from ..sizes import format_size


@dataclass
class Gauge:
    """One of the host's resources against its limit."""

    label: str
    text: str
    share: float | None


def effect(remedy: Remedy) -> str:
    return "same results" if remedy.same_results else "changes results"


def remedies_of(findings: list[Finding]) -> list[Remedy]:
    return list({remedy.summary: remedy for finding in findings for remedy in finding.remedies}.values())


def need(report: Report) -> str | None:
    """What a job that ran out needs of a GPU, and which would do."""
    gpu = max(report.gpus, key=lambda each: each.needed_bytes or 0, default=None)
    if gpu is None or not gpu.needed_bytes or report.origin not in ("check", "compare"):
        return None
    size = format_size(gpu.needed_bytes) + " on a GPU" * (len(report.gpus) > 1)
    if gpu.needed_is_lower_bound:
        return f"At least {size}; the whole job may need more."
    is_in_pieces = gpu.needed_bytes <= (gpu.capacity_bytes or 0)
    whole = f"{size} for the whole job" + ", and room for fragmentation." * is_in_pieces + "." * (not is_in_pieces)
    enough = f"The smallest common GPU that would do is {report.smallest_gpu}."
    return f"{whole} {enough if report.smallest_gpu else 'No common GPU would do.'}"


def place(file: str | None, line: int | None) -> str:
    return "" if not file else f"{file}:{line}" if line else file


def host_gauges(host: Host) -> list[Gauge]:
    figures = [
        ("RAM", host.measured_pss_bytes or host.peak_pss_bytes, host.projected_pss_bytes, host.limit_bytes),
        ("shared memory", host.peak_shm_bytes, host.projected_shm_bytes, host.shm_limit_bytes),
        ("open files", host.peak_descriptors, host.projected_descriptors, host.descriptor_limit),
    ]
    gauges = []
    for label, peak, projected, limit in figures:
        used = max(peak or 0, projected or 0)
        if used:
            show = "{:,}".format if label == "open files" else format_size
            text = show(used) + (f" of {show(limit)}" if limit and limit > 0 else "")
            if show(used) != show(peak or 0):
                text += f" (projected from {show(peak)})" if peak else " (projected)"
            gauges.append(Gauge(label, text, used / limit if limit and limit > 0 else None))
    return gauges


def holder_name(holder: Holder) -> str:
    category = (holder.category or "").replace("other_tensors", "").replace("_", " ")
    return ", ".join(part for part in (holder.name, holder.module, category) if part)


def shape_words(shape: SyntheticShape) -> str:
    return f"{shape.operator} gave {'×'.join(map(str, shape.shape)) or 'a scalar'}"


def waiting_place(thread: WaitingThread) -> Location | None:
    return thread.at or (thread.stack[0] if thread.stack else None)


def fold_threads(report: Report) -> list[tuple[str, WaitingThread]]:
    """Threads that wait for the same thing at the same line, as their names and the first of them."""
    groups: dict[tuple[object, ...], list[WaitingThread]] = defaultdict(list)
    for thread in report.threads:
        at = waiting_place(thread)
        groups[thread.waits_for, at and at.file, at and at.line].append(thread)
    return [(_thread_names(group), group[0]) for group in groups.values()]


def _thread_names(threads: list[WaitingThread]) -> str:
    names = [t.process if t.thread == "MainThread" else f"{t.process} ({t.thread})" for t in threads]
    return ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")


def coverage(steps: Coverage) -> str:
    rehearsed = "was rehearsed" if steps.steps_run == 1 else "were rehearsed"
    if steps.steps_total is None:
        return f"{steps.steps_run:,} {rehearsed}; the job's total is not known"
    return f"{steps.steps_run:,} of {steps.steps_total:,} {rehearsed}"
