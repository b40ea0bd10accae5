"""Adds the GPU, the host, the links and the loaders up to the time of a step and of the job."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass
from typing import NamedTuple

from ...probe.events.job import CardInfo
from ...probe.events.process import Fault
from ...probe.events.timing import OperatorsSampled, Stretch, WorkCounted
from ...record.model import Record
from ..coverage import ran_to_its_end
from ..model import Bound, Time
from .loaders import LoaderPace, loader_paces
from .operators import CONSTANTS, BusySeconds, Constants, load_of

_TRAINING = ("train", "optimizer")
_MOST_OPAQUE = 0.85  # of the kernels, above which there is no estimate
_CALIBRATED = (7, 8, 9, 12)  # the major compute capabilities for which times are known
_EXPOSED = 0.3  # the part of the shorter of computing and communicating that the longer does not hide
_SHARPNESS = 6  # of the change from waiting for the host to waiting for the GPU
_BATCH_SECONDS = 5e-4  # to take a batch from a worker
_FED = 1.05  # a step that the loader makes no longer than this does not wait for it


class _Factors(NamedTuple):
    """By how much each part may differ from its model."""

    gpu: float = 1.0
    opaque: float = 1.0
    communication: float = 1.0
    host: float = 1.0
    loader: float = 1.0


_LIKELY, _LOW, _HIGH = _Factors(), _Factors(0.8, 0.25, 0.6, 0.65, 0.75), _Factors(1.3, 3, 2.5, 1.7, 1.35)
_UNCALIBRATED = 1.2
_TRAINED_CONVOLUTIONS = 1.25  # only approximate rows time their backward pass, and nearly all of those were slower


@dataclass
class _Part:
    """Training or validation, over the whole job."""

    loads: list[tuple[float, BusySeconds]]  # each with its count
    loaders: list[LoaderPace]
    waits_for_gpu: bool  # it reads a result, so what the host does next is hidden behind nothing

    def busy(self, resource: str) -> float:
        return sum(count * getattr(load, resource) for count, load in self.loads)

    def without_loading(self, by: _Factors) -> float:
        return sum(count * _overlapped(load, by) for count, load in self.loads)

    def seconds(self, by: _Factors) -> float:
        """Workers load beside the job. Without them its own process loads, while the GPU finishes what it was given."""
        rest = self.without_loading(by)
        inline = sum(each.batches * (_BATCH_SECONDS if each.workers else each.batch_seconds) for each in self.loaders)
        beside = (each.batches * each.batch_seconds / each.workers for each in self.loaders if each.workers)
        before = rest if self.waits_for_gpu else self.busy("host") * by.host
        return max(rest, before + inline * by.loader, max(beside, default=0) * by.loader)


def _overlapped(load: BusySeconds, by: _Factors) -> float:
    computing, talking = load.gpu * by.gpu + load.opaque * by.opaque, load.communication * by.communication
    gpu = max(computing, talking) + _EXPOSED * min(computing, talking)
    return (gpu**_SHARPNESS + (load.host * by.host) ** _SHARPNESS) ** (1 / _SHARPNESS)


def is_of_timing(fault: Fault) -> bool:
    """Such a fault costs the estimate, and never the verdict."""
    return "timing." in fault.part


def estimate_time(record: Record, constants: Constants = CONSTANTS) -> Time | None:
    """The time of the slowest process, on the slowest of the job's GPUs. None where too little is known."""
    if any(map(is_of_timing, record.of(Fault))):
        return None
    cards = {card.name: card for card in record.job.cards}.values() or [CardInfo("", 0)]
    latest = {each.process: each for each in record.of(WorkCounted)}.values()
    times = [_estimate(record, work, card, constants) for work in latest for card in cards]
    return max(filter(None, times), key=lambda time: time.total_seconds or time.step_seconds, default=None)


def _estimate(record: Record, work: WorkCounted, card: CardInfo, constants: Constants) -> Time | None:
    samples = {each.number: each for each in record.of(OperatorsSampled) if each.process == work.process}
    trains = any(each.backward is not None and each.phase == "train" for each in work.stretches)
    stretches = [each for each in work.stretches if each.phase not in ("save", "resume") or each.model is not None]
    main = [each for each in stretches if (each.phase in _TRAINING or not trains) and _is_steady(each, trains)]
    others = [each for each in stretches if not any(each is one for one in main)]
    paces = loader_paces(record, work)
    feeding = [each for each in paces if each.trains or not trains]
    steps = _steps(main, work, trains)
    opaque = _opaque_share(main, samples)
    if steps < 2 or opaque > _MOST_OPAQUE or (card.speeds is None and any(each.groups for each in samples.values())):
        return None
    step, rest = (
        _part(chosen, samples, loaders, card, constants)
        for chosen, loaders in ((main, feeding), (others, [each for each in paces if each not in feeding]))
    )
    wider = 1 if card.capability[0] in _CALIBRATED else _UNCALIBRATED
    slower = wider * (_TRAINED_CONVOLUTIONS if trains and _is_convolutional(samples) else 1)
    cases = _LIKELY, _LOW._replace(gpu=_LOW.gpu / wider), _HIGH._replace(gpu=_HIGH.gpu * slower)
    likely, low, high = (step.seconds(case) / steps for case in cases)
    if likely <= 0:
        return None
    time = Time(likely, low, high, "gpu", opaque_share=round(opaque, 3))
    _add_bound(time, step)
    if ran_to_its_end(record):
        starts = sum(each.start_seconds for each in paces)
        totals = (step.seconds(case) + rest.seconds(case) + starts for case in cases)
        time.total_seconds, time.total_low, time.total_high = totals
        validating = [each for each in others if each.phase == "validation"]
        time.validation_seconds = _part(validating, samples, rest.loaders, card, constants).seconds(_LIKELY)
        time.steps = round(steps)
    return time


def _is_convolutional(samples: dict[int, OperatorsSampled]) -> bool:
    groups = [group for sample in samples.values() for group in sample.groups]
    return 2 * sum(each.flops for each in groups if "convolution" in each.kind) > sum(each.flops for each in groups)


def _is_steady(stretch: Stretch, trains: bool) -> bool:
    """What happens once is no part of a step, unless it is the first or the last of them."""
    return stretch.count > 1 or (stretch.backward if trains else stretch.model) is not None


def _steps(stretches: list[Stretch], work: WorkCounted, trains: bool) -> float:
    """The iterations of the loop: its batches, or the most frequent backward pass or call of a model."""
    places: collections.defaultdict[int | None, float] = collections.defaultdict(float)
    for each in stretches:
        places[each.backward if trains else each.model] += each.count
    places.pop(None, None)
    batches = [count for number, count in work.batches.items() if number in work.training_loaders or not trains]
    if not trains and sum(batches) > 1:  # each batch may call the model many times, as in generation
        return sum(batches)
    return max([0, *batches, *places.values()])


def _opaque_share(stretches: list[Stretch], samples: dict[int, OperatorsSampled]) -> float:
    unknown = every = 0.0
    for stretch in stretches:
        if sample := samples.get(stretch.sample or 0):
            if sample.graph_launches:  # one launch stands for any number of kernels
                return 1.0
            opaque = sum(group.launches for group in sample.groups if group.kind == "opaque")
            unknown += stretch.count * (sample.unseen_launches + opaque)
            every += stretch.count * (sample.unseen_launches + sum(group.launches for group in sample.groups))
    return unknown / every if every else 0.0


def _part(
    stretches: list[Stretch],
    samples: dict[int, OperatorsSampled],
    loaders: list[LoaderPace],
    card: CardInfo,
    constants: Constants,
) -> _Part:
    """A stretch is its sample, scaled by what its usual visit allocates. One with none goes by all the samples."""
    known = {number: load_of(each, card, constants) for number, each in samples.items()} if card.speeds else {}
    per_byte = sum(load.gpu for load in known.values()) / (sum(each.allocated_bytes for each in samples.values()) or 1)
    loads, reads = [], 0.0
    for stretch in stretches:
        load = BusySeconds(gpu=stretch.allocated_bytes * per_byte)
        if stretch.sample in known:
            load, sample = known[stretch.sample], samples[stretch.sample]
            is_scaled = sample.allocated_bytes and stretch.phase != "optimizer"
            scale = stretch.allocated_bytes / sample.allocated_bytes if is_scaled else 1
            load = load._replace(gpu=load.gpu * scale, opaque=load.opaque * scale, host=load.host * min(scale * 4, 1))
            reads += stretch.count * bool(sample.reads)
        loads.append((stretch.count, load._replace(host=load.host + stretch.own_seconds)))
    return _Part(loads, loaders, reads * 2 > max((each.batches for each in loaders), default=0))


def _add_bound(time: Time, step: _Part) -> None:
    rest, whole = step.without_loading(_LIKELY), step.seconds(_LIKELY)
    busy: dict[Bound, float] = {"gpu": step.busy("gpu") + step.busy("opaque"), "python": step.busy("host")}
    busy["communication"] = step.busy("communication")
    time.bound_by = max(busy, key=busy.__getitem__)
    if not step.loaders:
        return
    slowest = max(step.loaders, key=lambda each: each.batches * each.batch_seconds / max(each.workers, 1))
    loading = slowest.batches * slowest.batch_seconds
    time.workers = slowest.workers
    if whole > rest * _FED and loading / max(slowest.workers, 1) > (whole - rest) / 2:
        time.data_wait = round(1 - rest / whole, 3)
        time.workers_to_feed = math.ceil(loading / max(rest, slowest.batches * _BATCH_SECONDS))
        if slowest.workers or time.data_wait > 0.5:
            time.bound_by = "loader"
