"""Tells a steady rise from noise."""

from __future__ import annotations

from typing import Sequence

_MOST_IN_JUMPS = 0.8  # of a rise; beyond it, a batch or two were kept once


def steady_rate(iterations: Sequence[int], values: Sequence[int]) -> float:
    """The rise per iteration, or 0 unless the values rise through all three thirds of the time, beyond their noise."""
    size = len(values) // 3
    if not size:
        return 0
    thirds = [slice(len(values) - size * part, len(values) - size * (part - 1)) for part in (3, 2, 1)]
    first, middle, last = (sum(values[third]) / size for third in thirds)
    start, halfway, end = (sum(iterations[third]) / size for third in thirds)
    early, late = (middle - first) / (halfway - start), (last - middle) / (end - halfway)
    if min(early, late) <= 0 or max(early, late) > 3 * min(early, late):
        return 0
    jumps = sorted(later - earlier for earlier, later in zip(values, values[1:]))
    if size > 1 and sum(jumps[-(2 if size > 5 else 1) :]) > _MOST_IN_JUMPS * (last - first):
        return 0
    return (last - first) / (end - start) if min(values[thirds[2]]) > max(values[thirds[0]]) else 0
