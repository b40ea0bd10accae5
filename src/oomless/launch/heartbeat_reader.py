"""Reads the heartbeats of the job's processes, and asks them for their stacks."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from ..probe import heartbeat
from ..probe.events.base import Frame
from ..probe.events.stall import ProcessState
from .spy import spy, stacks_of
from .stacks import parse_dump
from .threads import entries, main_thread, signal_main_thread

_DUMP_SECONDS = 3.0  # on a crowded machine a process may wait that long for a core
_POLL_SECONDS, _SETTLE_SECONDS = 0.005, 0.04
# A main thread that has waited or run for so long without answering is in native code.
_NATIVE_SECONDS, _NATIVE_CPU_SECONDS = 0.5, 0.03
_LONGEST_DUMP = 4 << 20
_AT_ONCE = 8
_STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class HeartbeatReader:
    def __init__(self, may_spy: bool = True) -> None:
        self._may_spy = may_spy
        self._paths: dict[int, Path] = {}

    def counters(self, pid: int) -> Sequence[int] | None:
        content = self._read(pid, 0, heartbeat.COUNTER_BYTES)
        return memoryview(content).cast("q") if len(content) == heartbeat.COUNTER_BYTES else None

    def keep_only(self, pids: set[int]) -> None:
        self._paths = {pid: path for pid, path in self._paths.items() if pid in pids}

    def states(self, processes: Sequence[psutil.Process]) -> list[ProcessState]:
        states = [state for process in processes if (state := describe_process(process))]
        with concurrent.futures.ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(self._complete, states))
        return states

    def _complete(self, state: ProcessState) -> None:
        if self.counters(state.pid):
            state.threads = self._stacks(state, working_folder(state.pid))
        if counters := self.counters(state.pid):
            _fill(state, counters)

    def _stacks(self, state: ProcessState, folder: str) -> list[list[Frame]]:
        """Take the stacks in the way that disturbs the process least.

        A signal would cut short a system call, so a process that waits is read from outside where that is allowed.
        One that runs is asked, since it then also tells whether its variables change.
        """
        pid = state.pid
        runs = main_thread(pid)[0]
        stacks = [] if runs else self._spied(pid, folder)
        if stacks or state.status in _STOPPED:
            return stacks
        if dump := self._ask(pid, heartbeat.ALL_THREADS_SIGNAL, heartbeat.END_OF_DUMP):
            return parse_dump(dump, folder)
        state.in_native_call = runs
        stacks = self._spied(pid, folder) if runs else []
        if stacks or dump is None:
            return stacks
        return parse_dump(self._ask(pid, heartbeat.OWN_THREAD_SIGNAL) or b"", folder)

    def _spied(self, pid: int, folder: str) -> list[list[Frame]]:
        return stacks_of(spy(pid), folder) if self._may_spy else []

    def _ask(self, pid: int, number: int, end: bytes = b"") -> bytes | None:
        """Signal the main thread, and return its answer: empty if it is in native code, and None if it was not reached.

        An answer without an `end` is complete when it stops growing.
        """
        path, counters = self._path(pid), self.counters(pid)
        try:
            start = path.stat().st_size if path else None
        except OSError:
            return None
        began, used = time.monotonic(), main_thread(pid)[1]
        if start is None or not counters or counters[heartbeat.EXITING] or not signal_main_thread(pid, number):
            return None
        answer = b""
        while (waited := time.monotonic() - began) < _DUMP_SECONDS and self._path(pid):
            time.sleep(_POLL_SECONDS if end else _SETTLE_SECONDS)
            runs, seconds = main_thread(pid)
            before, answer = answer, self._read(pid, start, _LONGEST_DUMP)
            if answer and (answer.endswith(end) if end else answer == before):
                return answer.removesuffix(end).rpartition(heartbeat.END_OF_DUMP)[2]  # less a late, earlier answer
            if not answer and (seconds - used >= _NATIVE_CPU_SECONDS if runs else waited >= _NATIVE_SECONDS):
                return b""
        return None

    def _read(self, pid: int, start: int, size: int) -> bytes:
        with contextlib.suppress(OSError):
            if path := self._path(pid):
                with path.open("rb", buffering=0) as file:
                    return os.pread(file.fileno(), size, start)
        return b""

    def _path(self, pid: int) -> Path | None:
        """Find the process's heartbeat file.

        It is checked at each use: had the job closed the descriptor, a dump would go to one of its own files.
        """
        if pid in self._paths and _is_heartbeat(self._paths[pid], pid):
            return self._paths[pid]
        for path in entries(pid, "fd"):
            if _is_heartbeat(path, pid):
                self._paths[pid] = path
                return path
        return None


def describe_process(process: psutil.Process) -> ProcessState | None:
    try:
        return ProcessState(process.pid, process.ppid(), process.name(), process.status())
    except psutil.Error:
        return None


def is_stopped(process: psutil.Process) -> bool:
    try:
        return process.status() in _STOPPED
    except psutil.Error:
        return False


def working_folder(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return os.getcwd()


def _is_heartbeat(path: Path, pid: int) -> bool:
    try:
        return os.readlink(path).endswith(f"{heartbeat.NAME}{pid} (deleted)")
    except OSError:
        return False


def _fill(state: ProcessState, counters: Sequence[int]) -> None:
    def optional(counter: int) -> int | None:
        return counters[counter] - 1 if counters[counter] else None

    state.rank, state.worker = optional(heartbeat.RANK), optional(heartbeat.WORKER)
    state.doing = heartbeat.ACTIVITIES[counters[heartbeat.DOING]]
    state.batches, state.backwards = counters[heartbeat.BATCHES], counters[heartbeat.BACKWARDS]
    state.collectives, state.elements = counters[heartbeat.COLLECTIVES], optional(heartbeat.ELEMENTS)
    state.collective = (None, *heartbeat.COLLECTIVE_NAMES)[counters[heartbeat.COLLECTIVE]]
    state.variables = counters[heartbeat.VARIABLES]
    state.sample, state.batch_start = optional(heartbeat.SAMPLE), optional(heartbeat.BATCH_START)
