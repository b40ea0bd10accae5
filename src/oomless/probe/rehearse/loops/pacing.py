"""Asks the policy about a loop at the head of each iteration, and has the loop's driver carry out the decision."""

from __future__ import annotations

import dataclasses
import math
import time

from ...channel import emit
from ...events.loops import LoopCut, NothingLeft
from ...hooks import signals
from ...inspect import sites
from ...inspect.source import source_of
from ...observe import phases
from .. import budget, keep_running, updates
from . import branches, debug_log, growth, policy
from .driver import LoopDriver
from .model import Loop, LoopExecution
from .policy import Budget, Continue, Decision, JumpTo, LoopGap, LoopState, Memory, Reason, Stop
from .rank_sync import decide_for_all_ranks
from .traced_driver import HELD_AT_MOST, TracedDriver

_MINOR_LENGTH = 64  # a loop this short that holds no longer one, such as over micro-batches, always runs in full
_FIRST_STEPS = 3  # of an optimizer: the second meets the state that the first made, and the third confirms it
_RECORDED_CUTS = 8

_gave_up = False  # the launcher is about to end the job


def pace(run: LoopExecution, outer: list[LoopExecution], driver: LoopDriver) -> None:
    """Decide how the loop goes on, and see to it. `outer` are the loops around this one."""
    loop, remaining = run.loop, driver.remaining()
    if loop.advancing and loop.history.varied and loop.clock.ran - loop.advanced_at <= 1:
        loop.waited += run.seconds
    _measure_length(run, remaining, driver.until_exit())
    loop.major = loop.major or driver.is_loader or (loop.works and (loop.outer or run.length > _MINOR_LENGTH))
    if not loop.major or not _may_cut(loop) or remaining < 1:
        return
    key = f"{loop.file}:{loop.line}:{loop.clock.passes}"
    own, agreed = decide_for_all_ranks(key, run.ran, remaining, lambda least: _propose(run, outer, driver, least))
    _leave_open(loop, () if isinstance(own, Continue) else own.gaps)
    if agreed is None:
        if isinstance(own, Continue):
            debug_log.note_decision(run, own, is_own=True)
        return
    debug_log.note_decision(run, agreed, is_own=agreed == own)
    if loop.trains:
        updates.stop_counting()
    if isinstance(agreed, JumpTo) and agreed.triggers:
        _jump_to_triggers(run, outer, driver, agreed, remaining)
    else:
        _leave_out(run, outer, driver, agreed, remaining)


def check_that_it_ended(run: LoopExecution) -> None:
    """Undo a skip that did not end the loop. One that starts its loader anew, or calls `next` on it, outlives that."""
    if run.ended_at and run.ran > run.ended_at[0] + 2 and not run.loop.endless:
        run.loop.endless = True
        _count_skipped(run, -run.ended_at[1])
        debug_log.note(run, "went on after its iterator was ended, so its length is unknown")


def conclude(run: LoopExecution, outer: list[LoopExecution]) -> None:
    """Account for a pass that has ended. If a counter that was brought forward ended it, the rest was left out."""
    left = run.length - run.ran - run.skipped
    recently = run.loop.clock.ran - run.loop.advanced_at <= HELD_AT_MOST
    if run.calm_when_advanced is not None and recently and left > HELD_AT_MOST:
        debug_log.note(run, "ended: a counter that was brought forward ended it")
        _count_skipped(run, _report_cut(run, outer, TracedDriver(run, None), left, left, run.calm_when_advanced))
    for tracker in run.loop.trackers.values():
        tracker.release()


def _may_cut(loop: Loop) -> bool:
    mode = budget.settings.skip_mode
    return not _gave_up and (mode == "all" or (mode == "training" and loop.trains))


def _measure_length(run: LoopExecution, remaining: float, to_exit: float) -> None:
    run.length = run.ran + run.skipped + min(remaining, max(to_exit, 0))
    if to_exit >= remaining:
        run.last_iteration = run.loop.clock.ran + run.loop.clock.skipped + to_exit


def _propose(run: LoopExecution, outer: list[LoopExecution], driver: LoopDriver, remaining: float) -> Decision:
    given = Budget(budget.settings.seconds, budget.spent(), time.monotonic() - budget.loaded_at)
    state = _state_of(run, outer, driver, remaining)
    state = dataclasses.replace(state, triggers=tuple(driver.triggers(policy.firings_wanted(state, given))))
    decision = policy.decide(state, given)
    if decision.reason is Reason.SPREAD:  # only now is a list worth searching
        state = dataclasses.replace(state, largest_in=driver.distance_to_largest())
        decision = policy.decide(state, given)
    debug_log.note_proposal(state, given, decision)
    if isinstance(decision, Continue) and decision.waits:
        run.loop.waited += run.seconds
    if decision.reason is Reason.FIRST_EPOCHS:
        run.unsettled_at = given.elapsed
    return decision


def _state_of(run: LoopExecution, outer: list[LoopExecution], driver: LoopDriver, remaining: float) -> LoopState:
    loop, history, unforeseeable = run.loop, run.loop.history, driver.unforeseeable()
    replayers = [] if loop.outer else run.fed_by
    if not loop.outer and run.ran >= 2:
        growth.measure(run)
    memory = Memory(
        quiet=history.quiet,
        varied=history.varied,
        suspect=history.suspect,
        settled=history.settled(),
        calm=history.calm(),
        may_grow=history.may_grow(),
        grows=growth.matters(run, outer),
    )
    return LoopState(
        ran=run.ran,
        remaining=remaining,
        memory=memory,
        iteration_seconds=run.seconds,
        passes=loop.clock.passes,
        jumps=run.jumps,
        waited_seconds=loop.waited,
        unsettled_at=run.unsettled_at,
        outer=loop.outer,
        is_sequence=driver.is_sequence,
        ending=bool(run.ended_at) and not loop.endless,
        firing=driver.is_firing(),
        counting_updates=loop.trains and updates.are_awaited(),
        batches_pending=any(replayer.has_more_to_show() for replayer in replayers),
        unstepped=loop.trains and bool(phases.optimizers) and phases.counts.steps < _FIRST_STEPS,
        need=max(replayer.need() for replayer in replayers) if replayers else keep_running.need_of(None),
        unforeseeable=tuple(unforeseeable),
        by_chance=any(unforeseeable.values()),
    )


def _leave_open(loop: Loop, gaps: tuple[LoopGap, ...]) -> None:
    """Record the untaken branches. One whose lines are known closes again if it is taken after all."""
    for place in filter(None, (gap.place for gap in gaps)):
        condition = next((each for each in loop.trackers if each.place == place and each.arms), None)
        branches.leave_open(place.file, place.line, condition)


def _jump_to_triggers(
    run: LoopExecution, outer: list[LoopExecution], driver: LoopDriver, jump: JumpTo, remaining: float
) -> None:
    loop = run.loop
    left_out = driver.jump_to(jump.triggers, jump.iterations)
    if left_out:
        _count_skipped(run, _report_cut(run, outer, driver, left_out, remaining, loop.history.calm()))
        return
    run.calm_when_advanced, loop.advanced_at = loop.history.calm(), loop.clock.ran
    if loop.trains:
        signals.steps_anticipated.send(int((jump.iterations - 1) * max(run.steps_each, 1)))


def _leave_out(
    run: LoopExecution, outer: list[LoopExecution], driver: LoopDriver, decision: JumpTo | Stop, remaining: float
) -> None:
    count = decision.iterations
    skipped = _report_cut(run, outer, driver, count, remaining, run.loop.history.calm())
    if driver.skip(count):
        run.jumps += 1
        run.ended_at = (run.ran, skipped) if count >= remaining - 1 else None
        _count_skipped(run, skipped)
    elif not driver.close():
        _give_up(run)
    branches.report()


def _report_cut(
    run: LoopExecution, outer: list[LoopExecution], driver: LoopDriver, count: float, remaining: float, calm: bool
) -> int:
    """Record a cut and its gaps, whoever decided on it. Return the iterations left out, where they are known."""
    loop = run.loop
    gaps = policy.gaps_of_a_cut(tuple(driver.unforeseeable()), settled=calm or loop.outer)
    _leave_open(loop, gaps)
    growth.report(run, outer)
    length = int(run.length) if run.length < math.inf else None
    event = LoopCut(loop.site, loop.trains, run.ran, length, LoopGap("unsettled_loop") not in gaps, loop.outer)
    loop.cuts += 1
    if loop.cuts <= _RECORDED_CUTS or not event.settled or (loop.outer and count >= remaining - 2):
        emit(event)
    skipped = int(count) if count < math.inf else 0
    keep_running.loop_cut.send(event, skipped)
    return skipped


def _count_skipped(run: LoopExecution, count: int) -> None:
    run.skipped += count
    run.loop.clock.skipped += count
    if run.loop.trains:
        run.skip_steps_of(count)
    for inner, length in run.inner.items():
        inner.clock.skipped += count * length if run.loop.outer else 0


def _give_up(run: LoopExecution) -> None:
    """Have the launcher end a job whose loop cannot be ended. What follows the loop is then not reached."""
    global _gave_up
    debug_log.note(run, "cannot be ended, so the rehearsal ends here")
    for frame in sites.frames():
        source = source_of(frame.f_code.co_filename) if sites.is_user(frame.f_code.co_filename) else None
        line = source and source.work_after.get(frame.f_lineno)
        if source and line:
            branches.leave_open(source.file, line)
    branches.report()
    signals.exiting.send()
    emit(NothingLeft(run.loop.site))
    _gave_up = True
