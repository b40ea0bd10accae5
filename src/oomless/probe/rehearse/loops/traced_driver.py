"""The default driver, which knows of a loop what the recorder has seen."""

from __future__ import annotations

import math
from typing import Any

import torch

from ...compat import positions
from ...observe import phases, recovery
from .. import budget, keep_running, values
from ..counters import held
from ..counters.attributes import MISSING
from ..counters.forecast import Course, Forecast, Landing, forecast
from ..counters.slots import LEFT, LENGTH, POSITION, Slot, token_of
from ..counters.terms import OBJECT, are_same
from . import debug_log
from .driver import LoopDriver
from .loop_iterator import LoopIterator
from .model import LoopExecution
from .policy import Outlook

_CHEAP = 0.002  # of the planned time, for a step
_LONGEST_LIST, _LONGEST_PERIOD = 50_000_000, 256


class TracedDriver(LoopDriver):
    """Jumps by setting each counter to what a forecast gives."""

    def __init__(self, run: LoopExecution, iterator: Any) -> None:
        self._run, self._iterator = run, LoopIterator(iterator, [])
        self._landing: Landing | None = None

    def remaining(self) -> float:
        return self._iterator.remaining()

    def look_ahead(self, limit: float) -> Outlook:
        self._landing, is_endless, why = self._forecast(limit, exact=False)
        debug_log.note_forecast(self._run, self._landing, why)
        changes = self._landing and _changes(self._landing)
        if self._landing is None or changes is None:
            return Outlook()
        if self.remaining() < math.inf and not any(slot.field in (LEFT, POSITION) for slot in changes):
            return Outlook()  # the recorder has lost the loop's own iterator
        return Outlook(self._landing.iterations, is_endless)

    def skip(self, count: int) -> bool:
        if self._landing is None or self._landing.iterations != count:
            self._landing = self._forecast(count, exact=True).landing
        changes = _changes(self._landing) if self._landing and self._landing.iterations == count else None
        if self._landing is None or changes is None:
            return False
        copied: set[int] = set()
        for slot, value in changes.items():
            if slot.field == LENGTH:
                self._resize(slot, value, copied)
            else:
                slot.set(value)
        for slot in self._landing.counters:
            now = token_of(slot.get())
            slot.last = slot.last if now is MISSING else now
        self._run.left_out = self._landing.taken
        return True

    def steps_skipped(self) -> int | None:
        taken = self._landing.taken.items() if self._landing else ()
        return sum(count * (path.cost.steps if phases.counts.steps else path.cost.backwards) for path, count in taken)

    def end(self) -> bool:
        return self._iterator.end()

    def _forecast(self, limit: float, exact: bool) -> Forecast:
        run = self._run
        course = Course(
            run.loop,
            run.loop.outer,
            run.length < math.inf or run.loop.ends_by_itself is False,
            run.nest.step_work < budget.share(_CHEAP),
            run.loop.accumulates,
        )
        return forecast(run.nest.recording.machine, course, limit, exact)

    def _resize(self, slot: Slot, length: int, copied: set[int]) -> None:
        home, lists = slot.parent, self._run.nest.lists
        assert home is not None
        keep_running.list_padded.send(str(home.field[1]), held.bytes_on_host(home.get()), length)
        period = min(lists.periods.get(home, 1), _LONGEST_PERIOD)
        try:
            with values.paused():
                lists.padded(home, held.resize(home.get(), length, period, copied))
        except torch.cuda.OutOfMemoryError:  # it is on record, and the job's next step will run out too
            recovery.forget()


class ComprehensionDriver(LoopDriver):
    """For a loader that a comprehension or a built-in function reads. Such a loop shows no head, and can only end."""

    collects = True

    def __init__(self, run: LoopExecution) -> None:
        self._iterator = LoopIterator(None, run.fed_by[-1:])

    def remaining(self) -> float:
        return self._iterator.remaining()

    def look_ahead(self, limit: float) -> Outlook:
        return Outlook(is_endless=True)

    def skip(self, count: int) -> bool:
        return False

    def end(self) -> bool:
        return self._iterator.end()


def _changes(landing: Landing) -> dict[Slot, Any] | None:
    """The counters to set, or None if one cannot be."""
    changes = {}
    for slot, value in landing.counters.items():
        now = token_of(slot.get())
        if value is MISSING or now is MISSING or are_same(now, value):
            continue
        if value is OBJECT or slot.parent is None:
            return None
        if slot.field == LEFT and not positions.can_set_left(slot.parent.get(), value):
            return None
        if slot.field == LENGTH and (not now or not 0 <= value <= _LONGEST_LIST):
            return None
        changes[slot] = value
    return changes
