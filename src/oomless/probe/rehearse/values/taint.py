"""Follows synthetic values through the user's source, by name, from the lines that read them from the GPU.

Python's numbers cannot carry a mark without changing how they are pickled and dumped, so this is done on the source.
"""

from __future__ import annotations

import ast
import functools
import math
import re
from dataclasses import dataclass, field
from typing import Any, Iterator

from ...inspect.source import called_name

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_KEEPS_ARGUMENT = re.compile(r"append|extend|add|update|push|put|record|register")
_JUDGES_ARGUMENT = re.compile(r"step|check.*")
_STOPPER = re.compile(r".*(stop|patience).*|es", re.IGNORECASE)


@dataclass(eq=False)
class Statement:
    node: Any
    function: Any  # the definition around it, or None
    loop: Any
    guards: tuple[Statement, ...]  # the `if`s around it, innermost first
    expressions: list[Any] = field(default_factory=list)  # its own, without those of its body
    synthetic: bool = False


def path_of(node: Any) -> tuple[str, ...]:
    """("self", "best") for `self.best` or `self["best"]`, and nothing for what is not a variable."""
    if isinstance(node, ast.Name):
        return (node.id,)
    base = path_of(node.value) if isinstance(node, (ast.Attribute, ast.Subscript)) else ()
    if base and isinstance(node, ast.Attribute):
        return (*base, node.attr)
    key = getattr(getattr(node, "slice", None), "value", None)
    key = getattr(key, "value", key)  # Python 3.8 wraps it in an Index
    return (*base, key) if base and isinstance(key, str) else base


def conditions_in(test: Any, negated: bool = False) -> list[tuple[Any, bool]]:
    """The operands of a test's `and`, `or` and `not`, each with whether it is negated."""
    if isinstance(test, ast.BoolOp):
        return [each for value in test.values for each in conditions_in(value, negated)]
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return conditions_in(test.operand, not negated)
    return [(test, negated)]


def without_lengths(test: Any) -> Any:
    """The limit in a test such as `len(tokens) < limit`, where only what is counted is synthetic. Else the test."""
    left = getattr(test, "left", None) if isinstance(test, ast.Compare) else None
    measures = isinstance(left, ast.Call) and called_name(left) in ("len", "size")
    return test.comparators[0] if measures or "shape" in path_of(left) else test


@functools.lru_cache(maxsize=None)
def _used_in(expression: Any) -> tuple[set[str], set[tuple[str, ...]]]:
    """The names of the functions that it calls, and the variables that it reads."""
    nodes = list(ast.walk(expression))
    paths = {path_of(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)}
    return {called_name(node) for node in nodes if isinstance(node, ast.Call)}, paths - {()}


def _statements(body: list[Any], function: Any, loop: Any, guards: tuple[Statement, ...]) -> Iterator[Statement]:
    for node in body:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from _statements(node.body, node if isinstance(node, _FUNCTIONS) else function, None, ())
            continue
        children = list(ast.iter_child_nodes(node))
        statement = Statement(node, function, loop, guards, [each for each in children if isinstance(each, ast.expr)])
        yield statement
        inner = [each for each in children if isinstance(each, ast.stmt) or hasattr(each, "pattern")]
        inner += getattr(node, "handlers", [])
        within = (statement, *guards) if isinstance(node, ast.If) else guards
        yield from _statements(inner, function, node if isinstance(node, _LOOPS) else loop, within)


class TaintAnalysis:
    """The taint in one file. `returned`, which all share, says which results of which functions are synthetic."""

    def __init__(self, tree: ast.Module, returned: dict[str, set[int | None]], direct: bool = False) -> None:
        """With `direct`, only the values themselves are followed, and not what a branch or a stopper makes of them."""
        self._direct = direct
        self.statements = list(_statements(tree.body, None, None, ()))
        self.read_lines: set[int] = set()
        self._returned = returned
        self._definitions = {node.name: node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)}
        # By function and variable: the first line of that function at which it can hold a synthetic value.
        self._marked: dict[tuple[Any, tuple[str, ...]], int] = {}
        self._loops = [node for node in ast.walk(tree) if isinstance(node, _LOOPS)]

    def spread(self) -> bool:
        """Spread taint in one pass, and tell whether it found anything new."""
        before = dict(self._marked), sum(map(len, self._returned.values()))
        for statement in self.statements:
            statement.synthetic = any(self._is_synthetic(each, statement) for each in statement.expressions)
            if statement.synthetic or (not self._direct and any(guard.synthetic for guard in statement.guards)):
                self._spread_from(statement)
        return before != (self._marked, sum(map(len, self._returned.values())))

    def _is_synthetic(self, expression: Any, statement: Statement) -> bool:
        if isinstance(expression, ast.Constant) or isinstance(getattr(expression, "ctx", None), ast.Store):
            return False  # it only shares its line with a read
        if not self.read_lines.isdisjoint(range(expression.lineno, expression.end_lineno + 1)):
            return True
        return self._uses_synthetic(expression, statement)

    def _uses_synthetic(self, expression: Any, statement: Statement) -> bool:
        called, paths = _used_in(expression)
        return not called.isdisjoint(self._returned) or any(
            statement.node.lineno >= self._marked.get((statement.function, path), math.inf)
            or (statement.function and (None, path) in self._marked)
            for path in paths
        )

    def _spread_from(self, statement: Statement) -> None:
        node = statement.node
        if isinstance(node, ast.Return) and statement.function and node.value:
            self._returned.setdefault(statement.function.name, set()).update(self._places(node.value, statement))
        elif isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value:
            places = self._places(node.value, statement)
            for target in getattr(node, "targets", None) or [node.target]:  # type: ignore[union-attr]
                for place, element in enumerate(getattr(target, "elts", [target])):
                    if element is target or None in places or place in places:
                        self._mark(statement.function, path_of(element), node.lineno)
        for expression in statement.expressions if statement.synthetic else ():
            for call in ast.walk(expression):
                if isinstance(call, ast.Call):
                    self._spread_into(call, statement)

    def _places(self, value: Any, statement: Statement) -> set[int | None]:
        """Which elements of a tuple are synthetic. None stands for all."""
        if statement.synthetic and isinstance(value, ast.Tuple):
            return {place for place, element in enumerate(value.elts) if self.carries(element, statement)}
        if isinstance(value, ast.Call) and called_name(value) in self._returned:
            return set(self._returned[called_name(value)])
        return {None}

    def _spread_into(self, call: Any, statement: Statement) -> None:
        given = [*enumerate(call.args), *((keyword.arg, keyword.value) for keyword in call.keywords)]
        synthetic = [key for key, value in given if self.carries(value, statement)]
        if not synthetic:
            return
        name, receiver = called_name(call), path_of(call.func)
        is_stopper = not self._direct and _STOPPER.fullmatch(name)
        if is_stopper:
            self._mark(statement.function, receiver)
        if _KEEPS_ARGUMENT.fullmatch(name) or is_stopper or (not self._direct and _JUDGES_ARGUMENT.fullmatch(name)):
            self._mark(statement.function, receiver[:-1])
        if name in self._definitions:
            definition = self._definitions[name]
            names = [each.arg for each in definition.args.args if each.arg not in ("self", "cls")]
            for key in synthetic:
                self._mark(definition, (names[key] if isinstance(key, int) and key < len(names) else str(key),))

    def carries(self, value: Any, statement: Statement) -> bool:
        """Whether one part of a statement is synthetic.

        Where a line read from the GPU, only a part with a call in it can have done so.
        """
        calls = bool(_used_in(value)[0])
        return self._uses_synthetic(value, statement) or (calls and self._is_synthetic(value, statement))

    def _mark(self, function: Any, path: tuple[str, ...], line: int = 0) -> None:
        if path and path != ("self",):
            declared = any(path[0] in getattr(node, "names", ()) for node in getattr(function, "body", ()))
            key = (None if path[0] == "self" or declared else function, path)
            around = [loop.lineno for loop in self._loops if loop.lineno <= line <= (loop.end_lineno or 0)]
            self._marked[key] = min([self._marked.get(key, line), *around, line if key[0] is function else 0])
