"""What a synthetic value means where it becomes a size: a typical one, the largest or the smallest.

There is no worst value as such, since `x > t` and `x < t` want opposite ones. So the choice is made at these sinks.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Hashable

from ...settings import Sizes
from ...sized_operators import SizedOperator
from .origins import CHOICE
from .shadow import ShadowView
from .steering import Steering, Turns


class ValuePolicy:
    """The typical case: synthetic values are taken as they are."""

    step = 0  # it moves on with each batch and backward pass, and so stands still while a block is recomputed

    def steer(self, view: ShadowView, place: Hashable) -> bool:
        """Prepare values that are about to decide a size. Tell whether they are now as this policy wants them."""
        return True

    def anticipate(self, view: ShadowView, place: Hashable) -> None:
        """Prepare values that are read for another purpose, and may decide a size later."""

    def operands(self, sized: SizedOperator, operands: list[Any]) -> list[Any]:
        """What to give a sized operator on the CPU, in place of operands that could not be steered."""
        return operands


class LargestSizes(ValuePolicy):
    def __init__(self) -> None:
        self._turns: dict[Hashable, Turns] = defaultdict(Turns)

    def steer(self, view: ShadowView, place: Hashable) -> bool:
        return Steering(place, self._turns[place], self.step).steer(view)

    def anticipate(self, view: ShadowView, place: Hashable) -> None:
        if view.origin == CHOICE:  # a router's counts are often read before its tokens are split
            Steering(place, self._turns[place], self.step, forces=False).steer(view)

    def operands(self, sized: SizedOperator, operands: list[Any]) -> list[Any]:
        return sized.bounds.largest(*operands) if sized.bounds else operands


class SmallestSizes(ValuePolicy):
    def steer(self, view: ShadowView, place: Hashable) -> bool:
        return Steering(place, None, self.step).steer(view)

    def operands(self, sized: SizedOperator, operands: list[Any]) -> list[Any]:
        return sized.bounds.smallest(*operands) if sized.bounds else operands


current = ValuePolicy()


def choose(sizes: Sizes) -> None:
    global current
    current = {"typical": ValuePolicy, "largest": LargestSizes, "smallest": SmallestSizes}[sizes]()


def end_step() -> None:
    current.step += 1
