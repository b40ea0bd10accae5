"""Follows one frame line by line: where its loops begin, go round and end, and each statement for the recorder."""

from __future__ import annotations

import ast
import collections
import inspect
from types import FrameType
from typing import Any

from ...compat import iterators, tracing
from ...guard import guarded
from .. import budget, values
from ..counters import statements
from ..counters.attributes import MISSING
from ..counters.outline import Outline
from ..counters.scope import Call, Scope
from ..counters.terms import Value, is_scalar, outlined
from . import passes
from .model import activity
from .passes import Pass

_MOST_IDLE = 48  # iterations without work, after which a small loop is no longer evaluated
_THOROUGH_PASSES, _MOST_IDLE_LATER = 3, 4  # and in its later passes
_YIELDS = ("YIELD_VALUE", "YIELD_FROM", "LOAD_CONST", "SEND", "RESUME")  # where a generator stands, by Python's version

_lines_run: dict[str, set[int]] = {}
_times_muted: collections.Counter[ast.AST] = collections.Counter()


class Follower:
    """A frame's trace function."""

    def __init__(self, frame: FrameType, outline: Outline) -> None:
        self._outline = outline
        self._lines_run = _lines_run.setdefault(outline.file, set())
        self._line, self._offset = frame.f_lineno or 0, frame.f_lasti
        self._statements: list[Any] | None = None  # that are running
        self._loops: tuple[Any, ...] = ()
        self._entering: Any = None  # the `for` loop whose first item is being taken
        self._muted: Pass | None = None
        self._has_raised = False
        self._is_awaited = False
        self._dependences = self._activity = -1  # as it began
        self.passes: list[Pass] = []
        self.scope: Scope | None = None

    def join(self, frame: FrameType) -> None:
        """Follow a frame that is already running."""
        self._statements = self._outline.statements_at.get(self._line)
        self._cross(frame, self._outline.loops_at.get(self._line, ()))
        for each in self.passes:
            each.iterator = iterators.running_iterator(frame, each.node.lineno)

    @guarded
    def begin(self, frame: FrameType, caller: Scope | None, call: Call | None) -> None:
        """The frame starts, or a generator resumes. `call` is what its caller's evaluation waits for."""
        self._is_awaited, nest = call is not None, passes.state.nest
        if nest is None:
            return
        is_resumed = self._statements is not None
        self._dependences, self._activity = nest.recording.dependences, activity()
        if self.scope is None or self.scope.recording is not nest.recording:
            self.scope = Scope(nest.recording, frame, self._outline, is_new=not is_resumed)
        scope = nest.recording.current = self.scope
        scope.caller, scope.frame = caller, lambda: frame
        scope.is_in_model = scope.is_in_model or (caller is not None and caller.is_in_model)
        if is_resumed:
            statements.resume_generator(scope)
        else:
            statements.enter_function(scope, caller, call)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        values.follow(frame, event)
        if event == "line":
            if not tracing.SHOWS_ENDLESS_HEADS:
                self._pass_unseen_head(frame)
            self._on_line(frame, frame.f_lineno)
        elif event == "return":
            self._on_return(frame, argument)
        elif event == "exception":
            self._has_raised = True
            if self.scope is not None:
                statements.fail_line(self.scope)
        return self

    def _live_scope(self, frame: FrameType) -> Scope | None:
        nest = passes.state.nest
        if nest is None:
            self.scope = None
        elif self.scope is None or self.scope.recording is not nest.recording:
            self.scope = Scope(nest.recording, frame, self._outline, is_new=False)
        return self.scope

    @guarded
    def _pass_unseen_head(self, frame: FrameType) -> None:
        """Make up the visit to a `while True`, where the frame has jumped back to the first statement of its body."""
        went_back, self._offset = frame.f_lasti <= self._offset, frame.f_lasti
        reached = self._outline.statements_at.get(frame.f_lineno) if went_back else None
        node: Any = reached[0] if reached else None
        is_own_round = node in self._loops and (
            node.lineno < self._line if type(node) is ast.While else iterators.next_operation(frame) == "FOR_ITER"
        )
        loops = [loop for loop in self._loops if _is_endless(loop) and _first_statement(loop) is node]
        if loops and not is_own_round:
            self._on_line(frame, loops[-1].lineno)

    @guarded
    def _on_line(self, frame: FrameType, line: int) -> None:
        before, outline = self._line, self._outline
        self._line, self._has_raised = line, False
        if line not in self._lines_run:
            self._lines_run.add(line)
            passes.note_novelty()
        found, previous = outline.statements_at.get(line), self._statements
        node: Any = found[0] if found else None
        is_for = type(node) is ast.For
        is_head = is_for and (found is not previous or node.body[0].lineno <= line)
        goes_round = is_head and iterators.next_operation(frame) == "FOR_ITER"
        if found is previous and not goes_round:
            return
        self._statements = found
        scope = self._live_scope(frame)
        if scope is not None:
            scope.recording.current = scope
            statements.end_line(scope, line)
        if self._entering is not None:
            self._enter_body(frame, scope, line)
        around = outline.loops_at.get(line, self._loops)
        was_inside = node is not None and node.lineno < before <= node.end_lineno and node in self._loops
        if around is not self._loops and around != self._loops:
            self._cross(frame, around)
        iterator = iterators.loop_iterator(frame) if goes_round else None
        if goes_round or (type(node) is ast.While and was_inside):
            self._go_round(frame, iterator)
            scope = self._live_scope(frame)
        elif is_for:
            self._entering = node
        elif type(node) is ast.With and node.lineno < before <= (node.end_lineno or 0):
            return  # it is being left
        if scope is not None and scope.recording.is_open and found and self._muted is None:
            budget.done.statements += 1
            scope.recording.current, scope.line = scope, line
            statements.begin_line(scope, found, iterator)

    def _enter_body(self, frame: FrameType, scope: Scope | None, line: int) -> None:
        node, self._entering = self._entering, None
        iterator = iterators.top_of_stack(frame) if node.body[0].lineno <= line <= node.body[-1].end_lineno else None
        if hasattr(type(iterator), "__next__") and node.body[0].lineno > node.iter.end_lineno:
            self.passes[-1].iterator = iterator
            if scope is not None and self._muted is None:
                statements.enter_loop(scope, node, iterator)

    def _go_round(self, frame: FrameType, iterator: Any) -> None:
        current = self.passes[-1]
        if iterator is not None and self.scope is not None:
            self.scope.iterators[current.node.lineno] = iterator
        passes.go_round(current, frame, iterator)
        if (
            self._muted is None
            and current.idle > (_MOST_IDLE if _times_muted[current.node] < _THOROUGH_PASSES else _MOST_IDLE_LATER)
            and current.run is None
            and not passes.yields(current.node)
        ):
            _times_muted[current.node] += 1
            self._mute(current)
        elif self._muted is current and not current.idle:
            self._mute(None)

    def _mute(self, current: Pass | None) -> None:
        self._muted = current
        if self.scope is not None:
            self.scope.is_muted = current is not None
            if current is not None:
                statements.mute_loop(self.scope, current.node)

    def _cross(self, frame: FrameType, around: tuple[Any, ...]) -> None:
        """Leave and enter loops, so that these are the ones that run."""
        while self._loops != around[: len(self._loops)]:
            self._loops, ended = self._loops[:-1], self.passes.pop()
            if ended is self._muted:
                self._mute(None)
            if self.scope is not None:
                statements.leave_loop(self.scope, ended.node)
            passes.finish(ended)
        self.passes += [passes.start(node, frame, self._outline) for node in around[len(self._loops) :]]
        self._loops = around

    @guarded
    def _on_return(self, frame: FrameType, result: Any) -> None:
        operation = iterators.next_operation(frame)
        is_yield = bool(frame.f_code.co_flags & inspect.CO_GENERATOR) and operation in _YIELDS and not self._has_raised
        scope, value = self.scope, None
        if scope is not None and scope.recording.is_open:
            if is_yield or operation.startswith("RETURN"):
                value = statements.leave_function(scope, result, is_yield)
            caller = scope.recording.current = scope.caller
            if caller is not None:
                _hand_back(caller, frame, value, self._is_awaited)
            if caller is not None and not is_yield:
                is_idle = self._dependences == scope.recording.dependences and not (value and value.term)
                scope.recording.note_call(frame.f_code, caller.node, is_idle and self._activity == activity())
        if not is_yield:
            self._cross(frame, ())
        if scope is not None and is_yield:
            scope.caller, scope.frame = None, iterators.generator_of(frame)
        elif scope is not None:
            scope.end()


def _is_endless(node: Any) -> bool:
    return type(node) is ast.While and type(node.test) is ast.Constant


def _first_statement(loop: Any) -> Any:
    return _first_statement(loop.body[0]) if _is_endless(loop.body[0]) else loop.body[0]


def _hand_back(caller: Scope, frame: FrameType, value: Value | None, is_awaited: bool) -> None:
    """Give a frame's result to its caller's evaluation. It is None after an exception."""
    code = frame.f_code
    if is_awaited and (value is not None or code.co_name == "__getattr__"):
        statements.call_returned(caller, value or Value(MISSING))
    elif value is not None and (code.co_flags & inspect.CO_GENERATOR or code.co_name == "__next__"):
        caller.results = [*caller.results[-3:], value] if statements.takes_items(caller) else []


class Watcher:
    """The trace function of a frame that is not followed, but whose result or end the recorder needs."""

    def __init__(
        self, frame: FrameType, caller: Scope | None, is_awaited: bool, blinds: bool, mutes: bool = False
    ) -> None:
        """With `blinds`, no library code that it calls is followed. With `mutes`, none at all is."""
        self._caller, self._is_awaited, self._blinds, self._mutes = caller, is_awaited, blinds, mutes
        passes.state.muted += mutes
        frame.f_trace_lines = False
        passes.state.blind += blinds

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._on_return(frame, argument)
        return self

    @guarded
    def _on_return(self, frame: FrameType, result: Any) -> None:
        caller, self._caller = self._caller, None
        passes.state.blind -= self._blinds
        passes.state.muted -= self._mutes
        is_muted, self._blinds, self._mutes, frame.f_trace = self._mutes, False, False, None
        if caller is not None and self._is_awaited and caller.recording.is_open:
            operation = iterators.next_operation(frame)
            has_result = operation.startswith("RETURN") or (result is not None and operation in _YIELDS)
            caller.recording.current = caller
            has_home = is_muted and not is_scalar(result)
            value = caller.recording.unexplained(result, None) if has_home else Value(outlined(result))
            _hand_back(caller, frame, value if has_result else None, is_awaited=True)
