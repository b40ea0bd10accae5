"""Tells from stacks whether a job advances, waits or spins, where it gives no sign of its own."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import psutil

from ..probe.events.base import Frame
from ..probe.events.stall import ProcessState
from ..probe.inspect.source import source_of
from .stacks import is_standard, locate

_LOOKS, _SECONDS_BETWEEN = 8, 0.08
_PLACES_OF_A_SPIN = 2  # the test of a `while` loop, and its body
_DEBUGGERS = ("/bdb.py", "/pydevd.py")
_FETCHER = "/_utils/fetch.py"
_PROMPT = re.compile(r"\b(?:input|getpass)\(")
_DELEGATES = re.compile(r"/subprocess\.py|/concurrent/futures/|/multiprocessing/pool\.py|/asyncio/|/joblib/")

_Place = tuple[tuple[str, int], ...]


def moves_on(look: Callable[[], list[ProcessState]]) -> bool:
    """Whether a busy process is seen in too many places for a spin, or works through a loop that has an end.

    A side thread that is mostly in one place only polls, whatever it does in between.
    """
    places: dict[tuple[int, int], Counter[_Place]] = defaultdict(Counter)
    variables: dict[int, set[int]] = defaultdict(set)
    for _ in range(_LOOKS):
        for state in (each for each in look() if retry_loop(each) is None):
            for number, stack in enumerate(state.threads):
                own = [frame for frame in stack if not is_standard(frame.file)]
                places[state.pid, number][tuple((frame.file, frame.line) for frame in own)] += 1
                if number == 0 and own and state.variables and not _in_open_loop(own[0]):
                    variables[state.pid].add(state.variables)
        for (_pid, side), seen in places.items():
            if len(seen) > _PLACES_OF_A_SPIN and not (side and seen.total() - max(seen.values()) < _LOOKS / 2):
                return True
        if any(len(seen) > 1 for seen in variables.values()):
            return True
        time.sleep(_SECONDS_BETWEEN)
    return False


def has_delegated(state: ProcessState) -> bool:
    """Whether its main thread waits for a program, a pool or a thread that it started, and not for torch's replicas."""
    called = list(itertools.takewhile(lambda frame: not frame.user, state.threads[0])) if state.threads else []
    joins = any(each.function == "join" and is_standard(each.file) for each in called)
    by_line = any("os.system(" in frame.source for stack in state.threads[:1] for frame in stack[:1])
    is_torchs = any("/torch/" in each.file for each in called)
    return not is_torchs and (joins or by_line or any(_DELEGATES.search(each.file) for each in called))


def retry_loop(state: ProcessState) -> Frame | None:
    """The outermost open-ended loop in which a process loads one sample. Whatever runs inside it is no progress."""
    if state.sample is None or state.doing != "loading" or not state.threads:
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
