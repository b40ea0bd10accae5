"""Sums up each GPU: its peaks, what is left, and the margin that "ok" asks for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable

from ..probe.events.gpu import CardOpened, GpuMemory
from ..probe.events.job import CardInfo, CardOverhead, JobStarted
from ..probe.events.process import RankJoined, TorchImported
from ..probe.events.training import ModelSeen
from ..record.model import Record
from ..sizes import GIB
from .advice.recorded import MODEL_STATE
from .growth import projections
from .model import PHASES, Failure, Gpu, GpuSample
from .ooms import unrecovered

_MARGIN = 0.03  # of the GPU
# Where the model of the GPU is weaker, these shares are added. docs/accuracy.md has the errors behind them.
_CONVOLUTION_MARGIN = 0.02  # of the peak, for cuDNN's choice of workspaces
_MODELLED_MARGIN = 0.05  # in its place, for RNNs and for a cuDNN that is too old to be asked for its plans
_ASKS_CUDNN = (2, 8)  # torch
_ESTIMATED_GPU_MARGIN = 0.01  # of the GPU
# From Hopper on, a communicator over NVLink holds more than the virtual GPU charges it, such as buffers for NVLS.
_COMMUNICATOR_MARGIN = 2 * GIB
_NCCL2_MARGIN = 4 * GIB  # torch's nccl2 backend was reported to hold 5.16 GiB on an H200, where nccl held 1.56
_NVLS_ARCHITECTURES = range(9, 12)


def summarise_gpus(record: Record, failure: Failure | None) -> list[Gpu]:
    samples: dict[tuple[str, int], list[GpuMemory]] = defaultdict(list)
    for sample in record.of(GpuMemory):
        samples[sample.node, sample.card].append(sample)
    gpus = []
    for (node, index), (name, capacity) in sorted(_known_gpus(record).items()):
        gpu = Gpu(index, capacity, name=name, node=node if len(record.of(JobStarted)) > 1 else None)
        overheads = [each.overhead_bytes for each in record.of(CardOverhead) if (each.node, each.card) == (node, index)]
        gpu.overhead_bytes = max(overheads, default=None)
        if samples[node, index]:
            _add_peaks(gpu, samples[node, index], record.job.time)
        elif record.job.rehearsal:
            gpu.peak_allocated_bytes = gpu.peak_reserved_bytes = 0
        _add_room(gpu, record, failure)
        gpus.append(gpu)
    return gpus


def fullest_gpu(gpus: list[Gpu]) -> Gpu | None:
    used = [gpu for gpu in gpus if gpu.headroom_bytes is not None and gpu.peak_allocated_bytes]
    return min(used, key=lambda gpu: gpu.headroom_bytes or 0, default=None)


def _known_gpus(record: Record) -> dict[tuple[str, int], tuple[str, int]]:
    gpus = {(opened.node, opened.card): (opened.name, opened.capacity_bytes) for opened in record.of(CardOpened)}
    if record.job.rehearsal:
        gpus.update({(record.job.node, i): (gpu.name, gpu.capacity_bytes) for i, gpu in enumerate(record.job.cards)})
    return gpus


def _add_peaks(gpu: Gpu, samples: list[GpuMemory], start: float) -> None:
    gpu.peak_allocated_bytes = _joint_peak(samples, lambda sample: sample.peak_allocated_bytes)
    gpu.peak_reserved_bytes = _joint_peak(samples, lambda sample: sample.peak_reserved_bytes)
    lasting = _lasting(samples)
    for phase in PHASES:
        if in_phase := [sample for sample in lasting if sample.phase == phase]:
            gpu.phases[phase] = _joint_peak(in_phase, lambda sample: sample.peak_allocated_bytes)
    busiest = max(lasting, key=lambda sample: sample.peak_allocated_bytes)
    trains = any(sample.categories for sample in samples)
    for sample in (each for each in samples if each.pid == busiest.pid):
        categories = _categories(sample, gpu, trains)
        gpu.timeline.append(GpuSample(round(sample.time - start, 2), sample.phase, categories, sample.step))
    gpu.breakdown = _categories(busiest, gpu, trains)
    steps = [sample for sample in samples if sample.phase == "optimizer" and sample.categories] or samples
    gpu.model_state = {name: max(each.categories.get(name, 0) for each in steps) for name in MODEL_STATE if trains}


def _joint_peak(samples: list[GpuMemory], figure: Callable[[GpuMemory], int]) -> int:
    """The highest sum of the peaks of processes that were alive together.

    Processes that share a GPU at the same time may well peak together.
    """
    spans: dict[int, tuple[float, float, int]] = {}
    for sample in samples:
        start, _, peak = spans.get(sample.pid, (sample.time, 0.0, 0))
        spans[sample.pid] = (start, sample.time, max(peak, figure(sample)))
    return max(sum(peak for start, end, peak in spans.values() if start <= at <= end) for at, _, _ in spans.values())


def _categories(sample: GpuMemory, gpu: Gpu, trains: bool) -> dict[str, int]:
    """Split a sample's peak into categories.

    A sample that is written after the model has gone has no categories of its own.
    """
    peak = min(sample.peak_allocated_bytes, gpu.phases.get(sample.phase, sample.peak_allocated_bytes))
    categories = dict(sample.categories)
    rest = "activations" if trains and sample.phase in ("train", "validation") else "other_tensors"
    categories[rest] = max(peak - sum(categories.values()), 0)
    if sample.peak_allocated_bytes > peak:
        categories["cudnn_trials"] = sample.peak_allocated_bytes - peak
    categories["fragmentation"] = max(sample.peak_reserved_bytes - sample.peak_allocated_bytes, 0)
    if gpu.overhead_bytes:
        categories["contexts"] = gpu.overhead_bytes
    return categories


def _add_room(gpu: Gpu, record: Record, failure: Failure | None) -> None:
    if gpu.capacity_bytes is None or gpu.peak_allocated_bytes is None:
        return
    overhead = gpu.overhead_bytes or 0
    grown = [each.peak_bytes or 0 for each in projections(record) if each.growth.card == gpu.index]
    peak = max([_lasting_peak(record, gpu), *grown])
    gpu.headroom_bytes = gpu.capacity_bytes - overhead - peak
    gpu.margin_bytes = _margin(record, gpu, peak)
    if failure and failure.kind == "gpu_oom" and (failure.gpu, failure.node) == (gpu.index, gpu.node):
        gpu.needed_bytes, gpu.needed_is_lower_bound = peak + overhead, True
        if failure.requested_bytes is not None and failure.free_bytes is not None:
            short = failure.requested_bytes - failure.free_bytes
            asked = (failure.allocated_bytes or 0) + failure.requested_bytes + overhead
            gpu.needed_bytes = gpu.capacity_bytes + short if short > 0 else asked
        gpu.headroom_bytes = min(gpu.headroom_bytes, gpu.capacity_bytes - gpu.needed_bytes)
    elif failure and failure.kind == "gpu_oom":
        later = (each for each in unrecovered(record) if each.card == gpu.index and gpu.node in (None, each.node))
        if oom := next((each for each in later if each.requested_bytes), None):
            gpu.needed_bytes = oom.allocated_bytes + (oom.requested_bytes or 0) + overhead
            gpu.needed_is_lower_bound = True
            gpu.headroom_bytes = min(gpu.headroom_bytes, gpu.capacity_bytes - gpu.needed_bytes)


def _lasting(samples: list[GpuMemory]) -> list[GpuMemory]:
    """The samples without cuDNN's trials.

    cudnn.benchmark tries workspaces as large as the room that it finds, so its trials are no threat.
    """
    repeated: dict[str, int] = defaultdict(lambda: -1)  # by phase: the largest batch that was also seen untuned
    for each in samples:
        if not each.tuning and each.batch_bytes is not None:
            repeated[each.phase] = max(repeated[each.phase], each.batch_bytes)
    return [each for each in samples if not each.tuning or (each.batch_bytes or 0) > repeated[each.phase]]


def _lasting_peak(record: Record, gpu: Gpu) -> int:
    lasting = _lasting(
        [each for each in record.of(GpuMemory) if each.card == gpu.index and gpu.node in (None, each.node)]
    )
    return _joint_peak(lasting, lambda sample: sample.peak_allocated_bytes) if lasting else 0


def _workspace_margin(record: Record) -> float:
    models = record.of(ModelSeen)
    if any(model.recurrent for model in models):
        return _MODELLED_MARGIN
    if not any(model.convolution_bytes * 10 > model.parameter_bytes for model in models):
        return 0.0
    versions = [tuple(map(int, re.findall(r"[0-9]{1,4}", each.torch)[:2])) for each in record.of(TorchImported)]
    return _MODELLED_MARGIN if any(version < _ASKS_CUDNN for version in versions) else _CONVOLUTION_MARGIN


def _margin(record: Record, gpu: Gpu, peak: int) -> int:
    gpus = record.job.cards
    card = gpus[gpu.index] if record.job.rehearsal and 0 <= gpu.index < len(gpus) else None
    return margin_for(record, card or CardInfo("", gpu.capacity_bytes or 0), peak)


def _nccl_margin(record: Record, card: CardInfo) -> int:
    if card.capability[0] not in _NVLS_ARCHITECTURES:
        return 0
    is_second = any("nccl2" in joined.backend for joined in record.of(RankJoined))
    each_one = _COMMUNICATOR_MARGIN + _NCCL2_MARGIN * is_second
    return each_one * max((each.communicators for each in record.of(CardOverhead)), default=0)


def margin_for(record: Record, card: CardInfo, peak: int) -> int:
    """The headroom that "ok" asks of this job on such a GPU."""
    margin = _MARGIN * card.capacity_bytes
    if record.job.rehearsal:
        margin += _workspace_margin(record) * peak + _ESTIMATED_GPU_MARGIN * card.capacity_bytes * card.estimated
        margin += _nccl_margin(record, card)
    return int(margin)
