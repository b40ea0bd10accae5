"""Readings of what a process holds as a loop goes on, and the steady rises in them."""

from __future__ import annotations

import time
from typing import NamedTuple

from ...events.host import Rise
from ...slopes import steady_rate
from . import rates

_WARM_UP = 2  # iterations
_HINT, _SURE, _MOST_READINGS = 4, 21, 48
_REST = 300  # after a reading, the pause in multiples of the CPU time that it took
_LONGEST_GAP = 1.25  # as a ratio of iterations, so that a quick leak is seen before it ends the job
# For heap, shared memory and descriptors: the noise in one iteration, and the least that matters over all of them.
_FLOORS = ((4096, 32 << 20), (0, 1 << 20), (0.05, 32))


class Reading(NamedTuple):
    iteration: int
    heap: int
    shm: int
    descriptors: int


def read(iteration: int) -> Reading:
    return Reading(iteration, rates.heap_bytes(), rates.shm_bytes(), rates.open_descriptors())


class Series:
    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.expected = 1000  # iterations, at least
        self.hinted = self.is_rising = False
        self._stride, self._next_look = 1, 0.0
        self._real = 0
        self._confirmed = [0.0, 0.0, 0.0]
        # A batch that a rehearsal serves again costs nothing to keep, so a rise may end with the real ones.
        self._suspected = [0.0, 0.0, 0.0]

    @property
    def undecided(self) -> bool:
        """Whether more real batches are needed to tell what the loop keeps."""
        return self._real < (_SURE if self.hinted else _HINT) and not any(self._confirmed)

    def sample(self, iteration: int, real: bool) -> bool:
        """Takes a reading if one is due."""
        last, start = self.readings[-1].iteration if self.readings else _WARM_UP, time.monotonic()
        resting = start < self._next_look and len(self.readings) >= _SURE and iteration < last * _LONGEST_GAP
        if resting or iteration - last < self._stride:
            return False
        cpu_time = time.thread_time()
        self.readings.append(read(iteration))
        self._next_look = start + (time.thread_time() - cpu_time) * _REST
        self._real += real
        if len(self.readings) > _MOST_READINGS:
            self.readings = self.readings[::2]
            self._stride = (iteration - self.readings[0].iteration) // len(self.readings)
        if len(self.readings) >= _HINT:
            self._judge(real)
        return True

    def rises(self) -> tuple[list[Rise], bool]:
        """Of heap, shared memory and descriptors, and whether they are confirmed."""
        sure = any(self._confirmed) or not any(self._suspected)
        slopes = [max(both) if both[0] or not sure else 0 for both in zip(self._confirmed, self._suspected)]
        figures = list(zip(*self.readings))[1:] or [(0,)] * 3
        return [Rise(round(slope, 2), max(values) - values[0]) for slope, values in zip(slopes, figures)], sure

    def is_still_held(self, start: Reading, end: Reading, now: Reading) -> bool | None:
        """Whether what was gained from `start` to `end` is there `now`."""
        slopes = [rise.per_iteration for rise in self.rises()[0]]
        figure = 1 + slopes.index(max(slopes))
        return now[figure] > (start[figure] + end[figure]) / 2 if end[figure] > start[figure] else None

    def _judge(self, real: bool) -> None:
        iterations, *figures = zip(*self.readings)
        ahead = max(iterations[-1], self.expected)
        slopes = [steady_rate(iterations, values) for values in figures]
        slopes = [rate if rate > noise and rate * ahead > least else 0 for rate, (noise, least) in zip(slopes, _FLOORS)]
        self.hinted = self.hinted or any(slopes)
        self.is_rising = any(slopes) and len(self.readings) >= _SURE
        if self.is_rising:
            self._confirmed = list(map(max, slopes, self._confirmed))
        if self._real >= _SURE:
            self._suspected = [0.0, 0.0, 0.0]
        elif real and self._real == len(self.readings):
            self._suspected = slopes
