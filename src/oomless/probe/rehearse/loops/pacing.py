"""Asks the policy about a loop at the head of each iteration, and has the loop's driver carry out the decision."""

from __future__ import annotations

import collections
import dataclasses
import math
from types import FrameType

from ...channel import emit
from ...compat.variables import local_variables
from ...events.loops import LoopCut, NothingLeft, StepsPlanned
from ...hooks import signals
from ...hooks.epochs import LoaderInfo
from ...inspect import sites
from ...observe import phases
from ...observe.host.process_memory import as_overhead
from .. import budget, keep_running, updates
from ..counters import branches, draws
from ..counters.effects import effects_of
from ..counters.outline import outline_of
from ..keep_running import LeftOut, Need
from ..timing import tally
from . import debug_log, leaps, policy, projection
from .driver import LoopDriver, planners
from .model import Loop, LoopExecution
from .nest import batches_in
from .policy import Budget, Continue, Decision, JumpTo, LoopState, Memory, Reason, Stop
from .rank_sync import decide_for_all_ranks

_RECORDED_CUTS = 8
_LONG_JOB = 10_000  # iterations


class _PacingState:
    in_full = 0.0  # see Budget
    gave_up = False  # the launcher is about to end the job


_state = _PacingState()


def pace(run: LoopExecution, driver: LoopDriver, frame: FrameType | None) -> None:
    """Decide how a major loop goes on, and see to it."""
    loop = run.loop
    remaining = _measure_length(run, driver, frame)
    if not may_cut(run) or remaining < 1:
        return
    if run.ended_at is not None and run.ran > run.ended_at + 2:
        debug_log.note(run, "went on after its iterator was ended")
        _give_up(run)
        return
    leaps.to_branches(run)
    own, agreed = decide_for_all_ranks(f"{loop.key} {loop.passes}", run, lambda: _propose(run, driver, remaining))
    if agreed is None:
        debug_log.note_decision(run, own if isinstance(own, Continue) else None, is_own=True)
        return
    debug_log.note_decision(run, agreed, is_own=agreed == own)
    if loop.trains:
        updates.stop_counting()
    if isinstance(agreed, JumpTo):
        jump(run, driver, agreed)
    elif agreed.reason is not Reason.ENDLESS or not leaps.to_the_end(run):
        _stop(run, driver, agreed, remaining)
    branches.report()


def may_cut(run: LoopExecution) -> bool:
    mode = budget.settings.skip_mode
    return not _state.gave_up and (mode == "all" or (mode == "training" and run.loop.trains))


def _measure_length(run: LoopExecution, driver: LoopDriver, frame: FrameType | None) -> float:
    """Estimate the loop's length, and the job's. Return what is left of this pass."""
    loop, remaining, steps = run.loop, run.estimate(driver.remaining()), phases.counts.real_steps
    if loop.trains and run.steps_each and not run.interrupted and run.ended_at is None:
        declared = next(filter(None, (planner(frame) for planner in planners)), None) if frame else None
        if declared and not loop.outer:
            run.in_all = max(declared - steps, 0) / run.steps_each
        planned = declared or steps + run.in_all * (run.steps_each if loop.outer else run.mean_steps)
        if planned < math.inf and abs(planned - run.nest.planned_steps) > planned / 100:
            run.nest.planned_steps = round(planned)
            emit(StepsPlanned(run.nest.planned_steps))
    for replayer in run.fed_by if run.in_all < math.inf and not loop.outer else ():
        replayer.expect(replayer.position + run.in_all * run.batches_each)
    expected = run.in_all + loop.ran + loop.skipped
    draws.odds.ran = max(loop.ran, 1)
    draws.odds.expected = expected if expected < math.inf else keep_running.LIKELY_ITERATIONS
    return remaining


def _propose(run: LoopExecution, driver: LoopDriver, remaining: float) -> Decision:
    given = Budget(budget.settings.seconds, budget.spent(), _state.in_full)
    state = _state_of(run, remaining)
    if policy.reason_to_run(state, given) is None and run.ran >= run.runs_until:
        with as_overhead():
            state = dataclasses.replace(state, outlook=driver.look_ahead(policy.reach(state)))
    decision = policy.decide(state, given)
    debug_log.note_proposal(state, given, decision)
    if isinstance(decision, Continue):
        run.loop.waited += run.work if decision.waits else 0
        _state.in_full += run.work if decision.reason is Reason.AFFORDABLE and not run.loop.outer else 0
        if decision.reason is Reason.TOO_NEAR and state.outlook:
            run.runs_until = run.ran + state.outlook.free
    return decision


def _state_of(run: LoopExecution, remaining: float) -> LoopState:
    loop, history, rate = run.loop, run.loop.history, run.loop.ledger.rate
    replayers = [] if loop.outer else run.fed_by
    memory = Memory(
        varied=history.varied,
        settled=history.settled(),
        calm=history.calm(),
        may_grow=rate is None and history.may_grow(),
        grows=projection.matters(run),
        runs_out_in=run.nest.room / rate[1] if rate else math.inf,
    )
    return LoopState(
        ran=run.ran,
        remaining=remaining,
        memory=memory,
        work=run.work,
        in_all=run.in_all,
        length=run.length,
        passes=loop.passes,
        waited=loop.waited,
        is_uncut=run.is_uncut,
        is_job_cut=any(each.cuts for each in run.nest.loops) or _is_in_long_job(run),
        trains=loop.trains,
        outer=loop.outer,
        ending=run.ended_at is not None,
        counting_updates=loop.trains and updates.are_awaited(),
        batches_pending=any(replayer.has_more_to_show() for replayer in replayers),
        need=max(replayer.need() for replayer in replayers) if replayers else _need_without_loader(loop),
        may_end_soon=math.isinf(run.length) and not replayers and loop.ends_by_itself is not False,
        ends_by_itself=bool(loop.ends_by_itself),
        unreadable=loop.unreadable.matters,
        by_chance=branches.may_turn_by_chance(),
    )


def _is_in_long_job(run: LoopExecution) -> bool:
    return any(_LONG_JOB < each.in_all < math.inf for each in run.nest.runs if each is not run)


def _need_without_loader(loop: Loop) -> Need:
    """The host is then read at backward passes, so a loop with none has nothing to add."""
    return keep_running.need_of(None) if loop.trains else Need.NONE


def jump(run: LoopExecution, driver: LoopDriver, decision: JumpTo) -> None:
    run.left_out = {}
    with as_overhead():
        has_jumped = driver.skip(decision.iterations)
    if not has_jumped:
        # Other ranks may have jumped. The hang that follows is put down to their cut, and is no firm failure.
        debug_log.note(run, f"could not jump {decision.iterations:,} ahead")
        return
    steps = driver.steps_skipped()
    count = decision.iterations
    _account(run, count, count * run.steps_each if steps is None else steps, decision.settled)


def _stop(run: LoopExecution, driver: LoopDriver, stop: Stop, remaining: float) -> None:
    run.left_out, run.ended_at = {}, run.ran
    steps = int(remaining * run.steps_each) if remaining < math.inf and run.loop.trains else 0
    _account(run, remaining, steps, stop.settled, is_used_later=driver.collects)
    run.nest.recording.segment.is_spoilt |= not driver.collects
    if not driver.end():
        _give_up(run)


def _account(run: LoopExecution, iterations: float, steps: int, settled: bool, is_used_later: bool = False) -> None:
    """Record a cut, whoever decided on it. `iterations` is infinite where their number is unknown."""
    loop, count = run.loop, int(iterations) if iterations < math.inf else 0
    is_last = run.ended_at is not None
    length = int(run.length) if run.length < math.inf else None
    event = LoopCut(loop.site, loop.trains, run.ran, length, settled, loop.outer, loop.unreadable.is_sweep, is_last)
    loop.cuts += 1
    if loop.cuts <= _RECORDED_CUTS or not settled or loop.outer or (is_last and length is None and loop.trains):
        emit(event)
    for work, times in [(path.cost.work, n) for path, n in run.left_out.items()] or [(run.last_work, count)]:
        tally.leave_out(work, times)
    left_out = _left_out(run, count)
    keep_running.loop_cut.send(event, left_out)
    for each in run.nest.runs[: run.nest.runs.index(run)]:
        each.batches.update(left_out)
        each.is_uncut = each.is_uncut and not (each.loop.outer or not each.ran)
    run.is_uncut = False
    run.skipped += count
    loop.skipped += count
    run.in_all -= count
    starts = {path.start for path, times in run.left_out.items() if times}
    for cut in {loop, *(run.nest.loops & starts)}:
        cut.unreadable.is_open = True
    signals.steps_skipped.send(steps)
    signals.iterations_skipped.send(sum(path.cost.backwards * n for path, n in run.left_out.items()) or steps, count)
    if not loop.accumulates:
        projection.after_cut(run, iterations, steps, is_used_later)
        loop.history.iterations.clear()


def _left_out(run: LoopExecution, count: int) -> LeftOut:
    """The batches of each loader in the iterations that were left out, and under None the other backward passes."""
    taken = [(batches_in(path.segment, path.cost), times) for path, times in run.left_out.items()]
    found: collections.Counter[LoaderInfo | None] = collections.Counter()
    for batches, times in taken or [(run.last_batches, count)]:
        found.update({loader: each * times for loader, each in batches.items()})
    return found


def _give_up(run: LoopExecution) -> None:
    """Have the launcher end a job whose loop cannot be ended. What follows the loop is then not reached."""
    debug_log.note(run, "cannot be ended, so the rehearsal ends here")
    for frame in sites.frames():
        outline = outline_of(frame.f_code) if sites.is_user(frame.f_code.co_filename) else None
        later = outline.all_after(frame.f_lineno) if outline else []
        effects = effects_of(later, local_variables(frame), frame.f_globals)
        if effects.allocates:
            branches.doubted.unreached.append(sites.locate(frame.f_code.co_filename, effects.at))
    branches.report()
    signals.exiting.send()
    emit(NothingLeft(run.loop.site))
    _state.gave_up = True
