"""Decides, at the head of each iteration, whether a loop goes on, jumps ahead or stops.

`decide` is pure: all that it knows is in its two arguments, so tests can replay them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Union

from ..keep_running import Need

_POINTS = 4  # spread over a loop's first pass, for what depends on its counters in ways that were not seen
_TOO_NEAR = 0.005  # nominal seconds, which are not worth a jump
# Shares of the planned time.
_IN_FULL = 0.08  # for loops that could be jumped, and need not be
_FIRST_VALIDATION = 0.02  # likewise, once the job has been cut anyway
_PATIENCE = 0.1  # for which a loop may go on in the hope of something new
_TO_SETTLE_GROWTH = 0.5  # for a loop whose memory grows, if that takes it to its end or to the GPU's
_LAST_CALL = 2.0  # after which loops are ended, whatever they have yet to show


@dataclass(frozen=True)
class Memory:
    """The GPU memory of the loop's iterations so far. `IterationHistory` defines each term."""

    varied: bool = False
    settled: bool = False
    calm: bool = False
    may_grow: bool = False
    grows: bool = False  # by enough to matter, and not in a list that a jump can fill
    runs_out_in: float = math.inf  # iterations, at that rate


@dataclass(frozen=True)
class Outlook:
    """What the loop's driver foresees."""

    free: int = 0  # iterations from here that would show nothing new
    is_endless: bool = False  # nor would any after those, and the loop has no known end


@dataclass(frozen=True)
class LoopState:
    ran: int  # iterations, in this pass of the loop
    remaining: float  # of this pass; infinite where it is unknown
    memory: Memory
    work: float = 0.0  # of an iteration, in nominal seconds
    in_all: float = math.inf  # the iterations that remain over all passes
    length: float = math.inf  # of this pass
    passes: int = 1
    waited: float = 0.0  # the work for which it has gone on only in the hope of something new
    is_uncut: bool = True  # nothing in this pass has been left out
    is_job_cut: bool = False  # something in an earlier pass or in another loop has, or surely will be
    trains: bool = True
    outer: bool = False  # each iteration holds a shortened loop, as with epochs
    ending: bool = False  # it has been told to end
    counting_updates: bool = False  # `oomless fit` is checking the accumulation argument
    batches_pending: bool = False  # its loader has real or worst batches still to serve
    need: Need = Need.NONE  # of those that measure the host
    may_end_soon: bool = False  # its length is unknown, and no loader sets it
    ends_by_itself: bool = False  # such a pass has ended, by no test on its counters
    unreadable: bool = False  # something that has no formula decides its sizes or its branches
    by_chance: bool = False  # an untaken branch may yet be taken by luck
    outlook: Outlook | None = None  # it costs time, so it is asked for only if there is no `reason_to_run`


@dataclass(frozen=True)
class MicroBatches:
    """A loop that accumulates gradients for one optimizer step."""

    remaining: float
    work: float  # of an iteration
    in_all: float  # the iterations that remain over all steps
    has_stepped: bool  # a whole step has been seen
    is_level: bool  # a micro-batch leaves no more memory behind than the one before
    batches_pending: bool  # the step has real or worst batches


@dataclass(frozen=True)
class Budget:
    seconds: float  # that the rehearsal plans for
    spent: float = 0.0  # as a fraction of those
    in_full: float = 0.0  # the work that has gone on iterations which could have been left out


class Reason(Enum):
    """Why a decision was made, as the debug log puts it."""

    ENDING = "it has been told to end"
    FIRST_ITERATIONS = "the first iterations always run"
    COUNTING_UPDATES = "the backward passes in an optimizer step are being counted"
    AFFORDABLE = "it can be run in full"
    BATCHES_PENDING = "its loader has real or worst batches still to serve"
    UNSETTLED = "its GPU memory has not settled"
    MAY_GROW = "GPU memory rose, and it is too early to tell whether that goes on"
    GROWS = "GPU memory grows, and may yet level off or run out"
    HOST_ON_TRIAL = "CPU RAM grows, and that may yet be a bounded buffer"
    MEASURING_HOST = "more real batches would tell what it keeps in CPU RAM"
    UNREADABLE = "what it does depends on values that have no formula"
    TO_ITS_END = "only running it shows where it ends"
    BY_CHANCE = "a branch may yet be taken by chance"
    SOMETHING_NEW = "the next iterations take a path or meet a size that has not been seen often enough"
    TOO_NEAR = "the next point to visit is too near for a jump"
    NOTHING_NEW = "those iterations would show nothing new"
    ENDLESS = "it has shown all that it will, and has no known end"
    NO_TIME = "the planned time is spent"


@dataclass(frozen=True)
class Continue:
    reason: Reason
    waits: bool = False  # only in the hope of something new, so the iteration counts against the loop's patience


@dataclass(frozen=True)
class JumpTo:
    """Leave out so many iterations, and move all counters on by them."""

    reason: Reason
    iterations: int
    settled: bool = True  # or else the cut is a gap


@dataclass(frozen=True)
class Stop:
    """End the loop where it stands."""

    reason: Reason
    settled: bool = True


Decision = Union[Continue, JumpTo, Stop]


def decide(state: LoopState, budget: Budget) -> Decision:
    if decision := reason_to_run(state, budget):
        return decision
    outlook, settled = state.outlook or Outlook(), state.outer or state.memory.calm
    if outlook.is_endless:
        return Stop(Reason.ENDLESS, settled)
    # A jump leaves what has no formula as it was, so the job gets one step to work that out before its last.
    is_last_pass = state.trains and not state.outer and state.in_all <= state.remaining
    free = int(min(outlook.free, max(state.remaining - 2, 0))) if is_last_pass else outlook.free
    if free * state.work > _TOO_NEAR or (free and budget.spent > 1):
        return JumpTo(Reason.NOTHING_NEW, free, settled)
    if budget.spent > _LAST_CALL and state.remaining > 1:
        return Stop(Reason.NO_TIME, settled=False)
    return Continue(Reason.TOO_NEAR if outlook.free else Reason.SOMETHING_NEW)


def reason_to_run(state: LoopState, budget: Budget) -> Continue | None:
    """Why the next iteration runs, whatever lies ahead."""
    if state.ending:
        return Continue(Reason.ENDING)
    if state.ran < (2 if state.passes == 1 else 1):
        return Continue(Reason.FIRST_ITERATIONS)
    if budget.spent > _LAST_CALL:
        return None
    if not state.outer and state.batches_pending:
        return Continue(Reason.BATCHES_PENDING)
    if budget.spent > 1:
        return None
    if state.counting_updates:
        return Continue(Reason.COUNTING_UPDATES)
    if _is_affordable(state, budget):
        return Continue(Reason.AFFORDABLE)
    if state.unreadable and (state.outer or state.in_all * state.work < budget.seconds * (1 - budget.spent) / 2):
        return Continue(Reason.UNREADABLE)
    if state.may_end_soon and state.ends_by_itself and not state.outer:
        return Continue(Reason.TO_ITS_END)
    return None if state.outer else _reason_in_memory(state, budget)


def may_leave_out(state: MicroBatches, budget: Budget) -> bool:
    """Whether the micro-batches before the last may be jumped over."""
    is_worth_it = (
        state.remaining - 1
    ) * state.work > _TOO_NEAR and state.in_all * state.work > budget.seconds * _IN_FULL
    return is_worth_it and state.has_stepped and state.is_level and not state.batches_pending


def reach(state: LoopState) -> float:
    """How far one jump may go."""
    return max(state.length // _POINTS, 1) if state.passes == 1 and state.length < math.inf else math.inf


def _is_affordable(state: LoopState, budget: Budget) -> bool:
    """The first validation may run in full where the others cannot, since what follows it may need its results."""
    left = budget.seconds * _IN_FULL - budget.in_full
    is_first_validation = state.passes == 1 and not state.trains and not state.outer
    if is_first_validation and state.is_job_cut:
        left = min(left, budget.seconds * _FIRST_VALIDATION)
    is_worth_it = state.is_uncut and (is_first_validation or not state.is_job_cut)
    return is_worth_it and (state.remaining if is_first_validation else state.in_all) * state.work <= left


def _reason_in_memory(state: LoopState, budget: Budget) -> Continue | None:
    memory, can_wait = state.memory, state.waited + state.work < budget.seconds * _PATIENCE
    if not memory.varied and not memory.settled:
        return Continue(Reason.UNSETTLED)
    if not memory.varied and memory.may_grow:
        return Continue(Reason.MAY_GROW)
    if state.need is Need.REQUIRED:
        return Continue(Reason.HOST_ON_TRIAL)
    to_an_end = min(state.remaining, memory.runs_out_in) * state.work
    if memory.grows and state.passes == 1 and state.waited + to_an_end < budget.seconds * _TO_SETTLE_GROWTH:
        return Continue(Reason.GROWS, waits=True)
    hopes = {
        Reason.GROWS: memory.grows,
        Reason.UNSETTLED: not memory.settled,
        Reason.TO_ITS_END: state.may_end_soon,
        Reason.BY_CHANCE: state.by_chance,
        Reason.MEASURING_HOST: state.need is not Need.NONE,
    }
    reason = next(filter(hopes.__getitem__, hopes), None)
    return Continue(reason, waits=True) if reason and can_wait else None
