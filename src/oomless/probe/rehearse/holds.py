"""Lets other parts of the probe keep a loop going on real batches, and tells them when one is cut."""

from __future__ import annotations

from typing import Callable

from ..guard import guarded
from ..watch.loaders import Pass
from ..watch.signals import Signal

loop_cut = Signal()  # the LoopCut event, and the number of iterations left out

_holds: list[Callable[[Pass | None], bool]] = []


def add(hold: Callable[[Pass | None], bool]) -> None:
    """`hold` is asked with the pass that feeds the loop, if any. It may be asked several times an iteration."""
    _holds.append(guarded(hold))


def wanted(current: Pass | None) -> bool:
    return any([hold(current) for hold in _holds])  # noqa: C419 (each is asked)
