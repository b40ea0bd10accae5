"""The report on a memory snapshot: what was alive at the OOM or the peak, by the line that made it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from itertools import accumulate

from ...record.frames import ExternalFrame, users_frame
from ...record.logs.figures import Figures
from ...record.snapshots.devices import Device, Stack
from ...sizes import MIB, format_size
from ..advice.traits import JobTraits, stack_text
from ..gaps import gap
from ..model import Failure, Gpu, GpuSample, Holder, Remedy, Report
from ..verdict import conclude
from .advice import remedies_for
from .commands import next_commands
from .gpu_causes import gpu_finding
from .phases import computes, phase_of_stack
from .setting import setting_of

_SAMPLES = 300  # intervals of the trace, of each of which the timeline keeps the lowest and the highest moment
_MOST_HOLDERS = 100
_IMBALANCE = 1.25  # the fullest GPU against the median of the others
_REBALANCE = Remedy("Move work off this GPU: use DistributedDataParallel, or a lower max_memory for it", False)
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
        self.peak = self.allocated.index(max(self.allocated))
        self.moment = self.oom.event + 1 if self.oom else self.peak

    def categories(self, moment: int) -> dict[str, int]:
        idle = max(self.device.reserved[moment] - self.allocated[moment], 0)
        unused = "cached" if self.device.is_expandable else "fragmentation"
        return {**{category: sizes[moment] for category, sizes in self.sizes.items()}, unused: idle}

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
        sizes = self.alive(self.moment)
        return [_holder(size, at, category, self.device.index) for (at, category), size in sizes.items()]

    def alive(self, moment: int) -> Counter[tuple[ExternalFrame | None, str]]:
        """Bytes by the line that made them and their category."""
        sizes: Counter[tuple[ExternalFrame | None, str]] = Counter()
        for allocation in self.device.allocations:
            if allocation.born < moment <= allocation.died:
                sizes[_origin(allocation.stack), _purpose(allocation.stack)[0]] += allocation.size
        return sizes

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
    imbalance = _imbalance(histories)
    report.notes = [*imbalance, *_notes(main.device)]
    report.method = list(_METHOD)
    stacks = dict.fromkeys(allocation.stack for allocation in main.device.allocations)
    files = dict.fromkeys(frame.file for stack in stacks for frame in stack)
    traits = JobTraits(stack_text(main.oom.stack if main.oom else ()), "\n".join(files))
    if main.oom:
        _explain_oom(report, main, traits)
        if imbalance and report.findings and main is max(histories, key=lambda history: max(history.allocated)):
            report.findings[0].remedies.insert(0, _REBALANCE)
    else:
        report.gaps.append(gap("snapshot_only"))
    conclude(report)
    report.next_commands = next_commands(report, traits)
    return report


def _explain_oom(report: Report, history: _DeviceHistory, traits: JobTraits) -> None:
    device, oom = history.device, history.device.ooms[-1]
    allocated, reserved = history.allocated[history.moment], device.reserved[history.moment]
    traits.add("gpu_oom", "expandable" if device.is_expandable else None)
    _, site, phase = setting_of(oom.stack, traits, [], [])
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
    if finding := gpu_finding(figures, phase, site, traits, is_expandable=device.is_expandable):
        finding.remedies = remedies_for(traits, finding)
        finding.file, finding.line = failure.file, failure.line
        finding.evidence["reachable_bytes"] = finding.evidence.pop("capacity_bytes", None)
        report.findings.append(finding)
    if len(device.ooms) > 1:
        report.notes.insert(0, f"This is the last of {len(device.ooms)} OOMs in the trace.")
    if any(allocation.born > oom.event for allocation in device.allocations):
        report.notes.insert(0, "Allocations go on after it, so it was caught, by the script or by PyTorch itself.")


def _imbalance(histories: list[_DeviceHistory]) -> list[str]:
    """Name a GPU that holds much more than the others, and what makes the difference."""
    *others, fullest = sorted(histories, key=lambda history: max(history.allocated))
    if not others:
        return []
    usual = others[(len(others) - 1) // 2]
    most, less = max(fullest.allocated), max(usual.allocated)
    if most <= _IMBALANCE * less + MIB:
        return []
    (at, _), size = (fullest.alive(fullest.peak) - usual.alive(usual.peak)).most_common(1)[0]
    origin = f" {format_size(size)} of the difference was made at {at.file}:{at.line}." if at else ""
    return [
        f"The GPUs are imbalanced: at their peaks, tensors held {format_size(most)} on GPU {fullest.device.index} and "
        f"{format_size(less)} on GPU {usual.device.index}.{origin} DataParallel gathers outputs on its first GPU, "
        "and a device_map can split a model unevenly."
    ]


def _notes(device: Device) -> list[str]:
    notes = [
        f"At the dump, {format_size(device.reserved[-1])} was reserved. Fragmentation was "
        f"{format_size(sum(device.holes))}, which is the free space in segments that are in use (largest piece: "
        f"{format_size(max(device.holes, default=0))}). empty_cache() would have released "
        f"{'up to ' * device.is_expandable}{format_size(device.releasable)}."
    ]
    if device.is_expandable:
        notes.append("Expandable segments are on. Their free space is no fragmentation, since it can be mapped anew.")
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
