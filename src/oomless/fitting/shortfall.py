"""When nothing fits: how far off it is, what would help, and the smallest GPU that would do."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ..diagnose.gpu_summary import margin_for
from ..diagnose.model import Gpu, Remedy
from ..diagnose.need import smallest_gpu
from ..probe.events.gpu import GpuMemory
from ..probe.events.job import JobStopped
from ..sizes import GIB, format_size
from ..virtual.catalog import GpuSpec
from .arguments import ranks_of
from .trial import Trial, peak_bytes

_BETWEEN_RUNS = 1.04  # by which the RAM of the next rehearsal may differ


@dataclass
class Shortfall:
    claim: str
    headline: str
    notes: list[str] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    gpu_bytes: int | None = None
    ram_bytes: int | None = None
    smallest_gpu: GpuSpec | None = None
    enough_ram: int | None = None


def shortfall(nearest: Trial, measured: Trial | None, floor: Trial | None, claim: str) -> Shortfall:
    """Work out how far off the nearest trial is. `claim` starts the headline, as "No plan fits" does.

    `measured` is the job on huge GPUs, with the fixes of `nearest` but nothing checkpointed or offloaded. `floor` is
    the same with no activation kept, where that too is more than the GPUs hold.
    """
    found = Shortfall(claim, f"{claim}. {nearest.report.headline}")
    if measured is not None and measured.gpus and (nearest.lacks_gpu or nearest.plan.offload_above is not None):
        _add_gpus(found, nearest, measured)
    if floor is not None and floor.gpus and floor.report.failure is None and found.gpu_bytes:
        _add_floor(found, floor)
    if nearest.lacks_ram and not nearest.lacks_gpu and nearest.hosts:
        _add_ram(found, nearest, measured)
    return found


def _add_gpus(found: Shortfall, nearest: Trial, measured: Trial) -> None:
    own = nearest.record.job.cards
    gpu = max(measured.gpus, key=lambda each: peak_bytes(each) - own[each.index].capacity_bytes)
    spec, peak = own[gpu.index], peak_bytes(gpu)
    needed = peak + (gpu.overhead_bytes or 0)
    margin = margin_for(measured.record, spec, peak)
    if needed + margin <= spec.capacity_bytes:  # a cap of its own, say, which no larger GPU lifts
        return
    is_whole = measured.report.failure is None and not any(
        stop.reason != "answered" for stop in measured.of(JobStopped)
    )
    least = "" if is_whole else "at least "
    found.gpu_bytes = needed + margin - spec.capacity_bytes
    figures = f"{least}{format_size(needed)} on a GPU of {format_size(spec.capacity_bytes)}"
    if nearest.lacks_gpu:
        found.headline = f"{found.claim}: it needs {figures}"
        found.notes.append(
            f"It is {least}{format_size(found.gpu_bytes)} short, with a margin of {format_size(margin)}."
        )
    else:
        found.notes.append(f"With nothing offloaded it needs {figures}.")
    found.smallest_gpu = _smallest_gpu(measured) if is_whole else None
    if found.smallest_gpu:
        size = format_size(found.smallest_gpu.capacity_bytes)
        found.remedies.append(
            Remedy(f"Use a larger GPU: {found.smallest_gpu.name} ({size}) is the smallest that would do", True)
        )
    elif is_whole:
        found.notes.append("No common GPU would do by itself.")
    found.remedies += _what_would_help(measured, gpu, spec.capacity_bytes - margin - (gpu.overhead_bytes or 0))


def _add_floor(found: Shortfall, floor: Trial) -> None:
    needed, spec = max(peak_bytes(gpu) + (gpu.overhead_bytes or 0) for gpu in floor.gpus), _smallest_gpu(floor)
    smaller = f" With them, and RAM to offload to, {spec.name} may do." if spec and spec != found.smallest_gpu else ""
    found.notes.append(f"Checkpointing and offloading could bring it down to {format_size(needed)} at best.{smaller}")


def _smallest_gpu(measured: Trial) -> GpuSpec | None:
    return smallest_gpu(measured.record, measured.gpus)


def _what_would_help(measured: Trial, gpu: Gpu, room: int) -> list[Remedy]:
    samples = [each for each in measured.of(GpuMemory) if each.card == gpu.index]
    state = max(
        (sum(each.categories.values()) for each in samples), default=0
    )  # weights, gradients and the optimizer's
    peak = peak_bytes(gpu)
    if measured.tight_phase == "validation":
        return [Remedy("Use a smaller batch for validation, which is where it peaks", False)]
    if measured.tight_phase == "train" and state * 2 < peak and state < room:
        return [Remedy("Write {batch} for the batch in the command, and `oomless fit` finds the largest", False)]
    held = f"the {format_size(state)} of weights, gradients and optimizer state" if state else "the weights"
    rest = peak - state if measured.tight_phase == "train" else 0
    gpus = math.ceil((peak - rest) / (room - rest)) * ranks_of(measured) if room > rest else None
    over = f"at least {max(gpus, 2)}" if gpus else "several"
    return [Remedy(f"Shard {held} over {over} GPUs (FSDP or ZeRO)", False)]


def _add_ram(found: Shortfall, nearest: Trial, measured: Trial | None) -> None:
    offloads = nearest.plan.offload_above is not None
    limit = nearest.hosts[0].ram.limit or 0
    source = measured if measured and measured.hosts and not offloads else nearest
    needed = max(host.ram.projected for host in source.hosts)
    enough = max(host.ram.enough for host in source.hosts) * _BETWEEN_RUNS
    if enough <= limit:  # one request that was refused, which no sample shows
        return
    least = "at least " if any(stop.reason == "host" for stop in source.of(JobStopped)) else ""
    why = "offloading makes it fit the GPUs, but then it" if offloads else "it"
    found.headline = (
        f"{found.claim} on this host: {why} needs {least}{format_size(needed)} of RAM, of {format_size(limit)}"
    )
    found.enough_ram, found.ram_bytes = math.ceil(enough / GIB) * GIB, int(enough) - limit
    found.remedies.insert(0, Remedy(f"Use a host with {least}{format_size(found.enough_ram)} of RAM", True))
