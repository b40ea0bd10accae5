"""Readings of what a process holds as a loop goes on, and the steady rises in them."""

from __future__ import annotations

import mmap
from typing import Any, NamedTuple

import torch

from ...compat.dataloader import early_batches
from ...events.host import GrowthRate
from ...inspect.sizes import tensors_in
from ...inspect.trend import steady_rate
from . import process_memory

_WARM_UP = 2  # iterations
_LEVEL = 25  # iterations without a rise, which show that it has ended
_HINT, _SURE, _MOST_READINGS = 4, 21, 48
_GAP = 1.25  # between later readings, as a ratio of iterations, so that a quick leak is seen before it ends the job
# A buffer that the script trims by hand looks like a leak until it is full. So a rise in the heap is on trial for so
# many iterations or bytes, and is worth following for longer.
_TRIAL_ITERATIONS, _TRIAL_BYTES, _FOLLOWED_ITERATIONS = 128, 256 << 20, 2000
_NOISE_BYTES = 2 << 20
_FAINT_BYTES = 32 << 10  # in one iteration
_MOST_WASTE = 2.5  # resident bytes for each byte of heap
# For heap, shared memory and descriptors: the noise in one iteration, and the least that matters over all of them.
_FLOORS = ((4096, 32 << 20), (0, 1 << 20), (0.2, 32))


class HostReading(NamedTuple):
    iteration: int
    heap: int
    shm: int
    descriptors: int
    resident: int


def read(iteration: int, iterator: Any) -> HostReading:
    """Take a reading, without the out-of-order batches that wait in the iterator, whose number drifts."""
    early = early_batches(iterator)
    shared = [tensor for tensor in tensors_in(early) if not tensor.is_cuda and tensor.is_shared()]
    waiting_bytes = sum(
        -(-tensor.numel() * tensor.element_size() // mmap.PAGESIZE) * mmap.PAGESIZE for tensor in shared
    )
    descriptors = process_memory.open_descriptors()
    if torch.multiprocessing.get_sharing_strategy() == "file_descriptor":
        descriptors -= len(shared)
    shm = process_memory.shm_bytes() - waiting_bytes
    return HostReading(iteration, process_memory.heap_bytes(), shm, descriptors, process_memory.resident_bytes())


class Series:
    def __init__(self) -> None:
        self.readings: list[HostReading] = []
        self.expected = 1000  # iterations, at least
        self.hinted = self.is_rising = False
        self.rates = [0.0, 0.0, 0.0]  # of heap, shared memory and descriptors, by the latest readings
        self._stride = 1
        self.in_first_epoch = True
        self._real = self._last_repeat = 0
        self._is_new_pass = False
        self._of_others = 0  # the heap that other loops and the probe have added between its passes
        self.cut_short = False  # the loop was ended while a rise was on trial
        self._confirmed = [0.0, 0.0, 0.0]
        # A batch that is served again costs nothing to keep, so a rise may end with the real ones.
        self._suspected = [0.0, 0.0, 0.0]

    @property
    def undecided(self) -> bool:
        """Whether more real batches would tell more of what the loop keeps."""
        if not any(self._confirmed):
            return self._real < (_SURE if self.hinted else _HINT)
        return self._may_level_off(_FOLLOWED_ITERATIONS)

    @property
    def is_faint(self) -> bool:
        """Whether the heap alone rises, and by so little that caches which are being filled could explain it."""
        return 0 < max(self.rates[0], self._confirmed[0]) < _FAINT_BYTES and not any(self.rates[1:])

    @property
    def on_trial(self) -> bool:
        """Whether the heap rises, and has not yet done so for long enough to be called a leak."""
        return any(self._confirmed) and self._may_level_off(_TRIAL_ITERATIONS)

    def _may_level_off(self, iterations: int) -> bool:
        first, last = self.readings[0], self.readings[-1]
        return last.heap - first.heap < _TRIAL_BYTES and last.iteration < iterations and not any(self._confirmed[1:])

    @property
    def has_risen(self) -> bool:
        return any(self._confirmed) or any(self._suspected)

    def start_pass(self, is_first: bool) -> None:
        self.in_first_epoch, self._is_new_pass = is_first, True

    def read(self, iteration: int, iterator: Any) -> HostReading:
        reading = read(iteration, iterator)
        return reading._replace(heap=reading.heap - self._of_others)

    def sample(self, iteration: int, real: bool, iterator: Any) -> bool:
        """Take a reading if one is due, and tell whether it was. That depends on iterations alone, not on time."""
        last = self.readings[-1].iteration if self.readings else _WARM_UP
        self._last_repeat = self._last_repeat if real else iteration
        if iteration - last < self._stride or (len(self.readings) >= _SURE and iteration < last * _GAP):
            return False
        reading = self.read(iteration, iterator)
        was_level = self._is_new_pass and len(self.readings) >= _HINT and not self.hinted
        if was_level and abs(between := reading.heap - self.readings[-1].heap) < _NOISE_BYTES:
            self._of_others += between
            reading = reading._replace(heap=reading.heap - between)
        self._is_new_pass = False
        self.readings.append(reading)
        self._real += real
        if len(self.readings) > _MOST_READINGS:
            self.readings = self.readings[::2]
            self._stride = (iteration - self.readings[0].iteration) // len(self.readings)
        if len(self.readings) >= _HINT:
            self._judge(real)
        return True

    def rises(self) -> tuple[list[GrowthRate], bool]:
        """The growth of heap, shared memory and descriptors, and whether it is confirmed."""
        sure = any(self._confirmed) or not any(self._suspected)
        slopes = [max(both) if both[0] or not sure else 0 for both in zip(self._confirmed, self._suspected)]
        if self.on_trial and not self.in_first_epoch and self.readings[-1].heap - self.readings[0].heap < _NOISE_BYTES:
            slopes[0] = 0  # later epochs get no trial, and so little is what caches take as they fill
        heap, shm, descriptors, resident = [max(each) - each[0] for each in zip(*self.readings)][1:] or [0] * 4
        risen = (int(min(max(heap, resident), heap * _MOST_WASTE)), shm, descriptors)
        return [GrowthRate(round(slope, 2), so_far) for slope, so_far in zip(slopes, risen)], sure and not (
            self.cut_short and any(self._confirmed)
        )

    def is_still_held(self, start: HostReading, end: HostReading, now: HostReading) -> bool | None:
        """Whether what was gained from `start` to `end` is there `now`."""
        slopes = [rise.per_iteration for rise in self.rises()[0]]
        figure = 1 + slopes.index(max(slopes))
        return now[figure] > (start[figure] + end[figure]) / 2 if end[figure] > start[figure] else None

    def _heap_is_level(self) -> bool:
        end = self.readings[-1]
        earlier = (each for each in reversed(self.readings) if end.iteration - each.iteration >= _LEVEL)
        start = next(earlier, self.readings[0])
        is_flat = abs(end.heap - start.heap) < self._confirmed[0] * (end.iteration - start.iteration) / 10
        return is_flat and start.iteration > self._last_repeat

    def _judge(self, real: bool) -> None:
        iterations, *figures = zip(*self.readings)
        ahead = max(iterations[-1], self.expected)
        slopes = [steady_rate(iterations, values) for values in figures]
        slopes = [rate if rate > noise and rate * ahead > least else 0 for rate, (noise, least) in zip(slopes, _FLOORS)]
        self.hinted, self.rates = any(slopes), list(slopes)
        self.is_rising = any(slopes) and len(self.readings) >= _SURE
        if self.is_rising:
            # The allocator may leave a gap beside each block that is kept.
            slopes[0] = min(max(slopes[0], steady_rate(iterations, figures[3])), slopes[0] * _MOST_WASTE)
            pairs = zip(slopes, self._confirmed)
            self._confirmed = [(new or old) if real else max(new, old) for new, old in pairs]
        if self.in_first_epoch and self._heap_is_level():
            # Start afresh, or the rise in the earlier readings would be confirmed again.
            self._confirmed[0], self.readings = 0, self.readings[-1:]
            self.hinted = self.is_rising = False
        if self._real >= _SURE:
            self._suspected = [0.0, 0.0, 0.0]
        elif real and self._real == len(self.readings):
            self._suspected = slopes
