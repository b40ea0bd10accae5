"""Follows the memory that is left after each step and each validation batch, to tell a leak from a large step."""

from __future__ import annotations

from ...channel import emit
from ...compat.allocator import AllocatorUsage
from ...events.census import LevelRose
from ...events.gpu import OutOfMemory
from ...hooks import signals
from ...hooks.epochs import LoaderEpoch
from ...inspect.trend import steady_rate
from .. import Options
from . import memory_history

_MOST_MARKS = 32


class _Baseline:
    """Marks at ever wider intervals, each the lowest level since the one before."""

    def __init__(self) -> None:
        self.marks: list[int] = []
        self.marked_at: list[int] = []  # with the iterations that were skipped
        self.count, self.interval, self.skipped = 0, 1, 0
        self._lowest: int | None = None
        self._has_jumped = False

    def add(self, level: int) -> None:
        self.count += 1
        self._lowest = level if self._lowest is None else min(self._lowest, level)
        if self.count % self.interval and not self._has_jumped:
            return
        self._has_jumped = False
        if len(self.marks) >= 2 and self._lowest > self.marks[-1] > self.marks[-2]:
            memory_history.want()
        self.marks.append(self._lowest)
        self.marked_at.append(self.count + self.skipped)
        self._lowest = None
        if len(self.marks) == _MOST_MARKS:
            self.marked_at = self.marked_at[::2]
            self.marks, self.interval = list(map(min, self.marks[::2], self.marks[1::2])), self.interval * 2

    def skip(self, count: int) -> None:
        """After a long jump, a level from before it must not stand for the place of the next mark."""
        self.skipped += count
        if count > 4 * self.interval:
            self._lowest, self._has_jumped = None, True

    def rise(self) -> int:
        """The bytes gained an iteration. The first mark is left out, since optimizer state and caches come after it."""
        return int(steady_rate(self.marked_at[1:], self.marks[1:], exact=True))


_levels = {"train": _Baseline(), "validation": _Baseline()}
_latest = 0


def install(options: Options) -> None:
    signals.interval_ended.connect(_note_level)
    signals.backward_done.connect(lambda: _levels["train"].add(_latest))
    signals.batch_fetched.connect(_on_batch)
    signals.iterations_skipped.connect(_on_skip)
    signals.out_of_memory.connect(_report)


def _note_level(_phase: str, usages: dict[int, AllocatorUsage]) -> None:
    global _latest
    _latest = max((usage.allocated for usage in usages.values()), default=0)


def _on_batch(current: LoaderEpoch, _batch: object) -> None:
    if not current.loader.trains:
        if current.batches == 1:
            _levels["validation"] = _Baseline()
        _levels["validation"].add(_latest)


def _on_skip(backwards: int, batches: int) -> None:
    _levels["train" if backwards else "validation"].skip(backwards or batches)


def _report(oom: OutOfMemory) -> None:
    for phase, levels in _levels.items():
        if levels.rise() and (phase == "train" or oom.phase == "validation"):
            emit(LevelRose(oom.number, phase, levels.rise(), levels.count + levels.skipped))
