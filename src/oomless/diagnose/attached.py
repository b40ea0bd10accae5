"""Judges a running job from two looks at it, a few seconds apart."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from ..probe.events.stall import ProcessState
from .causes.hangs import snapshot_findings
from .gaps import gap
from .hangs import culprit_of, headline_of
from .incident import set_location
from .model import Failure, Report, WaitingThread
from .verdict import conclude
from .waits import HangSnapshot, blocked_processes, waiting_threads


def diagnose_attached(
    command: list[str],
    first: list[ProcessState],
    second: list[ProcessState],
    seconds: float,
    worked: bool,
    kernel_waits: Mapping[int, str],
) -> Report:
    """Judge a job from two looks. `worked` tells whether it moved data or touched new memory between them."""
    hang = HangSnapshot(0.0, blocked_processes(None, "", second))
    report = Report("", "pid", command=command, threads=waiting_threads(hang.processes))
    report.threads += [_from_kernel(state, kernel_waits.get(state.pid)) for state in second if not state.threads]
    report.next_commands = [shlex.join(["oomless", "run", "--", *command])] if command else []
    brief = gap("brief_look", seconds=seconds)
    has_stacks = any(state.threads for state in second)
    if worked or _positions(first) != _positions(second):
        report.headline = "It is advancing"
        report.gaps = [gap("seen_from_outside")]
    elif findings := snapshot_findings(hang):
        report.findings, report.notes = findings, [brief.summary]
        report.headline = headline_of(hang, "Hangs")
        report.failure = set_location(Failure("hang"), culprit_of(hang)[1])
    elif has_stacks:
        report.headline, report.gaps = headline_of(hang, "Stands still"), [brief]
    else:
        busy = any(state.busy for state in second)
        report.headline = (
            "It uses the CPU, but may be spinning" if busy else "It uses no CPU, and reads and writes nothing"
        )
        report.gaps = [brief]
    return conclude(report, [] if has_stacks else [gap("no_stacks")])


def _positions(states: list[ProcessState]) -> object:
    """Each process's counters and lines, to compare between looks.

    Launchers and idle workers poll, so only the user's lines count.
    """
    return [(state.pid, state.batches, state.backwards, state.sample, state.collectives) for state in states], [
        [(frame.file, frame.line) for frame in stack if frame.user] for state in states for stack in state.threads
    ]


def _from_kernel(state: ProcessState, kernel_function: str | None) -> WaitingThread:
    doing = "uses the CPU" if state.busy else f"is {state.status}"
    where = f" in the kernel's {kernel_function}" if kernel_function and not state.busy else ""
    return WaitingThread(f"{state.name} ({state.pid})", state.pid, "MainThread", doing + where)
