"""What the policy needs of a loop: its length, the iterations at which something happens, and how to jump there."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from types import FrameType
from typing import Callable, Optional, Sequence

from .policy import Place, Trigger


class LoopDriver(ABC):
    """Steers one pass of one loop. It is made at the head of each iteration, and dropped before the iteration runs.

    A trainer's driver needs only the three abstract methods.
    """

    is_loader = False  # the loop iterates over a DataLoader itself, so it is shortened however short it is
    is_sequence = True  # `skip` can land on any iteration, so points across the loop are visited

    @abstractmethod
    def remaining(self) -> float:
        """How many iterations are left, the one about to start included. Infinite where that is unknown."""

    @abstractmethod
    def triggers(self, firings: int) -> list[Trigger]:
        """When each condition next fires, of those that have fired fewer than `firings` times."""

    @abstractmethod
    def skip(self, count: float) -> bool:
        """Leave out the next `count` iterations, and tell whether that could be done."""

    def jump_to(self, triggers: Sequence[Trigger], due: float) -> int:
        """Make the triggers fire now, not in `due` iterations. Return how many iterations were left out for that."""
        return int(due) - 1 if self.skip(int(due) - 1) else 0

    def is_firing(self) -> bool:
        """Whether a jump to triggers is still under way."""
        return False

    def until_exit(self) -> float:
        """The iterations after which a condition ends the loop."""
        return math.inf

    def unforeseeable(self) -> dict[Place, bool]:
        """The untaken branches that no trigger leads to, and whether luck may yet take each."""
        return {}

    def distance_to_largest(self) -> int | None:
        """For a loop over a list of batches: how many come before the largest of those left."""
        return None

    def close(self) -> bool:
        """End a loop that cannot skip, and tell whether that could be done."""
        return False


# Is given the frame that stands at the head of a loop. Returns None unless the loop is its library's.
DriverFactory = Callable[[FrameType], Optional[LoopDriver]]
factories: list[DriverFactory] = []
