"""Follows the memory that is left after each step and each validation batch, to tell a leak from a large step."""

from __future__ import annotations

from ...channel import emit
from ...events.census import LevelRose
from ...events.gpu import OutOfMemory
from .. import allocator, loaders, signals
from . import history

_MOST_MARKS = 32
_PARTS = 3  # the level must have risen in each of so many equal parts of the loop


class _Levels:
    """Marks at ever wider intervals, each the lowest level since the one before."""

    def __init__(self) -> None:
        self.marks: list[int] = []
        self.count, self.interval = 0, 1
        self._lowest: int | None = None

    def add(self, level: int) -> None:
        self.count += 1
        self._lowest = level if self._lowest is None else min(self._lowest, level)
        if self.count % self.interval:
            return
        if len(self.marks) >= 2 and self._lowest > self.marks[-1] > self.marks[-2]:
            history.want()
        self.marks.append(self._lowest)
        self._lowest = None
        if len(self.marks) == _MOST_MARKS:
            self.marks, self.interval = list(map(min, self.marks[::2], self.marks[1::2])), self.interval * 2

    def rise(self) -> int:
        """An iteration. The first mark is left out, since optimizer state and caches come after it."""
        marks = self.marks[1:]
        if len(marks) <= _PARTS:
            return 0
        ends = [marks[(len(marks) - 1) * part // _PARTS] for part in range(_PARTS + 1)]
        steady = all(before < after for before, after in zip(ends, ends[1:]))
        return (ends[-1] - ends[0]) // ((len(marks) - 1) * self.interval) if steady else 0


_levels = {"train": _Levels(), "validation": _Levels()}
_latest = 0


def install() -> None:
    signals.stretch_closed.connect(_note_level)
    signals.backward_done.connect(lambda: _levels["train"].add(_latest))
    signals.batch_fetched.connect(_on_batch)
    signals.out_of_memory.connect(_report)


def _note_level(_phase: str, usages: dict[int, allocator.Usage]) -> None:
    global _latest
    _latest = max((usage.allocated for usage in usages.values()), default=0)


def _on_batch(current: loaders.Pass, _batch: object) -> None:
    if not current.loader.trains:
        if current.batches == 1:
            _levels["validation"] = _Levels()
        _levels["validation"].add(_latest)


def _report(oom: OutOfMemory) -> None:
    for phase, levels in _levels.items():
        if levels.rise() and (phase == "train" or oom.phase == "validation"):
            emit(LevelRose(oom.number, phase, levels.rise(), levels.count))
