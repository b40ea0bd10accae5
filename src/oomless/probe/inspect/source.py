"""The one index of source: each file is parsed once, and questions about it are queries on its tree."""

from __future__ import annotations

import ast
import builtins
import functools
import linecache
import re
import warnings
from typing import Any, Iterable

from .. import overhead

_CATCHES_OOM = re.compile(r"'(Exception|BaseException|RuntimeError|OutOfMemoryError)'")
_ADDING_CALL = re.compile(r"(append|extend|add|insert)\w*")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SOON = 30  # lines


class LoopSite:
    def __init__(self, file: str, node: ast.For | ast.While) -> None:
        self.file, self.line = file, node.lineno
        targets = ast.walk(node.target) if isinstance(node, ast.For) else ()
        self.variables = [each.id for each in targets if isinstance(each, ast.Name)]
        literal = isinstance(getattr(node, "iter", None), (ast.List, ast.Tuple))
        self.scales = literal or _scales(node.body, (ast.Mult, ast.LShift))  # as a search for the batch size does
        test = getattr(node, "test", None)  # as in `while True` and `while not done`
        self.is_open_ended = isinstance(test, ast.Constant) or isinstance(getattr(test, "op", None), ast.Not)


class Handler:
    """The `except` that would catch an out-of-memory error."""

    def __init__(self, node: ast.Try, clause: ast.ExceptHandler, loop: LoopSite | None) -> None:
        self.line = clause.lineno
        ends_on_success = isinstance((node.orelse or node.body)[-1], (ast.Break, ast.Return))
        shrinks = _scales(clause.body, (ast.FloorDiv, ast.Div, ast.RShift, ast.Mult, ast.Sub))
        self.tries_again = ends_on_success or shrinks or _redoes(node.body, clause.body)
        self.searches = loop is not None and loop.scales


class Source:
    def __init__(self, file: str, tree: ast.Module) -> None:
        self.file, self.tree = file, tree
        self.loops_at: dict[int, tuple[LoopSite, ...]] = {}  # by line: those around it in its function, outermost first
        self.handlers: dict[int, Handler] = {}  # by each line of its `try`
        self.catches_stop: set[int] = set()  # lines that expect an iterator to end
        self._read(tree.body, ())

    def lines_adding_to(self, name: str) -> list[int]:
        """The lines that put something into a container of this name, be it a variable or an attribute."""
        nodes = (node for node in ast.walk(self.tree) if isinstance(node, (ast.stmt, ast.expr)))
        return [node.lineno for node in nodes if _container_added_to(node) == name]

    def line_setting(self, attribute: str, first_line: int) -> int | None:
        """The first line that sets such an attribute, in the function that starts at `first_line`."""
        definitions = (node for node in ast.walk(self.tree) if isinstance(node, _FUNCTIONS))
        function = next((each for each in definitions if (*each.decorator_list, each)[0].lineno == first_line), None)
        attributes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute)) if function else ()
        stores = (node for node in attributes if node.attr == attribute and isinstance(node.ctx, ast.Store))
        return min((node.lineno for node in stores), default=None)

    def asks_for_gradients(self, line: int) -> bool:
        """Whether this line, or one soon after it in its block, calls backward or grad or makes a tensor need one."""
        bodies = (getattr(node, name, None) for node in ast.walk(self.tree) for name in ("body", "orelse", "finalbody"))
        around = [
            body for body in bodies if isinstance(body, list) and body and body[0].lineno <= line <= _end(body[-1])
        ]
        block = max(around, key=lambda body: body[0].lineno, default=[])
        later = (node for statement in block if _end(statement) >= line for node in ast.walk(statement))
        return any(_asks_for_gradients(node) for node in later if getattr(node, "lineno", 0) <= line + _SOON)

    def _read(self, body: list[ast.stmt], loops: tuple[LoopSite, ...]) -> None:
        for node in reversed(body):
            self._read_statement(node, loops)

    def _read_statement(self, node: ast.stmt, loops: tuple[LoopSite, ...]) -> None:
        lines = range(node.lineno, _end(node) + 1)
        if _is_definition(node):
            for line in lines[1:]:
                self.loops_at.pop(line, None)
                self.handlers.pop(line, None)
            self._read(getattr(node, "body"), ())  # noqa: B009
            return
        inner = (*loops, LoopSite(self.file, node)) if isinstance(node, (ast.For, ast.While)) else loops
        self.loops_at.update(dict.fromkeys(lines, inner))
        if isinstance(node, ast.Try):
            self._note_handler(node, loops[-1] if loops else None)
        if isinstance(node, ast.Try) and any("StopIteration" in ast.dump(each.type or each) for each in node.handlers):
            self.catches_stop.update(range(node.lineno, _end(node.body[-1]) + 1))
        elif not hasattr(node, "body") and any(map(_is_next_with_default, ast.walk(node))):
            self.catches_stop.update(lines)
        self._read(getattr(node, "body", []), inner)
        for part in (*getattr(node, "handlers", []), *getattr(node, "cases", [])):
            self._read(part.body, loops)
        for name in ("orelse", "finalbody"):
            self._read(getattr(node, name, []), loops)

    def _note_handler(self, node: ast.Try, loop: LoopSite | None) -> None:
        clauses = [each for each in node.handlers if each.type is None or _CATCHES_OOM.search(ast.dump(each.type))]
        for clause in clauses[:1]:
            handler = Handler(node, clause, loop)
            self.handlers.update(dict.fromkeys(range(node.lineno, _end(node.body[-1]) + 1), handler))


@functools.lru_cache(maxsize=None)
def source_of(file: str) -> Source | None:
    try:
        with warnings.catch_warnings(), overhead.keeping_objects():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(file)))
            return Source(file, tree) if tree.body else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def called_name(call: Any) -> str:
    """The last name of what is called: "step" for `step()` and for `optimizer.step()`."""
    return _last_name(call.func)


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _container_added_to(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _ADDING_CALL.fullmatch(node.func.attr):
        container = node.func.value
    elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
        container = node.target
    elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        container = node.targets[0]
    else:
        return None
    while isinstance(container, ast.Subscript):
        container = container.value
    return _last_name(container)


def _asks_for_gradients(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return _last_name(node.targets[0]) == "requires_grad" and getattr(node.value, "value", None) is True
    return isinstance(node, ast.Call) and called_name(node) in ("backward", "grad", "requires_grad_")


def _redoes(attempt: list[ast.stmt], handler: list[ast.stmt]) -> bool:
    """Whether a handler gets its result in another way: it calls what the attempt calls, or computes what that sets."""

    def calls(nodes: Iterable[ast.AST]) -> set[str]:
        found = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call) and each.args)
        return {ast.dump(each.func) for each in found if getattr(each.func, "id", "") not in vars(builtins)}

    def results(statements: list[ast.stmt]) -> set[str]:
        nodes = [each for node in statements for each in ast.walk(node) if isinstance(each, (ast.Assign, ast.Return))]
        computed = [node for node in nodes if node.value and calls([node.value])]
        return {ast.dump(target) for node in computed for target in getattr(node, "targets", [ast.Pass()])}

    return bool(calls(attempt) & calls(handler) or results(attempt) & results(handler))


def _scales(statements: list[ast.stmt], operators: tuple[type, ...]) -> bool:
    """Whether a variable is scaled or stepped, as in `size //= 2` or `high = size - 1`."""
    for node in (each for statement in statements for each in ast.walk(statement)):
        if isinstance(node, ast.AugAssign) and isinstance(node.op, operators):
            return True
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            sums = [each for each in ast.walk(node.value) if isinstance(getattr(each, "op", None), operators)]
            if any(isinstance(getattr(each, "right", None), ast.Constant) for each in sums):
                return True
    return False


def _is_next_with_default(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "next" and len(node.args) == 2


def _is_definition(node: ast.AST) -> bool:
    return isinstance(node, (*_FUNCTIONS, ast.ClassDef))


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno
