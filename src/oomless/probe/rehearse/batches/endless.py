"""Tells from a running iterator's code that it never ends."""

from __future__ import annotations

import ast
import functools
import gc
import itertools
import linecache
import operator
from types import FrameType, GeneratorType
from typing import Any, Iterator, Union

_Loop = Union[ast.For, ast.While]
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def never_ends(iterator: Any, depth: int = 8) -> bool:
    """Whether the iterator is shown to be endless. False says nothing."""
    kind = type(iterator)
    if kind in (itertools.count, itertools.cycle) or kind is itertools.repeat:
        return operator.length_hint(iterator, -1) < 0
    if not depth or kind not in (GeneratorType, enumerate, map, zip, filter):
        return False
    if kind is not GeneratorType:
        sources = list(_held_by(iterator))
        return bool(sources) and all(never_ends(each, depth - 1) for each in sources)
    frame = iterator.gi_frame
    if frame is None:
        return False
    if is_in_endless_loop(frame):
        return True
    if iterator.gi_yieldfrom is not None and not _loops_around(frame):
        return never_ends(iterator.gi_yieldfrom, depth - 1)
    loops = [loop for loop in _loops_around(frame) if isinstance(loop, ast.For)]
    if frame.f_code.co_name != "<genexpr>" and (not loops or any(map(_can_be_left, loops))):
        return False
    # A `for` loop's iterator is on the frame's stack. One that is only in a variable may serve anything.
    named = {loop.iter.id for loop in loops if isinstance(loop.iter, ast.Name)} | {".0"}
    held = list(_held_by(iterator))
    others = [value for name, value in frame.f_locals.items() if name not in named]
    return any(never_ends(each, depth - 1) for each in held if not any(each is other for other in others))


def is_in_endless_loop(frame: FrameType) -> bool:
    """Whether the frame stands in a `while True` that nothing leaves."""
    tests = (loop.test for loop in _loops_around(frame) if isinstance(loop, ast.While) and not _can_be_left(loop))
    return any(isinstance(test, ast.Constant) and test.value for test in tests)


def _held_by(holder: Any) -> Iterator[Any]:
    for part in gc.get_referents(holder):
        if (type(part) is tuple and type(holder) in (map, zip)) or part is getattr(holder, "gi_frame", holder):
            yield from (each for each in gc.get_referents(part) if hasattr(type(each), "__next__"))
        elif hasattr(type(part), "__next__"):
            yield part


def _loops_around(frame: FrameType) -> list[_Loop]:
    code = frame.f_code
    return [
        loop
        for loop in _loops_in(code.co_filename)
        if code.co_firstlineno < loop.lineno <= frame.f_lineno <= (loop.body[-1].end_lineno or 0)
    ]


@functools.lru_cache(maxsize=None)
def _loops_in(file: str) -> list[_Loop]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, (ast.For, ast.While))]


def _can_be_left(loop: _Loop) -> bool:
    """Whether it has a `break` or a `return`, or a `next` whose StopIteration a handler outside it may catch."""

    def leaves(node: ast.AST, in_inner_loop: bool, in_try: bool) -> bool:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break) and not in_inner_loop):
            return True
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "next" and len(node.args) < 2 and not in_try:
            return True
        inner, tried = in_inner_loop or isinstance(node, (ast.For, ast.While)), in_try or isinstance(node, ast.Try)
        return not isinstance(node, _SCOPES) and any(leaves(each, inner, tried) for each in ast.iter_child_nodes(node))

    return any(leaves(statement, False, False) for statement in loop.body)
