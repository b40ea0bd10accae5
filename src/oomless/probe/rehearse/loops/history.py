"""The memory of a loop's iterations, and whether it has settled or grows."""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

from ..batches.supply import CYCLE

_QUIET = 3  # iterations with nothing new, after which a loop has settled
_QUIET_IF_VARIED = 1000  # where like batches take unlike memory, the largest may be rare
_VARIED = 4  # so many different peaks for like batches
_WINDOW = CYCLE  # iterations over which growth is measured, so that differences between batches cancel


class Turn(NamedTuple):
    """One iteration. The tuples have a figure for each card."""

    peaks: tuple[int, ...]
    levels: tuple[int, ...]  # allocated at its end
    likeness: Any  # equal for iterations that should take equal memory; None for one that is like no other
    novel: bool  # it ran code that had not run before


class History:
    def __init__(self) -> None:
        self.turns: collections.deque[Turn] = collections.deque(maxlen=3 * _WINDOW + 1)  # of the present pass
        self.count = self.quiet = self.last_rise = 0
        self.highest = 0
        self.varied = False
        self._heights: dict[Any, set[int]] = {}

    def add(self, turn: Turn) -> None:
        peak = sum(turn.peaks)
        grown = max(sum(turn.levels) - sum(self.turns[-1].levels), 0) if self.turns else 0
        self.count += 1
        # A peak that rose only with what is kept is growth, which is judged apart.
        rose = peak > self.highest + 2 * grown + self.highest // 1000
        self.quiet = 0 if rose or turn.novel else self.quiet + 1
        self.last_rise = self.count if rose else self.last_rise
        self.highest = max(self.highest, peak)
        self.turns.append(turn)
        if self.count > 2 and turn.likeness is not None and not (self.varied or turn.novel or self._rising(2)):
            heights = self._heights.setdefault(turn.likeness, set())
            if all(abs(height - peak) > peak // 100 for height in heights):
                heights.add(peak)
            self.varied = len(heights) >= _VARIED

    @property
    def suspect(self) -> bool:
        """Whether like batches have taken unlike memory at all."""
        return any(len(heights) > 1 for heights in self._heights.values())

    def settled(self) -> bool:
        if self.varied:
            return self.quiet >= _QUIET_IF_VARIED
        return self.quiet >= (8 * _QUIET if self.suspect else _QUIET)

    def calm(self) -> bool:
        """Good enough when time is up: where peaks vary, none was new in the later half of the iterations."""
        if self.varied or self.suspect:
            return self.settled() or (self.quiet >= 4 * _QUIET and self.last_rise * 2 <= self.count)
        return self.quiet >= 1

    def may_grow(self) -> bool:
        """The level is rising, and it is too early to tell whether it goes on."""
        levels = [sum(turn.levels) for turn in self.turns]
        if len(levels) < 2 or len(levels) == self.turns.maxlen:
            return False
        if len(levels) > _WINDOW:
            return levels[-1] > levels[-1 - _WINDOW]
        return levels[-1] != levels[-2]

    def growth(self) -> tuple[int, int] | None:
        """The position of the card whose peak rises fastest, and its rise an iteration."""
        if len(self.turns) < 3 * _WINDOW + 1 or len(self.turns[0].levels) != len(self.turns[-1].levels):
            return None
        rates = [(self._rate(card), card) for card in range(len(self.turns[-1].levels))]
        rate, card = max(rates, default=(0, 0))
        return (card, rate) if rate > 0 else None

    def _rate(self, card: int) -> int:
        marks = list(self.turns)[::_WINDOW]
        kept = [after.levels[card] - before.levels[card] for before, after in zip(marks, marks[1:])]
        if min(kept) <= 0:
            return 0
        level = sorted(kept)[1]
        # Joining all outputs anew in each iteration makes the peak rise twice as fast as the level.
        peak = min(after.peaks[card] - before.peaks[card] for before, after in zip(marks, marks[1:]))
        return max(level, min(peak, 3 * level)) // _WINDOW

    def _rising(self, count: int) -> bool:
        levels = [sum(turn.levels) for turn in self.turns][-count - 1 :]
        return len(levels) > count and all(before < after for before, after in zip(levels, levels[1:]))
