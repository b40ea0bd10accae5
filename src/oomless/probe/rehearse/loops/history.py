"""The memory of a loop's iterations, and whether it has settled or grows."""

from __future__ import annotations

import collections
from typing import Any, Hashable, NamedTuple

from ...inspect.trend import rates_by_third, steady_rate
from ..budget import CYCLE

_QUIET = 3  # iterations with nothing new, after which a loop has settled
_QUIET_IF_VARIED = 1000  # where like batches take unlike memory, the largest may be rare
_VARIED = 4  # so many different peaks for like batches
_KINDS = 64
_NOTABLE = 1 << 20  # bytes
_WINDOW = CYCLE  # iterations over which growth is measured, so that differences between batches cancel


class IterationStats(NamedTuple):
    """One iteration. The tuples have a figure for each GPU."""

    peaks: tuple[int, ...]
    levels: tuple[int, ...]  # allocated at its end
    likeness: Any  # equal for iterations that should take equal memory; None for one that is like no other
    novel: bool  # it ran code that had not run before
    resized: bool = False  # a size that follows a counter or a draw differed from the last time
    work: Hashable = None  # equal for iterations that should leave equal memory behind, whichever path they take


class IterationHistory:
    def __init__(self) -> None:
        self.iterations: collections.deque[IterationStats] = collections.deque(
            maxlen=3 * _WINDOW + 1
        )  # of the present pass
        self.count = self.quiet = self.last_rise = 0
        self.highest = 0
        self.varied = False
        self._heights: dict[Any, set[int]] = {}
        self._levels: dict[Any, tuple[int, ...]] = {}  # after the latest of each kind, however long ago
        self._is_as_before = False

    def begin_pass(self) -> None:
        """The next pass may be of another model, so its peaks are not compared with the last one's."""
        self.iterations.clear()
        self._heights.clear()

    def add(self, stats: IterationStats) -> None:
        peak = sum(stats.peaks)
        grown = max(sum(stats.levels) - sum(self.iterations[-1].levels), 0) if self.iterations else 0
        self.count += 1
        # A peak that rose only with what is kept is growth, which is judged apart.
        rose = peak > self.highest + 2 * grown + max(self.highest // 1000, _NOTABLE // 16)
        # Where peaks differ by chance, a rise that a new kind of iteration explains does not start the wait anew.
        is_new = stats.novel or stats.likeness not in self._heights
        waited = self._needed - _QUIET if self.suspect and is_new and not self.varied else 0
        if rose and (stats.novel or not stats.resized):
            self.quiet = min(self.quiet, waited)
        elif stats.novel or (rose and self.last_rise < self.count - 1):
            # Once more, since a step holds parts of the one before, and new code may have set something in motion.
            self.quiet = min(self.quiet, waited + _QUIET - 1)
        else:
            self.quiet += 1
        self.last_rise = self.count if rose else self.last_rise
        self.highest = max(self.highest, peak)
        self.iterations.append(stats)
        self._is_as_before = stats.likeness is not None and self._levels.get(stats.likeness) == stats.levels
        self._levels = {**dict(list(self._levels.items())[-_KINDS:]), stats.likeness: stats.levels}
        if self.count > 2 and stats.likeness is not None and not (self.varied or stats.novel or self.rising(2)):
            heights = self._heights.setdefault(stats.likeness, set())
            above = peak - sum(stats.levels)  # what is kept is growth, which is judged apart
            if all(abs(height - above) > max(peak // 100, _NOTABLE) for height in heights):
                heights.add(above)
            self.varied = len(heights) >= _VARIED

    @property
    def suspect(self) -> bool:
        """Whether like batches have taken unlike memory at all."""
        return any(len(heights) > 1 for heights in self._heights.values())

    @property
    def _needed(self) -> int:
        return _QUIET_IF_VARIED if self.varied else 8 * _QUIET if self.suspect else _QUIET

    def settled(self) -> bool:
        return self.quiet >= self._needed

    def calm(self) -> bool:
        """Whether a cut leaves no doubt. Where peaks vary, none may be new in the later half of the iterations."""
        if self.varied or self.suspect:
            return self.settled() or (self.quiet >= 4 * _QUIET and self.last_rise * 2 <= self.count)
        return self.quiet >= 1 and not (self.iterations and self.iterations[-1].novel)

    def may_grow(self) -> bool:
        """Whether the level is rising, and it is too early to tell whether it goes on."""
        levels = [sum(stats.levels) for stats in self.iterations]
        if len(levels) < 2 or len(levels) == self.iterations.maxlen or self._is_as_before:
            return False
        like = self._rates_between_like(levels)
        if levels[-1] != levels[-2] and (not like or like[-1] > 0):
            return True
        if len(levels) > _WINDOW:
            return levels[-1] > levels[-1 - _WINDOW]
        return levels[-1] != levels[-2]

    def growth(self) -> tuple[int, int] | None:
        """The position of the GPU whose peak rises fastest, and its rise an iteration."""
        if len(self.iterations) < 3 * _WINDOW + 1 or len(self.iterations[0].levels) != len(self.iterations[-1].levels):
            return None
        rates = [(self._rate(gpu), gpu) for gpu in range(len(self.iterations[-1].levels))]
        rate, gpu = max(rates, default=(0, 0))
        return (gpu, rate) if rate > 0 else None

    def _rate(self, gpu: int) -> int:
        steps, levels = range(len(self.iterations)), [each.levels[gpu] for each in self.iterations]
        like = sorted(self._rates_between_like(levels))
        level = like[len(like) // 2] if len(like) >= _WINDOW and like[0] > 0 else 0
        level = steady_rate(steps, levels, exact=True) or level
        # Joining all outputs anew in each iteration makes the peak rise twice as fast as the level.
        peak = min(rates_by_third(steps, [each.peaks[gpu] for each in self.iterations]))
        return int(max(level, min(peak, 3 * level)))

    def _rates_between_like(self, levels: list[int]) -> list[float]:
        """The rise an iteration from each to the next like one. Gradients that are accumulated do not blur these."""
        latest: dict[Hashable, int] = {}
        rates = []
        for now, stats in enumerate(self.iterations):
            if stats.work in latest:
                then = latest[stats.work]
                rates.append((levels[now] - levels[then]) / (now - then))
            latest[stats.work] = now
        return rates

    def rising(self, count: int) -> bool:
        levels = [sum(stats.levels) for stats in self.iterations][-count - 1 :]
        return len(levels) > count and all(before < after for before, after in zip(levels, levels[1:]))
