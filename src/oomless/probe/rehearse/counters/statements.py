"""Evaluates each statement as the job reaches its line, and hands values between a call and its caller."""

from __future__ import annotations

import ast
import collections
import contextlib
import inspect
import weakref
from typing import Any, Callable, Hashable

from torch.autograd.function import FunctionCtx

from ...compat import positions
from ...guard import guarded
from . import branches, calls, comprehensions, containers, sizes, stores, subscripts
from .attributes import MISSING
from .expressions import peek
from .iteration import advance
from .operations import length, operate, truth
from .outline import trims
from .scope import Abandoned, Call, Evaluation, Scope, evaluates
from .slots import LEFT, RESUMES_AT, Slot
from .terms import UNKNOWN, Value, are_same, is_number, is_scalar

__all__ = ["calls", "comprehensions", "subscripts"]  # importing them registers how they evaluate

_ENDING = (ast.Break, ast.Return)
# Is given a frame and one of its loops. Returns what takes the comparisons that may end that loop, if anything.
gauges: list[Callable[[Scope, Any], Callable[[Hashable, float], None] | None]] = []


def begin_line(scope: Scope, statements: list[Any], iterator: Any = None) -> None:
    """Start evaluating. `iterator` is given at the head of a `for` loop that has gone round."""
    scope.node = statements[0]
    if scope.is_user and trims(statements[0]):
        scope.recording.may_be_bounded = True
    if iterator is not None:
        scope.iterators[statements[0].lineno] = iterator
    _run(scope, _block(scope, statements) if iterator is None else _next_iteration(scope, statements[0]), None)


def end_line(scope: Scope, next_line: int) -> None:
    """The job has ended its statement, and goes on at this line. That is 0 if it leaves the frame."""
    if scope.evaluation is not None:
        _abandon(scope)
    if scope.on_next_line is not None:
        decide, scope.on_next_line = scope.on_next_line, None
        decide(next_line)
    if scope.stores:
        stores.commit(scope)
    if scope.recording.testing_in is scope:
        scope.recording.testing_end = scope.recording.testing_in = None
    scope.draws, scope.handed_over = 0, []
    scope.release()


def fail_line(scope: Scope) -> None:
    """The statement raised, so it assigned nothing."""
    scope.evaluation = scope.awaited = scope.on_next_line = None
    scope.stores = []


def enter_loop(scope: Scope, node: ast.For, iterator: Any) -> None:
    """The job has taken the first item of a `for` loop."""
    recording = scope.recording
    value = recording.unexplained(iterator, node, scope.iterable.doubts if scope.iterable else frozenset())
    recording.owner_of(value)
    scope.iterators[node.lineno] = iterator
    recording.write(scope.slot, ("loop", node.lineno), value)
    _run(scope, _take_item(scope, node, value, is_done=True), None)
    scope.iterable = None
    end_line(scope, node.body[0].lineno)


def mute_loop(scope: Scope, node: Any) -> None:
    """The rest of a long loop that does no work is not evaluated, so its length is taken for a size."""
    recording, iterator = scope.recording, scope.iterators.get(node.lineno)
    stored = recording.written.get(scope.slot, {}).get(("loop", node.lineno))
    left = recording.written.get(stored.owner, {}).get(LEFT) if stored and stored.owner and iterator else None
    if left is not None:
        sizes.note(scope, node, left)


def takes_items(scope: Scope) -> bool:
    """Whether the statement takes items from an iterator without the evaluation having waited for them."""
    return isinstance(scope.node, ast.For) or isinstance(getattr(scope.node, "value", None), ast.YieldFrom)


def leave_loop(scope: Scope, node: Any) -> None:
    scope.iterators.pop(node.lineno, None)
    scope.iterable = None
    scope.recording.written.get(scope.slot, {}).pop(("loop", node.lineno), None)
    if iterator := scope.slot.children.get(("loop", node.lineno)):
        for slot in (iterator, *iterator.descendants()):
            scope.recording.vacate(slot)


def enter_function(scope: Scope, caller: Scope | None, call: Call | None) -> None:
    """Give the parameters their formulas. `call` is None where code that is not followed made the call."""
    recording, code = scope.recording, scope.code
    scope.function = call and call.function
    given = call.arguments if call and call.arguments else recording.arguments_of.pop(id(code), {})
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    for position, name in enumerate(code.co_varnames[:count]):
        real, value = scope.variable_now(name), given.get(name)
        if real is MISSING:
            continue
        if value is not None:
            if value.real is UNKNOWN and value.owner and type(real).__weakrefoffset__ and code.co_name == "__init__":
                recording.newborn[id(real)] = value.owner, weakref.ref(real)
            value = recording.settle(value, real, (code, name))
        elif is_number(real) and not (call and call.arguments):
            counters = [each for each in caller.handed_over if are_same(each.real, real)] if caller else []
            value = counters[0] if counters else recording.unexplained(real, (code, name))
        else:
            value = Value(real) if is_scalar(real) else _receiver(scope, real) if not position else None
        if value is not None:
            if value.owner is None and not is_scalar(real):
                recording.owner_of(value)
            recording.write(scope.slot, ("local", name), value)
    scope.release()


def _receiver(scope: Scope, real: Any) -> Value:
    """A method's `self`, which outlasts the iteration unless it is only being built, or is autograd's context."""
    recording = scope.recording
    is_new = scope.code.co_name in ("__init__", "__post_init__") or isinstance(real, FunctionCtx)
    if not is_new or not type(real).__weakrefoffset__:
        return recording.lasting(real)
    value = recording.unexplained(real, None)
    recording.newborn[id(real)] = recording.owner_of(value), weakref.ref(real)
    return value


def resume_generator(scope: Scope) -> None:
    """Where a generator stands cannot be set, so the job is moved only to where it stands alike."""
    line = scope.recording.read(scope.slot, RESUMES_AT, scope.line)
    scope.recording.pin(scope.code, line)


def leave_function(scope: Scope, real: Any, is_yield: bool) -> Value:
    """The value that the frame returns or yields."""
    end_line(scope, 0)
    if is_yield:
        scope.recording.write(scope.slot, RESUMES_AT, Value(scope.line))
    predicted = scope.result or (scope.results[-1] if scope.results and is_yield else Value())
    scope.result, scope.results = None, []
    return scope.recording.settle(predicted, real, scope.code).doubted(scope.control)


def call_started(scope: Scope) -> None:
    """The job has reached the call that the evaluation waits for, so it has made the assignments before that."""
    if scope.stores and (not isinstance(scope.node, ast.For) or _inline(scope.node)):
        stores.commit(scope)
        scope.release()


def call_returned(scope: Scope, result: Value) -> None:
    if scope.evaluation is not None:
        _run(scope, scope.evaluation, result)


def _go_on(scope: Scope, evaluation: Evaluation[Any], sent: Any) -> None:
    scope.awaited = scope.evaluation = None
    try:
        scope.awaited, scope.evaluation = evaluation.send(sent), evaluation
    except StopIteration:
        pass
    finally:
        scope.release()


# A fault in one statement is a gap, but the rest of the job may yet show a failure.
_run = guarded(_go_on, retries=True)


def _abandon(scope: Scope) -> None:
    evaluation, scope.evaluation, scope.awaited = scope.evaluation, None, None
    assert evaluation is not None
    with contextlib.suppress(StopIteration, Abandoned):
        evaluation.throw(Abandoned())


def _block(scope: Scope, statements: list[Any]) -> Evaluation[None]:
    scope.results = []
    for statement in statements:
        yield from scope.evaluate(statement)


def _inline(node: Any) -> list[Any]:
    """The body of a compound statement, if it is on the line of its head and so gets no line of its own."""
    head = getattr(node, "test", None) or getattr(node, "iter", None) or node.items[-1].context_expr
    return node.body if node.body[0].lineno == head.end_lineno else []


def _value_of(scope: Scope, node: ast.AST) -> Evaluation[Value]:
    try:
        return (yield from scope.evaluate(node))
    except Abandoned:
        return Value()


@evaluates(ast.Expr)
def _expression(scope: Scope, node: ast.Expr) -> Evaluation[None]:
    yield from scope.evaluate(node.value)


@evaluates(ast.Return)
def _return(scope: Scope, node: ast.Return) -> Evaluation[None]:
    scope.result = (yield from scope.evaluate(node.value)) if node.value else None


@evaluates(ast.Assign, ast.AnnAssign)
def _assignment(scope: Scope, node: Any) -> Evaluation[None]:
    if node.value is not None:
        value = yield from _value_of(scope, node.value)
        for target in getattr(node, "targets", None) or [node.target]:
            yield from stores.assign(scope, target, value)


@evaluates(ast.AugAssign)
def _increment(scope: Scope, node: ast.AugAssign) -> Evaluation[None]:
    fixed = scope.recording.segment.fixed
    count = len(fixed)
    before = yield from scope.evaluate(node.target)
    slot = before.owner
    if is_number(before.real) and before.term is None and slot and slot.parent and slot.has_formula and not slot.moves:
        if len(fixed) > count:  # nothing before has taken it for a constant
            fixed.discard(slot)
        scope.recording.count_on(slot.parent, slot.field)
        before = yield from scope.evaluate(node.target)
    operand = yield from _value_of(scope, node.value)
    scope.recording.note_increment(before, operand)
    if isinstance(before.real, (list, collections.deque)) and isinstance(node.op, ast.Add):
        containers.resize(scope, node, before, Value(length(scope.recording, operand).real))
        return
    result = operate(scope.recording, type(node.op), before, operand)
    is_count = isinstance(node.op, (ast.Add, ast.Sub)) and type(before.real) is int
    if result.real is UNKNOWN and is_count:
        result = Value(doubts=operand.doubts | before.doubts)
    yield from stores.assign(scope, node.target, result, before if is_count else None)


@evaluates(ast.Delete)
def _deletion(scope: Scope, node: ast.Delete) -> Evaluation[None]:
    for target in node.targets:
        yield from stores.delete(scope, target)


@evaluates(ast.With)
def _with(scope: Scope, node: ast.With) -> Evaluation[None]:
    for item in node.items:
        yield from scope.evaluate(item.context_expr)
        if item.optional_vars:
            yield from stores.assign(scope, item.optional_vars, Value())
    yield from _block(scope, _inline(node))


@evaluates(ast.If, ast.While)
def _test(scope: Scope, node: Any) -> Evaluation[None]:
    """The line at which the job goes on tells the outcome, where the recorder could not."""
    recording, test, is_if = scope.recording, Value(), isinstance(node, ast.If)

    def decide(next_line: int) -> None:
        outcome = test.real if _inline(node) else node.body[0].lineno <= next_line <= node.body[-1].end_lineno
        if is_if and (test.doubts or scope.is_user or outcome is not UNKNOWN):
            doubts = branches.meet(scope, node, test, outcome, scope.outline.arms_of(node) if test.doubts else ())
            scope.control |= doubts if doubts and _returns(node) else frozenset()
        elif test.doubts:
            branches.meet(scope, node, test, outcome, [[ast.Break()], node.body])

    scope.on_next_line = decide
    ended = scope.outline.loop_around[node] if is_if and any(isinstance(each, _ENDING) for each in node.body) else None
    gauge = gauges[0](scope, ended if is_if else node) if gauges and (ended or not is_if) else None
    if gauge is not None:
        recording.testing_end, recording.testing_in = gauge, scope
    value = yield from scope.evaluate(node.test)
    test = truth(recording, node, Value(value.real) if scope.is_quiet else value)
    if test.real is True:
        yield from _block(scope, _inline(node))


@evaluates(*filter(None, [getattr(ast, "Match", None)]))
def _match(scope: Scope, node: Any) -> Evaluation[None]:
    """Each value of the subject is a path of its own."""
    subject = yield from scope.evaluate(node.subject)
    for part in scope.recording.moving_parts(subject):
        scope.recording.pin(node, part)
    for guard in filter(None, (case.guard for case in node.cases)):
        truth(scope.recording, guard, peek(scope, guard))


def _returns(node: ast.If) -> bool:
    return any(isinstance(each, ast.Return) for each in ast.walk(node))


@evaluates(ast.For)
def _loop(scope: Scope, node: ast.For) -> Evaluation[None]:
    iterable = scope.iterable = yield from scope.evaluate(node.iter)
    scope.results = []
    if not _inline(node):
        return
    # No line tells of the first item, so the recorder takes it from an iterator of its own.
    is_sequence = type(iterable.real) in (list, tuple, range)
    iterator = Value(iter(iterable.real) if is_sequence else iter(()), owner=Slot())
    scope.recording.write(scope.slot, ("loop", node.lineno), iterator)
    if is_sequence and len(iterable.real):
        yield from _take_item(scope, node, iterator, is_done=False)
        yield from _block(scope, node.body)


def _next_iteration(scope: Scope, node: ast.For) -> Evaluation[None]:
    def decide(next_line: int) -> None:
        if not node.lineno <= next_line <= node.body[-1].end_lineno:  # type: ignore[operator]
            scope.stores = []

    scope.on_next_line = decide
    has_item = positions.left(scope.iterators[node.lineno]) != 0
    iterator = scope.recording.read(scope.slot, ("loop", node.lineno), scope.iterators[node.lineno])
    yield from _take_item(scope, node, iterator, is_done=False)
    if _inline(node) and has_item:
        yield from _block(scope, node.body)


def _take_item(scope: Scope, node: ast.For, iterator: Value, is_done: bool) -> Evaluation[None]:
    try:
        item = yield from advance(scope, node, iterator, is_done)
    except Abandoned:
        item = Value()
    yield from stores.assign(scope, node.target, item)
