"""Names a GPU's cause from the figures of one failure and its site, and words the evidence."""

from __future__ import annotations

from dataclasses import asdict

from ...record.logs.figures import Figures
from ...sizes import GIB, format_size
from ..advice.traits import JobTraits
from ..causes.catalog import finding
from ..causes.oom_facts import OTHERS, OomFacts
from ..model import Cause, Finding
from .sites import StackSite

_DOMINANT = 0.5  # of the GPU, for a request that is also larger than all tensors together
_ONE_CONTEXT = 1.5 * GIB  # what one process and a desktop can hold outside the allocator
# The causes that a message shows by its wording, whatever its figures.
_SAID: dict[str, Cause] = {
    "swallowed": "swallowed_oom",
    "busy_at_start": "other_process",
    "own_cap": "memory_fraction",
    "paged": "optimizer_state",
}
_SUMMARIES = {
    "busy_at_start !unified": "Other processes hold part of the share that gpu_memory_utilization asks for.",
    "other_process small_outside": "The CUDA context, the desktop and other processes take much of so small a GPU.",
    "other_process unified": "This GPU shares its memory with the CPU, so every program and the page cache count.",
    "paged": "bitsandbytes could not get unified memory for a paged optimizer's state. Windows and WSL allow little.",
    "single_huge_request dominant": "One request is larger than all of the job's other tensors together.",
    "validation no_grad": "It ran out in validation, which often gathers outputs or uses larger inputs.",
}


def gpu_finding(
    figures: Figures, phase: str | None, site: StackSite | None, traits: JobTraits, *, is_expandable: bool = False
) -> Finding | None:
    """`is_expandable` says that what was idle lay in expandable segments, where it is no fragmentation."""
    facts = OomFacts.of_message(figures)
    is_dominant = facts.share(facts.requested or 0) >= _DOMINANT and (facts.requested or 0) > (facts.allocated or 0)
    shown = {
        "fragmented": facts.is_fragmented and not is_expandable,
        "has_room": facts.has_room,
        "small_outside": 0 < (facts.outside_allocator or 0) < _ONE_CONTEXT,
        "unaccounted": facts.share(unaccounted(figures)) > OTHERS,
        "dominant": is_dominant and not facts.is_huge_request,
    }
    traits.add(*(name for name, holds in shown.items() if holds))
    cause = _cause(figures, phase, site, traits)
    if cause is None:
        return None
    evidence = {
        f"{name}_bytes": size for name, size in asdict(figures).items() if isinstance(size, int) and name != "gpu"
    }
    traits.add(cause)
    summary = next((text for condition, text in _SUMMARIES.items() if traits.hold(condition)), None)
    details = _details(cause, figures, traits)
    if site and site.cause == cause:
        summary = site.summary
    elif site and not site.cause and cause != "other_process":
        details.insert(0, site.summary)
    return finding(cause, summary, evidence=evidence, details=details)


def unaccounted(figures: Figures) -> int:
    """What was neither in tensors nor free, by a message that does not say how much was reserved."""
    if figures.reserved is not None or figures.allocated is None or figures.free is None or not figures.capacity:
        return 0
    return figures.capacity - figures.allocated - figures.free


def _cause(figures: Figures, phase: str | None, site: StackSite | None, traits: JobTraits) -> Cause | None:
    if said := next((cause for name, cause in _SAID.items() if traits.hold(name)), None):
        return said
    facts = OomFacts.of_message(figures)
    cause = facts.likeliest_cause(phase, traits.hold("exabyte|block_limit"))
    if cause in ("other_process", "memory_fraction"):
        return cause
    # The driver's error, as the weights first go to the GPU, is as likely to come from a GPU that was full already.
    if site and site.cause and not traits.hold("weights driver|library"):
        return site.cause
    if cause == "fragmentation" and not traits.hold("fragmented"):
        return "too_large"
    if cause != "too_large":
        return cause
    would_fit = facts.share((facts.allocated or 0) + (facts.requested or 0)) <= 1
    if would_fit and traits.hold("unaccounted"):
        return None
    return "single_huge_request" if traits.hold("dominant") else cause


def breakdown(figures: Figures) -> dict[str, int]:
    parts = {"other_tensors": figures.allocated, "contexts": figures.other}
    if figures.reserved is not None and figures.allocated is not None:
        parts["fragmentation"] = figures.reserved - figures.allocated
    if outside := OomFacts.of_message(figures).outside_allocator:
        parts["other_processes" if OomFacts.of_message(figures).is_crowded else "contexts"] = outside
    return {name: size for name, size in parts.items() if size is not None and size >= 0}


def _details(cause: Cause, figures: Figures, traits: JobTraits) -> list[str]:
    requested, capacity, free = map(format_size, (figures.requested, figures.capacity, figures.free))
    idle = (figures.reserved or 0) - (figures.allocated or 0)
    if traits.hold("exabyte"):
        return ["No real tensor is that large: a size overflowed, or came from a collective that went wrong"]
    if traits.hold("block_limit"):
        return ["The device limits the size of one block, however much is free"]
    if traits.hold("busy_at_start"):
        used = format_size((figures.capacity or 0) - (figures.free or 0))
        share = 100 * (figures.free or 0) // (figures.capacity or 1) / 100
        return [
            f"{used} of {capacity} was in use before vLLM started, and it wants {requested} to be free",
            f"What was free allows a gpu_memory_utilization of {share}",
        ]
    if cause == "other_process":
        outside, reserved = format_size(OomFacts.of_message(figures).outside_allocator), format_size(figures.reserved)
        return [f"{capacity} - {free} free - {reserved} reserved here = {outside} elsewhere", *_processes(figures)]
    if cause == "memory_fraction" and figures.allowed:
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
    if cause == "too_large" and figures.reserved is not None and not OomFacts.of_message(figures).is_fragmented:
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
