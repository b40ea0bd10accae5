"""The statements and loops of one function, by line."""

from __future__ import annotations

import ast
import functools
from types import CodeType
from typing import Any

from ...inspect.source import source_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SIZES, _REMOVING = {"len", "shape", "size", "numel"}, ("pop", "popitem", "popleft", "clear", "remove")
_JUMPS = (ast.Return, ast.Continue, ast.Break)


class Outline:
    def __init__(self, file: str, body: list[Any]) -> None:
        self.file = file
        # The statements that start running at a line. There are several after a semicolon.
        self.statements_at: dict[int, list[Any]] = {}
        self.loops_at: dict[int, tuple[Any, ...]] = {}  # outermost first
        self.after: dict[ast.stmt, list[ast.stmt]] = {}  # what follows each, up to the end of its loop or function
        self.loop_around: dict[ast.stmt, Any] = {}
        self._read(body, (), [])
        self.has_loops = any(self.loops_at.values())

    def arms_of(self, node: ast.If) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """What runs only if the test is false, and only if it is true. What follows an early exit is an arm too."""
        leaves_else, leaves_body = (bool(arm) and isinstance(arm[-1], _JUMPS) for arm in (node.orelse, node.body))
        rest = self.after[node] if leaves_else != leaves_body else []
        return node.orelse + (rest if leaves_body else []), node.body + (rest if leaves_else else [])

    def all_after(self, line: int) -> list[ast.stmt]:
        """What follows the statement at a line in its function, outside the loops around it."""
        loops = self.loops_at.get(line, ())
        found = loops[:1] or self.statements_at.get(line, [])[:1]
        return [each for node in found for each in self.after[node]]

    def _read(self, body: list[Any], loops: tuple[Any, ...], later: list[ast.stmt]) -> None:
        for position, node in enumerate(body):
            self.after[node] = body[position + 1 :] + later
            self.loop_around[node] = loops[-1] if loops else None
            is_loop = isinstance(node, (ast.For, ast.While))
            inner = (*loops, node) if is_loop else loops
            blocks = getattr(node, "body", None) or getattr(node, "cases", None)
            first = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
            last = max(node.lineno, _first_line(blocks[0]) - 1) if blocks else node.end_lineno
            shared = self.statements_at.get(first)
            if shared and position and body[position - 1] in shared:
                shared.append(node)
            for line in range(first, last + 1):
                self.statements_at.setdefault(line, shared or self.statements_at.get(first) or [node])
                self.loops_at.setdefault(line, inner)
            if not isinstance(node, _DEFINITIONS):
                self._read_blocks(node, loops, inner, [] if is_loop else self.after[node])

    def _read_blocks(self, node: Any, loops: tuple[Any, ...], inner: tuple[Any, ...], later: list[ast.stmt]) -> None:
        self._read(getattr(node, "body", []), inner, later)
        for part in (*getattr(node, "handlers", []), *getattr(node, "cases", [])):
            self._read(part.body, loops, later)
        for name in ("orelse", "finalbody"):
            self._read(getattr(node, name, []), loops, self.after[node])
        for line in range(node.lineno, node.end_lineno + 1):  # as of `except` and `else`
            if line not in self.loops_at:
                self.loops_at[line] = inner if inner is not loops and line <= node.body[-1].end_lineno else loops


def _first_line(node: Any) -> int:
    return getattr(node, "pattern", node).lineno


@functools.lru_cache(maxsize=None)
def _functions_in(file: str) -> dict[tuple[str, int], Any]:
    """The file's definitions by name and first line. Of two lambdas on one line, neither is given."""
    source = source_of(file)
    found: dict[tuple[str, int], Any] = {("<module>", 0): source.tree} if source else {}
    nodes: Any = ast.walk(source.tree) if source else ()
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            found[node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno] = node
        elif isinstance(node, ast.Lambda):
            found["<lambda>", node.lineno] = None if ("<lambda>", node.lineno) in found else node
    return found


def body_of(code: CodeType) -> list[ast.stmt] | None:
    line = 0 if code.co_name == "<module>" else code.co_firstlineno
    node = _functions_in(code.co_filename).get((code.co_name, line))
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node and node.body


_outlines: dict[int, tuple[CodeType, Outline | None]] = {}  # by id, since hashing a code object is slow


def outline_of(code: CodeType) -> Outline | None:
    if id(code) not in _outlines:
        body = body_of(code)
        _outlines[id(code)] = code, Outline(code.co_filename, body) if body else None
    return _outlines[id(code)][1]


@functools.lru_cache(maxsize=None)
def trims(node: Any) -> bool:
    """Whether a statement may bound what grows: `kept = kept[-100:]`, or a test of a size that it then changes."""
    if isinstance(node, ast.Assign):
        slices = [each for each in ast.walk(node.value) if isinstance(each, ast.Subscript)]
        cut = [each.value for each in slices if any(_keeps_an_end(part, each) for part in ast.walk(each.slice))]
        return not _names_in(node.targets).isdisjoint(_names_in(cut))
    if not isinstance(node, (ast.If, ast.While)) or _SIZES.isdisjoint(_names_in([node.test])):
        return False
    inside = [each for statement in node.body for each in ast.walk(statement)]
    changed = [target for each in inside for target in getattr(each, "targets", ())]
    changed += [each.value for each in inside if isinstance(each, ast.Attribute) and each.attr in _REMOVING]
    return not _names_in(changed).isdisjoint(_names_in([node.test]) - _SIZES)


def _keeps_an_end(part: ast.AST, whole: ast.Subscript) -> bool:
    if not isinstance(part, ast.Slice):
        return False
    return isinstance(part.lower, ast.UnaryOp) or (part.upper is not None and isinstance(whole.value, ast.Call))


def _names_in(nodes: list[Any]) -> set[str]:
    parts = (each for node in nodes for each in ast.walk(node))
    return {getattr(each, "attr", None) or getattr(each, "id", "") for each in parts} - {"", "self"}
