"""What the script does with the number that one line reads from the GPU, going by its source."""

from __future__ import annotations

import ast
import functools
import re
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ...inspect import sites
from ...inspect.source import called_name, source_of
from .taint import Statement, TaintAnalysis, conditions_in, without_lengths
from .tainted_exits import Exit, calls_more_than_builtins, exit_at

_TAKES_SIZES = re.compile(
    r"(new_)?(zeros|ones|empty)|rand|randn|randperm|arange|range|topk|narrow|(tensor_)?split(_with_sizes)?|repeat"
    r"|expand|tile|multinomial|pad"
)
_ENDLESS = ("count", "cycle", "repeat")
_FEW = 2


class Flow(NamedTuple):
    sizes: bool = False  # the number bounds a slice, or is given to a function that takes sizes
    indexes: bool = False  # the line itself gives a variable to one of those, which may be a tensor
    selects: bool = False  # the values are an index, or are given to `nonzero` or `where`
    gates: bool = False  # work is done only if the number, a count, is not zero
    exits: tuple[Exit, ...] = ()  # that it decides, from loops which have another end too
    analysis: TaintAnalysis | None = None


def flow_from(frame: FrameType | None) -> Flow:
    if frame is None or "/torch/" in frame.f_code.co_filename:
        return Flow()
    return _flow(frame.f_code, frame.f_lineno)


@functools.lru_cache(maxsize=512)
def _flow(code: CodeType, line: int) -> Flow:
    source, is_user = source_of(code.co_filename), sites.is_user(code.co_filename)
    if source is None:
        return Flow()
    analysis = TaintAnalysis(source.tree if is_user else _function_at(source.tree, line), {}, direct=True)
    analysis.read_lines.add(line)
    while analysis.spread():
        pass
    ways = filter(None, map(exit_at, analysis.statements))
    exits = tuple(way for way in ways if way.kind in ("break", "return", "while") and _has_another_end(way, analysis))
    if not is_user:
        return Flow(exits=exits, analysis=analysis)
    reached = [each for each in analysis.statements if each.synthetic]
    sizes = [(size, each) for each in reached for size in _sizes_in(each)]
    return Flow(
        any(analysis.carries(size, each) for size, each in sizes),
        any(isinstance(size, ast.Name) and size.lineno == line for size, _ in sizes),
        any(analysis.carries(index, each) for each in reached for index in _indices_in(each)),
        any(_gates_work(each, analysis, line) for each in reached),
        exits,
        analysis,
    )


def _function_at(tree: ast.Module, line: int) -> ast.Module:
    """A library's file is long, so only the function around the line is followed."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    around: list[ast.stmt] = [node for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
    return ast.Module(around[-1:], [])


def _sizes_in(statement: Statement) -> list[Any]:
    found: list[Any] = []
    for node in (node for expression in statement.expressions for node in ast.walk(expression)):
        if isinstance(node, ast.Slice):
            found += filter(None, (node.lower, node.upper))
        elif isinstance(node, ast.Call) and _TAKES_SIZES.fullmatch(called_name(node)):
            found += node.args
    return found


def _indices_in(statement: Statement) -> list[Any]:
    found: list[Any] = []
    for node in (node for expression in statement.expressions for node in ast.walk(expression)):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            found += [each for each in ast.walk(node.slice) if isinstance(each, (ast.Name, ast.Call))]
        elif isinstance(node, ast.Call) and called_name(node) in ("nonzero", "flatnonzero", "where", "argwhere"):
            found.append(node)
    return found


def _gates_work(statement: Statement, analysis: TaintAnalysis, line: int) -> bool:
    """Whether it is like `if mask.any(): work()` or `if count == 0: continue`, and no guard against bad values."""
    node = statement.node
    if not isinstance(node, ast.If):
        return False
    for test, negated in conditions_in(node.test):
        if not analysis.carries(test, statement) and not test.lineno <= line <= test.end_lineno:
            continue
        if isinstance(test, ast.Compare):
            limit = getattr(test.comparators[0], "value", None)
            if test.lineno != line and not (type(limit) is int and limit <= _FEW):
                continue
            negated ^= isinstance(test.ops[0], (ast.Eq, ast.Lt, ast.LtE))
        if_full, if_empty = (node.orelse, node.body) if negated else (node.body, node.orelse)
        if _works(if_full) or (if_empty and isinstance(if_empty[-1], (ast.Continue, ast.Return))):
            return True
    return False


def _works(body: list[Any]) -> bool:
    if not body or any(isinstance(each, (ast.Raise, ast.Continue, ast.Break)) for each in body):
        return False
    return any(calls_more_than_builtins(each) and "exit" not in ast.dump(each) for each in body)


def _has_another_end(way: Exit, analysis: TaintAnalysis) -> bool:
    """Whether the loop ends without the synthetic value too, at a length that the script has set."""
    loop = way.loop
    if not isinstance(loop, ast.While):
        return not (isinstance(loop.iter, ast.Call) and called_name(loop.iter) in _ENDLESS)
    inside = [each for each in analysis.statements if each.loop is loop]
    leaving = [each.guards[0] for each in inside if isinstance(each.node, (ast.Break, ast.Return)) and each.guards]
    head = next(each for each in analysis.statements if each.node is loop)
    return any(
        isinstance(test, ast.Compare) and not analysis.carries(without_lengths(test), guard)
        for guard in (head, *leaving)
        for test, _ in conditions_in(guard.node.test)
    )
