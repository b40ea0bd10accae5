"""Chooses the frames of the training thread that are followed: the user's code, and the libraries that run its loop."""

from __future__ import annotations

import atexit
import inspect
import os
import sys
import threading
import weakref
from types import CodeType, FrameType
from typing import Any

import torch

from ...compat import dataloader, iterators, modules, positions, variables
from ...compat.allocator import AllocatorUsage
from ...compat.dispatcher import has_compiled
from ...guard import guarded
from ...hooks import loaders, signals, targets, training
from ...hooks.epochs import LoaderEpoch
from ...hooks.patch import Interceptor, target_at
from ...inspect import sites
from ...observe import allocator
from ...settings import Settings
from .. import budget
from ..batches.replayer import replayer_of_epoch
from ..counters import branches, libraries, statements
from ..counters.outline import outline_of
from ..counters.scope import Scope
from . import passes, steady_modules
from .follower import Follower, Watcher
from .model import module_calls
from .passes import state
from .traced_driver import ComprehensionDriver

_MODULE_CALL = modules.call_code()
_IDLE_CALLS = 20_000
_UNSEEN_BATCHES = 12  # fetched with no loop going round: a comprehension or a built-in function takes them


class _TracerState:
    def __init__(self) -> None:
        self.thread: int | None = None
        self.is_detached = True
        self.idle_after = 0  # the count of calls at which the job may have gone back to setting up


_state = _TracerState()
_ignored: dict[int, CodeType] = {}  # by id; hashing a code object is slow, and this is the hot path
_work = budget.done


NEEDS = (dataloader.FEATURE, modules.FEATURE, variables.SETTING, iterators.FEATURE, positions.FEATURE)


def install(settings: Settings) -> None:
    training.around_steps.append(_around_step)
    signals.epoch_starting.connect(lambda *_: _attach(at_work=False))
    signals.backward_starting.connect(lambda: _attach(at_work=True))
    signals.epoch_started.connect(_on_epoch_started)
    signals.batch_wanted.connect(_on_batch_wanted)
    signals.batch_fetched.connect(lambda epoch, _: _on_fetched(epoch, has_ended=False))
    signals.epoch_ended.connect(lambda epoch: _on_fetched(epoch, has_ended=True))
    signals.interval_ended.connect(_note_peaks)
    signals.exiting.connect(branches.report)
    statements.gauges.append(_gauge_for)
    targets.MODULE_CALL.intercept(_call_module)
    atexit.register(sys.settrace, None)
    os.register_at_fork(after_in_child=_forget)


def _call_module(proceed: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _state.is_detached and allocator.devices():
        _attach(at_work=False)
    if sys.gettrace() is not _on_call or state.muted or loaders.fetching.active or has_compiled():
        return proceed(module, *args, **kwargs)
    return steady_modules.call(proceed, module, *args, **kwargs)


def _around_step(kind: Any) -> Interceptor | None:
    code = getattr(inspect.unwrap(kind.step), "__code__", None)
    return None if code is None or sites.is_user(code.co_filename) else _step


def _step(proceed: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library's optimizer is not traced, unless a closure leads from it back to the job."""
    if any(map(callable, (*args, *kwargs.values()))):
        return proceed(optimizer, *args, **kwargs)
    return _untraced(proceed, optimizer, *args, **kwargs)


def leave_untraced(path: str) -> None:
    """Never trace a library's function, which is named as "module:Class.method"."""
    module, _, name = path.partition(":")
    libraries.opaque.add(f"{module.replace('.', '/')}:{name.rpartition('.')[2]}")
    target_at(path).intercept(_untraced)


def _untraced(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
    if sys.gettrace() is not _on_call:
        return proceed(*args, **kwargs)
    sys.settrace(None)
    try:
        return proceed(*args, **kwargs)
    finally:
        sys.settrace(_on_call)


def _attach(at_work: bool) -> None:
    """Start tracing, in the frames that are already running too."""
    if _state.thread is None and torch.utils.data.get_worker_info() is None:
        is_main = threading.current_thread() is threading.main_thread()
        _state.thread = threading.get_ident() if is_main or at_work else None
    if not _is_training_thread():
        return
    callers = list(sites.frames())[::-1]
    if at_work:
        budget.start()
    joined = False
    for frame in callers:
        if type(frame.f_trace) in (Follower, Watcher):
            continue
        if at_work:
            libraries.learn(libraries.package_of(frame.f_code.co_filename))
        outline = outline_of(frame.f_code) if _is_wanted(frame.f_code) else None
        if (outline is not None and outline.has_loops) or (outline and sites.is_user(outline.file)):
            frame.f_trace = follower = Follower(frame, outline)
            follower.join(frame)
            joined = True
    if joined:
        followers = [frame.f_trace for frame in callers if isinstance(frame.f_trace, Follower)]
        state.running[:] = [each for follower in followers for each in follower.passes if each.may_be_major]
    _state.is_detached, _state.idle_after = False, _work.calls + _IDLE_CALLS
    sys.settrace(_on_call)


@guarded
def _detach_if_idle() -> None:
    """Stop tracing a job that ran a model or a loader once, as for a summary, and has gone on setting up."""
    _state.idle_after = _work.calls + _IDLE_CALLS
    if loaders.fetching.active or any(each.has_worked for each in state.running):
        return
    for frame in sites.frames():
        if type(frame.f_trace) in (Follower, Watcher):
            frame.f_trace, frame.f_trace_lines = None, True
    state.running.clear()
    state.blind, state.muted, _state.is_detached = 0, 0, True
    sys.settrace(None)


def _is_training_thread() -> bool:
    return _state.thread == threading.get_ident() and not loaders.fetching.active


def _is_wanted(code: CodeType) -> bool:
    """Whether code is followed although no followed statement was seen to call it."""
    if not libraries.is_evaluated(code):
        return False
    package = libraries.package_of(code.co_filename)
    is_iterator = bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name == "__next__"
    return sites.is_user(code.co_filename) or package in libraries.at_work or package == "torch" or is_iterator


def _on_call(frame: FrameType, _event: str, _argument: Any) -> Any:
    _work.calls += 1
    code, nest = frame.f_code, state.nest
    if state.muted:
        module_calls.count += code is _MODULE_CALL
        return None
    if nest is not None:
        caller = nest.recording.current
        if caller is not None and caller.awaited is not None and caller.awaited.code is code:
            return _start_awaited(frame, caller)
    elif _work.calls > _state.idle_after:
        _detach_if_idle()
        if _state.is_detached:
            return None
    if id(code) in _ignored:
        return None
    if code is _MODULE_CALL:
        module_calls.count += not loaders.fetching.active
        return None
    return None if loaders.fetching.active else _start_frame(frame)


@guarded
def _start_awaited(frame: FrameType, caller: Scope) -> Any:
    call, caller.awaited = caller.awaited, None
    statements.call_started(caller)
    if not libraries.is_evaluated(frame.f_code):
        return Watcher(frame, caller, is_awaited=True, blinds=_blinds(frame.f_code))
    if caller.recording.is_idle(frame.f_code, caller.node):
        return Watcher(frame, caller, is_awaited=True, blinds=False, mutes=True)
    libraries.called.add(libraries.package_of(frame.f_code.co_filename))
    return _follow(frame, caller, call)


@guarded
def _start_frame(frame: FrameType) -> Any:
    code, nest = frame.f_code, state.nest
    caller = nest.recording.current if nest else None
    if type(frame.f_trace) is Follower:
        return _follow(frame, caller, None)
    is_user = sites.is_user(code.co_filename)
    if not is_user and not libraries.may_be_followed(code):
        _ignored[id(code)] = code
        return None
    if not is_user and state.blind:
        return None
    if nest and _blinds(code):
        return Watcher(frame, caller, is_awaited=False, blinds=True)
    if (caller is not None and caller.is_muted) or _is_compiled(frame):
        return None
    if not is_user and not nest and libraries.package_of(code.co_filename) not in libraries.at_work:
        return None
    is_called = nest is not None and libraries.package_of(code.co_filename) in libraries.called
    if not (is_called and libraries.is_evaluated(code)) and not _is_wanted(code):
        return None
    if caller is not None and caller.recording.is_idle(code, caller.node):
        return Watcher(frame, caller, is_awaited=False, blinds=False, mutes=True)
    outline = outline_of(code)
    return _follow(frame, caller, None) if outline and (nest or is_user or outline.has_loops) else None


def _is_compiled(frame: FrameType) -> bool:
    """Whether torch.compile rewrote the frame's code, whose lines then no longer say what it does."""
    code = frame.f_code
    return any(name.startswith(("__compiled_fn", "__resume_at")) for name in code.co_names)


def _blinds(code: CodeType) -> bool:
    return not sites.is_user(code.co_filename) and libraries.may_be_followed(code) and libraries.is_opaque(code)


def _follow(frame: FrameType, caller: Scope | None, call: Any) -> Follower:
    state.followed += 1
    follower, outline = frame.f_trace, outline_of(frame.f_code)
    if not isinstance(follower, Follower):
        assert outline is not None
        follower = Follower(frame, outline)
        if frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_lineno != frame.f_code.co_firstlineno:
            follower.join(frame)
    follower.begin(frame, caller, call)
    return follower


def _gauge_for(scope: Scope, node: Any) -> Any:
    return next((each.run.gauge for each in state.running if each.node is node and each.run), None)


def _note_peaks(_phase: str, usages: dict[int, AllocatorUsage]) -> None:
    if state.nest is not None:
        state.nest.note_peaks(usages)


def _on_epoch_started(epoch: LoaderEpoch, *_: object) -> None:
    replayer = replayer_of_epoch(epoch)
    if state.nest is not None and replayer is not None and _is_training_thread():
        state.nest.loaders.start(epoch.loader, replayer)


def _on_fetched(epoch: LoaderEpoch, has_ended: bool) -> None:
    replayer = replayer_of_epoch(epoch)
    if state.nest is not None and replayer is not None and _state.thread == threading.get_ident():
        state.nest.loaders.fetch(epoch.loader, replayer, has_ended)
    if has_ended:
        passes.end_hidden_run()


def _on_batch_wanted(wanted: LoaderEpoch) -> None:
    _attach(at_work=threading.current_thread() is threading.main_thread())
    replayer = replayer_of_epoch(wanted)
    if replayer is None:
        return
    state.unseen_batches += _state.thread == threading.get_ident()
    if state.hidden and state.hidden[0] is wanted:
        run = state.hidden[1]
        passes.end_iteration(run, allocator.read(), ComprehensionDriver(run), None)
    elif state.unseen_batches > _UNSEEN_BATCHES:
        passes.begin_hidden_run(wanted)
    for run in state.nest.runs if state.nest else ():
        if replayer not in run.fed_by:
            run.fed_by = [*run.fed_by[-8:], replayer]
    state.latest_replayer = weakref.ref(replayer)


def _forget() -> None:
    global _state
    sys.settrace(None)
    _state = _TracerState()
    passes.forget()
