"""Evaluates subscripts: a table that a counter looks up, a slice that it sizes, a list that it picks batches from."""

from __future__ import annotations

import ast
import collections
import operator
import types
from typing import Any

from ...inspect.sizes import size_of
from . import sizes
from .attributes import class_attribute
from .expressions import fixed_item
from .operations import apply, doubts_of, length, length_of_slice, operate
from .scope import Call, Evaluation, Scope, evaluates
from .slots import LENGTH, read_field
from .terms import OF_VALUES, SMALL, UNKNOWN, Value, is_array, is_number, is_plain, is_scalar, literal

_FEW = 16  # objects, each of which is visited
_TO_GPU = frozenset(["torch", "cuda", "to", "from_numpy", "as_tensor", "tensor", "new_tensor"])
_item_sizes: dict[tuple[int, int], list[int]] = {}  # by a list's id and length


@evaluates(ast.Subscript)
def _subscript(scope: Scope, node: Any) -> Evaluation[Value]:
    container = yield from scope.evaluate(node.value)
    index = getattr(node.slice, "value", node.slice) if type(node.slice).__name__ == "Index" else node.slice
    parts = getattr(index, "dims", None) or (index.elts if isinstance(index, ast.Tuple) else [index])
    if any(isinstance(part, ast.Slice) for part in parts):
        return (yield from _sliced(scope, container, parts))
    key = yield from scope.evaluate(index)
    getter = class_attribute(type(container.real), "__getitem__")  # type: ignore[arg-type]
    if isinstance(getter, types.FunctionType):
        if isinstance(key.real, str):
            scope.recording.pin(node, key)
        return (yield Call(getter.__code__, dict(zip(getter.__code__.co_varnames, [container, key])), getter))
    return item_of(scope, node, container, key)


def item_of(scope: Scope, node: Any, container: Value, key: Value) -> Value:
    recording, real = scope.recording, container.real
    is_built_in = isinstance(real, (list, tuple, dict, collections.deque))
    if not is_scalar(key.real) or not (is_built_in or is_plain(real)):
        return Value(doubts=doubts_of(recording, [container, Value(key.real, doubts=key.doubts)]))
    is_growing = (
        container.owner is not None and LENGTH in container.owner.children and container.owner.children[LENGTH].moves
    )
    if is_growing and not isinstance(real, dict):
        return recording.unexplained(read_field(real, ("item", key.real)), node, container.doubts | key.doubts)
    is_short = is_built_in and (isinstance(real, dict) or len(real) <= SMALL)
    if is_short and not key.moves:
        return fixed_item(scope, container, key.real).doubted(key.doubts)
    if is_plain(real) and is_scalar(read_field(real, ("item", key.real))) and not isinstance(key.real, str):
        return apply(recording, operator.getitem, "{}[{}]", container, key)
    if not is_built_in:
        return Value(doubts=container.doubts | key.doubts)
    if len(real) <= _FEW or isinstance(key.real, str) or recording.is_sweeping:
        recording.pin(node, key)
        return fixed_item(scope, container, key.real).doubted(key.doubts)
    if key.moves and isinstance(real, (list, tuple)) and is_number(key.real):
        _note_size_of_item(scope, node, real, key)
    return recording.unexplained(read_field(real, ("item", key.real)), node, OF_VALUES)


def _note_size_of_item(scope: Scope, node: Any, items: Any, index: Value) -> None:
    """Have the largest of a list of batches visited."""
    if (id(items), len(items)) not in _item_sizes:
        _item_sizes[id(items), len(items)] = [size_of(item).bytes for item in items]
    table = _item_sizes[id(items), len(items)]
    if -len(table) <= index.real < len(table):
        sizes.note(scope, node, Value(table[index.real], f"{literal(table)}[{index.term}]"))


def _sliced(scope: Scope, container: Value, parts: list[Any]) -> Evaluation[Value]:
    recording, bounds = scope.recording, []
    for part in parts:
        if not isinstance(part, ast.Slice):
            yield from scope.evaluate(getattr(part, "value", part) if type(part).__name__ == "Index" else part)
            continue
        for each in (part.lower, part.upper, part.step):
            bounds.append((yield from scope.evaluate(each)) if each else Value(None))
        _note_slice(scope, part, container, *bounds[-3:])
    real = container.real
    if len(parts) > 1 or not all(is_scalar(each.real) for each in bounds):
        return Value(doubts=doubts_of(recording, [container]))
    if type(real) is list and (size := length(recording, container)).moves:
        return _shortened(scope, container, size, bounds)
    if is_plain(real) and not is_array(real) and len(real) <= SMALL:
        return apply(recording, lambda items, *ends: items[slice(*ends)], "{}[{}:{}:{}]", container, *bounds)
    return Value(doubts=doubts_of(recording, [container]))


def _note_slice(scope: Scope, node: ast.Slice, container: Value, lower: Value, upper: Value, step: Value) -> None:
    """With both ends, only the distance between them is a size."""
    recording, real = scope.recording, container.real
    if (real is not UNKNOWN and is_plain(real) and not is_array(real)) or _copies_a_part(scope.node):
        return
    if lower.real is None or upper.real is None:
        ends = [lower, upper]
    else:
        distance = operate(recording, ast.Sub, upper, lower)
        is_open = distance.doubts and not distance.doubts & OF_VALUES
        ends = [recording.unexplained(distance.real, node) if is_open else distance]
    stays_on_host = is_array(real) and container.doubts & OF_VALUES and _TO_GPU.isdisjoint(scope.code.co_names)
    for each in (*ends, step):
        sizes.note(scope, node, Value(each.real, each.term) if stays_on_host else each)


def _copies_a_part(statement: Any) -> bool:
    """Whether it is like `a[..., i:j] = b[..., i:j]`, which makes nothing larger than what is there already."""
    if not isinstance(statement, ast.Assign) or not isinstance(statement.value, (ast.Subscript, ast.Constant)):
        return False
    is_into_slice = all("Slice(" in ast.dump(each) and isinstance(each, ast.Subscript) for each in statement.targets)
    return is_into_slice and not any(isinstance(each, ast.Call) for each in ast.walk(statement))


def _shortened(scope: Scope, items: Value, size: Value, bounds: list[Value]) -> Value:
    """A part of a list that grows, as in `kept = kept[-100:]`. Only its length has a formula."""
    recording = scope.recording
    result = Value(doubts=items.doubts)
    recording.write(recording.owner_of(result), LENGTH, length_of_slice(recording, size, bounds))
    return result
