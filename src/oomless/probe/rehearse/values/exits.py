"""Notices when the script leaves a loop, or ends, on a condition that invented values decided."""

from __future__ import annotations

import ast
import builtins
import linecache
import sys
import threading
from types import FrameType
from typing import Any, Callable, NamedTuple

import torch

from ... import sites
from ...channel import emit
from ...events.values import InventedExit, InventedLines
from ...guard import guarded
from ...imports import when_imported
from ...patch import around
from ...variables import local_variables
from .flow import Flow, Statement, called_name
from .switch import state

_EXIT_CALLS = ("exit", "quit", "_exit", "abort")
_INERT = (ast.Name, ast.Attribute, ast.Constant, ast.Compare, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Subscript)


class Exit(NamedTuple):
    kind: str
    guard: Statement
    loop: Any
    shares_line: bool  # with its condition, so reaching the line does not mean that it was taken


_flows: dict[str, Flow] = {}
_returned: dict[str, set[int | None]] = {}
_exits: dict[str, dict[int, Exit]] = {}
_undecided: dict[int, tuple[int, Exit]] = {}  # by the id of the frame
_told: dict[Any, Any] = {}
_lock = threading.Lock()


def learn(frames: list[FrameType]) -> None:
    """The first of these frames of the user's code has read invented values at a new place."""
    with _lock:
        for file in {frame.f_code.co_filename for frame in frames} - set(_flows):
            try:
                _flows[file] = Flow("".join(linecache.getlines(file)), _returned)
            except (SyntaxError, ValueError, RecursionError):
                _flows[file] = Flow("", _returned)
        for frame in frames[:1]:
            _flows[frame.f_code.co_filename].read_lines.add(frame.f_lineno)
        while [flow for flow in _flows.values() if flow.spread()]:
            pass
        for file, flow in _flows.items():
            _survey(file, flow)


def _survey(file: str, flow: Flow) -> None:
    found = {each.node.lineno: way for each in flow.statements for way in [_exit_at(each)] if way}
    if found:
        _exits[file] = found
    invented = [each for each in flow.statements if each.invented]
    asserts = [line for each in invented if isinstance(each.node, ast.Assert) for line in _lines(each)]
    uses = [line for each in invented for line in _lines(each)]
    decided = [each for each in flow.statements if any(guard.invented for guard in each.guards)]
    targets = [node for each in decided for target in getattr(each.node, "targets", ()) for node in ast.walk(target)]
    names = sorted({node.id for node in targets if isinstance(node, ast.Name)})
    calls = [node for each in decided for own in each.expressions for node in ast.walk(own)]
    saves = any(isinstance(node, ast.Call) and "save" in called_name(node) for node in calls)
    if uses and _told.get(file) != uses:
        _told[file] = uses
        emit(InventedLines(sites.locate(file, 1).file, asserts, uses, names, saves))


def _lines(statement: Statement) -> range:
    return range(statement.node.lineno, max(each.end_lineno for each in statement.expressions) + 1)


def _exit_at(statement: Statement) -> Exit | None:
    node = statement.node
    if isinstance(node, ast.While):
        return Exit("while", statement, node, True) if statement.invented else None
    guard = next((guard for guard in statement.guards if guard.invented), None)
    value = getattr(node, "exc", None) or getattr(node, "value", None)
    name = called_name(value) if isinstance(value, ast.Call) else getattr(value, "id", "")
    if (isinstance(node, ast.Expr) and name in _EXIT_CALLS) or (isinstance(node, ast.Raise) and name == "SystemExit"):
        kind = "exit"
    elif isinstance(node, ast.Raise):
        kind = "raise"
    elif isinstance(node, (ast.Break, ast.Return)) and guard and _trains(statement.loop):
        kind = type(node).__name__.lower()
    else:
        return None
    if guard is None:
        return None
    return Exit(kind, guard, statement.loop, node.lineno == statement.guards[0].node.test.end_lineno)


def _trains(loop: Any) -> bool:
    """A loop that calls nothing but built-ins, such as a search through scores, cannot allocate."""
    calls = [node for node in ast.walk(loop) if isinstance(node, ast.Call)] if loop else []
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
        sys.settrace(lambda frame, *_: _trace if frame.f_code.co_filename in _exits else None)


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
    """As in `if step == last or loss < goal`, when it is the last step."""
    test, ends_on = way.guard.node.test, way.kind != "while"
    if not isinstance(test, ast.BoolOp) or isinstance(test.op, ast.Or) != ends_on:
        return False
    for operand in test.values:
        inert = all(isinstance(node, _INERT) for node in ast.walk(operand) if isinstance(node, ast.expr))
        if inert and not _flows[frame.f_code.co_filename].carries(operand, way.guard):
            try:
                value = eval(
                    compile(ast.Expression(operand), "<test>", "eval"), frame.f_globals, local_variables(frame)
                )
            except Exception:  # the script never got as far as this operand
                continue
            if not isinstance(value, torch.Tensor) and bool(value) == ends_on:
                return True
    return False


def watch_callbacks() -> None:
    """Early stopping in the trainers, whose source is not the user's."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(
            f"{package}.callbacks.early_stopping",
            lambda module: around(module.EarlyStopping, "_evaluate_stopping_criteria", _judge_lightning),
        )
    when_imported(
        "transformers.trainer_callback",
        lambda module: around(module.EarlyStoppingCallback, "on_evaluate", _judge_trainer),
    )


def _judge_lightning(judge: Callable[..., Any], callback: Any, *args: Any, **kwargs: Any) -> Any:
    verdict = judge(callback, *args, **kwargs)
    if verdict[0]:
        _report_callback(callback)
    return verdict


def _judge_trainer(judge: Callable[..., Any], callback: Any, *args: Any, **kwargs: Any) -> Any:
    verdict = judge(callback, *args, **kwargs)
    if len(args) > 2:
        progress, control = args[1:3]
        out_of_patience = callback.early_stopping_patience_counter >= callback.early_stopping_patience
        if out_of_patience and control.should_training_stop and progress.global_step < progress.max_steps:
            _report_callback(callback)
    return verdict


def _report_callback(callback: Any) -> None:
    if not state.exact:
        emit(InventedExit(type(callback).__name__, sites.user_site()))
