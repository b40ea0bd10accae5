"""Runs a module without the tracer, once its calls have shown that they neither test nor move a counter.

Tracing doubles the time of Python code, and evaluating each statement multiplies it.
"""

from __future__ import annotations

import sys
import weakref
from types import CodeType
from typing import Any, Callable, Hashable

from ...guard import guarded
from ...observe import phases
from .. import budget
from ..counters import branches, statements
from ..counters.recording import Recording
from ..counters.scope import Scope
from ..counters.slots import Slot
from ..counters.terms import OF_VALUES, Value, are_same, is_scalar, is_tensor, outlined
from .model import module_calls
from .passes import state

_SEGMENTS = 2  # a figure of unknown origin must have had the chance to differ
_LEAST_WORK = 1e-4  # nominal seconds, below which switching the tracer saves nothing
_MOST_KINDS = 20_000


class _CallsOfModule:
    """What is known of the calls of one module from one statement, with the same plain arguments."""

    def __init__(self, module: Any) -> None:
        self.module = weakref.ref(module)
        self.matters = False  # to the recorder, or else it is too small
        self.is_steady = False
        self.calls = 0  # of functions, in one call
        self.awaited: CodeType | None = None  # by the caller's evaluation
        self.segments: set[int] = set()
        self.recording: Callable[[], Recording | None] | None = None  # None where nothing in it was followed
        self.constants: dict[Slot, Any] = {}
        self.doubted_names = 0

    def still_holds(self, recording: Recording | None) -> bool:
        if self.recording is None:
            return True
        if self.recording() is not recording or self.doubted_names != branches.doubted.names_set:
            return False
        return all(not slot.moves and are_same(_mark(slot), mark) for slot, mark in self.constants.items())


def _mark(slot: Slot) -> Any:
    """Differs once the slot has been given another value, or another object than a tensor."""
    real = slot.get()
    return real if is_scalar(real) else 0 if is_tensor(real) else id(real)


_known: dict[Hashable, _CallsOfModule] = {}


def call(proceed: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a module in the thread that is traced."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        recording = state.nest.recording if state.nest else None
        caller = recording.current if recording else None
        known = _look_up(module, caller, args, kwargs)
        if known is not None and known.is_steady and _begin_steady(known, recording, caller):
            result = proceed(module, *args, **kwargs)
            _end_steady(known, caller, result)
            return result
        lesson = known and _Lesson(known, recording, caller)
    finally:
        sys.settrace(tracer)
    result = proceed(module, *args, **kwargs)
    if lesson:
        lesson.end(result)
    return result


@guarded
def _look_up(module: Any, caller: Scope | None, args: Any, kwargs: dict[str, Any]) -> _CallsOfModule | None:
    plain = [each if type(each) in (bool, int, str) else type(each) for each in (*args, *kwargs.values())]
    key: Any = (id(module), module.training, caller and caller.node, *plain)
    known = _known.get(key)
    if known is None or known.module() is not module:
        if len(_known) > _MOST_KINDS:
            _known.clear()
        known = _known[key] = _CallsOfModule(module)
    return None if known.matters else known


@guarded
def _begin_steady(known: _CallsOfModule, recording: Recording | None, caller: Scope | None) -> bool:
    """Give the recorder all that the call would have, if it is still as it was."""
    if not known.still_holds(recording):
        known.is_steady, known.constants = False, {}
        return False
    if recording is not None and caller is not None and known.recording is not None:
        given = [*caller.handed_over, *(caller.awaited.arguments.values() if caller.awaited else ())]
        if any(recording.moving_parts(each) or (is_scalar(each.real) and each.doubts - OF_VALUES) for each in given):
            return False
    if recording is not None:
        recording.take_for_constants(known.constants)
    if caller is not None and caller.awaited is not None and caller.awaited.code is known.awaited:
        statements.call_started(caller)
    budget.done.calls += known.calls // 2
    module_calls.count += 1
    return True


@guarded
def _end_steady(known: _CallsOfModule, caller: Scope | None, result: Any) -> None:
    if caller is not None and caller.awaited is not None and caller.awaited.code is known.awaited:
        statements.call_returned(caller, Value(outlined(result)))


class _Lesson:
    """One call that is traced."""

    def __init__(self, known: _CallsOfModule, recording: Recording | None, caller: Scope | None) -> None:
        self._known, self._recording, self._caller = known, recording, caller
        self._awaited = caller.awaited if caller else None
        self._work, self._calls, self._followed = budget.work(), budget.done.calls, state.followed
        self._activity = _activity()
        self._marks = (recording.segments, recording.dependences, len(recording.constants)) if recording else None

    @guarded
    def end(self, result: Any) -> None:
        known, recording = self._known, self._recording
        known.calls = budget.done.calls - self._calls
        if self._awaited and self._caller and self._caller.awaited is not self._awaited:
            known.awaited = self._awaited.code
        if self._activity != _activity() or budget.work() - self._work < _LEAST_WORK:
            known.matters = recording is not None or self._activity != _activity()
        elif state.followed == self._followed:
            known.is_steady = True
        elif recording is not None and self._marks is not None:
            known.matters = self._marks[:2] != (recording.segments, recording.dependences) or not _is_data(result)
            if not known.matters:
                known.constants.update((slot, _mark(slot)) for slot in set(recording.constants[self._marks[2] :]))
                known.segments.add(recording.segments)
                known.recording, known.doubted_names = weakref.ref(recording), branches.doubted.names_set
                known.is_steady = len(known.segments) >= _SEGMENTS


def _activity() -> int:
    return phases.counts.backwards + phases.counts.batches + phases.counts.steps


def _is_data(result: Any) -> bool:
    """Whether it holds tensors alone. A number may have a formula."""
    if isinstance(result, (list, tuple, dict)):
        return all(map(_is_data, dict.values(result) if isinstance(result, dict) else result))
    return result is None or is_tensor(result)
