"""Foresees the largest batch, by drawing a line through the peaks of each resource and phase."""

from __future__ import annotations

import math

from ..probe.events.batches import BatchTrained
from ..probe.events.gpu import OutOfMemory
from .trial import Trial, peak_bytes, room_bytes

_HOST_MARGIN = 0.07  # a little more than "ok" asks for, because the host's figures are noisy

_Loads = dict[str, tuple[float, float]]  # for each resource and phase, what is used and what may be


def measured(trials: list[Trial]) -> list[Trial]:
    """The trials whose peaks no error cut off, one for each batch, from the smallest."""
    whole = [trial for trial in trials if trial.of(BatchTrained) and not trial.of(OutOfMemory) and not trial.is_blocked]
    return sorted({trial.batch: trial for trial in whole}.values(), key=lambda trial: trial.batch)


def largest_batch(trials: list[Trial]) -> float | None:
    """Estimate the batch at which the first resource runs out. None without two trials to draw a line through."""
    points = measured(trials)
    limits = next((_loads(trial) for trial in reversed(points) if trial.gpu_bytes is None), None)
    if len(points) < 2 or limits is None:
        return None
    over = [place for place, trial in enumerate(points) if _exceeds(_loads(trial), limits)]
    upper = max(over[0], 1) if over else len(points) - 1
    small, large = points[upper - 1], points[upper]
    before, crossings = _loads(small), [math.inf]
    for key, (used, _) in _loads(large).items():
        if key in before and key in limits and used > before[key][0]:
            limit, slope = limits[key][1], (used - before[key][0]) / (large.batch - small.batch)
            # A slope of the host's may be noise, so it is believed only once the host is half full.
            least = 2 * large.batch if not key.startswith("gpu") and used * 2 < limit else -math.inf
            crossings.append(max(large.batch + (limit - used) / slope, least))
    return min(crossings)


def _exceeds(loads: _Loads, limits: _Loads) -> bool:
    return any(used > limits[key][1] for key, (used, _) in loads.items() if key in limits)


def _loads(trial: Trial) -> _Loads:
    loads: _Loads = {}
    for gpu in trial.gpus:
        peak = peak_bytes(gpu)
        peaks = {"peak": peak, **{phase: min(size, peak) for phase, size in gpu.phases.items()}}
        loads.update({f"gpu {gpu.index} {name}": (size, room_bytes(gpu)) for name, size in peaks.items()})
    for host in trial.hosts[:1]:
        for name, demand in (("ram", host.ram), ("shm", host.shm)):
            loads[name] = (demand.projected, (demand.limit or math.inf) * (1 - _HOST_MARGIN))
    return loads
