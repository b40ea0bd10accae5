"""Accounts for the GPU memory that iterations would have gained where they are left out.

What they add to a list, a jump adds too. Any other growth is a debt, which is reported as a projection.
"""

from __future__ import annotations

from itertools import islice
from typing import Hashable, NamedTuple

from ..counters.attributes import MISSING
from ..counters.held import bytes_of_latest
from ..counters.paths import Path
from ..counters.slots import LENGTH, Slot
from .history import IterationHistory

_VISITS = 3  # in a row in which a kind of iteration must gain memory
_ALIKE = 1.5  # as a factor between those gains
_ANY_WORK = object()


class ListedBytes:
    """The GPU memory in the lists whose lengths are counters."""

    def __init__(self) -> None:
        self._held: dict[Slot, tuple[int, int]] = {}  # items and bytes
        self.periods: dict[Slot, int] = {}  # how many items each gained, the last time that it did

    @property
    def total(self) -> int:
        return sum(size for _, size in self._held.values())

    def update(self, appended: dict[Slot, tuple[int, int]]) -> None:
        self.periods.update({slot: count for slot, (count, _) in appended.items() if slot.lasts})
        for slot in {*self._held, *(slot for slot, (_, size) in appended.items() if size and slot.lasts)}:
            (count, size), (added, new) = self._held.get(slot, (0, 0)), appended.get(slot, (0, 0))
            length = slot.child(LENGTH).get()
            length = 0 if length is MISSING else length
            older = min(max(length - added, 0), count)  # the latest items are taken to be the ones that stay
            self._held[slot] = length, size * older // max(count, 1) + new * min(length, added) // max(added, 1)

    def padded(self, slot: Slot, allocated: int) -> None:
        count, size = self._held.get(slot, (0, 0))
        length = slot.child(LENGTH).get()
        self._held[slot] = length, size + allocated if length >= count else size * length // count


class KeyedBytes:
    """The GPU memory that dicts gain. Unlike the allocator's level, it does not vary with batches or gradients."""

    def __init__(self) -> None:
        self._lengths: dict[Slot, int] = {}
        self._bounded: set[Slot] = set()  # have been trimmed, or given a key that they had
        self._gains: dict[Path, dict[Slot, int]] = {}  # under keys that follow counters, in the latest visit

    def update(self, path: Path) -> int:
        """Take in the path's latest visit, and return what it added under keys from the data."""
        for slot in {each for gains in self._gains.values() for each in gains} - self._bounded:
            if not isinstance(slot.get(), dict) or len(slot.get()) < self._lengths[slot]:
                self._bounded.add(slot)
        from_data, gains = 0, {}
        for slot, is_from_data in path.segment.filled.items():
            items = slot.get() if slot.lasts else None
            if not isinstance(items, dict):
                continue
            before, self._lengths[slot] = self._lengths.get(slot), len(items)
            added = 0 if before is None else max(len(items) - before, 0)
            size = added and added * bytes_of_latest([*islice(reversed(items.values()), 2)][::-1])
            if is_from_data:
                from_data += size
            elif added:
                gains[slot] = size
            elif before is not None:
                self._bounded.add(slot)
        self._gains[path] = gains
        return from_data

    def owed_for(self, left_out: dict[Path, int]) -> int:
        each = ((gain, count) for path, count in left_out.items() for gain in self._gains.get(path, {}).items())
        return sum(size * count for (slot, size), count in each if slot not in self._bounded)


class _Gain(NamedTuple):
    own: int  # in the iteration itself
    level: int  # at its end
    ran: int  # the loop's iterations until then


class _Rises:
    """The first and the latest level of like iterations, since memory was last given back.

    Only like iterations are compared, since gradients and a batch's tensors come and go by far more than a leak adds.
    """

    def __init__(self) -> None:
        self._spans: dict[Hashable, tuple[int, int]] = {}

    def add(self, work: Hashable, level: int) -> None:
        for key in (work, _ANY_WORK):
            self._spans[key] = self._spans.get(key, (level,))[0], level

    def is_kept(self, work: Hashable, level: int) -> bool | None:
        """Whether this level still holds most of the rise. None where there has been none."""
        first, latest = self._spans.get(work, (0, 0))
        return level > (first + latest) / 2 if latest > first else None


class GrowthLedger:
    """Of one loop."""

    def __init__(self) -> None:
        self.rate: tuple[int, int] | None = None  # the GPU's position, and the bytes that each iteration gains
        # What the latest real batch added to dicts. One that is served again adds nothing, nor does a later pass.
        self.from_data = 0
        self.debt = 0
        self.outlives_pass: bool | None = None
        self.reported = self.reported_rate = 0  # the highest peak that has been projected, and its rate
        self.has_run_out = False  # by that projection
        self._gains: dict[Path, list[_Gain]] = {}  # by the kind of iteration
        self._rises, self._last = _Rises(), 0  # the latest level
        self._jumped = 0  # the debt of a jump that no iteration has followed yet

    @property
    def lasting_debt(self) -> int:
        return self.debt if self.outlives_pass else 0

    def add(self, history: IterationHistory, kind: Path | None, ran: int, is_first: bool) -> None:
        """Take in the iteration that has just ended, which may be the first of its pass."""
        level, work = sum(history.iterations[-1].levels), history.iterations[-1].work
        gain, is_kept = level - self._last, self._rises.is_kept(work, level)
        if is_first:
            if is_kept is None and self.outlives_pass is None:
                is_kept = self._rises.is_kept(_ANY_WORK, level)
            self.outlives_pass = self.outlives_pass if is_kept is None else is_kept
            if not self.outlives_pass:
                self.debt, self._rises = 0, _Rises()
        elif self._jumped and gain > self._jumped / 2:  # it was a size that follows a counter
            self.debt = max(self.debt - self._jumped, 0)
        elif is_kept is False and (self.rate or self.debt):
            self.debt, self._rises = 0, _Rises()
        elif kind is not None:
            self._note_gain(kind, _Gain(gain, level, ran))
        if not (history.quiet or self.rate or self.debt):  # what is allocated once is no rise
            self._rises = _Rises()
        self._rises.add(work, level)
        self._last, self._jumped = level, 0
        latest = history.iterations
        if len(latest) == latest.maxlen or (len(latest) > 1 and latest[-1].levels == latest[-2].levels):
            self.rate = history.growth()

    def _note_gain(self, kind: Path, gain: _Gain) -> None:
        gains = self._gains[kind] = [*self._gains.get(kind, [])[1 - _VISITS :], gain] if gain.own > 0 else []
        is_kept = len(gains) < 2 or gains[-1].level > gains[-2].level
        if gains and is_kept and len(gains) < _VISITS and kind.visits <= 2 * _VISITS:
            kind.visit_again()

    def gain_of(self, kind: Path, is_outer: bool) -> int:
        """What an iteration of this kind gains for good, beyond the rate of all."""
        gains, rate = self._gains.get(kind, []), self.rate[1] if self.rate else 0
        own = [each.own for each in gains]
        if len(gains) < _VISITS or (not is_outer and max(own) > min(own) * _ALIKE):
            return 0
        rises = [
            after.level - before.level - rate * (after.ran - before.ran) for before, after in zip(gains, gains[1:])
        ]
        return max(min(own) - rate, 0) if min(rises) >= (min(own) - rate) * 0.9 else 0

    def owed_for(self, iterations: float, left_out: dict[Path, int], is_outer: bool) -> int:
        each = self.rate[1] if self.rate else self.from_data
        return int(each * iterations) + sum(self.gain_of(kind, is_outer) * count for kind, count in left_out.items())

    def borrow(self, size: int) -> None:
        self.debt, self._jumped = self.debt + size, size
