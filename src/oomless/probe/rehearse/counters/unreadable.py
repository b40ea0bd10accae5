"""The doubts about values that follow no formula, which open when a loop is cut."""

from __future__ import annotations

from .terms import Doubt


class Unreadable(Doubt):
    """A value changes from one iteration of a loop to the next, by no formula. That is harmless if they all run."""

    def __init__(self) -> None:
        self.is_open = False  # iterations have been left out
        self.matters = False  # such a value decides a size, or a branch that may allocate
        self.is_sweep = False  # the loop's own items are such values
        self.compares_figures = False  # as early stopping does, which a loss that is replayed would set off
        self.in_tensor, self.of_state = CountInTensor(self), HiddenState(self)


class _OnceCut(Doubt):
    """A doubt that opens when iterations of a loop are left out."""

    def __init__(self, unreadable: Unreadable) -> None:
        self.unreadable = unreadable

    @property
    def is_open(self) -> bool:  # type: ignore[override]
        return self.unreadable.is_open


class CountInTensor(_OnceCut):
    """A value comes from a counter that is kept in a tensor, which a jump does not move."""


class HiddenState(_OnceCut):
    """A value comes from a method of an extension's object. Once the job stores it, it is watched instead."""

    spoils_formula = False
