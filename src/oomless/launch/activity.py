"""Tells work that advances from waiting and spinning, where the job gives no sign of its own."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ..probe.events.base import Frame
from ..probe.events.stall import ProcessState
from ..probe.inspect.source import source_of
from .heartbeat_reader import running_threads
from .stacks import is_standard, locate

# Per second. Below these lie a launcher's polling, and the threads of loggers that report the machine's state.
_BUSY_SHARE = 0.05
_WORKING_BYTES = 64 << 10
_WORKING_FAULTS = 200

_LOOKS = 8
_PLACES_OF_A_SPIN = 2  # the test of a `while` loop, and its body
_DEBUGGERS = ("/bdb.py", "/pydevd.py")
_FETCHER = "/_utils/fetch.py"
_PROMPT = re.compile(r"\b(?:input|getpass)\(")


@dataclass
class ProcessActivity:
    """What each process has used up to one moment."""

    time: float = field(default_factory=time.monotonic)
    cpu_seconds: dict[int, float] = field(default_factory=dict)
    faults: dict[int, int] = field(default_factory=dict)
    moved_bytes: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, processes: Sequence[psutil.Process]) -> ProcessActivity:
        usage = cls()
        for process in processes:
            with contextlib.suppress(OSError, psutil.Error, IndexError, ValueError, AttributeError):
                fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b") ")[2].split()
                # Each figure is followed by that of the children which have ended.
                usage.cpu_seconds[process.pid] = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
                usage.faults[process.pid] = sum(map(int, fields[7:11]))
                io = process.io_counters()
                usage.moved_bytes[process.pid] = io.read_chars + io.write_chars
        return usage

    def busy_since(self, before: ProcessActivity) -> set[int]:
        """The processes that have been busy since then.

        On a crowded machine a process may want the CPU and hardly get it.
        """
        least = _BUSY_SHARE * (self.time - before.time)
        used = {pid: seconds - before.cpu_seconds.get(pid, 0) for pid, seconds in self.cpu_seconds.items()}
        return {pid for pid in used if used[pid] > least or (used[pid] > least / 4 and running_threads(pid))}

    def worked_since(self, before: ProcessActivity) -> bool:
        """Whether data was read or written, or a busy process kept touching new memory."""
        seconds = max(self.time - before.time, 1)
        moved = sum(size - before.moved_bytes.get(pid, 0) for pid, size in self.moved_bytes.items())
        faults = sum(self.faults.get(pid, 0) - before.faults.get(pid, 0) for pid in self.busy_since(before))
        return moved > _WORKING_BYTES * seconds or faults > _WORKING_FAULTS * seconds


def moves_on(look: Callable[[], list[ProcessState]]) -> bool:
    """Whether a busy process is seen in too many places for a spin, or works through a loop that has an end."""
    places: dict[tuple[int, int], set[tuple[tuple[str, int], ...]]] = defaultdict(set)
    variables: dict[int, set[int]] = defaultdict(set)
    for _ in range(_LOOKS):
        for state in (each for each in look() if retry_loop(each) is None):
            for number, stack in enumerate(state.threads):
                own = [frame for frame in stack if not is_standard(frame.file)]
                places[state.pid, number].add(tuple((frame.file, frame.line) for frame in own))
                if number == 0 and own and state.variables and not _in_open_loop(own[0]):
                    variables[state.pid].add(state.variables)
        if any(len(seen) > _PLACES_OF_A_SPIN for seen in places.values()):
            return True
        if any(len(seen) > 1 for seen in variables.values()):
            return True
    return False


def retry_loop(state: ProcessState) -> Frame | None:
    """The outermost open-ended loop in which a worker loads one sample. Whatever runs inside it is no progress."""
    if state.worker is None or state.sample is None or state.doing != "loading" or not state.threads:
        return None
    inside = list(itertools.takewhile(lambda frame: not frame.file.endswith(_FETCHER), state.threads[0]))
    for frame in reversed(inside):
        source = None if is_standard(frame.file) else source_of(frame.file)
        for loop in source.loops_at.get(frame.line, ()) if source else ():
            if loop.is_open_ended:
                return locate([(frame.file, loop.line, frame.function)], "")[0]
    return None


def _in_open_loop(frame: Frame) -> bool:
    """Whether the nearest loop around a line goes on until something else happens."""
    source = source_of(frame.file)
    return any(loop.is_open_ended for loop in source.loops_at.get(frame.line, ())[-1:]) if source else False


def waits_for_a_person(states: Sequence[ProcessState]) -> bool:
    stacks = [stack for state in states for stack in state.threads]
    in_debugger = any(frame.file.endswith(_DEBUGGERS) for stack in stacks for frame in stack)
    return os.isatty(0) and (in_debugger or any(_PROMPT.search(stack[0].source) for stack in stacks))


def may_wake_by_itself(state: ProcessState) -> bool:
    """Whether a process is busy, asleep or waiting for a disk. A launcher's own polling does not count."""
    return state.busy or state.status == psutil.STATUS_DISK_SLEEP or any(map(_sleeps, state.threads))


def _sleeps(stack: list[Frame]) -> bool:
    return "sleep(" in stack[0].source and "/torch/" not in stack[0].file and any(frame.user for frame in stack)
