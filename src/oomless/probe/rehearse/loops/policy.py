"""Decides, at the head of each iteration, whether a loop goes on, jumps ahead or stops.

`decide` is pure: all that it knows is in its two arguments, so tests can replay them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple, Union

from ..keep_running import Need

FIRINGS = 2  # of each condition: the second validation shows what the first one left behind
_VARIED_FIRINGS = 60  # where like batches take unlike memory
_FIRST_EPOCHS = 12  # run in a row, since schedules change most at the start
_STOPS = 6  # spread over a loop that counts through a range, since sizes may depend on the count
# Shares of the planned time.
_PATIENCE = 0.2  # for which a loop may go on in the hope of something new
_LAST_CALL = 2.0  # after which no more branches are taken


class Place(NamedTuple):
    """Where a condition is tested."""

    file: str
    line: int
    caller: int = 0  # the line that called it, where one helper tests several things


class LoopGap(NamedTuple):
    """What a jump or a stop leaves in doubt. The codes are those of the report's gaps."""

    code: Literal["untaken_branch", "unsettled_loop"]
    place: Place | None = None


@dataclass(frozen=True)
class Trigger:
    """The next iteration at which a condition has an outcome that has not been seen often enough."""

    place: Place
    iterations: float  # from now, by the condition's own counters
    strides: int  # of those counters
    overdue: float = 0  # iterations that were left out, and that they have not counted
    comes_up: bool = True  # the loop still meets the condition as often as it did
    reachable: bool = True  # the driver can jump there
    exits: bool = False  # it ends the loop
    matters: bool = True  # it may allocate, so leaving it untaken is a gap

    @property
    def due(self) -> float:
        """In how many iterations the real run meets it."""
        return self.iterations - self.overdue


@dataclass(frozen=True)
class Memory:
    """The GPU memory of the loop's iterations so far. `IterationHistory` defines each term."""

    quiet: int = 0
    varied: bool = False
    suspect: bool = False
    settled: bool = False
    calm: bool = False
    may_grow: bool = False
    grows: bool = False  # by enough to matter over the whole loop


@dataclass(frozen=True)
class LoopState:
    ran: int  # iterations, in this pass of the loop
    remaining: float  # infinite where it is unknown
    memory: Memory
    iteration_seconds: float = 0.0  # of the last one
    passes: int = 1
    jumps: int = 0  # in this pass
    waited_seconds: float = 0.0  # for which it has gone on only in the hope of something new
    unsettled_at: float = 0.0  # `Budget.elapsed`, when its epochs last had to run one by one
    outer: bool = False  # each iteration holds a shortened loop, as with epochs
    is_sequence: bool = False  # it counts through a range or a list, and can land anywhere
    largest_in: int | None = None  # iterations before the largest item of that list
    ending: bool = False  # it has been told to end
    firing: bool = False  # a condition has been brought forward, and has yet to fire
    counting_updates: bool = False  # `oomless fit` is checking the accumulation argument
    batches_pending: bool = False  # its loader has real or worst batches still to serve
    unstepped: bool = False  # an optimizer has yet to take its first steps
    need: Need = Need.NONE  # of those that measure the host
    triggers: tuple[Trigger, ...] = ()
    unforeseeable: tuple[Place, ...] = ()  # untaken branches that hang on time, chance or a measured figure
    by_chance: bool = False  # one of those may yet be taken by luck


@dataclass(frozen=True)
class Budget:
    seconds: float  # that the rehearsal plans for
    spent: float = 0.0  # as a fraction of those
    elapsed: float = 0.0  # seconds since torch was imported


class Reason(Enum):
    """Why a decision was made, as the debug log puts it."""

    ENDING = "it has been told to end"
    FIRST_ITERATIONS = "the first two iterations always run"
    FIRING = "a condition has been brought forward, and has yet to fire"
    COUNTING_UPDATES = "the backward passes in an optimizer step are being counted"
    BATCHES_PENDING = "its loader has real or worst batches still to serve"
    NEW = "the last iteration reached a new peak or ran new code"
    MAY_GROW = "GPU memory rose, and it is too early to tell whether that goes on"
    GROWS = "GPU memory grows, and what a condition does may depend on that"
    HOST_ON_TRIAL = "CPU RAM grows, and that may yet be a bounded buffer"
    TRIGGER_NEXT = "a condition fires in the next iteration"
    TRIGGER_AFFORDABLE = "a condition cannot be brought forward, but there is time to run up to it"
    UNSETTLED = "its GPU memory has not settled"
    UNSTEPPED = "an optimizer has yet to take its first steps"
    BY_CHANCE = "a branch may yet be taken by chance"
    MEASURING_HOST = "more real batches would tell what it keeps in CPU RAM"
    FIRST_EPOCHS = "the first epochs, and any that show something new, run one by one"
    EPOCHS_AFFORDABLE = "there is time to run the next epoch"
    AT_A_STOP = "this is one of the points to visit"
    TO_TRIGGER = "that is where a condition next has a new outcome"
    SPREAD = "its memory has settled, so points across the rest of it are visited"
    TO_LAST = "an earlier pass was spread out, so only the last iteration is visited"
    SPREAD_EPOCHS = "its epochs are alike, so those that there is time for are spread out"
    NOTHING_NEW = "it has shown all that it will"
    NO_TIME = "the planned time is spent"


@dataclass(frozen=True)
class Continue:
    reason: Reason
    waits: bool = False  # only in the hope of something new, so the iteration counts against the loop's patience


@dataclass(frozen=True)
class JumpTo:
    """Leave out so many iterations or, with triggers, go on to the iteration that far off in which those fire."""

    reason: Reason
    iterations: float
    triggers: tuple[Trigger, ...] = ()
    gaps: tuple[LoopGap, ...] = ()


@dataclass(frozen=True)
class Stop:
    """Leave out all the iterations that remain."""

    reason: Reason
    iterations: float
    gaps: tuple[LoopGap, ...] = ()


Decision = Union[Continue, JumpTo, Stop]


def decide(state: LoopState, budget: Budget) -> Decision:
    if reason := _must_go_on(state, budget):
        return Continue(reason)
    if state.outer:
        return _decide_epochs(state, budget)
    if budget.spent < _LAST_CALL and (reason := _warming_up(state, budget)):
        return Continue(reason)
    if state.memory.grows and _can_wait(state, budget):
        return Continue(Reason.GROWS, waits=True)
    if state.need is Need.REQUIRED and budget.spent < 1:
        return Continue(Reason.HOST_ON_TRIAL)
    decision, missed = _next_trigger(state, budget, state.remaining)
    return decision or _more_to_show(state, budget) or _skip(state, budget, missed)


def firings_wanted(state: LoopState, budget: Budget) -> int:
    """How often each of the loop's cheap conditions should fire. The driver is asked for its triggers with this."""
    if not state.memory.varied:
        return FIRINGS
    return _VARIED_FIRINGS if _can_wait(state, budget) and budget.spent < 1 else 0


def gaps_of_a_cut(unforeseeable: tuple[Place, ...], settled: bool) -> tuple[LoopGap, ...]:
    """What stays in doubt whenever iterations are left out."""
    untaken = tuple(LoopGap("untaken_branch", place) for place in unforeseeable)
    return untaken if settled else (*untaken, LoopGap("unsettled_loop"))


def _must_go_on(state: LoopState, budget: Budget) -> Reason | None:
    if state.ending:
        return Reason.ENDING
    if state.ran < 2:
        return Reason.FIRST_ITERATIONS
    if state.firing:
        return Reason.FIRING
    return Reason.COUNTING_UPDATES if state.counting_updates and budget.spent < 1 else None


def _warming_up(state: LoopState, budget: Budget) -> Reason | None:
    memory = state.memory
    if state.batches_pending:
        return Reason.BATCHES_PENDING
    if memory.quiet < 1:
        return Reason.NEW
    return Reason.MAY_GROW if memory.may_grow and not memory.varied and state.passes <= 2 and budget.spent < 1 else None


def _can_wait(state: LoopState, budget: Budget) -> bool:
    return state.waited_seconds + state.iteration_seconds < budget.seconds * _PATIENCE


def _more_to_show(state: LoopState, budget: Budget) -> Continue | None:
    memory = state.memory
    if budget.spent > 1:
        return None
    if not memory.varied and not memory.settled:
        return Continue(Reason.UNSETTLED)
    hopes = {
        Reason.UNSETTLED: not memory.settled,
        Reason.UNSTEPPED: state.unstepped,
        Reason.BY_CHANCE: state.by_chance,
        Reason.MEASURING_HOST: state.need is not Need.NONE,
    }
    reason = next(filter(hopes.__getitem__, hopes), None)
    return Continue(reason, waits=True) if reason and _can_wait(state, budget) else None


def _next_trigger(state: LoopState, budget: Budget, within: float) -> tuple[Decision | None, tuple[LoopGap, ...]]:
    """Jump or run on to the next trigger within so many iterations. Also return those passed over before it."""
    triggers = sorted((each for each in state.triggers if each.due <= within), key=lambda each: each.due)
    in_time = budget.spent < _LAST_CALL
    missed: tuple[LoopGap, ...] = ()
    for trigger in triggers:
        if in_time and trigger.strides <= 1 and trigger.comes_up:
            return Continue(Reason.TRIGGER_NEXT), missed
        if in_time and trigger.reachable:
            is_early_exit = trigger.exits and not state.outer and not state.memory.calm
            # Those of one iteration go together, or the end of an epoch could come without its validation.
            together = tuple(each for each in triggers if each.reachable and 0 <= each.due - trigger.due <= 1)
            jump = JumpTo(Reason.TO_TRIGGER, trigger.due, together, missed)
            return (_more_to_show(state, budget) if is_early_exit else None) or jump, missed
        if trigger.matters:
            if trigger.iterations * state.iteration_seconds < budget.seconds * (_LAST_CALL - budget.spent):
                return Continue(Reason.TRIGGER_AFFORDABLE), missed
            missed += (LoopGap("untaken_branch", trigger.place),)
    return None, missed


def _skip(state: LoopState, budget: Budget, missed: tuple[LoopGap, ...]) -> Decision:
    gaps = (*missed, *gaps_of_a_cut(state.unforeseeable, state.memory.calm))
    if state.remaining < 1:  # another rank is at its end
        return Continue(Reason.AT_A_STOP)
    if not state.is_sequence or math.isinf(state.remaining):
        return Stop(Reason.NO_TIME if budget.spent > 1 else Reason.NOTHING_NEW, state.remaining, gaps)
    if state.passes > 1 and (budget.spent > 1 or not state.memory.suspect):
        reason, count = Reason.TO_LAST, state.remaining - 1
    else:
        stops = _STOPS if budget.spent < 1 else 1
        reason, count = Reason.SPREAD, (state.remaining - 1) // max(stops - state.jumps, 1)
        count = count if state.largest_in is None else min(count, state.largest_in)
    return JumpTo(reason, count, gaps=gaps) if count >= 1 else Continue(Reason.AT_A_STOP)


def _decide_epochs(state: LoopState, budget: Budget) -> Decision:
    if budget.spent <= 1 and (state.ran < _FIRST_EPOCHS or state.memory.quiet < 1):
        return Continue(Reason.FIRST_EPOCHS)
    count = _epochs_to_skip(state, budget)
    if count < 1:
        return Continue(Reason.EPOCHS_AFFORDABLE)
    decision, missed = _next_trigger(state, budget, count + 1)
    gaps = (*missed, *gaps_of_a_cut(state.unforeseeable, settled=True))
    if math.isinf(count):
        return decision or Stop(Reason.NO_TIME, count, gaps)
    return decision or JumpTo(Reason.SPREAD_EPOCHS, count, gaps=gaps)


def _epochs_to_skip(state: LoopState, budget: Budget) -> float:
    """Epochs run one by one for half as long again as the job took to settle. Then they are spread out to the last."""
    late = budget.spent > 1
    deadline = state.unsettled_at + max(state.unsettled_at * 0.5, 2.0)
    seconds_left = budget.seconds * (1.5 - budget.spent) if late else deadline - budget.elapsed
    affordable = min(seconds_left / max(state.iteration_seconds, 1e-3), _STOPS - state.jumps if late else math.inf)
    if math.isinf(state.remaining):
        return state.remaining if affordable < 1 or late else 0
    return 0 if affordable >= state.remaining else (state.remaining - 2) // max(affordable, 1)
