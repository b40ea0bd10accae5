"""The default driver, which knows of a loop only what the line tracer has seen."""

from __future__ import annotations

import math
from typing import Any, Sequence

from ...channel import emit
from ...events.loops import CounterAdvanced
from ...inspect import sites
from . import branches
from .counters import ConditionTracker
from .driver import LoopDriver
from .loop_iterator import SkippableIterator
from .model import LoopExecution
from .policy import FIRINGS, Place, Trigger

HELD_AT_MOST = 5  # strides of a counter within which its condition must come up again
_RECORDED_ADVANCES = 32


class TracedDriver(LoopDriver):
    """Skips by draining the loop's iterator, and fires a condition by advancing its counters."""

    def __init__(self, run: LoopExecution, iterator: Any) -> None:
        """`iterator` is the loop's own, if known."""
        self._run, self._loop = run, run.loop
        self._iterator = SkippableIterator(iterator, [] if run.loop.outer else run.fed_by, run.batches_each)
        self.is_loader = self._iterator.is_loader
        self.is_sequence = self._iterator.is_sequence and not run.loop.endless

    def remaining(self) -> float:
        return math.inf if self._loop.endless else self._iterator.remaining()

    def triggers(self, firings: int) -> list[Trigger]:
        found = []
        for tracker in self._loop.trackers.values():
            is_cheap = not tracker.condition.exits and not tracker.costly
            found.append(tracker.next_trigger(firings if is_cheap else FIRINGS))
        return [trigger for trigger in found if trigger]

    def skip(self, count: float) -> bool:
        if self._loop.endless or not self._iterator.can_skip():
            return False
        self._iterator.skip(count)
        return True

    def jump_to(self, triggers: Sequence[Trigger], due: float) -> int:
        loop, trackers = self._loop, {Place(*each.place): tracker for each, tracker in self._loop.trackers.items()}
        loop.advancing = [trackers[trigger.place] for trigger in triggers if trigger.place in trackers]
        for trigger in triggers:
            if trigger.place in trackers:
                self._advance(trackers[trigger.place], trigger)
        if loop.outer and any(tracker.condition.exits for tracker in loop.advancing):
            for inner, length in self._run.inner.items():  # the last epoch takes the branches of those it stands for
                inner.clock.skipped += int(max(due - 1, 0)) * length
            self._run.inner.clear()
        return 0

    def _advance(self, tracker: ConditionTracker, trigger: Trigger) -> None:
        for name, value in tracker.advance(trigger.strides).items():
            if self._loop.advances < _RECORDED_ADVANCES:
                emit(CounterAdvanced(sites.locate(trigger.place.file, trigger.place.line), name, value))
        self._loop.advances += 1

    def is_firing(self) -> bool:
        loop = self._loop
        for tracker in loop.advancing:
            if tracker.in_use and loop.clock.ran - loop.advanced_at > HELD_AT_MOST * tracker.period:
                tracker.give_up()  # it lies in a branch that does not come up again
        return any(tracker.in_use for tracker in loop.advancing)

    def until_exit(self) -> float:
        exits = (tracker.next_trigger(FIRINGS) for tracker in self._loop.trackers.values() if tracker.condition.exits)
        return min((trigger.due for trigger in exits if trigger), default=math.inf)

    def unforeseeable(self) -> dict[Place, bool]:
        return {
            Place(*condition.place): condition.by_chance
            for condition, tracker in self._loop.trackers.items()
            if sites.is_user(condition.file) and branches.untaken(condition) and tracker.unforeseeable
        }

    def distance_to_largest(self) -> int | None:
        return self._iterator.distance_to_largest()

    def close(self) -> bool:
        return self._iterator.close()
