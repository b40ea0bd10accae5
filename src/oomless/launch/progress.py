"""The signs by which a job shows that it advances, between one look and the next."""

from __future__ import annotations

import enum
from collections.abc import Sequence

import psutil

from ..probe import heartbeat
from .heartbeat_reader import HeartbeatReader
from .usage import JobUsage, Writeback


class Sign(enum.Enum):
    BEAT = "a sample, a batch, a step or a collective"
    WORK = "data moved, or output that a main thread may have written"
    TALK = "output while the main threads that matter wrote nothing"
    NONE = "nothing"


class ProgressSigns:
    def __init__(self, heartbeats: HeartbeatReader) -> None:
        self._heartbeats = heartbeats
        self._counters: dict[int, Sequence[int]] = {}
        self._usage, self._writeback = JobUsage(), Writeback()
        self._main_wrote = False  # at the last look. The log follows a write a little later
        self.busy: set[int] = set()
        self.retrying: set[int] = set()  # the processes in an endless retry loop, whose work does not count

    def look(self, processes: list[psutil.Process], printed: bool) -> Sign:
        if self.has_beaten(processes):
            self._usage, self._writeback, self.retrying = JobUsage(), Writeback(), set()
            return Sign.BEAT
        before, usage = self._usage, JobUsage.of(processes)
        self._usage, self.busy = usage, usage.busy_since(before) if before.processes else set()
        if self._writeback.advances(usage) or (before.processes and usage.worked_since(before, self.retrying)):
            return Sign.WORK
        threads = [usage.since(before, pid) for pid in self.leading() - self.retrying]
        wrote_before, self._main_wrote = self._main_wrote, any(main.written_bytes for main, _ in threads)
        if not printed:
            return Sign.NONE
        may_be_talk = self.training() or any(side.written_bytes for _, side in threads)
        return Sign.TALK if may_be_talk and not (self._main_wrote or wrote_before) else Sign.WORK

    def start_anew(self, processes: list[psutil.Process]) -> None:
        """Forget what was used since the last look, as for writing stacks."""
        self._usage = JobUsage.of(processes)

    def has_beaten(self, processes: list[psutil.Process]) -> bool:
        pids = {process.pid for process in processes}
        self._heartbeats.keep_only(pids)
        before = {pid: counters[heartbeat.BEATS] for pid, counters in self._counters.items()}
        self._counters = {pid: counters for pid in pids if (counters := self._heartbeats.counters(pid))}
        return any(counters[heartbeat.BEATS] != before.get(pid, 0) for pid, counters in self._counters.items())

    def pythons(self) -> set[int]:
        return set(self._counters)

    def training(self) -> set[int]:
        signs = (heartbeat.BATCHES, heartbeat.BACKWARDS, heartbeat.RANK)
        return {
            pid
            for pid, counters in self._counters.items()
            if any(counters[sign] for sign in signs) or counters[heartbeat.DOING] == heartbeat.WAITING_FOR_BATCH
        }

    def leading(self) -> set[int]:
        """The processes whose main threads carry the job."""
        return self.training() or self.pythons()

    def loading(self) -> set[int]:
        return {pid for pid, counters in self._counters.items() if counters[heartbeat.DOING] == heartbeat.LOADING}
