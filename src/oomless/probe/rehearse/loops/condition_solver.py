"""Evaluates the arithmetic of a condition without running any of the job's code, for now and for later steps."""

from __future__ import annotations

import ast
import builtins
import contextlib
import operator
from collections.abc import Mapping
from typing import Any, Callable, Iterator

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.USub: operator.neg, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items, ast.NotIn: lambda item, items: item not in items,
}  # fmt: skip
_FUNCTIONS = {name: getattr(builtins, name) for name in ("min", "max", "int", "abs", "round")}
_COLLECTIONS = (list, tuple, set, frozenset, range, dict)
_MOST_MEMBERS = 64


class Unreadable(Exception):
    """The expression is more than arithmetic on numbers."""


def name_of(node: ast.AST) -> str | None:
    """The text of an operand: `step`, `self.state.step`, `cfg["every"]` or `len(loader)`."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        owner = name_of(node.value)
        return owner and f"{owner}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(_key(node), str):
        owner = name_of(node.value)
        return owner and f"{owner}[{_key(node)!r}]"
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len" and len(node.args) == 1:
        sized = name_of(node.args[0])
        return sized and f"len({sized})"
    return None


def operands(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    name = name_of(node)
    if name:
        yield name, node
    elif isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Set)):
        for child in ast.iter_child_nodes(node):
            yield from operands(child)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in _FUNCTIONS:
        for child in node.args:
            yield from operands(child)


def look_up(node: Any, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return scope[node.id]
    if isinstance(node, ast.Attribute):
        return getattr(look_up(node.value, scope), node.attr)
    if isinstance(node, ast.Call):
        return len(look_up(node.args[0], scope))
    owner = look_up(node.value, scope)
    if not isinstance(owner, Mapping) or _key(node) not in owner:  # a defaultdict must not grow
        raise KeyError
    return owner[_key(node)]


def read(node: ast.AST, scope: Mapping[str, Any]) -> int | float | tuple[int, ...] | None:
    """An operand's value, if it is a number or a few of them. Never the object itself, which may be a tensor."""
    with contextlib.suppress(Exception):
        value = look_up(node, scope)
        if type(value) in (int, float):
            return value  # type: ignore[no-any-return,unused-ignore]
        if type(value).__module__ == "numpy" and not value.shape:
            return value.item() if type(value.item()) in (int, float) else None
        if isinstance(value, _COLLECTIONS) and len(value) <= _MOST_MEMBERS and all(type(each) is int for each in value):
            return tuple(value)
    return None


def assign(node: Any, scope: Mapping[str, Any], value: int) -> None:
    """Set an attribute or an item. Raises if it cannot be set."""
    if isinstance(node, ast.Attribute):
        setattr(look_up(node.value, scope), node.attr, value)
    elif isinstance(node, ast.Subscript):
        look_up(node.value, scope)[_key(node)] = value
    else:
        raise Unreadable


def evaluate(node: Any, values: Mapping[str, Any]) -> Any:
    """Evaluate the expression from these operands. None where that cannot be done."""
    try:
        return _evaluate(node, values)
    except (Unreadable, KeyError, TypeError, ValueError, ArithmeticError):
        return None


def _evaluate(node: Any, values: Mapping[str, Any]) -> Any:
    name = name_of(node)
    if name:
        return values[name]
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return node.value
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left, values), _evaluate(node.right, values))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_evaluate(node.operand, values))
    if isinstance(node, ast.Compare):
        sides = [_evaluate(side, values) for side in (node.left, *node.comparators)]
        return all(_OPERATORS[type(op)](left, right) for op, left, right in zip(node.ops, sides, sides[1:]))
    if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
        return tuple(_evaluate(item, values) for item in node.elts)
    if isinstance(node, ast.Call):
        return _FUNCTIONS[getattr(node.func, "id", "")](*[_evaluate(each, values) for each in node.args])
    raise Unreadable


def candidate_steps(tests: list[ast.expr], after: Callable[[int], Mapping[str, Any]], start: int) -> set[int]:
    """The numbers of strides, beyond `start`, near which a test may change. `after` gives the operands by then."""
    now, then = after(start), after(start + 1)
    roots: list[float] = []
    for node in (each for test in tests for each in ast.walk(test)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            roots += _multiples(_line(node.left, now, then), evaluate(node.right, now), tests, now)
        elif isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            for left, right in zip(sides, sides[1:]):
                roots += _crossings(left, right, now, then)
    return {start + int(root) + near for root in roots for near in (-1, 0, 1) if 1 <= int(root) + near < 1e15}


def _line(node: ast.AST, now: Mapping[str, Any], then: Mapping[str, Any]) -> tuple[float, float] | None:
    """An expression's value and slope."""
    first, second = evaluate(node, now), evaluate(node, then)
    numbers = all(isinstance(each, (int, float)) and abs(each) < 1e18 for each in (first, second))
    return (first, second - first) if numbers else None


def _multiples(
    line: tuple[float, float] | None, modulus: Any, tests: list[ast.expr], now: Mapping[str, Any]
) -> list[float]:
    if not line or not line[1] or not isinstance(modulus, (int, float)) or not 0 < modulus < 1e18:
        return []
    value, slope = line
    compared = [evaluate(side, now) for test in tests for side in getattr(test, "comparators", [])]
    remainders = {0, *(each for each in compared if isinstance(each, int) and 0 <= each < modulus)}
    nearest = value // modulus
    turns = range(-8, 9)  # a stride that does not divide the modulus meets only some of its multiples
    return [((nearest + turn) * modulus + rest - value) / slope for turn in turns for rest in remainders]


def _crossings(left: ast.AST, right: ast.AST, now: Mapping[str, Any], then: Mapping[str, Any]) -> list[float]:
    line, members = _line(left, now, then), evaluate(right, now)
    others = [(each, 0.0) for each in members] if isinstance(members, tuple) else [_line(right, now, then)]
    return [(other[0] - line[0]) / (line[1] - other[1]) for other in others if line and other and line[1] != other[1]]


def _key(node: ast.Subscript) -> Any:
    index = getattr(node.slice, "value", None)
    return index.value if isinstance(index, ast.Constant) else index  # Python 3.8 wraps it once more
