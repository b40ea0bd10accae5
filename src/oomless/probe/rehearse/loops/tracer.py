"""Follows the training thread line by line through the user's code, and through a library that runs the loop for it."""

from __future__ import annotations

import atexit
import dis
import inspect
import math
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any

import torch

from ...compat import dataloader, iterators, modules, variables
from ...compat.allocator import AllocatorUsage
from ...guard import guarded
from ...hooks import loaders, signals
from ...hooks.epochs import LoaderEpoch
from ...inspect import sites
from ...inspect.source import Condition, LoopSite, Source, source_of
from ...observe import allocator, phases
from ...settings import Settings
from .. import budget, values
from ..batches.replayer import replayer_of_epoch
from . import branches, random_extremes
from .counters import ConditionTracker
from .driver import LoopDriver, factories
from .model import Loop, LoopExecution, module_calls
from .pacing import check_that_it_ended, conclude, pace
from .traced_driver import TracedDriver

_UNTRACED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOT_TRAINERS = ("torch", "tqdm", "rich", "click", "typer", "hydra", "absl", "fire", "jsonargparse", "IPython")
# Comparisons and the jumps that close a loop, which are absolute before Python 3.11.
_DECIDING = {code for name, code in dis.opmap.items() if name in ("COMPARE_OP", "FOR_ITER") or "BACKWARD" in name}
_DECIDING.update(dis.hasjabs)
_MODULE_CALL = modules.call_code()
_IDLE_ITERATIONS = 16  # after these, a loop that runs no model is looked at only now and then
_UNSEEN_BATCHES = 12  # fetched with no loop going round: a comprehension or a generator drives them


class _TracerState:
    def __init__(self) -> None:
        self.thread: int | None = None
        self.trainers: set[str] = set()  # folders of installed packages that run the loop
        self.sources: dict[CodeType, Source | None] = {}
        self.loops: dict[tuple[str, int], Loop] = {}
        self.runs: list[LoopExecution] = []  # outermost first
        self.unseen_batches = 0
        self.hidden: tuple[LoaderEpoch, LoopExecution] | None = None


_state = _TracerState()


NEEDS = (dataloader.FEATURE, modules.FEATURE, variables.SETTING)


def install(settings: Settings) -> None:
    iterators.FEATURE.works()  # its self-test is a tracer, so it cannot run inside this one
    signals.optimizer_built.connect(lambda _: _attach(at_work=False))
    signals.epoch_starting.connect(lambda *_: _attach(at_work=False))
    signals.mode_set.connect(lambda _: _attach(at_work=False) if allocator.devices() else None)
    signals.backward_starting.connect(lambda: _attach(at_work=True))
    signals.batch_wanted.connect(_on_batch_wanted)
    signals.epoch_ended.connect(lambda _: _end_hidden_run())
    signals.interval_ended.connect(_note_peaks)
    signals.exiting.connect(branches.report)
    random_extremes.install(_is_training)
    atexit.register(sys.settrace, None)
    os.register_at_fork(after_in_child=_forget)


def _attach(at_work: bool) -> None:
    """Start tracing, in the frames that are already running too."""
    if _state.thread is None and torch.utils.data.get_worker_info() is None:
        is_main = threading.current_thread() is threading.main_thread()
        _state.thread = threading.get_ident() if is_main or at_work else None
    if _state.thread != threading.get_ident() or loaders.fetching.active:
        return
    callers = list(sites.frames())[::-1]
    if at_work:
        budget.start()
        _learn_trainers(callers)
    fresh = [frame for frame in callers if not isinstance(frame.f_trace, _FrameTracer) and _source(frame.f_code)]
    for frame in fresh:
        frame.f_trace = _FrameTracer(frame)
    if fresh:
        tracers = [frame.f_trace for frame in callers if isinstance(frame.f_trace, _FrameTracer)]
        _state.runs[:] = [run for tracer in tracers for run in tracer.runs]
    sys.settrace(_on_call)


def _learn_trainers(callers: list[FrameType]) -> None:
    for frame in callers:
        file = frame.f_code.co_filename
        root, _, rest = file.rpartition("-packages/")
        package = rest.partition("/")[0]
        folder = f"{root}-packages/{package}/"
        if sites.is_installed(file) and package not in _NOT_TRAINERS and folder not in _state.trainers:
            _state.trainers.add(folder)
            _state.sources.clear()


def _source(code: CodeType) -> Source | None:
    """The source of code that is traced, or else None."""
    if code not in _state.sources:
        file = code.co_filename
        in_trainer = file.startswith(tuple(_state.trainers)) and code.co_name not in ("forward", "<module>")
        wanted = sites.is_user(file) or (in_trainer and not _DECIDING.isdisjoint(code.co_code[::2]))
        plain = not code.co_flags & _UNTRACED and (code.co_name == "<module>" or not code.co_name.startswith("<"))
        _state.sources[code] = source_of(file) if wanted and plain else None
    return _state.sources[code]


_known_by_id: dict[int, CodeType] = {}  # untraced code; hashing a code object is slow, and this is the hot path


def _on_call(frame: FrameType, _event: str, _argument: Any) -> Any:
    code = frame.f_code
    if id(code) in _known_by_id or loaders.fetching.active:
        return None
    if code is _MODULE_CALL:
        module_calls.count += 1
        return None
    return _start_frame(frame)


@guarded
def _start_frame(frame: FrameType) -> _FrameTracer | None:
    code = frame.f_code
    if _source(code):
        return _FrameTracer(frame)
    if "/torch/" in code.co_filename or not sites.is_installed(code.co_filename):  # a library may turn out a trainer
        _known_by_id[id(code)] = code
    return None


class _FrameTracer:
    def __init__(self, frame: FrameType) -> None:
        source = _source(frame.f_code)
        assert source is not None
        self._source = source
        self._lines_run = branches.lines_run.setdefault(source.file, set())
        self._sites: tuple[LoopSite, ...] = ()
        self._line = frame.f_lineno or 0
        self.runs: list[LoopExecution] = []
        if frame.f_lasti > 0 and self._line != frame.f_code.co_firstlineno:
            self._enter(frame, source.loops_at.get(self._line, ()))

    def __call__(self, frame: FrameType, event: str, _argument: Any) -> Any:
        values.follow(frame, event)
        if event == "line":
            self._on_line(frame)
        elif event == "return" and self.runs:
            self._enter(frame, ())
        return self

    @guarded
    def _on_line(self, frame: FrameType) -> None:
        line, before, source = frame.f_lineno, self._line, self._source
        self._line = line
        if line not in self._lines_run:
            self._lines_run.add(line)
            _note_novelty()
        around = source.loops_at.get(line, ())
        if around is not self._sites and around != self._sites:
            self._enter(frame, around)
        if around and line == around[-1].line and around[-1].first_body_line <= before <= around[-1].last_line:
            _end_iteration(self.runs[-1], frame)
        if line in source.conditions and _state.runs:
            _meet(source.conditions[line], frame)

    @guarded
    def _enter(self, frame: FrameType, around: tuple[LoopSite, ...]) -> None:
        while self._sites != around[: len(self._sites)]:
            self._sites = self._sites[:-1]
            _finish(self.runs.pop())
        self.runs += [_start(site.file, site.line, frame) for site in around[len(self._sites) :]]
        self._sites = around


def _start(file: str, line: int, frame: FrameType | None) -> LoopExecution:
    loop = _state.loops.get((file, line)) or _state.loops.setdefault((file, line), Loop(file, line))
    # A loop over layers or time steps is the model itself, and one over parameters is the optimizer.
    run = LoopExecution(loop, _is_in_module(frame) or phases.current() == "optimizer")
    _state.runs.append(run)
    if loop.works and not loop.outer and loop.clock.passes > 2 and loop.major:
        _set_pace_of_values(run)
    return run


def _is_in_module(frame: FrameType | None) -> bool:
    return any(each.f_code.co_name in ("forward", "backward", "generate") for each in sites.frames(frame))


def _is_training(frame: FrameType) -> bool:
    """Whether the frame is in a training loop, and not in a model, whose checkpointed blocks must draw alike twice."""
    if _state.thread != threading.get_ident() or loaders.fetching.active:
        return False
    return any(run.loop.trains for run in _state.runs) and not _is_in_module(frame)


def _finish(run: LoopExecution) -> None:
    if run in _state.runs:
        _state.runs.remove(run)
    if run.loop.major and run.ran:
        conclude(run, _state.runs)
        values.resume()
        for each in _state.runs:
            each.held_major = True
            each.inner[run.loop] = run.ran + run.skipped if math.isinf(run.length) else int(run.length)
        branches.report()


def _end_iteration(run: LoopExecution, frame: FrameType | None) -> None:
    """Account for an iteration, and pace the loop. `frame` stands at its head, unless the loop cannot be seen."""
    if run.in_module:
        return
    if run.idle > _IDLE_ITERATIONS and not run.fed_by and run.idle & 63:
        run.idle += 1
        return
    if not run.end_iteration():
        return
    _state.unseen_batches = 0
    position = _state.runs.index(run) if run in _state.runs else 0
    if not run.interrupted:
        check_that_it_ended(run)
        pace(run, _state.runs[:position], _driver_of(run, frame))
    run.fed_by.clear()
    if run.loop.works and not run.loop.outer and (run.loop.major or not _inside_step(position)):
        _set_pace_of_values(run)


def _driver_of(run: LoopExecution, frame: FrameType | None) -> LoopDriver:
    if frame is None:
        return TracedDriver(run, None)
    supplied = next(filter(None, (factory(frame) for factory in factories)), None)
    return supplied or TracedDriver(run, iterators.loop_iterator(frame) if iterators.FEATURE.works() else None)


def _inside_step(position: int) -> bool:
    return any(each.loop.major and not each.loop.outer for each in _state.runs[:position])


def _set_pace_of_values(run: LoopExecution) -> None:
    history = run.loop.history
    values.begin_iteration(run.loop, replay=history.quiet >= 1 and not history.suspect)


def _meet(condition: Condition, frame: FrameType) -> None:
    if frame.f_back and not sites.is_user(condition.file):  # a library's helper may test steps here and epochs there
        condition = condition.called_from(frame.f_back.f_lineno)
    counted: set[str] = set()
    for run in reversed(_state.runs):
        loop = run.loop
        if run.in_module or run.idle > 1 or (loop.clock.ran > 2 and not loop.major):
            continue
        if counted and loop.major and not loop.outer:
            return  # a library's code that serves both this loop and the validation inside it
        tracker = loop.trackers.get(condition) or loop.trackers.setdefault(
            condition, ConditionTracker(condition, loop.clock)
        )
        tracker.ignored |= counted
        tracker.meet(frame)
        counted.update(tracker.counters)


def _note_novelty() -> None:
    values.resume()
    for run in _state.runs:
        run.novel = True


def _note_peaks(_phase: str, usages: dict[int, AllocatorUsage]) -> None:
    for run in _state.runs:
        for device, usage in usages.items():
            run.peaks[device] = max(run.peaks.get(device, 0), usage.peak_allocated)


def _on_batch_wanted(wanted: LoaderEpoch) -> None:
    _attach(at_work=threading.current_thread() is threading.main_thread())
    replayer = replayer_of_epoch(wanted)
    if replayer is None:
        return
    _state.unseen_batches += _state.thread == threading.get_ident()
    if _state.hidden and _state.hidden[0] is wanted:
        _end_iteration(_state.hidden[1], None)
    elif _state.unseen_batches > _UNSEEN_BATCHES and (site := sites.user_site()):
        _end_hidden_run()
        _state.hidden = (wanted, _start(site.file, site.line, None))
        _state.hidden[1].loop.major = True
    for run in _state.runs:
        if replayer not in run.fed_by:
            run.fed_by = [*run.fed_by[-8:], replayer]


def _end_hidden_run() -> None:
    if _state.hidden:
        _finish(_state.hidden[1])
        _state.hidden = None


def _forget() -> None:
    global _state
    sys.settrace(None)
    _state = _TracerState()
