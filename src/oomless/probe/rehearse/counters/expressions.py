"""Evaluates expressions beside the job. Each is a generator, which waits while the job makes a call."""

from __future__ import annotations

import ast
import builtins
import operator
import types
from typing import Any, Iterator

from . import branches, sizes
from .attributes import MISSING, Computed, look_up
from .operations import apply, compare, doubts_of, operate, truth
from .scope import Call, Evaluation, Scope, Store, evaluates, globals_slot
from .slots import LENGTH, Field, Slot, read_field
from .terms import (
    CERTAIN,
    CHANCE,
    OF_VALUES,
    SMALL,
    UNKNOWN,
    TensorOutline,
    Value,
    is_number,
    is_plain,
    is_scalar,
    is_tensor,
)

# What a tensor says of itself, whatever its values are.
METADATA = {"shape", "ndim", "dtype", "device", "is_cuda", "requires_grad", "is_sparse", "layout", "grad_fn", "is_leaf"}


def load(scope: Scope, owner: Slot, field: Field, real: Any, holder: Value | None = None) -> Value:
    """Read a field. An assignment earlier on the same line counts, though the job has not made it yet."""
    for store in reversed(scope.stores):
        if store.owner is owner and store.field == field:
            return store.value
    if real is MISSING:
        return Value()
    value = scope.recording.read(owner, field, real, holder.doubts if holder else CERTAIN)
    if type(field[1]) is str and branches.doubted.by_name and is_scalar(real):
        return value.doubted(branches.setting(scope, f".{field[1]}" if holder else field[1]))
    return value


def load_name(scope: Scope, name: str) -> Value:
    owner, field, holder = scope.place_of(name)
    real = scope.variable_now(name) if holder is scope else read_field(holder, field)
    if real is MISSING and holder is scope.globals and name in vars(builtins):
        return Value(vars(builtins)[name])
    return load(scope, owner, field, real)


def load_attribute(scope: Scope, holder: Value, name: str) -> Evaluation[Value]:
    """Its `real` is MISSING if the holder is known to have no such attribute."""
    real, recording = holder.real, scope.recording
    if real is UNKNOWN or type(real) is TensorOutline:
        if name in ("shape", "ndim") and real is not UNKNOWN and real.shape is not UNKNOWN:
            return Value(real.shape if name == "shape" else len(real.shape))
        return Value(doubts=CERTAIN if name in METADATA else doubts_of(recording, [holder]))
    found = look_up(real, name)
    if type(found) is Computed:
        if not isinstance(found.function, types.FunctionType):
            return Value(doubts=holder.doubts)
        code = found.function.__code__
        given = [holder, *map(Value, found.arguments)]
        return (yield Call(code, dict(zip(code.co_varnames, given)), found.function))
    if found is UNKNOWN or found is MISSING:
        return Value(found, doubts=holder.doubts)
    if callable(found) and type(found) in (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType):
        return Value(found)
    if is_plain(real, 1) or is_tensor(real):
        return _attribute_of_data(scope, holder, name, found)
    if name == "training":  # torch sets it
        return Value(found)
    if type(real) is types.ModuleType:
        return load(scope, globals_slot(recording, vars(real)), ("item", name), found, holder)
    return load(scope, recording.owner_of(holder), ("attribute", name), found, holder)


def _attribute_of_data(scope: Scope, holder: Value, name: str, found: Any) -> Value:
    if name in METADATA or name == "size":
        return Value(found)
    if isinstance(holder.real, dict):
        return load(scope, scope.recording.owner_of(holder), ("attribute", name), found, holder)
    return apply(scope.recording, lambda each: getattr(each, name), f"{{}}.{name}", holder)


@evaluates(ast.Constant)
def _constant(scope: Scope, node: ast.Constant) -> Evaluation[Value]:
    return Value(node.value)
    yield


@evaluates(ast.Name)
def _name(scope: Scope, node: ast.Name) -> Evaluation[Value]:
    return load_name(scope, node.id)
    yield


@evaluates(ast.Attribute)
def _attribute(scope: Scope, node: ast.Attribute) -> Evaluation[Value]:
    value = yield from load_attribute(scope, (yield from scope.evaluate(node.value)), node.attr)
    return Value() if value.real is MISSING else value


@evaluates(ast.BinOp)
def _binary(scope: Scope, node: ast.BinOp) -> Evaluation[Value]:
    left = yield from scope.evaluate(node.left)
    right = yield from scope.evaluate(node.right)
    if isinstance(node.op, ast.Mult) and list in (type(left.real), type(right.real)):
        sizes.note(scope, node, right if type(left.real) is list else left)
    return operate(scope.recording, type(node.op), left, right)


@evaluates(ast.UnaryOp)
def _unary(scope: Scope, node: ast.UnaryOp) -> Evaluation[Value]:
    operand = yield from scope.evaluate(node.operand)
    if not isinstance(node.op, ast.Not):
        return operate(scope.recording, type(node.op), operand)
    test = truth(scope.recording, node, operand)
    return test if test.real is UNKNOWN else test.with_real(not test.real)


@evaluates(ast.Compare)
def _comparison(scope: Scope, node: ast.Compare) -> Evaluation[Value]:
    left, doubts, result = (yield from scope.evaluate(node.left)), CERTAIN, Value()
    for kind, operand in zip(node.ops, node.comparators):
        right = yield from scope.evaluate(operand)
        if scope.is_quiet:
            left, right = Value(left.real), Value(right.real)
        result = compare(scope.recording, operand, type(kind), left, right)
        if is_number(left.real) and is_number(right.real):
            _gauge(scope, operand, left, right, result)
        doubts |= result.doubts
        if result.real is False:
            break
        left = right
    return result.doubted(doubts)


def _gauge(scope: Scope, site: ast.AST, left: Value, right: Value, result: Value) -> None:
    """Draw conclusions from a comparison of two numbers."""
    if CHANCE in result.doubts and any(
        not each.doubts and not each.term and each.real in (0, 1) for each in (left, right)
    ):
        result.doubts = CERTAIN  # a probability that is switched off
    terms = f"{left.term}{right.term}"
    if scope.recording.testing_end is not None and (left.term or right.term) and "%" not in terms:
        scope.recording.testing_end(site, left.real - right.real)


@evaluates(ast.BoolOp)
def _boolean(scope: Scope, node: ast.BoolOp) -> Evaluation[Value]:
    """An operand that settles it for certain leaves no doubt about those before."""
    settles_on, doubts, is_known, timed = isinstance(node.op, ast.Or), CERTAIN, True, None
    for operand in node.values:
        value = yield from scope.evaluate(operand)
        if operand is node.values[-1] and is_known and not doubts:
            return value
        test = truth(scope.recording, operand, value)
        if test.real is settles_on:
            return value if is_known else test
        doubts, is_known, timed = doubts | test.doubts, is_known and test.real is not UNKNOWN, test.timed or timed
    return Value(value.real, value.term, doubts, value.owner, timed) if is_known else Value(doubts=doubts)


@evaluates(ast.IfExp)
def _conditional(scope: Scope, node: ast.IfExp) -> Evaluation[Value]:
    test = truth(scope.recording, node, (yield from scope.evaluate(node.test)))
    doubts = branches.meet(scope, node, test, test.real, [[node.orelse], [node.body]])
    if test.real is UNKNOWN:
        return skim(scope, node).doubted(doubts)
    value: Value = yield from scope.evaluate(node.body if test.real else node.orelse)
    return value.doubted(doubts)


@evaluates(ast.NamedExpr)
def _named(scope: Scope, node: ast.NamedExpr) -> Evaluation[Value]:
    value = yield from scope.evaluate(node.value)
    scope.stores.append(Store(*scope.place_of(node.target.id), value, node))
    return value


def collection(scope: Scope, kind: type, items: dict[Any, Value]) -> Value:
    """A tuple, list or dict that the statement builds."""
    recording, owner = scope.recording, Slot()
    reals = {key: each.real for key, each in items.items()}
    value = Value(reals if kind is dict else kind(reals.values()), owner=owner)
    for key, each in items.items():
        recording.write(owner, ("item", key), each)
    if kind is list:
        recording.write(owner, LENGTH, Value(len(items)))
    if is_scalar(value.real):
        value.doubts = CERTAIN.union(*(each.doubts for each in items.values()))
        if recording.moving_parts(value) and not any(each.is_spoilt for each in items.values()):
            value.term = recording.text(value)
    return value


def items_of(scope: Scope, value: Value) -> list[Value] | None:
    """The items of a short tuple or list."""
    if not isinstance(value.real, (tuple, list)) or len(value.real) > SMALL:
        return None
    return [fixed_item(scope, value, index) for index in range(len(value.real))]


def fixed_item(scope: Scope, container: Value, key: Any) -> Value:
    """An item of a built-in container, by a key that follows no counter."""
    recording, field = scope.recording, ("item", key)
    is_built = container.owner is not None and field in recording.written.get(container.owner, ())
    if not is_built and (container.moves or is_scalar(container.real)):
        return apply(recording, operator.getitem, "{}[{}]", container, Value(key))
    real = read_field(container.real, field)
    if real is UNKNOWN or type(real) is TensorOutline:  # in a container that the recorder built
        return recording.written.get(recording.owner_of(container), {}).get(field, Value()).with_real(real)
    return load(scope, recording.owner_of(container), field, real, container)


@evaluates(ast.Tuple, ast.List, ast.Set)
def _sequence(scope: Scope, node: Any) -> Evaluation[Value]:
    items: list[Value] = []
    for element in node.elts:
        value = yield from scope.evaluate(element.value if isinstance(element, ast.Starred) else element)
        spread = items_of(scope, value) if isinstance(element, ast.Starred) else [value]
        if spread is None:
            return Value(doubts=doubts_of(scope.recording, [*items, value]))
        items += spread
    return collection(scope, list if isinstance(node, ast.List) else tuple, dict(enumerate(items)))


@evaluates(ast.Dict)
def _dictionary(scope: Scope, node: ast.Dict) -> Evaluation[Value]:
    items: dict[Any, Value] = {}
    is_whole = True
    for key_node, value_node in zip(node.keys, node.values):
        key = (yield from scope.evaluate(key_node)) if key_node else Value()
        value = yield from scope.evaluate(value_node)
        is_whole = is_whole and is_scalar(key.real)
        items.update({key.real: value} if is_scalar(key.real) else {})
    made = collection(scope, dict, items)
    return made if is_whole else made.with_real(UNKNOWN)


@evaluates(ast.JoinedStr)
def _text(scope: Scope, node: ast.JoinedStr) -> Evaluation[Value]:
    named = (peek(scope, chain) for chain in chains_in(node))
    return Value(doubts=frozenset([scope.recording.unreadable]) if any(each.moves for each in named) else CERTAIN)
    yield


@evaluates(ast.Lambda)
def _function(scope: Scope, node: ast.AST) -> Evaluation[Value]:
    return Value()
    yield


@evaluates(ast.Yield, ast.YieldFrom)
def _yield(scope: Scope, node: Any) -> Evaluation[Value]:
    value = (yield from scope.evaluate(node.value)) if node.value else Value(None)
    scope.result = value if isinstance(node, ast.Yield) else None
    return Value()


@evaluates(ast.AST)
def _anything_else(scope: Scope, node: ast.AST) -> Evaluation[Value]:
    return skim(scope, node) if isinstance(node, ast.expr) else Value()
    yield


def is_chain(node: ast.AST) -> bool:
    """Whether it is a name with any attributes."""
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_chain(node.value))


def chains_in(node: ast.AST) -> Iterator[Any]:
    if is_chain(node):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from chains_in(child)


def peek(scope: Scope, chain: ast.AST) -> Value:
    """The value of an expression, if no function has to run for it."""
    try:
        next(scope.evaluate(chain))
    except StopIteration as done:
        return done.value
    return Value()


def skim(scope: Scope, node: ast.AST) -> Value:
    """The result of an expression that is not evaluated. The counters that it names may be sizes."""
    named = [peek(scope, chain) for chain in chains_in(node) if isinstance(chain.ctx, ast.Load)]
    for value in named:
        if value.moves:
            sizes.note(scope, node, value)
    doubts = doubts_of(scope.recording, named)
    return Value(doubts=doubts | OF_VALUES if any(_may_hold_tensors(each.real) for each in named) else doubts)


def _may_hold_tensors(real: Any) -> bool:
    return isinstance(real, (list, tuple, dict)) and not is_plain(real)
