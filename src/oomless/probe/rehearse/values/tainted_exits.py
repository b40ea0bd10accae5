"""Notices when the script leaves a loop, or ends, on a condition that synthetic values decided."""

from __future__ import annotations

import ast
import builtins
import sys
import threading
from types import FrameType
from typing import Any, NamedTuple

import torch

from ...channel import emit
from ...compat.variables import local_variables
from ...events.values import InventedExit, InventedLines
from ...guard import guarded
from ...inspect import sites
from ...inspect.source import called_name, source_of
from .dispatch import state
from .taint import Statement, TaintAnalysis, conditions_in, without_lengths

_EXIT_CALLS = ("exit", "quit", "_exit", "abort")
_OPERATIONS = (ast.Compare, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Subscript)
_INERT = (ast.Name, ast.Attribute, ast.Constant, ast.Tuple, ast.List, ast.Set, *_OPERATIONS)


class Exit(NamedTuple):
    kind: str
    guard: Statement
    loop: Any
    shares_line: bool  # with its condition, so reaching the line does not mean that it was taken


_analyses: dict[str, TaintAnalysis] = {}
_returned: dict[str, set[int | None]] = {}
_exits: dict[str, dict[int, Exit]] = {}
_undecided: dict[int, tuple[int, Exit]] = {}  # by the id of the frame
_told: dict[Any, Any] = {}
_prolonged: dict[Any, set[Any]] = {}  # by loop: the conditions that were kept from ending it
_lock = threading.Lock()


def learn(frames: list[FrameType]) -> None:
    """Spread taint from a new place at which the first of these frames of the user's code read synthetic values."""
    with _lock:
        for file in {frame.f_code.co_filename for frame in frames} - set(_analyses):
            source = source_of(file)
            _analyses[file] = TaintAnalysis(source.tree if source else ast.Module([], []), _returned)
        for frame in frames[:1]:
            _analyses[frame.f_code.co_filename].read_lines.add(frame.f_lineno)
        while [analysis for analysis in _analyses.values() if analysis.spread()]:
            pass
        for file, analysis in _analyses.items():
            _survey(file, analysis)


def _survey(file: str, analysis: TaintAnalysis) -> None:
    found = {each.node.lineno: way for each in analysis.statements for way in [exit_at(each)] if way}
    if found:
        _exits[file] = found
    synthetic = [each for each in analysis.statements if each.synthetic]
    asserts = [line for each in synthetic if isinstance(each.node, ast.Assert) for line in _lines(each)]
    uses = [line for each in synthetic for line in _lines(each)]
    decided = [each for each in analysis.statements if any(guard.synthetic for guard in each.guards)]
    targets = [node for each in decided for target in getattr(each.node, "targets", ()) for node in ast.walk(target)]
    names = sorted({node.id for node in targets if isinstance(node, ast.Name)})
    calls = [node for each in decided for own in each.expressions for node in ast.walk(own)]
    saves = any(isinstance(node, ast.Call) and "save" in called_name(node) for node in calls)
    if uses and _told.get(file) != uses:
        _told[file] = uses
        emit(InventedLines(sites.locate(file, 1).file, asserts, uses, names, saves))


def _lines(statement: Statement) -> range:
    return range(statement.node.lineno, max(each.end_lineno for each in statement.expressions) + 1)


def exit_at(statement: Statement) -> Exit | None:
    node = statement.node
    if isinstance(node, ast.While):
        return Exit("while", statement, node, True) if statement.synthetic else None
    guard = next((guard for guard in statement.guards if guard.synthetic), None)
    value = getattr(node, "exc", None) or getattr(node, "value", None)
    name = called_name(value) if isinstance(value, ast.Call) else getattr(value, "id", "")
    if (isinstance(node, ast.Expr) and name in _EXIT_CALLS) or (isinstance(node, ast.Raise) and name == "SystemExit"):
        kind = "exit"
    elif isinstance(node, ast.Raise):
        kind = "raise"
    elif isinstance(node, (ast.Break, ast.Return)) and guard and calls_more_than_builtins(statement.loop):
        kind = type(node).__name__.lower()
    else:
        return None
    if guard is None:
        return None
    return Exit(kind, guard, statement.loop, node.lineno == statement.guards[0].node.test.end_lineno)


def calls_more_than_builtins(code: Any) -> bool:
    """Whether the code may allocate. A search through scores, which calls nothing but built-ins, cannot."""
    calls = [node for node in ast.walk(code) if isinstance(node, ast.Call)] if code else []
    return any(
        called_name(call) not in (("item", "append") if isinstance(call.func, ast.Attribute) else vars(builtins))
        for call in calls
    )


def watch(frames: list[FrameType]) -> None:
    """Trace the frames that hold such exits, unless the tracer that shortens loops does, and calls `follow`."""
    for frame in frames:
        if frame.f_code.co_filename in _exits:
            follow(frame, "line")
            frame.f_trace = frame.f_trace or _trace
    if _exits and sys.gettrace() is None:
        exits = _exits  # the tracer outlives this module's globals
        sys.settrace(lambda frame, *_: _trace if frame.f_code.co_filename in exits else None)


def _trace(frame: FrameType, event: str, _argument: Any) -> Any:
    follow(frame, event)
    return _trace


def follow(frame: FrameType, event: str) -> None:
    """Takes each event of a tracer in the user's code."""
    if _exits and frame.f_code.co_filename in _exits:
        _follow(frame, event)


@guarded
def _follow(frame: FrameType, event: str) -> None:
    line = frame.f_lineno
    if id(frame) in _undecided:
        before, way = _undecided.pop(id(frame))
        if _was_taken(way, event, line):
            _report(frame, before, way)
    found = _exits[frame.f_code.co_filename].get(line) if event == "line" else None
    if found and found.shares_line:
        _undecided[id(frame)] = line, found
    elif found:
        _report(frame, line, found)


def _was_taken(way: Exit, event: str, line: int) -> bool:
    if way.kind in ("exit", "raise"):
        return event == "exception"
    return event == "return" or (event == "line" and not way.loop.lineno <= line <= way.loop.end_lineno)


def _report(frame: FrameType, line: int, way: Exit) -> None:
    file = frame.f_code.co_filename
    if (file, line) not in _told and not _had_another_reason(frame, way):
        _told[file, line] = True
        emit(InventedExit(way.kind, sites.describe(frame, line), sites.describe(frame, way.guard.node.lineno)))


def _had_another_reason(frame: FrameType, way: Exit) -> bool:
    """Whether the exit was due without synthetic values, as in `if step == last or loss < goal` at the last step."""
    test, ends_on = way.guard.node.test, way.kind != "while"
    analysis = _analyses[frame.f_code.co_filename]
    if way.loop in _prolonged:
        others = [each for each, _ in conditions_in(test) if each not in _prolonged[way.loop]]
        if not any(analysis.carries(without_lengths(each), way.guard) for each in others):
            return True
    if not isinstance(test, ast.BoolOp) or isinstance(test.op, ast.Or) != ends_on:
        return False
    for operand in test.values:
        if not analysis.carries(operand, way.guard):
            value = evaluate_inert(operand, frame)
            if value is not None and not isinstance(value, torch.Tensor) and bool(value) == ends_on:
                return True
    return False


def note_prolonged(loop: Any, conditions: list[Any]) -> None:
    """Note that no synthetic value makes these conditions end the loop."""
    _prolonged.setdefault(loop, set()).update(conditions)


def evaluate_inert(expression: Any, frame: FrameType) -> Any:
    """The value of an expression that calls nothing. None for any other."""
    if not all(isinstance(node, _INERT) for node in ast.walk(expression) if isinstance(node, ast.expr)):
        return None
    try:
        return eval(compile(ast.Expression(expression), "<test>", "eval"), frame.f_globals, local_variables(frame))
    except Exception:  # the script has not got as far as this expression
        return None


def report_early_stop(callback: Any) -> None:
    """Record that a trainer's callback, whose source is not the user's, ended training because of a metric."""
    if state.started and not state.exact:
        emit(InventedExit(type(callback).__name__, sites.user_site()))
