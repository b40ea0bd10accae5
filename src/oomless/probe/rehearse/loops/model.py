"""A loop of the job, and one pass of it."""

from __future__ import annotations

import math
import time

from ... import sites
from ...events.base import Frame
from ...source import Condition
from ...watch import allocator, phases
from ..batches.feed import Feed
from .counters import Clock, Watch
from .history import History, Turn


class _ModuleCalls:
    """A loop that calls no module may allocate as much, but for other things each time, as an optimizer's does."""

    count = 0


module_calls = _ModuleCalls()


class Loop:
    """What lasts from one pass to the next."""

    def __init__(self, file: str, line: int) -> None:
        self.file, self.line = file, line
        self.clock, self.history = Clock(), History()
        self.watches: dict[Condition, Watch] = {}
        self.works = False  # it runs a model or a loader
        self.trains = False
        self.major = False  # long enough to be worth shortening
        self.outer = False  # each iteration holds a major loop, as with epochs
        self.endless = False  # its iterator says nothing about its end
        self.waited = 0.0  # seconds for which it went on only in the hope of something new
        self.cuts = self.advances = self.advanced_at = 0
        self.advancing: list[Watch] = []  # the conditions that were last brought forward
        self.growth: tuple[int, int] | None = None
        self.level_after_pass: tuple[int, int] | None = None  # the last pass's first and last level

    @property
    def site(self) -> Frame:
        return sites.locate(self.file, self.line)


class Run:
    """One pass."""

    def __init__(self, loop: Loop, in_module: bool) -> None:
        self.loop, self.in_module = loop, in_module
        loop.clock.passes += 1
        loop.history.turns.clear()
        self.ran = self.idle = 0
        self.skipped = 0
        self.length = math.inf
        self.last_iteration = math.inf  # over all passes, where a condition ends the loop
        self.seconds = 0.0  # of the last iteration
        self.batches_each = self.steps_each = 0  # in the last iteration, as the real run counts them
        self.first_level = 0
        self.outlives_pass = False  # the memory that the pass before this one gained is still there
        self.ended_at: tuple[int, int] | None = None  # the iteration at which it was told to end, and what that skipped
        self.stops = 0
        self.calm_when_advanced: bool | None = None  # its memory, when a counter was last brought forward
        self.interrupted = False  # the last step also held a major loop, so its batches and time are not a step's
        self.fed_by: list[Feed] = []
        self.inner: dict[Loop, int] = {}  # the major loops that ran inside it, and their lengths
        self.deadline = 0.0  # for running its epochs one by one
        self._begin()

    def _begin(self) -> None:
        counts = phases.counts
        self._start = (
            time.monotonic(),
            counts.steps,
            counts.backwards,
            counts.batches,
            module_calls.count,
        )
        self._skipped_steps = counts.skipped_steps
        self.peaks: dict[int, int] = {}
        self.novel = self.held_major = False

    def skip_steps_of(self, iterations: int) -> None:
        """They count for the loops around this one, but are no part of its own next iteration."""
        phases.counts.skipped_steps += iterations * self.steps_each
        self._skipped_steps += iterations * self.steps_each

    def end_iteration(self) -> bool:
        """Tells whether the iteration did the kind of work that counts."""
        counts, loop = phases.counts, self.loop
        start, steps, backwards, batches, calls = self._start
        ran_model = module_calls.count > calls
        trained, fetched = counts.backwards > backwards, counts.batches - batches
        worked = trained or ran_model or fetched > 0 or self.held_major
        self.ran += 1
        loop.clock.ran += 1
        if worked:
            loop.works, loop.trains = loop.works or trained or ran_model or self.held_major, loop.trains or trained
            loop.outer = self.held_major and (loop.outer or not loop.history.count)
            self.interrupted = self.held_major and not loop.outer and loop.major
            for watch in loop.advancing if self.held_major else ():
                watch.costly = True
            self.seconds, self.batches_each = time.monotonic() - start, fetched
            skipped_inside = counts.skipped_steps - self._skipped_steps
            self.steps_each = (counts.steps - steps or counts.backwards - backwards) + skipped_inside
            self._remember(allocator.read(), (counts.steps > steps, counts.backwards - backwards))
        self.idle = 0 if worked else self.idle + 1
        self._begin()
        return worked

    def _remember(self, usages: dict[int, allocator.Usage], work: tuple[bool, int]) -> None:
        latest = phases.latest_pass()
        likeness = None if self.held_major else (work, str(latest.shapes) if latest and self.batches_each else None)
        peaks = tuple(max(usage.peak_allocated, self.peaks.get(device, 0)) for device, usage in usages.items())
        turn = Turn(peaks, tuple(usage.allocated for usage in usages.values()), likeness, self.novel)
        if not self.loop.history.turns:
            self.first_level = sum(turn.levels)
            before = self.loop.level_after_pass
            self.outlives_pass = before is not None and self.first_level > (before[0] + before[1]) / 2
        self.loop.history.add(turn)
        self.loop.level_after_pass = (self.first_level, sum(turn.levels))
