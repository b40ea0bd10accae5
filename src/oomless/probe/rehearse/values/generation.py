"""Lets generation reach its configured length: a synthetic token is never the one that ends it.

One sequence that does not end keeps a whole batch going, so a real job must have room for that length.
"""

from __future__ import annotations

import ast
import functools
import itertools
import operator
from types import FrameType
from typing import Any

import torch

from ...inspect import sites
from . import taint_events
from .deferred import DeferredOp
from .flows import Flow
from .origins import CHOICE, RAW, UNBOUNDED
from .shadow import ShadowStorage, ShadowView
from .steering import Steering, Turns, mask_of
from .taint import TaintAnalysis, conditions_in, without_lengths
from .tainted_exits import Exit, evaluate_inert, note_prolonged

_EQUALITIES = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_AVERAGES = ("aten::mean", "aten::div", "aten::div_")  # what they make of a comparison is a metric


def keep_going(view: ShadowView, flow: Flow, frame: FrameType) -> bool:
    """Steer a read that decides whether a loop ends, as `done.all()` does. Tell whether it is such a read."""
    for way, _ in _running(flow, frame):
        tests = [each for each in conditions_in(way.guard.node.test) if _spans(each[0], frame.f_lineno)]
        reading = [each for each in tests if not _is_plain(each[0])] or tests
        if not tests and (view.dtype is not torch.bool or flow.selects):
            continue
        steered = _never_equal(view.shadow, set()) and not view.origin
        if not steered and view.dtype is torch.bool and len(reading) == 1 and not torch.is_grad_enabled():
            # A predicted gate, or a tolerance. Where gradients are on, it is more likely early stopping.
            test, negated = reading[0]
            turns = Turns.always(opposite=negated == (way.kind == "while"))
            steered = "'item'" not in _comparison(test) and Steering(way, turns, 0).steer(view)
        if steered:
            _note(way, [test for test, _ in reading] or _carrying(way, flow), frame)
            return True
    return False


def without_end_tokens(values: Any, view: ShadowView, flow: Flow, frame: FrameType) -> Any:
    """Replace the tokens that the script is about to compare with its end token, as in `token.item() == eos`."""
    if view.dtype is not torch.int64 or not view.origin & (CHOICE | RAW):
        return values
    ends: set[int] = set()
    for way, around in _running(flow, frame):
        tokens = _end_tokens(way, flow.analysis, around) if flow.analysis else []
        if tokens:
            _note(way, _carrying(way, flow), frame)
            ends.update(tokens)
    if not ends:
        return values
    other = next(token for token in itertools.count() if token not in ends)
    return values.masked_fill(torch.isin(values, torch.tensor(sorted(ends), device=values.device)), other)


def _note(way: Exit, conditions: list[Any], frame: FrameType) -> None:
    note_prolonged(way.loop, conditions)
    taint_events.note_generation(frame)


def _carrying(way: Exit, flow: Flow) -> list[Any]:
    tests = [test for test, _ in conditions_in(way.guard.node.test)]
    return [test for test in tests if flow.analysis and flow.analysis.carries(without_lengths(test), way.guard)]


def _running(flow: Flow, frame: FrameType) -> list[tuple[Exit, FrameType]]:
    """The flow's exits from loops that are running, each with the loop's frame."""
    if not flow.exits:
        return []
    callers = [each for each in sites.frames(frame) if each.f_code.co_filename == frame.f_code.co_filename]
    return [(way, each) for way in flow.exits for each in callers if _spans(way.loop, each.f_lineno)]


def _spans(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def _is_plain(test: Any) -> bool:
    """Whether it is like `length < limit`, and so not the part of its line that reads the GPU."""
    return isinstance(test, ast.Compare) and "Call(" not in ast.dump(without_lengths(test))


def _comparison(test: Any) -> str:
    return ast.dump(test) if isinstance(test, ast.Compare) else ""


def _end_tokens(way: Exit, analysis: TaintAnalysis, frame: FrameType) -> list[int]:
    """The integers that the loop compares with what was read, unless it also ranks that, as it would a metric."""
    found: list[Any] = []
    for statement in (each for each in analysis.statements if each.synthetic and _spans(way.loop, each.node.lineno)):
        nodes = (node for expression in statement.expressions for node in ast.walk(expression))
        for test in (node for node in nodes if isinstance(node, ast.Compare)):
            if isinstance(test.ops[0], _EQUALITIES):
                known = [side for side in (test.left, test.comparators[0]) if not analysis.carries(side, statement)]
                for value in (evaluate_inert(side, frame) for side in known):
                    found += value if isinstance(value, (list, tuple, set)) else [value]
            elif analysis.carries(without_lengths(test), statement):
                return []
    return [each for each in found if type(each) is int]


def _never_equal(shadow: ShadowStorage | None, seen: set[int]) -> bool:
    """Make every comparison of tokens with one token that leads here find them different. Tell if there was one."""
    op = shadow.op if shadow else None
    if shadow is None or op is None or id(shadow) in seen or not shadow.synthetic or op.operator.chooses:
        return False
    if (shadow.dtype.is_floating_point and shadow.origin & UNBOUNDED) or op.operator.name in _AVERAGES:
        return False
    seen.add(id(shadow))
    deeper = any([_never_equal(source, seen) for source in op.sources])  # noqa: C419, since each must be visited
    tokens = _tokens_in(op)
    is_test = tokens is not None and (tokens.numel > 1 or not deeper)  # after a deeper one it is a count of rows
    if is_test:
        op.invent(functools.partial(mask_of, 1, op.operator.name == "aten::ne"))
        shadow.origin = 0  # the rows that go on are all rows, so no size is left open
    elif deeper:
        open_origins = (source.origin for source in op.sources if source.synthetic)
        shadow.origin = functools.reduce(operator.or_, open_origins, shadow.origin & UNBOUNDED)
    return is_test or deeper


def _tokens_in(op: DeferredOp) -> ShadowView | None:
    if not op.operator.equates or op.operator.written or op.recipe:
        return None
    tokens, other = op.args[:2]
    is_one = not isinstance(other, ShadowView) or not other.synthetic
    return tokens if is_one and tokens.synthetic and tokens.dtype in (torch.int64, torch.int32) else None
