"""A loop of the job, and one pass of it."""

from __future__ import annotations

import math
import operator
import time
from typing import NamedTuple

from ... import overhead
from ...compat.allocator import AllocatorUsage
from ...events.base import Frame
from ...hooks import signals
from ...inspect import sites
from ...inspect.source import Condition
from ...observe import allocator, phases
from ..batches.replayer import BatchReplayer
from .counters import ConditionTracker, IterationCount
from .history import IterationHistory, IterationStats
from .policy import Reason


class _ModuleCalls:
    """Counts calls of modules. A loop that makes none, as an optimizer's, allocates for other things each time."""

    count = 0


module_calls = _ModuleCalls()


class _Totals(NamedTuple):
    """What the job has done up to one moment."""

    seconds: float  # without the probe's own long work
    steps: int
    skipped_steps: int
    backwards: int
    batches: int
    module_calls: int

    @classmethod
    def now(cls) -> _Totals:
        counts, seconds = phases.counts, time.monotonic() - overhead.seconds
        return cls(seconds, counts.steps, counts.skipped_steps, counts.backwards, counts.batches, module_calls.count)


class Loop:
    """A loop in the source, with what is known of it from all its passes."""

    def __init__(self, file: str, line: int) -> None:
        self.file, self.line = file, line
        self.clock, self.history = IterationCount(), IterationHistory()
        self.trackers: dict[Condition, ConditionTracker] = {}
        self.works = False  # it runs a model or a loader
        self.trains = False
        self.major = False  # long enough to be worth shortening
        self.outer = False  # each iteration holds a major loop, as with epochs
        self.endless = False  # its iterator says nothing about its end
        self.waited = 0.0  # seconds for which it went on only in the hope of something new
        self.cuts = self.advances = self.advanced_at = 0
        self.advancing: list[ConditionTracker] = []  # the conditions that were last brought forward
        self.growth: tuple[int, int] | None = None
        self.level_after_pass: tuple[int, int] | None = None  # the last pass's first and last level

    @property
    def site(self) -> Frame:
        return sites.locate(self.file, self.line)


class LoopExecution:
    """One pass of a loop, from entering it to leaving it."""

    def __init__(self, loop: Loop, in_module: bool) -> None:
        self.loop, self.in_module = loop, in_module
        loop.clock.passes += 1
        loop.history.iterations.clear()
        self.ran = self.idle = 0
        self.skipped = 0
        self.length = math.inf
        self.last_iteration = math.inf  # over all passes, where a condition ends the loop
        self.seconds = 0.0  # of the last iteration
        self.batches_each = self.steps_each = 0  # in the last iteration, as the real run counts them
        self.first_level = 0
        self.outlives_pass = False  # the memory that the pass before this one gained is still there
        self.ended_at: tuple[int, int] | None = None  # the iteration at which it was told to end, and what that skipped
        self.jumps = 0
        self.reason: Reason | None = None  # of the last decision
        self.calm_when_advanced: bool | None = None  # its memory, when a counter was last brought forward
        self.interrupted = False  # the last step also held a major loop, so its batches and time are not a step's
        self.fed_by: list[BatchReplayer] = []
        self.inner: dict[Loop, int] = {}  # the major loops that ran inside it, and their lengths
        self.unsettled_at = 0.0  # see LoopState
        self._begin()

    def _begin(self) -> None:
        self._start = _Totals.now()
        self.peaks: dict[int, int] = {}
        self.novel = self.held_major = False

    def skip_steps_of(self, iterations: int) -> None:
        """Count their steps for the job and the loops around this one, but not for this one's next iteration."""
        steps = iterations * self.steps_each
        signals.steps_skipped.send(steps)
        self._start = self._start._replace(skipped_steps=self._start.skipped_steps + steps)

    def end_iteration(self) -> bool:
        """Account for an iteration, and tell whether it did the kind of work that counts."""
        loop, done = self.loop, _Totals(*map(operator.sub, _Totals.now(), self._start))
        trained, ran_model = done.backwards > 0, done.module_calls > 0
        worked = trained or ran_model or done.batches > 0 or self.held_major
        self.ran += 1
        loop.clock.ran += 1
        if worked:
            loop.works, loop.trains = loop.works or trained or ran_model or self.held_major, loop.trains or trained
            loop.outer = self.held_major and (loop.outer or not loop.history.count)
            self.interrupted = self.held_major and not loop.outer and loop.major
            for tracker in loop.advancing if self.held_major else ():
                tracker.costly = True
            self.seconds, self.batches_each = done.seconds, done.batches
            self.steps_each = (done.steps or done.backwards) + done.skipped_steps
            self._remember(allocator.read(), (done.steps > 0, done.backwards))
        self.idle = 0 if worked else self.idle + 1
        self._begin()
        return worked

    def _remember(self, usages: dict[int, AllocatorUsage], work: tuple[bool, int]) -> None:
        latest = phases.latest_epoch()
        likeness = None if self.held_major else (work, str(latest.shapes) if latest and self.batches_each else None)
        peaks = tuple(max(usage.peak_allocated, self.peaks.get(device, 0)) for device, usage in usages.items())
        stats = IterationStats(peaks, tuple(usage.allocated for usage in usages.values()), likeness, self.novel)
        if not self.loop.history.iterations:
            self.first_level = sum(stats.levels)
            before = self.loop.level_after_pass
            self.outlives_pass = before is not None and self.first_level > (before[0] + before[1]) / 2
        self.loop.history.add(stats)
        self.loop.level_after_pass = (self.first_level, sum(stats.levels))
