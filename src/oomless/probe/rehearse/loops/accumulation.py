"""Shortens a loop over the micro-batches of one optimizer step to its first and its last.

Such a loop has a head for the recorder, but its memory is judged as a part of the step around it.
"""

from __future__ import annotations

from ...compat.allocator import AllocatorUsage
from ...observe import phases
from .. import budget, updates
from ..batches import replayer
from . import debug_log, policy
from .driver import LoopDriver
from .model import LoopExecution, Totals
from .pacing import jump, may_cut
from .policy import Budget, Continue, JumpTo, MicroBatches
from .rank_sync import decide_for_all_ranks

_PREFETCHED = 2  # batches that the job may have taken from its loader for a later step


def end_micro_batch(run: LoopExecution, usages: dict[int, AllocatorUsage], driver: LoopDriver) -> None:
    loop, step = run.loop, run.nest.runs[run.nest.runs.index(run) - 1]
    done = run.end_micro_batch(sum(run.nest.levels(usages, loop)))
    remaining = run.estimate(driver.remaining())
    step_history = step.loop.history
    loop.accumulates_memory |= step.loop.ledger.rate is not None or step_history.rising(3)
    state = MicroBatches(
        remaining=remaining,
        work=done.work,
        in_all=step.in_all * run.length,
        has_stepped=loop.passes > 1 and not done.steps and not updates.are_awaited(),
        is_level=loop.is_level and not (loop.accumulates_memory or step_history.suspect or loop.unreadable.matters),
        batches_pending=any(each.has_more_to_show() for each in step.fed_by)
        or step.batches_before < replayer.served.last_new + _PREFETCHED,
    )
    if may_cut(run) and remaining >= 2 and (run.ran == 1 or not run.skipped) and phases.counts.steps:

        def propose() -> JumpTo | Continue:
            given = Budget(budget.settings.seconds)
            free = driver.look_ahead(remaining - 1).free if policy.may_leave_out(state, given) else 0
            return JumpTo(policy.Reason.NOTHING_NEW, free) if free else Continue(policy.Reason.SOMETHING_NEW)

        agreed = decide_for_all_ranks(f"{loop.key} {loop.passes}", run, propose)[1]
        if isinstance(agreed, JumpTo):
            if not loop.cuts:
                debug_log.note_decision(run, agreed, is_own=True)
            jump(run, driver, agreed)
    run.begin_iteration(Totals.now())
    run.nest.resume()
