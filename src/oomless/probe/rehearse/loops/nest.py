"""The major loops that are running, from the first head of the outermost to its end, and their recording."""

from __future__ import annotations

import ast
import math
from typing import cast

from ...compat.allocator import AllocatorUsage, available_bytes
from ...observe import allocator, phases
from .. import budget
from ..counters.iteration import Loaders
from ..counters.paths import Cost, Segment
from ..counters.recording import Recording
from ..keep_running import LeftOut
from ..timing import tally
from . import debug_log
from .growth import KeyedBytes, ListedBytes
from .model import Loop, LoopExecution, Totals

_ROOM_OF_OVERDRAFT = 0.5


class Nest:
    def __init__(self) -> None:
        self.recording = Recording()
        self.loaders = Loaders(self.recording)
        self.lists, self.dicts = ListedBytes(), KeyedBytes()
        self.runs: list[LoopExecution] = []  # outermost first
        self.loops: set[Loop] = set()  # that have run in it
        self.major_nodes: set[ast.AST] = set()  # their statements
        self.room = math.inf  # on the fullest GPU, above the last segment's peak
        self.planned_steps = 0
        self.least_step_seconds = 0.0
        self.step_work = math.inf  # the least of any segment that trained
        self._start, self._traffic = Totals.now(), 0
        self._peaks: dict[int, int] = {}
        self._from_data = 0

    def note_peaks(self, usages: dict[int, AllocatorUsage]) -> None:
        for peaks in (self._peaks, *(run.peaks for run in self.runs)):
            for device, usage in usages.items():
                peaks[device] = max(peaks.get(device, 0), usage.peak_allocated)

    def enter(self, run: LoopExecution) -> None:
        for outer in self.runs:
            outer.held_major |= not run.loop.accumulates
        run.nest = self
        self.runs.append(run)
        self.loops.add(run.loop)
        self.recording.segment.entered.add(run.loop)
        self.focus()

    def leave(self, run: LoopExecution) -> None:
        self.runs.remove(run)
        self.recording.segment.left[run.loop] = run.ran + run.skipped
        self.focus()

    def focus(self) -> None:
        """Tell the recording which loop is the innermost."""
        for run in [each for each in self.runs if not each.loop.accumulates][-1:]:
            self.recording.unreadable, self.recording.is_sweeping = run.loop.unreadable, run.loop.outer

    def arrive(self, run: LoopExecution) -> dict[int, AllocatorUsage]:
        """End the segment at this loop's head."""
        usages, segment = allocator.read(), self.recording.end_segment()
        self.note_peaks(usages)
        self.lists.update(segment.appended)
        cost, last_head = self._measure(usages), cast("Loop | None", self.recording.head)
        if last_head is not None:
            if earlier := self.recording.machine.latest(last_head, run.loop, segment):
                self.recording.check_constants(earlier, segment)
            path, resized = self.recording.machine.add(last_head, run.loop, segment, cost)
            self._from_data += self.dicts.update(path)
            debug_log.note_path(path, self.recording.machine.outdated_by)
            self.recording.machine.outdated_by.clear()
            if last_head in segment.left and not segment.is_spoilt:
                last_head.ends_by_itself = path.ends_for_no_reason(self.recording.machine.paths.values())
            for each in self.runs:
                each.batches.update(batches_in(segment, cost))
                each.resized |= resized
                if each.loop is last_head or (each.paths and last_head.accumulates and not each.held_major):
                    each.paths.append(path)
        if not run.loop.accumulates:
            self._note_from_data(run)
        self.recording.head = run.loop
        return usages

    def _note_from_data(self, run: LoopExecution) -> None:
        """Give the loop what a whole iteration on real batches has added to dicts."""
        epoch, took_batches = phases.latest_epoch(), any(path.segment.batches for path in run.paths)
        if took_batches and not run.held_major and epoch and epoch.origin == "loaded":
            run.loop.ledger.from_data = self._from_data if run.loop.passes == 1 else 0
        self._from_data = 0

    def resume(self) -> None:
        """The job goes on from the head, so the work of deciding is no part of its next segment."""
        self._start = Totals.now()

    def levels(self, usages: dict[int, AllocatorUsage], loop: Loop) -> tuple[int, ...]:
        """What each GPU holds outside lists. What other loops would have gained where they were left out counts."""
        levels = [usage.allocated - usage.padding for usage in usages.values()]
        if levels:
            fullest = levels.index(max(levels))
            levels[fullest] += (
                sum(each.ledger.lasting_debt for each in self.loops if each is not loop) - self.lists.total
            )
        return tuple(levels)

    def _measure(self, usages: dict[int, AllocatorUsage]) -> Cost:
        now, peaks = Totals.now(), self._peaks
        done = now.since(self._start)
        traffic = sum(usage.traffic for usage in usages.values())
        rooms = (available_bytes(device) + usage.reserved - peaks[device] for device, usage in usages.items())
        self.room = max(min(rooms, default=math.inf), 0)
        level = sum(usage.allocated for usage in usages.values())
        peak = sum(peaks.values())
        # With an overdraft nothing runs out, and it is the peak that is to be found.
        room = self.room if budget.settings.overdraft_after is None else min(self.room, peak * _ROOM_OF_OVERDRAFT)
        cost = Cost(done.steps, done.backwards, peak, level, traffic - self._traffic, room, tally.end_segment())
        allocations = sum(usage.allocations for usage in usages.values())
        if done.backwards and self.recording.head is not None:
            self.step_work = min(self.step_work, done.work)
            self.least_step_seconds = _least_seconds(allocations - budget.done.allocations, cost.traffic)
        budget.done.allocations = allocations
        self._start, self._traffic, self._peaks = now, traffic, {}
        return cost


def batches_in(segment: Segment, cost: Cost) -> LeftOut:
    """The batches that a segment takes from each loader, or else under None its backward passes."""
    return segment.batches or {None: cost.backwards}


def _least_seconds(allocations: int, traffic: int) -> float:
    """A low estimate of real time: PyTorch's own time for an operator, and writing and reading each result once."""
    return max(allocations * 2e-5, 2 * traffic / 3e12)
