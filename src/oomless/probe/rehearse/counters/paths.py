"""The ways from one loop head to the next that the job has taken, and the sizes that it has met on each."""

from __future__ import annotations

import math
import re
from typing import Any, Callable, Hashable, Iterable, Mapping, NamedTuple

from .slots import Slot

VISITS = 2  # of each path: the second validation shows what the first one left behind
_CHANGES_FOR_EACH_STAY = 6
_MOST_STEPS, _MOST_CHEAP_STEPS = 12, 80
# How far a size may rise between two visits, as a factor. Its largest value is visited whatever these are.
_LEAST_STRIDE, _STRIDE, _STRIDE_IF_IDLE = 1.003, 4, 32
_NOTABLE = 0.1  # of the room that a path left: once the job holds so much more, the path is visited again


class SizeSeen(NamedTuple):
    """A number that follows the counters and was given to code that may allocate by it."""

    site: Hashable
    real: Any
    bytes_each: int = 0  # where it is known what each unit of it takes
    is_stored: bool = False  # so it may take effect on another path


class Segment:
    """One stretch of the job between two loop heads."""

    def __init__(self) -> None:
        self.guards: dict[str, bool] = {}  # in the order in which they were tested
        self.turns: list[tuple[Hashable, bool]] = []  # where each was, which tells the path from others
        self.updates: dict[Slot, str] = {}
        self.sizes: dict[str, SizeSeen] = {}
        self.fixed: set[Slot] = set()  # read, and taken for constants
        self.followed: set[Slot] = set()
        self.appended: dict[Slot, tuple[int, int]] = {}  # by list: items, and their bytes on the GPU
        self.filled: dict[Slot, bool] = {}  # by dict that was given an item: whether its key came from the data
        self.learned: list[Slot] = []  # found to move, or to have no formula
        self.batches: dict[Any, int] = {}  # by loader
        self.entered: set[Hashable] = set()
        self.left: dict[Hashable, int] = {}  # the loops that ended, and after how many iterations
        self.is_spoilt = False  # it took something for a constant, or for a counter, that is none
        self.is_novel = False  # it ran a line that had not run before
        self.is_steered = False  # a draw or the clock was made to do what it rarely does

    def builds_on(self, slots: set[Slot]) -> bool:
        """Whether a test, a size or another counter has a formula in these."""
        if slots.isdisjoint(self.followed):
            return False
        terms = [*self.guards, *self.sizes, *(term for slot, term in self.updates.items() if slot.is_counter)]
        return not {slot.name for slot in slots}.isdisjoint(re.findall(r"\bs\d+", " ".join(terms)))


class Cost(NamedTuple):
    """What a segment did."""

    steps: int = 0
    backwards: int = 0
    peak: int = 0  # bytes, as are the rest
    level: int = 0  # allocated at its end
    traffic: int = 0  # allocated in all
    room: float = math.inf  # on the fullest GPU, above the peak
    work: Mapping[Hashable, float] = {}  # see `timing/tally.py`


class Extent:
    """The values that a size has had on one path, and how far it may rise before it is visited again."""

    def __init__(self, seen: SizeSeen, cost: Cost) -> None:
        self.high = self.low = self.latest = seen.real
        self.stride_to = seen.real
        self._stays = self._changes = 0  # from one visit to the next
        self.takes_memory = seen.is_stored
        self._first = seen.real or 1
        self._at_high = cost

    @property
    def is_stepwise(self) -> bool:
        """Whether it stays the same between visits, more often than an index does that each epoch starts anew."""
        return self._stays * _CHANGES_FOR_EACH_STAY >= max(self._changes, 1)

    @property
    def is_idle(self) -> bool:
        """Whether it has doubled, and the path has allocated no more for that. Its extremes then need no visit."""
        return not self.takes_memory and self.high >= 2 * self._first > 0

    def add(self, seen: SizeSeen, cost: Cost) -> bool:
        """Take in a visit, and tell whether the size changed."""
        real, before = seen.real, self._at_high
        changed, self.latest = real != self.latest, real
        self._stays, self._changes = self._stays + (not changed), self._changes + changed
        self.low = min(self.low, real)
        if real > self.high:
            rise = cost.peak - before.peak if cost.peak > before.peak else cost.traffic - before.traffic
            slope = max(rise / (real - self.high), seen.bytes_each)
            self.takes_memory |= slope > 0
            span = abs(real) or 1
            stride = min(cost.room / 2 / slope, span * (_STRIDE - 1)) if slope > 0 else span * (_STRIDE_IF_IDLE - 1)
            self.stride_to = real + max(stride, span * (_LEAST_STRIDE - 1))
        if real >= self.high:
            self.high, self._at_high = real, cost
        return changed


class Path:
    def __init__(self, start: Hashable, end: Hashable) -> None:
        self.start, self.end = start, end
        self.segment, self.cost = Segment(), Cost()  # of the latest visit
        self.visits, self.visits_wanted = 0, VISITS
        self.is_stale = True
        self.extents: dict[Hashable, Extent] = {}
        self.combinations: set[tuple[Any, ...]] = set()  # of the stepwise sizes

    @property
    def is_known(self) -> bool:
        """Whether the job may be taken along it without running."""
        return not self.is_stale and self.visits >= self.visits_wanted

    @property
    def likeness(self) -> Hashable:
        """Equal for two visits that should take equal memory."""
        return id(self), *(each.latest for each in self.extents.values() if each.is_stepwise or each.takes_memory)

    def stepwise_terms(self) -> list[str]:
        sizes = self.segment.sizes.items()
        return [term for term, seen in sizes if self.extents[seen.site].is_stepwise and type(seen.real) is int]

    def visits_each_step(self, is_cheap: bool) -> bool:
        """Whether each new value of the stepwise sizes is visited.

        Of several sizes, one may fall as another rises, so their extremes say too little. Where iterations are cheap,
        one size is reason enough, since the allocator's cache then has the history that it has in the real run.
        """
        most = _MOST_CHEAP_STEPS if is_cheap else _MOST_STEPS
        return len(self.stepwise_terms()) > (0 if is_cheap else 1) and len(self.combinations) < most

    def ends_for_no_reason(self, paths: Iterable[Path]) -> bool:
        """Whether it leaves its loop by no test on the counters. Each pass is then taken to be as long as the last."""
        staying = [other for other in paths if other.start == self.start and other.start not in other.segment.left]
        tests = self.segment.guards
        return self.start in self.segment.left and any(
            all(tests.get(term, outcome) == outcome for term, outcome in other.segment.guards.items())
            for other in staying
        )

    def visit_again(self) -> None:
        self.visits_wanted = max(self.visits_wanted, self.visits + 1)

    def visit(self, segment: Segment, cost: Cost) -> bool:
        """Take in a visit, and tell whether a size changed."""
        changed = False
        for seen in segment.sizes.values():
            if seen.site in self.extents:
                changed |= self.extents[seen.site].add(seen, cost)
            else:
                self.extents[seen.site] = Extent(seen, cost)
        self.segment, self.cost, self.is_stale = segment, cost, segment.is_spoilt
        self.visits += not segment.is_steered
        if (terms := self.stepwise_terms()) and len(self.combinations) < _MOST_CHEAP_STEPS:
            self.combinations.add(tuple(segment.sizes[term].real for term in terms))
        return changed


class Machine:
    """All the paths, the latest last."""

    def __init__(self) -> None:
        self.paths: dict[Hashable, Path] = {}
        self.outdated_by: set[Slot] = set()  # since the last segment, for the debug log
        self._highest: dict[Path, int] = {}

    def latest(self, start: Hashable, end: Hashable, segment: Segment) -> Segment | None:
        """The last visit of the segment's path, if that still holds."""
        path = self.paths.get((start, end, tuple(segment.turns)))
        return None if path is None or path.is_stale else path.segment

    def add(self, start: Hashable, end: Hashable, segment: Segment, cost: Cost) -> tuple[Path, bool]:
        """Return the segment's path, and whether its sizes differ from the last visit's."""
        key = (start, end, tuple(segment.turns))
        path = self.paths.pop(key) if key in self.paths else self._new_path(start, end, segment, cost)
        self.paths[key] = path
        was_known = path.is_known
        resized = path.visit(segment, cost) or segment.is_steered
        rise = cost.peak - self._highest.get(path, 0) if was_known and not resized else 0
        self._highest[path] = max(self._highest.get(path, 0), cost.peak)
        for other in self.paths.values():
            gained = cost.level - (other.cost.level if other.end == end else other.cost.peak)
            if other is not path and other.start == start and max(rise, gained) > other.cost.room * _NOTABLE:
                other.visit_again()
        return path, resized

    def _new_path(self, start: Hashable, end: Hashable, segment: Segment, cost: Cost) -> Path:
        """A path keeps a visit where it only has more tests than before, since more slots have turned out to move."""
        path, turns = Path(start, end), set(segment.turns)
        alike = [each for each in self.paths.values() if (each.start, each.end) == (start, end) and each.is_stale]
        visits = [each.visits for each in alike if turns.issuperset(each.segment.turns)]
        path.visits = 0 if segment.is_novel else min(max(visits, default=0), VISITS - 1)
        # One that only combines the turns of known ones, as when two periods meet, and leaves little behind.
        known = [each for each in self.paths.values() if each.is_known]
        seen = {turn for each in known for turn in each.segment.turns}
        levels = [each.cost.level for each in known if each.end == end]
        if not segment.is_novel and turns <= seen and levels and cost.level - levels[-1] <= cost.room * _NOTABLE:
            path.visits = VISITS - 1
        return path

    def forget(self, slots: set[Slot]) -> None:
        """Have the paths that read these slots recorded again."""
        self._forget(
            lambda segment: not (slots.isdisjoint(segment.fixed) and slots.isdisjoint(segment.followed)), slots
        )

    def forget_constant(self, slot: Slot) -> None:
        self._forget(lambda segment: slot in segment.fixed, {slot})

    def forget_formulas(self, slots: set[Slot]) -> None:
        self._forget(lambda segment: segment.builds_on(slots), slots)

    def _forget(self, is_outdated: Callable[[Segment], bool], slots: set[Slot]) -> None:
        for path in self.paths.values():
            if not path.is_stale and is_outdated(path.segment):
                path.is_stale = True
                self.outdated_by.update(slots)
