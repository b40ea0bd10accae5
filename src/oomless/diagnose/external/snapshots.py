"""The report on a memory snapshot: what was alive at the OOM or the peak, by the line that made it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from itertools import accumulate

from ...record.frames import ExternalFrame, users_frame
from ...record.logs.figures import Figures
from ...record.snapshots.devices import Device, Stack
from ...sizes import format_size
from ..causes.oom_facts import OomFacts
from ..gaps import gap
from ..model import Failure, Gpu, GpuSample, Holder, Report
from ..verdict import conclude
from .commands import next_commands
from .gpu_causes import gpu_finding
from .phases import computes, phase_of_stack

_SAMPLES = 300  # intervals of the trace, of each of which the timeline keeps the lowest and the highest moment
_MOST_HOLDERS = 100
_METHOD = [
    "Only the snapshot was read. Its trace was replayed backwards from the state at the dump.",
    "Categories and phases are inferred from the function names in each allocation's stack.",
    "A snapshot shows neither the GPU's capacity nor the memory outside PyTorch's allocator.",
]


class _DeviceHistory:
    """A device's memory at each moment. Moment 0 is before the first event, and moment n after the nth."""

    def __init__(self, device: Device) -> None:
        self.device = device
        changes: dict[str, list[int]] = {}
        self.phases: list[str | None] = [None] * len(device.reserved)
        for allocation in device.allocations:
            category, phase = _purpose(allocation.stack)
            if category not in changes:
                changes[category] = [0] * (len(device.reserved) + 1)
            changes[category][allocation.born + 1] += allocation.size
            changes[category][allocation.died + 1] -= allocation.size
            if allocation.born >= 0:
                self.phases[allocation.born + 1] = phase
        for moment in range(1, len(self.phases)):
            self.phases[moment] = self.phases[moment] or self.phases[moment - 1]
        self.sizes = {category: list(accumulate(steps[:-1])) for category, steps in changes.items()}
        self.allocated = [sum(sizes) for sizes in zip([0] * len(device.reserved), *self.sizes.values(), strict=True)]
        self.oom = device.ooms[-1] if device.ooms else None
        self.moment = self.oom.event + 1 if self.oom else self.allocated.index(max(self.allocated))

    def categories(self, moment: int) -> dict[str, int]:
        idle = max(self.device.reserved[moment] - self.allocated[moment], 0)
        return {**{category: sizes[moment] for category, sizes in self.sizes.items()}, "fragmentation": idle}

    def gpu(self) -> Gpu:
        device = self.device
        gpu = Gpu(device.index, None, max(self.allocated), max(device.reserved), breakdown=self.categories(self.moment))
        gpu.final_reserved_bytes = device.reserved[-1]
        times = [time for time in device.times if time]
        timed = len(times) == len(device.times) and len(set(times[:1] + times[-1:])) == 2
        gpu.timeline_unit = "seconds" if timed else "events"
        for moment in self._sampled() if len(device.times) > 1 else []:
            at = (times[max(moment - 1, 0)] - times[0]) / 1e6 if timed else moment
            gpu.timeline.append(GpuSample(at, self.phases[moment], self.categories(moment)))
        return gpu

    def holders(self) -> list[Holder]:
        sizes: Counter[tuple[ExternalFrame | None, str]] = Counter()
        for allocation in self.device.allocations:
            if allocation.born < self.moment <= allocation.died:
                sizes[_origin(allocation.stack), _purpose(allocation.stack)[0]] += allocation.size
        return [_holder(size, at, category, self.device.index) for (at, category), size in sizes.items()]

    def _sampled(self) -> list[int]:
        count = len(self.allocated)
        stride, moments = -(-count // _SAMPLES), {0, self.moment, count - 1}
        for start in range(0, count, stride):
            stretch = range(start, min(start + stride, count))
            moments |= {pick(stretch, key=self.allocated.__getitem__) for pick in (min, max)}
        return sorted(moments)


def diagnose_snapshot(devices: list[Device]) -> Report:
    histories = [_DeviceHistory(device) for device in devices]
    main = max(histories, key=lambda history: (history.oom is not None, max(history.allocated)))
    held, reserved = format_size(main.allocated[main.moment]), format_size(main.device.reserved[main.moment])
    when = "at its peak" if len(main.device.times) > 1 else "at the dump"
    report = Report(f"No OOM is recorded: tensors held {held} {when}, of {reserved} reserved", "snapshot")
    report.gpus = [history.gpu() for history in histories]
    report.holders = sorted(main.holders(), key=lambda holder: -holder.bytes)[:_MOST_HOLDERS]
    report.notes = _notes(main.device)
    report.method = list(_METHOD)
    if main.oom:
        _explain_oom(report, main)
    else:
        report.gaps.append(gap("snapshot_only"))
    conclude(report)
    report.next_commands = next_commands(report)
    return report


def _explain_oom(report: Report, history: _DeviceHistory) -> None:
    device, oom = history.device, history.device.ooms[-1]
    allocated, reserved = history.allocated[history.moment], device.reserved[history.moment]
    phase = phase_of_stack(oom.stack)
    failure = Failure("gpu_oom", phase, oom.requested, None, allocated, reserved, oom.free, device.index)
    if at := _origin(oom.stack):
        failure.file, failure.line = at.file, at.line
    report.failure = failure
    report.headline = (
        f"The job ran out of GPU memory asking for {format_size(oom.requested)}, "
        f"with {format_size(allocated)} in tensors"
    )
    # What the allocator could reach stands in for the capacity.
    figures = Figures(oom.requested, None if oom.free is None else reserved + oom.free, allocated, reserved, oom.free)
    if cause := OomFacts.of_message(figures).likeliest_cause(phase):
        finding = gpu_finding(cause, figures)
        finding.file, finding.line = failure.file, failure.line
        finding.evidence["reachable_bytes"] = finding.evidence.pop("capacity_bytes", None)
        report.findings.append(finding)
    if len(device.ooms) > 1:
        report.notes.insert(0, f"This is the last of {len(device.ooms)} OOMs in the trace.")
    if any(allocation.born > oom.event for allocation in device.allocations):
        report.notes.insert(0, "Allocations go on after it, so it was caught, by the script or by PyTorch itself.")


def _notes(device: Device) -> list[str]:
    notes = [
        f"At the dump, {format_size(device.reserved[-1])} was reserved. Fragmentation was "
        f"{format_size(sum(device.holes))}, which is the free space in segments that are in use (largest piece: "
        f"{format_size(max(device.holes, default=0))}). empty_cache() would have released "
        f"{format_size(device.releasable)}."
    ]
    if not any(allocation.stack for allocation in device.allocations):
        notes.append("It holds no stacks. Call torch.cuda.memory._record_memory_history() before building the model.")
    return notes


def _holder(size: int, at: ExternalFrame | None, category: str, gpu: int) -> Holder:
    if at is None:
        name = "made by the backward pass" if category == "gradients" else "made while no stack was recorded"
        return Holder(size, category, name, gpu=gpu)
    return Holder(size, category, f"made in {at.function}", file=at.file, line=at.line, gpu=gpu)


@lru_cache(maxsize=4096)
def _origin(stack: Stack) -> ExternalFrame | None:
    return users_frame(stack) or next((frame for frame in reversed(stack) if frame.file), None)


@lru_cache(maxsize=4096)
def _purpose(stack: Stack) -> tuple[str, str | None]:
    """The category and the phase of what this stack allocates."""
    phase = phase_of_stack(stack)
    functions = {frame.function for frame in stack}
    if phase == "optimizer":
        return "optimizer_state", phase
    if "backward" in functions:
        return "gradients", phase
    if computes(stack):
        return "activations", phase or "train"
    if "_apply" in functions or any(f.function == "__init__" and "torch/nn/" in f.path for f in stack):
        return "parameters", phase or "setup"
    return "other_tensors", phase
