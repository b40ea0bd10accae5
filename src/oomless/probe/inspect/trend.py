"""The one estimator of trends: whether a figure rises steadily as a loop goes on, and how fast.

A rise is steady only if it lasts through all three thirds of the readings, which leaves out warming up and jumps.
"""

from __future__ import annotations

import bisect
from typing import Sequence

_LEAST_BETWEEN_JUMPS = 0.2  # of the rate; with less, a batch or two were kept once


def steady_rate(iterations: Sequence[int], values: Sequence[int], exact: bool = False) -> float:
    """Return the rise per iteration, or 0 if there is no steady one.

    Figures that are not `exact`, as the allocator's are, must also rise evenly and beyond their noise.
    """
    if not exact:
        return _noisy_rate(iterations, values)
    rates = rates_by_third(iterations, values)
    return sorted(rates)[1] if min(rates, default=0) > 0 else 0


def rates_by_third(iterations: Sequence[int], values: Sequence[int]) -> list[float]:
    """The rise per iteration in each third of the iterations. Empty with fewer than four readings.

    Jumps leave the readings in clusters, so a third of the readings may span next to nothing.
    """
    if len(values) < 4:
        return []
    ends = [0, 0, 0, len(values) - 1]
    for third in (1, 2):
        reached = bisect.bisect_right(iterations, iterations[0] + (iterations[-1] - iterations[0]) * third // 3) - 1
        ends[third] = min(max(reached, ends[third - 1] + 1), len(values) - 4 + third)
    return [(values[end] - values[start]) / (iterations[end] - iterations[start]) for start, end in zip(ends, ends[1:])]


def _noisy_rate(iterations: Sequence[int], values: Sequence[int]) -> float:
    size = len(values) // 3
    if not size:
        return 0
    thirds = [slice(len(values) - size * part, len(values) - size * (part - 1)) for part in (3, 2, 1)]
    first, middle, last = (sum(values[third]) / size for third in thirds)
    start, halfway, end = (sum(iterations[third]) / size for third in thirds)
    early, late = (middle - first) / (halfway - start), (last - middle) / (end - halfway)
    if min(early, late) <= 0 or max(early, late) > 3 * min(early, late):
        return 0
    if min(values[thirds[2]]) <= max(values[thirds[0]]):
        return 0
    rate = (last - first) / (end - start)
    return rate if _rate_without_jumps(iterations, values, min(size // 2, 2)) > rate * _LEAST_BETWEEN_JUMPS else 0


def _rate_without_jumps(iterations: Sequence[int], values: Sequence[int], jumps: int) -> float:
    gaps = [(values[at] - values[at - 1], iterations[at] - iterations[at - 1]) for at in range(1, len(values))]
    rises, lengths = zip(*sorted(gaps, key=lambda gap: -gap[0] / gap[1])[jumps:])
    return sum(rises) / sum(lengths)
