"""Decides, at the head of each iteration, whether a loop goes on, fires a condition early or leaves iterations out."""

from __future__ import annotations

import math
import time
from typing import Any

from ... import sites
from ...channel import emit
from ...events.loops import CounterAdvanced, LoopCut, NothingLeft
from ...source import source_of
from ...watch import phases, signals
from .. import budget, holds, updates
from . import branches, growth
from .agreement import Decision, agree
from .counters import Due, Watch
from .course import Course
from .model import Loop, Run

_MINOR_LENGTH = 64  # a loop this short that holds no longer one, such as over micro-batches, always runs in full
_FIRST_STEPS = 3  # of an optimizer: the second meets the state that the first made, and the third confirms it
_FIRST_EPOCHS = 12  # run in a row, since schedules change most at the start
_STOPS = 6  # spread over a loop that counts through a range, since sizes may depend on the count
_VARIED_FIRINGS = 60
_HELD_AT_MOST = 5  # strides of a counter within which its condition must come up again
_RECORDED_CUTS = 8
# Shares of the planned time.
_PATIENCE = 0.2  # for which a loop may go on in the hope of something new
_LAST_CALL = 2.0  # after which no more branches are taken

_NOTHING_DUE = object()


def pace(run: Run, outer: list[Run], iterator: Any) -> None:
    """`outer` are the passes around this one, and `iterator` is the loop's own, if known."""
    loop = run.loop
    if run.interrupted:
        return
    course = Course(iterator, [] if loop.outer else run.fed_by, run.batches_each)
    _check_that_it_ended(run)
    if loop.advancing and loop.history.varied and loop.clock.ran - loop.advanced_at <= 1:
        _wait(run)
    remaining = math.inf if loop.endless else course.remaining()
    _measure_length(run, remaining)
    loop.major = loop.major or course.is_loader or (loop.works and (loop.outer or run.length > _MINOR_LENGTH))
    if not loop.major or not _may_cut(loop) or remaining < 1:
        return
    key = f"{loop.file}:{loop.line}:{loop.clock.passes}"
    decision = agree(key, run.ran, remaining, lambda least: _propose(run, outer, course, least))
    if decision is None:
        return
    if loop.trains:
        updates.stop_counting()
    if decision[0] == "advance":
        _advance(run, *decision[1:])
    else:
        _leave_out(run, outer, course, decision[1], remaining)


def conclude(run: Run, outer: list[Run]) -> None:
    """The pass has ended. If a counter that was brought forward ended it, the rest of it was left out."""
    left = run.length - run.ran - run.skipped
    recently = run.loop.clock.ran - run.loop.advanced_at <= _HELD_AT_MOST
    if run.calm_when_advanced is not None and recently and left > _HELD_AT_MOST:
        _count_skipped(run, _report_cut(run, outer, left, left, run.calm_when_advanced))
    for watch in run.loop.watches.values():
        watch.release()


def _may_cut(loop: Loop) -> bool:
    cuts = budget.settings.cuts
    return cuts == "all" or (cuts == "training" and loop.trains)


def _check_that_it_ended(run: Run) -> None:
    """A loop that starts its loader anew, or calls `next` on it, outlives the loader's early end."""
    if run.ended_at and run.ran > run.ended_at[0] + 2 and not run.loop.endless:
        run.loop.endless = True
        _count_skipped(run, -run.ended_at[1])


def _measure_length(run: Run, remaining: float) -> None:
    exits = [watch.due() for watch in run.loop.watches.values() if watch.condition.exits]
    to_exit = min((due.iterations - due.overdue for due in exits if due), default=math.inf)
    run.length = run.ran + run.skipped + min(remaining, max(to_exit, 0))
    if to_exit >= remaining:
        run.last_iteration = run.loop.clock.ran + run.loop.clock.skipped + to_exit


def _propose(run: Run, outer: list[Run], course: Course, remaining: float) -> Decision:
    if (run.ended_at and not run.loop.endless) or run.ran < 2 or _is_advancing(run):
        return None
    if run.loop.trains and updates.are_awaited():
        return None
    if run.loop.outer:
        count = _epochs_to_skip(run, remaining)
        return _bring_forward(run, count + 1, ["skip", count]) if count >= 1 else None
    grows = growth.matters(run, outer)
    if budget.spent() < _LAST_CALL and _is_warming_up(run):
        return None
    # What a condition does may depend on what has grown by then, so growth gets its time first.
    if grows and _wait(run):
        return None
    decision = _bring_forward(run, remaining, _NOTHING_DUE)
    if decision is not _NOTHING_DUE:
        return decision
    count = 0 if _has_more_to_show(run) else _steps_to_skip(run, course, remaining)
    return ["skip", count] if count >= 1 else None


def _is_warming_up(run: Run) -> bool:
    history = run.loop.history
    may_grow = history.may_grow() and not history.varied and run.loop.clock.passes <= 2 and budget.spent() < 1
    return any(feed.has_more_to_show() for feed in run.fed_by) or history.quiet < 1 or may_grow


def _has_more_to_show(run: Run) -> bool:
    loop, history = run.loop, run.loop.history
    if budget.spent() > 1:
        return False
    if not history.varied and not history.settled():
        return True
    unstepped = loop.trains and bool(phases.optimizers) and phases.counts.steps < _FIRST_STEPS
    by_chance = any(watch.condition.by_chance for watch in _open_watches(loop))
    held = any(feed.is_held() for feed in run.fed_by) if run.fed_by else holds.wanted(None)
    return (unstepped or by_chance or not history.settled() or held) and _wait(run)


def _is_advancing(run: Run) -> bool:
    loop = run.loop
    for watch in loop.advancing:
        if watch.in_use and loop.clock.ran - loop.advanced_at > _HELD_AT_MOST * watch.period:
            watch.give_up()  # it lies in a branch that does not come up again
    return any(watch.in_use for watch in loop.advancing)


def _wait(run: Run) -> bool:
    run.loop.waited += run.seconds
    return run.loop.waited < budget.share(_PATIENCE)


def _open_watches(loop: Loop) -> list[Watch]:
    return [
        watch
        for condition, watch in loop.watches.items()
        if sites.is_user(condition.file) and watch.unforeseeable and branches.untaken(condition)
    ]


def _steps_to_skip(run: Run, course: Course, remaining: float) -> float:
    if not course.is_sequence or run.loop.endless:
        return remaining
    if run.loop.clock.passes > 1 and (budget.spent() > 1 or not run.loop.history.suspect):
        return remaining - 1
    to_largest = course.distance_to_largest()
    stops = _STOPS if budget.spent() < 1 else 1
    count = (remaining - 1) // max(stops - run.stops, 1)
    return count if to_largest is None else min(count, to_largest)


def _epochs_to_skip(run: Run, remaining: float) -> float:
    """Epochs run one by one while that at most doubles the time so far. Then they are spread out, up to the last."""
    loop, late = run.loop, budget.spent() > 1
    if not late and (run.ran < _FIRST_EPOCHS or loop.history.quiet < 1):
        run.deadline = time.monotonic() + max((time.monotonic() - budget.loaded_at) * 0.5, 2.0)
        return 0
    seconds_left = budget.share(1.5 - budget.spent()) if late else run.deadline - time.monotonic()
    affordable = min(seconds_left / max(run.seconds, 1e-3), _STOPS - run.stops if late else math.inf)
    if math.isinf(remaining):
        return remaining if affordable < 1 or late else 0
    return 0 if affordable >= remaining else (remaining - 2) // max(affordable, 1)


def _dues(run: Run, within: float) -> list[tuple[Due, Watch]]:
    found = []
    for watch in run.loop.watches.values():
        if run.loop.history.varied and not watch.condition.exits and not watch.costly:
            watch.firings = _VARIED_FIRINGS if run.loop.waited < budget.share(_PATIENCE) and budget.spent() < 1 else 0
        due = watch.due()
        if due and due.iterations <= within + due.overdue:
            found.append((due, watch))
    return sorted(found, key=lambda each: each[0].iterations - each[0].overdue)


def _bring_forward(run: Run, within: float, otherwise: Decision) -> Decision:
    """Fire the next condition that would have a new outcome within so many iterations, or run on until it does."""
    dues = _dues(run, within)
    for due, watch in dues:
        condition, in_time = watch.condition, budget.spent() < _LAST_CALL
        if in_time and due.strides <= 1 and watch.comes_up:
            return None
        if in_time and watch.settable:
            if condition.exits and not run.loop.outer and not run.loop.history.calm() and _has_more_to_show(run):
                return None
            # Those of one iteration go together, or the end of an epoch could come without its validation.
            moment = due.iterations - due.overdue
            alike = [(at, each) for at, each in dues if each.settable and 0 <= at.iterations - at.overdue - moment <= 1]
            return ["advance", [[*each.condition.place, at.strides] for at, each in alike], moment]
        if condition.may_allocate and sites.is_user(condition.file):
            if due.iterations * run.seconds < budget.share(_LAST_CALL - budget.spent()):
                return None
            branches.leave_open(condition.file, condition.line, condition if condition.arms else None)
    return otherwise


def _advance(run: Run, conditions: list[tuple[str, int, int, int]], ahead: float) -> None:
    loop = run.loop
    if loop.trains:
        phases.counts.ahead = int((ahead - 1) * max(run.steps_each, 1))
    watches = {condition.place: watch for condition, watch in loop.watches.items()}
    run.calm_when_advanced, loop.advanced_at, loop.advancing = loop.history.calm(), loop.clock.ran, []
    for file, line, caller, strides in conditions:
        watch = watches.get((file, line, caller))
        if watch:
            loop.advancing.append(watch)
            for name, value in watch.advance(strides).items():
                if loop.advances < 4 * _RECORDED_CUTS:
                    emit(CounterAdvanced(sites.locate(file, line), name, value))
            loop.advances += 1
    if loop.outer and any(watch.condition.exits for watch in loop.advancing):
        for inner, length in run.inner.items():  # the last epoch takes the branches of those that it stands for
            inner.clock.skipped += int(max(ahead - 1, 0)) * length
        run.inner.clear()


def _report_cut(run: Run, outer: list[Run], count: float, remaining: float, calm: bool) -> int:
    """Returns the iterations left out, as far as they can be counted."""
    loop = run.loop
    for watch in _open_watches(loop):
        branches.leave_open(watch.condition.file, watch.condition.line, watch.condition)
    growth.report(run, outer)
    length = int(run.length) if run.length < math.inf else None
    event = LoopCut(loop.site, loop.trains, run.ran, length, calm or loop.outer, loop.outer)
    loop.cuts += 1
    if loop.cuts <= _RECORDED_CUTS or not event.settled or (loop.outer and count >= remaining - 2):
        emit(event)
    skipped = int(count) if count < math.inf else 0
    holds.loop_cut.send(event, skipped)
    return skipped


def _leave_out(run: Run, outer: list[Run], course: Course, count: float, remaining: float) -> None:
    loop, skipped = run.loop, _report_cut(run, outer, count, remaining, run.loop.history.calm())
    if course.can_skip() and not loop.endless:
        course.skip(count)
        run.stops += 1
        run.ended_at = (run.ran, skipped) if count >= remaining - 1 else None
        _count_skipped(run, skipped)
    elif not course.close():
        _give_up(loop)
    branches.report()


def _count_skipped(run: Run, count: int) -> None:
    run.skipped += count
    run.loop.clock.skipped += count
    if run.loop.trains:
        run.skip_steps_of(count)
        phases.counts.ahead = 0
    for inner, length in run.inner.items():
        inner.clock.skipped += count * length if run.loop.outer else 0


def _give_up(loop: Loop) -> None:
    """The launcher ends the job, so what follows the loop is not reached."""
    for frame in sites.frames():
        source = source_of(frame.f_code.co_filename) if sites.is_user(frame.f_code.co_filename) else None
        line = source and source.work_after.get(frame.f_lineno)
        if source and line:
            branches.leave_open(source.file, line)
    branches.report()
    signals.exiting.send()
    emit(NothingLeft(loop.site))
    budget.settings.cuts = "none"
