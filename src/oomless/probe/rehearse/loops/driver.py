"""What the policy needs of a loop: its length, how far nothing new happens, and how to jump there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from types import FrameType
from typing import Callable, Optional

from .policy import Outlook


class LoopDriver(ABC):
    """Steers one pass of one loop. It is made at the head of each iteration, and dropped before the iteration runs.

    A trainer's driver needs only the three abstract methods.
    """

    collects = False  # the loop builds a result, which lacks an item for each iteration that is left out

    @abstractmethod
    def remaining(self) -> float:
        """How many iterations are left, the one about to start included. Infinite where that is unknown."""

    @abstractmethod
    def look_ahead(self, limit: float) -> Outlook:
        """How many of the next iterations, up to `limit`, would show nothing new."""

    @abstractmethod
    def skip(self, count: int) -> bool:
        """Leave out the next `count` iterations, and tell whether that could be done."""

    def steps_skipped(self) -> int | None:
        """The optimizer steps in what `skip` left out. None if each iteration has as many as the last."""
        return None

    def end(self) -> bool:
        """End the loop without moving its counters, and tell whether that could be done."""
        return False


# Is given the frame that stands at the head of a loop. Returns None unless the loop is its library's.
DriverFactory = Callable[[FrameType], Optional[LoopDriver]]
factories: list[DriverFactory] = []
# Is given the same frame. Returns the optimizer steps that the library's trainer plans in all, if it knows.
StepPlanner = Callable[[FrameType], Optional[int]]
planners: list[StepPlanner] = []
