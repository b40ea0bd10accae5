"""Keeps the stack of running loops, and tells which of them are major: long enough to be worth shortening."""

from __future__ import annotations

import ast
import functools
import itertools
from types import FrameType
from typing import Any, Callable

from ...hooks.epochs import LoaderEpoch
from ...inspect import sites
from ...observe import phases
from .. import values
from ..batches.replayer import BatchReplayer
from ..counters import branches, libraries
from ..counters.outline import Outline
from . import accumulation, projection
from .driver import LoopDriver, factories
from .loop_iterator import LoopIterator
from .model import Loop, LoopExecution, Totals, activity, loop_at
from .nest import Nest
from .pacing import pace
from .traced_driver import TracedDriver

# A loop this short that holds no major one always runs in full. Inside another, it may be over micro-batches.
_MINOR_LENGTH, _MINOR_INSIDE = 8, 64


class Pass:
    """One pass of any loop. Most do no work, and never get a `run`."""

    __slots__ = (
        "activity",
        "batches",
        "frame",
        "idle",
        "iterations",
        "iterator",
        "may_be_major",
        "node",
        "run",
        "start",
    )

    def __init__(self, node: Any, frame: FrameType, may_be_major: bool) -> None:
        self.node, self.may_be_major = node, may_be_major
        self.frame = frame if may_be_major else None
        self.activity, self.start = activity(), Totals.now() if may_be_major else None
        self.batches = phases.counts.batches
        self.idle = self.iterations = 0
        self.iterator: Any = None
        self.run: LoopExecution | None = None

    @property
    def has_worked(self) -> bool:
        return self.start is not None and any(Totals.now().since(self.start)[2:])


class _RunningPasses:
    def __init__(self) -> None:
        self.running: list[Pass] = []  # outermost first, without those that cannot be major
        self.nest: Nest | None = None
        self.blind = 0  # the frames on the stack below which no library is followed
        self.muted = 0  # and those below which nothing is
        self.accumulating: set[ast.AST] = set()  # the loops over micro-batches
        self.followed = 0  # frames so far
        self.latest_replayer: Callable[[], BatchReplayer | None] = lambda: None
        self.unseen_batches = 0  # fetched with no loop going round
        self.hidden: tuple[LoaderEpoch, LoopExecution] | None = None  # the loop that takes those


state = _RunningPasses()


def forget() -> None:
    vars(state).update(vars(_RunningPasses()))


def start(node: Any, frame: FrameType, outline: Outline) -> Pass:
    # A loop that yields is part of the iterator of another.
    made = Pass(node, frame, not yields(node) and not libraries.is_model(frame.f_code))
    if made.may_be_major:
        state.running.append(made)
    return made


@functools.lru_cache(maxsize=None)
def yields(node: ast.AST) -> bool:
    return any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in ast.walk(node))


def finish(ended: Pass) -> None:
    if ended.may_be_major and ended in state.running:
        state.running.remove(ended)
    ended.frame = ended.iterator = None
    if phases.counts.batches > ended.batches:
        end_hidden_run()
    if ended.run is not None:
        leave(ended.run)


def leave(run: LoopExecution) -> None:
    nest = run.nest
    nest.leave(run)
    if not run.loop.accumulates:
        values.resume()
        branches.report()
    if not nest.runs:
        nest.recording.close()
        state.nest = None


def note_novelty() -> None:
    values.resume()
    if state.nest is not None:
        state.nest.recording.segment.is_novel = True
        for run in state.nest.runs:
            run.novel = True


def go_round(current: Pass, frame: FrameType, iterator: Any) -> None:
    """The loop stands at its head, after an iteration."""
    now = activity()
    current.iterations += 1
    current.idle, current.activity = current.idle + 1 if now == current.activity else 0, now
    if phases.counts.batches > current.batches:
        current.batches, state.unseen_batches = phases.counts.batches, 0
        end_hidden_run()
    is_idle = current.idle and not (state.nest and current.node in state.nest.major_nodes)
    if current.run is None and (is_idle or not current.may_be_major or not _become_major(current, iterator)):
        return
    run = current.run
    assert run is not None
    usages = run.nest.arrive(run)
    if run.loop.accumulates:
        accumulation.end_micro_batch(run, usages, TracedDriver(run, iterator))
        return
    supplied = next(filter(None, (factory(frame) for factory in factories)), None)
    end_iteration(run, usages, supplied or TracedDriver(run, iterator), frame)


def end_iteration(run: LoopExecution, usages: Any, driver: LoopDriver, frame: FrameType | None) -> None:
    loop, counted = run.loop, run.loop.history.count
    run.end_iteration(usages, run.nest.levels(usages, loop))
    if loop.history.count > counted:
        loop.ledger.add(loop.history, run.kind, loop.ran, is_first=run.ran == 1)
        projection.after_iteration(run)
    run.nest.focus()
    if not run.interrupted:
        pace(run, driver, frame)
    run.fed_by.clear()
    run.begin_iteration(Totals.now())
    if frame is not None:
        run.nest.resume()
    _set_pace_of_values(loop)


def _set_pace_of_values(loop: Loop) -> None:
    if loop.works and not loop.outer:
        is_steady = loop.history.quiet >= 1 and not loop.history.suspect
        values.begin_iteration(loop, replay=is_steady and not loop.unreadable.compares_figures)


def _become_major(current: Pass, iterator: Any) -> bool:
    """Judge a loop that has just done work. The loops around a major one are major too."""
    assert current.frame is not None and current.start is not None
    in_model = any(libraries.is_model(each.f_code) for each in sites.frames(current.frame))
    source = LoopIterator(iterator, [])
    is_short = current.iterations + source.remaining() <= (_MINOR_INSIDE if state.nest else _MINOR_LENGTH)
    if not in_model and not source.is_loader and _accumulates(current, source, is_short):
        loop = loop_at(current.frame, current.node.lineno)
        loop.accumulates, is_short = True, False
        state.accumulating.add(current.node)
    if in_model or phases.current() == "optimizer" or (is_short and not source.is_loader):
        if in_model:
            current.may_be_major = False
            state.running.remove(current)
        return False
    begin_runs(state.running[: state.running.index(current) + 1])
    assert current.run is not None
    current.run.ran -= 1  # it is counted as the iteration ends
    for each in state.running[-2:] if current.run.loop.accumulates else [current]:
        if each.run and not each.run.fed_by and phases.counts.batches > each.run.batches_before:
            each.run.fed_by += filter(None, [state.latest_replayer()])
    return True


def _accumulates(current: Pass, source: LoopIterator, is_short: bool) -> bool:
    """Whether a loop has begun with a backward pass and no step, over batches just taken or over a short range."""
    around = state.running[: state.running.index(current)][-1:]
    if not around or around[0].start is None or current.start is None or current.iterations > 1:
        return False
    if current.node in state.accumulating:
        return True
    outside, done = around[0], Totals.now().since(current.start)
    taken = phases.counts.batches - (outside.run.batches_before if outside.run else around[0].start.batches)
    is_long = outside.run is not None or LoopIterator(outside.iterator, []).remaining() > _MINOR_LENGTH
    is_over_batches = taken > source.remaining() or (is_short and type(current.iterator) is type(iter(range(0))))
    return is_long and is_over_batches and done.backwards > 0 and not done.steps and source.remaining() >= 2


def begin_runs(major: list[Pass]) -> Nest:
    nest = state.nest = state.nest or Nest()
    for each in major:
        if each.run is None and each.frame is not None and each.start is not None:
            each.run = LoopExecution(loop_at(each.frame, each.node.lineno), each.start, each.iterations)
            if each.run.loop.accumulates:
                each.run.loop.unreadable = nest.runs[-1].loop.unreadable
            each.run.may_run_dry = each.iterator is not None and type(each.iterator) is not itertools.count
            nest.enter(each.run)
            nest.major_nodes.add(each.node)
            each.run.estimate(LoopIterator(each.iterator, []).remaining() + 1)
    return nest


def begin_hidden_run(epoch: LoaderEpoch) -> None:
    """Pace a loop that shows no head, such as a comprehension, by the batches that it takes."""
    ran = state.unseen_batches
    end_hidden_run()
    frame = next((each for each in sites.frames() if sites.is_user(each.f_code.co_filename)), None)
    if frame is not None:
        state.hidden = epoch, LoopExecution(loop_at(frame, frame.f_lineno), Totals.now(), ran)
        begin_runs(state.running).enter(state.hidden[1])


def end_hidden_run() -> None:
    if state.hidden:
        leave(state.hidden[1])
        state.hidden, state.unseen_batches = None, 0
