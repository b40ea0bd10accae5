"""Evaluates comprehensions. One over plain data, as in `sum(epoch >= each for each in milestones)`, is a formula."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
from typing import Any, Callable

from . import libraries
from .expressions import is_chain, peek, skim
from .operations import apply
from .scope import Evaluation, Scope, evaluates
from .terms import UNKNOWN, Value, is_plain, literal

_PURE_METHODS = ("items", "keys", "values", "get", "index", "count", "startswith", "endswith")
_ALSO_PURE = ("zip", "enumerate", "reversed")


@evaluates(ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
def _comprehension(scope: Scope, node: Any) -> Evaluation[Value]:
    function, functions, operands = _as_function(node)
    called, given = [peek(scope, each) for each in functions], [peek(scope, each) for each in operands]
    is_pure = function is not None and all(each.real is not UNKNOWN and _is_pure(each.real) for each in called)
    if not is_pure or not all(is_plain(each.real) for each in given):
        return skim(scope, node)
    bound = _bound(function, tuple(each.real for each in called))
    return apply(scope.recording, bound, f"{literal(bound)}({'{}, ' * len(given)})", *given)
    yield


def _is_pure(function: Any) -> bool:
    return any(function is vars(builtins)[name] for name in _ALSO_PURE) or libraries.is_pure(function)


@functools.lru_cache(maxsize=None)
def _bound(function: Callable[..., Any], called: tuple[Any, ...]) -> Callable[..., Any]:
    return functools.partial(function, *called)


class _Lifter(ast.NodeTransformer):
    """Replaces what a comprehension takes from outside with parameters."""

    def __init__(self, node: ast.AST) -> None:
        self._own = {
            each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        }
        self.functions: list[ast.AST] = []
        self.operands: list[ast.AST] = []
        self.is_closed = not any(isinstance(each, (ast.NamedExpr, ast.Await, ast.Lambda)) for each in ast.walk(node))

    def _is_outer(self, node: ast.AST) -> bool:
        root: Any = node
        while isinstance(root, ast.Attribute):
            root = root.value
        return is_chain(node) and root.id not in self._own

    def visit(self, node: ast.AST) -> Any:
        if self._is_outer(node):
            self.operands.append(node)
            return ast.Name(f"_operand{len(self.operands)}", ast.Load())
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") not in _PURE_METHODS:
            self.is_closed = self.is_closed and self._is_outer(node.func)
            self.functions.append(node.func)
            function = ast.Name(f"_function{len(self.functions)}", ast.Load())
            return ast.Call(
                function, [self.visit(each) for each in node.args], [self.visit(each) for each in node.keywords]
            )
        if isinstance(node, ast.Call):
            method: Any = node.func
            function_of_data = ast.Attribute(self.visit(method.value), method.attr, ast.Load())
            return ast.Call(function_of_data, [self.visit(each) for each in node.args], [])
        return self.generic_visit(node)


@functools.lru_cache(maxsize=None)
def _as_function(node: Any) -> tuple[Any, list[ast.AST], list[ast.AST]]:
    """The comprehension as a function of the functions that it calls and of its operands, and their expressions."""
    lifter = _Lifter(node)
    body = lifter.visit(copy.deepcopy(node))
    if not lifter.is_closed:
        return None, [], []
    names = [f"_function{number + 1}" for number in range(len(lifter.functions))]
    names += [f"_operand{number + 1}" for number in range(len(lifter.operands))]
    tree: Any = ast.parse(f"lambda {', '.join(names)}: 0", mode="eval")
    tree.body.body = ast.ListComp(body.elt, body.generators) if isinstance(body, ast.GeneratorExp) else body
    for each in ast.walk(tree):
        each.lineno = each.end_lineno = 1  # type: ignore[attr-defined]
        each.col_offset = each.end_col_offset = 0  # type: ignore[attr-defined]
    return eval(compile(tree, "<comprehension>", "eval"), {}), lifter.functions, lifter.operands
