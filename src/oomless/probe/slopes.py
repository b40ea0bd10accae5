"""Tells a steady rise from noise."""

from __future__ import annotations

from typing import Sequence

_LEAST_BETWEEN_JUMPS = 0.2  # of the rate; with less, a batch or two were kept once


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
    if min(values[thirds[2]]) <= max(values[thirds[0]]):
        return 0
    rate = (last - first) / (end - start)
    return rate if _rate_without_jumps(iterations, values, min(size // 2, 2)) > rate * _LEAST_BETWEEN_JUMPS else 0


def _rate_without_jumps(iterations: Sequence[int], values: Sequence[int], jumps: int) -> float:
    gaps = [(values[at] - values[at - 1], iterations[at] - iterations[at - 1]) for at in range(1, len(values))]
    rises, lengths = zip(*sorted(gaps, key=lambda gap: -gap[0] / gap[1])[jumps:])
    return sum(rises) / sum(lengths)
