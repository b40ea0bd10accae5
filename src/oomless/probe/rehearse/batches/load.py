"""How full the GPU has been, and how much training has allocated. These tell when the worst batches matter."""

from __future__ import annotations

from typing import Mapping

from ...compat.allocator import AllocatorUsage
from ...observe import allocator

_FURTHER = 1.5


class _Load:
    share = 0.0  # of a GPU that the job has ever allocated
    trained = 0.0  # all that was allocated while training, in GPUs
    _traffic = 0.0

    def update(self, phase: str, usages: Mapping[int, AllocatorUsage]) -> None:
        traffic = 0.0
        for device, usage in usages.items():
            capacity = allocator.gpus[device].capacity
            self.share = max(self.share, usage.peak_allocated / capacity)
            traffic += usage.traffic / capacity
        self.trained += (traffic - self._traffic) * (phase == "train")
        self._traffic = traffic


load = _Load()


class StepWeights:
    """Notices that a step on a usual batch allocates more than it did, as when layers are unfrozen."""

    def __init__(self) -> None:
        self._lightest: dict[int, float] = {}  # by the batch's bytes
        self._answered = 0.0  # the greatest rise that has had the worst batches served again

    def calls_for_the_worst(self, size: int, worst_size: int, allocated: float) -> bool:
        """Whether the rise could fill the GPU on the worst batch, if it grows with the square of the size."""
        self._lightest[size] = lightest = min(self._lightest.get(size, allocated), allocated)
        rise = (allocated - lightest) * (worst_size / max(size, 1)) ** 2
        if rise <= max((1 - load.share) / 2, self._answered * _FURTHER):
            return False
        self._answered = rise
        return True
