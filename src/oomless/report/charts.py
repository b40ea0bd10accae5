"""The geometry of the page's charts.

They are drawn here rather than by a plotting library. Matplotlib alone takes longer to import than `explain` may take
to answer, Plotly and Bokeh need megabytes of script, and a finished SVG has fixed colours and text that shrinks with
the screen. Here only the shapes are SVG, in a box of 100 by 100 that stretches, and the labels are HTML around them.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import TypeVar

from ..diagnose.model import CATEGORIES, Gpu, Host
from ..sizes import GIB, KIB, MIB
from .gpu_bars import category_label

_MOST_POINTS = 600
_MOST_PROCESSES = 7  # the others are drawn as one
_LIMIT_IN_VIEW = 4  # a limit further above the peak than this would flatten the chart

T = TypeVar("T")


@dataclass
class Area:
    label: str
    colour: str  # a class in style.css
    points: str


@dataclass
class Band:
    label: str
    left: float
    width: float


@dataclass
class Chart:
    """Positions are percentages from the bottom left."""

    areas: list[Area]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    limit: float | None
    shortened: bool
    bands: list[Band] = field(default_factory=list)
    unit: str = "seconds"


def gpu_chart(gpu: Gpu) -> Chart | None:
    samples = _thinned(sorted(gpu.timeline, key=lambda sample: sample.seconds), lambda s: sum(s.categories.values()))
    if len(samples) < 2:
        return None
    names = [name for name in CATEGORIES if any(sample.categories.get(name) for sample in samples)]
    layers = [(category_label(name, gpu), name, [s.categories.get(name, 0) for s in samples]) for name in names]
    by_step = any(sample.step for sample in samples)
    times = [float(number) if by_step else sample.seconds for number, sample in enumerate(samples)]
    chart, xs = _stacked(times, layers, gpu.capacity_bytes, gpu.timeline_unit), _positions(times)[0]
    chart.bands, chart.unit = _bands([sample.phase for sample in samples], xs), gpu.timeline_unit
    if by_step:  # a rehearsal jumps over most steps, and a long run is sampled ever more rarely
        chart.unit = "the job's steps that were sampled"
        steps = {f"step {samples[index].step or 0:,}": xs[index] for index in reversed(_spaced(xs))}
        chart.x_ticks = [(x, label) for label, x in steps.items()]
    return chart


def step_chart(gpu: Gpu) -> Chart | None:
    if len(gpu.one_step) < 2:
        return None
    stages, sizes = zip(*gpu.one_step, strict=True)
    overhead = gpu.overhead_bytes or 0
    layers = [
        (category_label("contexts", gpu), "contexts", [overhead] * len(sizes)),
        ("tensors", "activations", [*sizes]),
    ]
    limit = gpu.capacity_bytes if (gpu.capacity_bytes or 0) <= _LIMIT_IN_VIEW * (max(sizes) + overhead) else None
    times = list(map(float, range(len(sizes))))
    chart = _stacked(times, layers, limit, "events")
    chart.x_ticks, chart.bands = [], _bands(stages, _positions(times)[0])
    return chart


def host_chart(host: Host) -> Chart | None:
    processes = sorted((p for p in host.processes if p.timeline), key=lambda p: -max(size for _, size in p.timeline))
    times = sorted({seconds for process in processes for seconds, _ in process.timeline})
    if len(times) < 2:
        return None
    columns = [_held(sorted(process.timeline), times) for process in processes]
    totals = [sum(sizes) for sizes in zip(*columns, strict=True)]
    kept = _thinned(range(len(times)), totals.__getitem__)
    layers = [(p.role, f"process{n}", [columns[n][i] for i in kept]) for n, p in enumerate(processes[:_MOST_PROCESSES])]
    if rest := columns[_MOST_PROCESSES:]:
        layers.append((f"{len(rest)} more", "contexts", [sum(column[i] for column in rest) for i in kept]))
    limit = host.limit_bytes if (host.limit_bytes or 0) <= _LIMIT_IN_VIEW * max(totals) else None
    return _stacked([times[i] for i in kept], layers, limit, "seconds")


def _held(timeline: list[tuple[float, int]], times: list[float]) -> list[int]:
    """A process's size at each time: its last reading, and nothing before its first or after its last."""
    readings, sizes, size = dict(timeline), [], 0
    for seconds in times:
        size = readings.get(seconds, size)
        sizes.append(size if seconds <= timeline[-1][0] else 0)
    return sizes


def _thinned(items: Sequence[T], height: Callable[[T], int]) -> list[T]:
    """Keep the lowest and highest of each interval, so that no peak is lost."""
    if len(items) <= _MOST_POINTS:
        return list(items)
    stride, kept = math.ceil(2 * len(items) / _MOST_POINTS), {0, len(items) - 1}
    for start in range(0, len(items), stride):
        stretch = sorted(range(start, min(start + stride, len(items))), key=lambda index: height(items[index]))
        kept |= {stretch[0], stretch[-1]}
    return [items[index] for index in sorted(kept)]


def _positions(times: list[float]) -> tuple[list[float], bool]:
    """Place the times on the axis, and say whether pauses were shortened.

    A job can spend most of its time setting up, with nothing to see.
    """
    gaps = [later - earlier for earlier, later in pairwise(times)]
    longest = 3 * sorted(gaps)[3 * (len(gaps) - 1) // 4]
    capped = [min(gap, longest) for gap in gaps]
    shortened = sum(capped) <= sum(gaps) / 2
    if shortened:
        gaps = capped if longest else [1.0] * len(gaps)
    total = sum(gaps)
    return [100 * at / total for at in accumulate(gaps, initial=0.0)], shortened


def _stacked(times: list[float], layers: list[tuple[str, str, list[int]]], limit: int | None, unit: str) -> Chart:
    xs, shortened = _positions(times)
    floors = [[0] * len(times)]
    for _, _, sizes in layers:
        floors.append([floor + max(size, 0) for floor, size in zip(floors[-1], sizes, strict=True)])
    top = 1.08 * max(*floors[-1], limit or 0, 1)
    edges = [[f"{x:.2f},{100 - 100 * y / top:.2f}" for x, y in zip(xs, floor, strict=True)] for floor in floors]
    areas = [
        Area(label, colour, " ".join(edges[n + 1] + edges[n][::-1])) for n, (label, colour, _) in enumerate(layers)
    ]
    ticks = _sample_ticks(times, xs, unit) if shortened else _time_ticks(times[0], times[-1], unit)
    return Chart(areas, ticks, _size_ticks(top), 100 * limit / top if limit else None, shortened)


def _bands(phases: Sequence[str | None], xs: list[float]) -> list[Band]:
    """One band for each run of a phase. A sample tells of the interval that ends at it."""
    bands, left = [], 0.0
    for phase, run in groupby(zip(phases, xs, strict=True), lambda pair: pair[0]):
        right = max(x for _, x in run)
        if phase:
            bands.append(Band(phase, left, right - left))
        left = right
    return bands


def _size_ticks(top: float) -> list[tuple[float, str]]:
    unit, name = (GIB, "GiB") if top >= 2 * GIB else (MIB, "MiB") if top >= 2 * MIB else (KIB, "KiB")
    return [(100 * tick * unit / top, f"{tick:g} {name}" if tick else "0") for tick in _round_numbers(0, top / unit)]


def _time_ticks(start: float, end: float, unit: str) -> list[tuple[float, str]]:
    span = end - start
    if not 0 < span < math.inf:
        return []
    scale, name = (3600, " h") if span > 10800 else (60, " min") if span > 240 else (1, " s")
    if unit != "seconds":
        scale, name = 1, ""
    ticks = _round_numbers(start / scale, end / scale)
    return [(100 * (tick * scale - start) / span, f"{tick:,.10g}{name}") for tick in ticks]


def _sample_ticks(times: list[float], xs: list[float], unit: str) -> list[tuple[float, str]]:
    """On an uneven axis, the times of a few samples that lie well apart."""
    return [(xs[at], f"{times[at]:,.1f} s" if unit == "seconds" else f"{times[at]:,.0f}") for at in _spaced(xs)]


def _spaced(xs: list[float]) -> list[int]:
    indices = [0]
    while (index := bisect_left(xs, xs[indices[-1]] + 22)) < len(xs):
        indices.append(index)
    return indices


def _round_numbers(low: float, high: float) -> list[float]:
    """Two to six round numbers in the range, evenly spaced."""
    rough = max((high - low) / 5, 1e-9)
    step = min(size for size in (f * 10.0 ** math.floor(math.log10(rough)) for f in (1, 2, 5, 10, 20)) if size >= rough)
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
