"""Moves the job's clock on to the branches that wait for it."""

from __future__ import annotations

import math

from ...channel import emit
from ...events.loops import ClockAdvanced
from ...inspect import sites
from ..counters import branches, clock
from ..counters.branches import Branch
from . import debug_log
from .model import LoopExecution

_FIRST_ITERATIONS = 3
_MOST_LEAPS = 2  # for one branch


def _waiting() -> list[tuple[float, Branch]]:
    """The untaken branches that time would take, and after how long. The soonest is first."""
    timed = [(each.timed, each) for each in branches.open_branches() if each.timed and each.leaps < _MOST_LEAPS]
    found = [(clock.seconds_until_it_turns(test), branch) for test, branch in timed]
    return sorted(((seconds, branch) for seconds, branch in found if seconds), key=lambda each: each[0])


def to_branches(run: LoopExecution) -> None:
    """Take the next branch that may allocate, unless the job ends by the clock before that."""
    if run.loop.ran < _FIRST_ITERATIONS or not any(
        each.timed and each.may_allocate for each in branches.open_branches()
    ):
        return
    for seconds, branch in _waiting():
        if branch.untaken and branch.untaken.exits:
            return
        if branch.may_allocate:
            _leap(run, branch, seconds)
            return


def to_the_end(run: LoopExecution) -> bool:
    """Let a loop that has no other end reach its time limit, and tell whether it has one."""
    for seconds, branch in _waiting():
        if branch.untaken and (branch.untaken.exits or branch.untaken.assigns):
            _leap(run, branch, seconds)
            return True
    return False


def _leap(run: LoopExecution, branch: Branch, seconds: float) -> None:
    assert branch.timed is not None
    is_certain = _lasts(run, seconds)
    clock.move_on(branch.timed.timestamps, seconds)
    branch.timed, branch.leaps = None, branch.leaps + 1
    run.nest.recording.segment.is_steered = True
    debug_log.note(run, f"moves the clock on by {seconds:,.0f} s, for line {branch.line}")
    emit(ClockAdvanced(sites.locate(branch.file, branch.line), branch.last_line, seconds, is_certain))


def _lasts(run: LoopExecution, seconds: float) -> bool:
    """Whether the real run goes on for that long, on any GPU. One of unknown length must have no other way to end."""
    if run.in_all < math.inf:
        return run.in_all * max(run.steps_each, 1) * run.nest.least_step_seconds >= seconds
    may_run_dry = any(math.isinf(each.length) and (each.may_run_dry or each.fed_by) for each in run.nest.runs)
    may_break = any(each.untaken and each.untaken.exits and not each.timed for each in branches.open_branches())
    return not may_run_dry and not may_break
