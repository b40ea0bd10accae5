"""Reads the heartbeats of the job's processes, and asks them for their stacks."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from ..probe import heartbeat
from ..probe.events.stall import ProcessState
from .stacks import parse_dump

_DUMP_SECONDS = 3.0  # a process in a dead disk's hands never answers
_SETTLE_SECONDS = 0.04
_LONGEST_DUMP = 4 << 20


class HeartbeatReader:
    def __init__(self) -> None:
        self._paths: dict[int, Path] = {}

    def counters(self, pid: int) -> Sequence[int] | None:
        content = self._read(pid, 0, heartbeat.COUNTER_BYTES)
        return memoryview(content).cast("q") if len(content) == heartbeat.COUNTER_BYTES else None

    def keep_only(self, pids: set[int]) -> None:
        self._paths = {pid: path for pid, path in self._paths.items() if pid in pids}

    def states(self, processes: Sequence[psutil.Process]) -> list[ProcessState]:
        states = [state for process in processes if (state := describe_process(process))]
        dumps = self._dumps([process for process in processes if not is_stopped(process)])
        for state in states:
            if counters := self.counters(state.pid):
                _fill(state, counters)
            state.threads = parse_dump(dumps.get(state.pid, b""), working_folder(state.pid))
        return states

    def _dumps(self, processes: Sequence[psutil.Process]) -> dict[int, bytes]:
        starts = {}
        for process in processes:
            with contextlib.suppress(OSError):
                if path := self._path(process.pid):
                    starts[process.pid] = path.stat().st_size
                    os.kill(_thread_to_signal(process.pid), heartbeat.DUMP_SIGNAL)
        deadline = time.monotonic() + _DUMP_SECONDS
        dumps: dict[int, bytes] = {}
        while starts:
            time.sleep(_SETTLE_SECONDS)
            before, dumps = dumps, {pid: self._read(pid, start, _LONGEST_DUMP) for pid, start in starts.items()}
            complete = all(dump.endswith(b"\n") or not self._path(pid) for pid, dump in dumps.items())
            if (complete and dumps == before) or time.monotonic() > deadline:
                break
        return dumps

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
        with contextlib.suppress(OSError):
            for path in Path(f"/proc/{pid}/fd").iterdir():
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
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False


def running_threads(pid: int) -> list[int]:
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                if (task / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                    found.append(int(task.name))
    return found


def _thread_to_signal(pid: int) -> int:
    """Choose a running thread, whose stack must not change while it is read, or one that no signal can wake."""
    if running := running_threads(pid):
        return running[0]
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            if b"futex" in (task / "wchan").read_bytes():
                return int(task.name)
    return pid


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
