"""The stall clock: notices that no process advances, and records where each thread waits."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..probe.events.base import Event
from ..probe.events.job import JobStopped
from ..probe.events.process import Crash
from ..probe.events.stall import (
    COLLECTIVE_TIMEOUT,
    LOADER_TIMEOUT,
    ProcessState,
    StacksTaken,
    Stalled,
    StallEnded,
)
from .activity import has_delegated, may_wake_by_itself, moves_on, retry_loop, waits_for_a_person
from .channel import Channel
from .elsewhere import Elsewhere
from .heartbeat_reader import HeartbeatReader
from .nodes import Node
from .progress import ProgressSigns, Sign
from .supervise import Monitor

_LOOKS_PER_LIMIT = 10
_LONGEST_GAP = 2.0  # between polls. A longer one means that we were suspended, and the job with us
_TALK_FACTOR = 3  # times the limit, for which a side thread's output or a retry loop's work counts as progress
_OTHER_NODES_SECONDS = 10.0  # for them to take their stacks, before our end breaks their connections
_ENDING_SECONDS = 35.0  # torchrun gives its ranks 30 to end
_MOST_STALLS = 20
_MOST_SCANNED = 1 << 20


@dataclass(frozen=True)
class StallTimeouts:
    """Seconds without progress after which a job has stalled."""

    idle: float
    busy: float  # if a process spins, or sleeps, and so may yet go on by itself

    @classmethod
    def of_rehearsal(cls, seconds: float | None) -> StallTimeouts:
        return cls(seconds, seconds) if seconds else cls(10, 45)


class StallClock:
    def __init__(
        self,
        channel: Channel,
        output: Path,
        patience: StallTimeouts,
        *,
        kill: bool,
        node: Node | None = None,
        elsewhere: Elsewhere | None = None,
        on_stall: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_stall` is called after a stall has been recorded, if the job is left running."""
        self._channel, self._patience, self._kill, self._node, self._on_stall = channel, patience, kill, node, on_stall
        self._heartbeats, self._output = HeartbeatReader(), _OutputLog(output)
        self._polled = time.monotonic()
        self._clock = 0.0  # seconds for which the job has been able to run. The moments below are on it
        self._looked = self._advanced = self._beaten = self._examined = self._stirred = 0.0
        self._stalled: float | None = None
        self._talked = self._sought_retries = 0.0
        self._signs, self._elsewhere = ProgressSigns(self._heartbeats), elsewhere
        self._others_advances: object = None
        self._stalls = self._timeouts = 0
        self.has_killed = False

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        now = time.monotonic()
        self._clock += min(now - self._polled, _LONGEST_GAP)
        self._polled = now
        self._note_timeouts(processes, events)
        ending = self._kill and self._stalled is not None
        if processes and not ending and self._clock - self._looked >= min(self._patience.idle / _LOOKS_PER_LIMIT, 3):
            self._looked = self._clock
            self._look(processes)
        return self._stop() if processes and self._kill and self._stalled is not None else None

    def take_stacks(self, processes: list[psutil.Process], timeout: str | None = None) -> None:
        self._channel.emit(StacksTaken(self._heartbeats.states(processes), timeout))

    def _look(self, processes: list[psutil.Process]) -> None:
        sign = self._signs.look(processes, self._output.has_grown())
        is_overdue = self._clock - self._beaten >= _TALK_FACTOR * self._patience.busy
        self._talked = self._clock if sign is Sign.TALK else self._talked
        if sign is Sign.BEAT:
            self._beaten = self._clock
            self._advance()
        elif self._elsewhere and self._elsewhere.has_part(processes, self._signs):
            self._advanced = self._clock
        elif is_overdue and self._finds_retries(processes):
            self._record_stall(self._clock - self._beaten, self._states(processes))
        elif sign is Sign.WORK or (sign is Sign.TALK and not is_overdue):
            self._advance(certain=False)
        elif self._others_have_advanced():
            self._advanced = self._clock
        elif self._is_due():
            self._examine(processes)

    def _finds_retries(self, processes: list[psutil.Process]) -> bool:
        """Look for a process that has long gone round a loop on one sample, reading files or printing as it does."""
        loading = [process for process in processes if process.pid in self._signs.loading()]
        if not loading or self._stalled is not None or self._clock - self._sought_retries < self._patience.idle:
            return False
        self._sought_retries = self._clock
        self._signs.retrying = {state.pid for state in self._heartbeats.states(loading) if retry_loop(state)}
        return bool(self._signs.retrying)

    def _is_due(self) -> bool:
        if (self._stalled is not None and self._stalled >= self._advanced) or self._stalls >= _MOST_STALLS:
            return False
        return self._clock - max(self._advanced, self._examined) >= self._patience.idle

    def _others_have_advanced(self) -> bool:
        before = self._others_advances
        self._others_advances = sorted(each.advances for each in self._node.others()) if self._node else []
        return bool(self._others_advances) and self._others_advances != before

    def _advance(self, certain: bool = True) -> None:
        """Note a sign of progress.

        A hung job also prints and works while it is being ended, so such signs must last to count as a recovery.
        """
        self._advanced = self._clock
        if self._node:
            self._node.status.advances += 1
            self._node.status.stalled = False
        if self._stalled is None:
            return
        self._stirred = self._stirred or self._clock
        if certain or self._clock - self._stirred > _ENDING_SECONDS:
            self._stalled = None
            self._channel.emit(StallEnded())

    def _states(self, processes: list[psutil.Process]) -> list[ProcessState]:
        states = self._heartbeats.states(processes)
        for state in states:
            state.busy = state.pid in self._signs.busy
            state.retry_loop = retry_loop(state) if state.busy or state.pid in self._signs.retrying else None
        return states

    def _examine(self, processes: list[psutil.Process]) -> None:
        states, quiet = self._states(processes), self._clock - self._advanced
        working = [process for process in processes if process.pid in self._signs.busy]
        leading = [state for state in states if state.pid in self._signs.leading()]
        has_helper = self._talked > self._advanced and any(map(has_delegated, leading))
        if _is_paused(states) or has_helper or (working and self._goes_on(working)):
            self._advance(certain=False)
        elif self._signs.has_beaten(processes):
            self._beaten = self._clock
            self._advance()
        elif quiet < self._patience.busy and any(map(may_wake_by_itself, states)):
            self._examined = self._clock
        else:
            self._record_stall(quiet, states)
        self._signs.start_anew(processes)

    def _goes_on(self, working: list[psutil.Process]) -> bool:
        """Whether the busy processes make progress.

        A compiler or a decompressor has no heartbeat and no stack to show, so its use of the CPU has to do.
        """
        others = {process.pid for process in working} - self._signs.pythons()
        return bool(others) or moves_on(lambda: self._heartbeats.states(working))

    def _record_stall(self, seconds: float, states: list[ProcessState]) -> None:
        self._stalls += 1
        self._stalled, self._stirred = self._clock, 0.0
        self._channel.emit(Stalled(round(seconds, 1), states))
        if self._node:
            self._node.status.stalled = True
        if not self._kill:
            self._on_stall()
            self._output.has_grown()

    def _stop(self) -> JobStopped | None:
        others_done = not self._node or all(each.stalled for each in self._node.others())
        waited = self._clock - (self._stalled or 0) > _OTHER_NODES_SECONDS
        self.has_killed = others_done or waited
        return JobStopped("stall") if self.has_killed else None

    def _note_timeouts(self, processes: list[psutil.Process], events: list[Event]) -> None:
        """Take the stacks when a timeout fires.

        One of the job's own timeouts is about to end it, so this is the last chance to see who waited for whom.
        """
        errors = [event.message for event in events if isinstance(event, Crash)]
        found = [text for text in errors if LOADER_TIMEOUT in text or COLLECTIVE_TIMEOUT.search(text)]
        found += self._output.watchdog_lines()
        if found and self._timeouts < _MOST_STALLS:
            self._timeouts += 1
            self.take_stacks(processes, found[0][:1000])


class WithStacks:
    """Takes the stacks before another monitor ends the job for lack of time."""

    def __init__(self, monitor: Monitor, clock: StallClock) -> None:
        self._monitor, self._clock = monitor, clock

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        stop = self._monitor.poll(processes, events)
        if stop and stop.reason == "time":
            self._clock.take_stacks(processes)
        return stop


class _OutputLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = self._scanned = 0

    def has_grown(self) -> bool:
        before, self._size = self._size, self._scanned
        return self._size != before

    def watchdog_lines(self) -> list[str]:
        """The new lines that tell of a timeout.

        NCCL's watchdog raises nothing in Python: it prints a line, and aborts the process.
        """
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            start, self._scanned = max(self._scanned, size - _MOST_SCANNED), size
            text = os.pread(file.fileno(), max(size - start, 0), start)
            if b"atchdog" in text or b"timed out" in text:
                return [line for line in text.decode(errors="replace").split("\n") if COLLECTIVE_TIMEOUT.search(line)]
        return []


def _is_paused(states: list[ProcessState]) -> bool:
    return waits_for_a_person(states) or all(state.status == psutil.STATUS_STOPPED for state in states)
