"""Turns a report's GPUs into bars, for the terminal and the page alike."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from ..diagnose.model import CATEGORIES, PHASES, Failure, Gpu, Report
from ..sizes import format_size

ALIKE = 0.02  # GPUs whose figures differ by less than this share of their capacity are shown as one
_SORTED_TENSORS = {"parameters", "gradients", "optimizer_state", "activations"}
_MOST_PARTS = 6
_SMALL = 0.005  # a share of the whole that is not worth a word


@dataclass
class Bar:
    label: str
    bytes: int
    remark: str = ""
    alarm: bool = False


@dataclass
class GpuGroup:
    """One GPU, or the fullest of several that are alike."""

    gpu: Gpu
    alike: list[Gpu]
    failure: Failure | None  # if this GPU ran out

    @property
    def title(self) -> str:
        if len(self.alike) == 1:
            return f"GPU {self.gpu.index}" + (f" on {self.gpu.node}" if self.gpu.node else "")
        nodes = sorted({gpu.node or "" for gpu in self.alike})
        if len(nodes) > 1:
            return f"{len(self.alike)} GPUs on {len(nodes)} nodes"
        return f"GPUs {ranges([gpu.index for gpu in self.alike])}" + (f" on {nodes[0]}" if nodes[0] else "")

    @property
    def description(self) -> str:
        gpu = self.gpu
        capacity = format_size(gpu.capacity_bytes) if gpu.capacity_bytes else None
        named = gpu.name and gpu.name.replace(" ", "").lower() != (capacity or "").replace(".0 ", "").lower()
        return ", ".join(part for part in (gpu.name if named else None, capacity) if part)

    @property
    def scale(self) -> int:
        """The bytes that fill a bar."""
        return self.gpu.capacity_bytes or max(1, sum(self.gpu.breakdown.values()), *(bar.bytes for bar in self.bars()))

    def bars(self) -> list[Bar]:
        return self._phase_bars() if self.gpu.phases else self._breakdown_bars() or self._peak_bars()

    def fullest(self) -> Bar | None:
        return max(self._phase_bars() or self._peak_bars(), key=lambda bar: (bar.alarm, bar.bytes), default=None)

    def parts(self) -> list[tuple[str, int]]:
        """The breakdown, largest first."""
        least = _SMALL * sum(self.gpu.breakdown.values())
        parts = [(category_label(name, self.gpu), size) for name, size in self.gpu.breakdown.items() if size > least]
        return sorted(parts, key=lambda part: -part[1])

    def account(self) -> str:
        """The parts in a sentence. They add up to the highest bar or, where it ran out, to the GPU's size."""
        sizes = dict(self.gpu.breakdown)
        free = self.failure.free_bytes if self.failure else None
        cached = sizes.pop("fragmentation", 0) if free is None else 0
        named = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_PARTS]
        parts = {
            category_label(name, self.gpu): sizes[name] for name in named if sizes[name] > _SMALL * sum(sizes.values())
        }
        parts |= {"the rest": sum(sizes.values()) - sum(parts.values()), "free": free or 0}
        listed = ", ".join(
            f"{label} {format_size(size)}" for label, size in parts.items() if size >= _SMALL * sum(sizes.values())
        )
        if self.failure and free is not None and self.failure.requested_bytes:
            return f"When it ran out: {listed}. It asked for {format_size(self.failure.requested_bytes)}."
        more = f" PyTorch reserves {format_size(cached)} more." * (cached > _SMALL * self.scale)
        return f"{'When it ran out' if self.failure and not self.failure.projected else 'At the peak'}: {listed}.{more}"

    def _phase_bars(self) -> list[Bar]:
        gpu = self.gpu
        sizes = {phase: size + (gpu.overhead_bytes or 0) for phase, size in gpu.phases.items()}
        if gpu.needed_by_phase:
            return self._needed_bars()
        if not sizes:
            return []
        marked = (self.failure and self.failure.phase) or max(sizes, key=lambda phase: sizes[phase])
        bars = {phase: Bar(phase, size) for phase, size in sizes.items()}
        bars[marked] = self._marked(marked, sizes.get(marked, max(sizes.values())))
        return _in_order(bars)

    def _needed_bars(self) -> list[Bar]:
        """Each phase as it is on a GPU with room."""
        gpu, failed = self.gpu, self.failure and self.failure.phase
        sizes = ({failed: 0} if failed else {}) | gpu.needed_by_phase
        highest = max(sizes, key=lambda phase: (sizes[phase], phase == failed))
        sizes[highest] = gpu.needed_bytes or sizes[highest]
        bars = {phase: Bar(phase, size, alarm=size > self.scale) for phase, size in sizes.items()}
        bars[highest].remark = _needed(gpu)
        if failed:
            bars[failed].alarm = True
            bars[failed].remark = ", ".join(filter(None, [bars[failed].remark, "runs out here first"]))
        return _in_order(bars)

    def _peak_bars(self) -> list[Bar]:
        peak = self.gpu.peak_allocated_bytes
        return [] if peak is None else [self._marked("peak", peak + (self.gpu.overhead_bytes or 0))]

    def _marked(self, label: str, size: int) -> Bar:
        """The bar that the verdict rests on."""
        gpu = self.gpu
        if self.failure:
            return Bar(
                label, gpu.needed_bytes or size, _needed(gpu) if gpu.needed_bytes else "when it ran out", alarm=True
            )
        if gpu.headroom_bytes is None or gpu.headroom_bytes < 0:
            return Bar(label, size)
        remark = f"leaves {format_size(gpu.headroom_bytes)}"
        if gpu.margin_bytes and gpu.headroom_bytes < gpu.margin_bytes:
            remark += f", under the margin of {format_size(gpu.margin_bytes)}"
        return Bar(label, size, remark)

    def _breakdown_bars(self) -> list[Bar]:
        bars = [Bar(label, size) for label, size in self.parts()]
        if bars and self.failure and self.failure.free_bytes is not None:
            bars.append(Bar("free", self.failure.free_bytes))
        if bars and self.failure and self.failure.requested_bytes is not None:
            bars.append(Bar("asked for", self.failure.requested_bytes, alarm=True))
        return bars


def _needed(gpu: Gpu) -> str:
    return "needed at least" if gpu.needed_is_lower_bound else "needed"


def _in_order(bars: dict[str, Bar]) -> list[Bar]:
    order = {phase: place for place, phase in enumerate(PHASES)}
    return sorted(bars.values(), key=lambda bar: order.get(bar.label, len(order)))


def fold_gpus(report: Report) -> list[GpuGroup]:
    """Group alike GPUs. Those that ran out come first, then the fullest."""
    groups: list[GpuGroup] = []
    for gpu in sorted(report.gpus, key=lambda gpu: (_failure_on(gpu, report) is None, -_load(gpu))):
        failure = _failure_on(gpu, report)
        twin = next((group for group in groups if group.failure is failure and _alike(group.gpu, gpu)), None)
        if twin:
            twin.alike.append(gpu)
        else:
            groups.append(GpuGroup(gpu, [gpu], failure))
    return groups


def category_label(name: str, gpu: Gpu) -> str:
    known = set(gpu.breakdown).union(*(sample.categories for sample in gpu.timeline))
    if name == "other_tensors" and not known & _SORTED_TENSORS:
        return "tensors"
    labels = {"contexts": "CUDA context and libraries", "fragmentation": "reserved but unallocated"}
    labels |= {
        "kv_cache": "key-value cache",
        "garbage": "uncollected garbage",
        "cudnn_trials": "cudnn.benchmark's trials",
    }
    return labels.get(name, name.replace("_", " ") if name in CATEGORIES else name)


def ranges(numbers: list[int]) -> str:
    """Such as `0-3, 6`."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def _failure_on(gpu: Gpu, report: Report) -> Failure | None:
    failure = report.failure
    if failure is None:
        return None
    if gpu.needed_bytes is not None and not gpu.needed_by_phase:
        return failure if failure.kind == "gpu_oom" else _RAN_OUT
    named = failure.gpu == gpu.index and (not failure.node or failure.node == gpu.node)
    return failure if failure.kind == "gpu_oom" and (named or len(report.gpus) == 1) else None


_RAN_OUT = Failure("gpu_oom")  # for a GPU that ran out in a job whose failure is of another kind, such as a hang


def _load(gpu: Gpu) -> int:
    return gpu.needed_bytes or (gpu.peak_allocated_bytes or 0) + (gpu.overhead_bytes or 0)


def _alike(first: Gpu, second: Gpu) -> bool:
    if (first.name, first.capacity_bytes) != (second.name, second.capacity_bytes):
        return False
    phases = first.phases.keys() | second.phases.keys()
    gaps = [first.phases.get(phase, 0) - second.phases.get(phase, 0) for phase in phases]
    tolerance = ALIKE * (first.capacity_bytes or _load(first))
    return all(abs(gap) <= tolerance for gap in [*gaps, _load(first) - _load(second)])
