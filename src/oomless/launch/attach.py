"""Looks at a job that was started without oomless: its stacks where py-spy may read them, or else what /proc shows."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path

import psutil

from ..diagnose.attached import diagnose_attached
from ..diagnose.model import Report
from ..errors import UserError
from ..probe.events.stall import ProcessState
from .heartbeat_reader import HeartbeatReader, describe_process, is_stopped, working_folder
from .spy import spy, stacks_of
from .usage import JobUsage

_WATCHED_SECONDS = 3.0
_MOST_SPIED = 64


def explain_pid(pid: int) -> Report:
    if sys.platform != "linux":
        raise UserError("--pid needs Linux.", "Save the job's output, and give it to `oomless explain`.")
    try:
        root = psutil.Process(pid)
        command = root.cmdline()
        processes = [each for each in (root, *root.children(recursive=True)) if each.pid != os.getpid()]
    except (psutil.Error, OverflowError):
        raise UserError(
            f"There is no process {pid} that you may look at.", "Find the job's with `ps` or `top`."
        ) from None
    before, first = JobUsage.of(processes), _look(processes)
    spied = JobUsage.of(processes)
    time.sleep(_WATCHED_SECONDS)
    after, second = JobUsage.of(processes), _look(processes)
    if not any(state.pid == pid and state.status != psutil.STATUS_ZOMBIE for state in second):
        raise UserError(f"Process {pid} has ended.", "Give its output to `oomless explain`.")
    busy = after.busy_since(spied)
    for state in second:
        state.busy = state.pid in busy
    worked = after.worked_since(spied)
    return diagnose_attached(command, first, second, after.time - before.time, worked, _kernel_waits(second))


def _look(processes: list[psutil.Process]) -> list[ProcessState]:
    """Take each process's state and stacks. A job under `oomless run` answers by itself."""
    states = {state.pid: state for state in HeartbeatReader().states(processes)}
    for process in processes[:_MOST_SPIED]:
        state = states.get(process.pid) or describe_process(process)
        if state and not state.threads:
            _spy(state, pause=not is_stopped(process))
            with contextlib.suppress(psutil.Error):
                _add_rank(state, process.environ())
    return list(states.values())


def _spy(state: ProcessState, pause: bool) -> None:
    """Read a process's stacks with py-spy.

    Reading locals is safe only while the process is paused, and they alone tell a worker's sample.
    """
    threads = spy(state.pid, with_locals=pause)
    state.threads = stacks_of(threads, working_folder(state.pid))
    for frames in threads:
        for frame in reversed(frames):  # from the outside in, so that the sampler's own index is found first
            numbers = {each["name"]: int(each["repr"]) for each in frame["locals"] or [] if _is_count(each["repr"])}
            if frame["name"] == "_worker_loop":
                state.worker = numbers.get("worker_id")
            elif frame["filename"].endswith(("/_utils/fetch.py", "/utils/data/dataset.py")) and state.sample is None:
                state.doing, state.sample = "loading", numbers.get("idx")


def _is_count(text: str | None) -> bool:
    return bool(text and text.isdecimal())


def _add_rank(state: ProcessState, environment: dict[str, str]) -> None:
    is_worker = any(frame.function == "_worker_loop" for stack in state.threads for frame in stack)
    if state.threads and not is_worker and "LOCAL_RANK" in environment and _is_count(environment.get("RANK")):
        state.rank = int(environment["RANK"])


def _kernel_waits(states: list[ProcessState]) -> dict[int, str]:
    waits = {}
    for state in states:
        with contextlib.suppress(OSError):
            waits[state.pid] = Path(f"/proc/{state.pid}/wchan").read_text().strip("0")
    return waits
