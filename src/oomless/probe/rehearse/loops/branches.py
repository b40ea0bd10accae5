"""Keeps track of the user's branches that may allocate and have not been taken."""

from __future__ import annotations

from ...channel import emit
from ...events.loops import OpenBranches
from ...inspect import sites
from ...inspect.source import Condition

lines_run: dict[str, set[int]] = {}

_open: dict[tuple[str, int], Condition | None] = {}
_reported: list[tuple[str, int]] = []


def untaken(condition: Condition) -> bool:
    ran = lines_run.get(condition.file, set())
    return any(ran.isdisjoint(arm) for arm in condition.arms)


def leave_open(file: str, line: int, condition: Condition | None = None) -> None:
    """Record an untaken branch. With a condition, it closes again if that branch is taken after all."""
    _open[file, line] = condition


def report() -> None:
    still = [place for place, condition in _open.items() if condition is None or untaken(condition)]
    if still != _reported:
        _reported[:] = still
        emit(OpenBranches([sites.locate(*place) for place in still]))
