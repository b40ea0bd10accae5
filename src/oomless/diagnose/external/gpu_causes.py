"""Words the evidence for a GPU's cause from the figures of one message."""

from __future__ import annotations

from dataclasses import asdict

from ...record.logs.figures import Figures
from ...sizes import format_size
from ..causes.catalog import finding
from ..causes.oom_facts import OomFacts
from ..model import Cause, Finding, Remedy


def gpu_finding(cause: Cause, figures: Figures) -> Finding:
    evidence = {
        f"{name}_bytes": size for name, size in asdict(figures).items() if isinstance(size, int) and name != "gpu"
    }
    found = finding(cause, evidence=evidence, details=_details(cause, figures))
    if cause == "fragmentation":  # a log does not say which torch wrote it
        found.remedies.insert(1, Remedy("Before torch 2.1, set max_split_size_mb:512 there, which can be slower", True))
    return found


def breakdown(figures: Figures) -> dict[str, int]:
    parts = {"other_tensors": figures.allocated, "contexts": figures.other}
    if figures.reserved is not None and figures.allocated is not None:
        parts["fragmentation"] = figures.reserved - figures.allocated
    if outside := OomFacts.of_message(figures).outside_allocator:
        parts["other_processes" if OomFacts.of_message(figures).is_crowded else "contexts"] = outside
    return {name: size for name, size in parts.items() if size is not None and size >= 0}


def _details(cause: Cause, figures: Figures) -> list[str]:
    requested, capacity, free = map(format_size, (figures.requested, figures.capacity, figures.free))
    idle = (figures.reserved or 0) - (figures.allocated or 0)
    if cause == "other_process":
        outside, reserved = format_size(OomFacts.of_message(figures).outside_allocator), format_size(figures.reserved)
        return [f"{capacity} - {free} free - {reserved} reserved here = {outside} elsewhere", *_processes(figures)]
    if cause == "memory_fraction":
        return [f"It may use {format_size(figures.allowed)}, and asked for {requested} more with {free} free"]
    if cause == "fragmentation":
        return [
            f"{format_size(idle)} reserved but unallocated + {free} free would cover the {requested} asked for",
            "empty_cache() cannot help: PyTorch had already given back every segment that it could",
        ]
    if figures.requested is None or not figures.capacity:
        return []
    if cause == "single_huge_request":
        return [f"{requested} is {figures.requested / figures.capacity:.0%} of the {capacity} there is"]
    if figures.allocated is None:
        return []
    details = [f"Tensors held {format_size(figures.allocated)} of {capacity} when it asked for {requested} more"]
    if cause == "too_large" and figures.reserved is not None:
        details.append(
            f"Only {format_size(max(idle, 0))} was reserved but unallocated, so allocator settings can gain little"
        )
    return details


def _processes(figures: Figures) -> list[str]:
    """Describe the other processes on the GPU.

    In a container the job is listed under a pid that is not its own, so one entry of its size is left out.
    """
    reserved = figures.reserved or 0
    others = sorted(figures.processes, key=lambda process: -process[1])
    if sum(size for _, size in others) > (OomFacts.of_message(figures).outside_allocator or 0) + reserved / 2:
        others.remove(min(others, key=lambda process: (process[1] < reserved, abs(process[1] - reserved))))
    if len(others) > 2 and others[-1][1] >= 0.9 * others[0][1]:
        return [
            f"{len(others)} processes hold about {format_size(others[0][1])} each, as ranks or workers of one job do"
        ]
    return [f"Process {pid} holds {format_size(size)}" for pid, size in others[:3]]
