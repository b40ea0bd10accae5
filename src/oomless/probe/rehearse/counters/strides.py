"""Lets a forecast take a path many times at once, where its counters count and its tests are linear or periodic."""

from __future__ import annotations

import ast
import functools
import math
import re
from typing import Any, Iterable

from .terms import literal

_INCREMENT = re.compile(r"\((s\d+) ([-+]) \(?(-?\d+)\)?\)")
_NAME = re.compile(r"\bs\d+")
_SHORTEST_PERIOD = 16  # below which counting is cheaper than working the distance out


def _until_zero(now: float, next_: float) -> float:
    """How often a difference surely keeps its sign after this time."""
    slope = next_ - now
    return math.inf if not slope or now * slope > 0 else abs(now / slope) - 1


def _until_remainder(now: int, next_: int, modulus: int, remainder: int) -> float:
    """How often a rising number surely misses a remainder after this time."""
    return math.inf if now == next_ else (remainder - now) % modulus / (next_ - now) - 1 if next_ > now else 0


def increments_of(updates: dict[str, str]) -> dict[str, int] | None:
    """What a path adds to each slot that counts. None if it also computes a slot from one that it sets otherwise."""
    found = {name: _INCREMENT.fullmatch(term) for name, term in updates.items()}
    counting = {name: int(each[3]) * int(f"{each[2]}1") for name, each in found.items() if each and each[1] == name}
    read = {name for term in updates.values() for name in _NAME.findall(term)}
    return counting if read.isdisjoint(updates.keys() - counting.keys()) else None


def repeats_of(tests: Iterable[str], updates: dict[str, str], increments: dict[str, int]) -> list[str] | None:
    """Formulas for how often each test surely keeps its outcome. None if one has no such formula."""
    formulas = []
    for test in tests:
        names = set(_NAME.findall(test))
        if names.isdisjoint(updates):
            continue
        formula = (
            _repeats(test, frozenset(increments.items()))
            if names.isdisjoint(updates.keys() - increments.keys())
            else None
        )
        if formula is None:
            return None
        formulas.append(formula)
    return formulas


@functools.lru_cache(maxsize=4096)
def _repeats(test: str, increments: frozenset[tuple[str, int]]) -> str | None:
    steps, node = dict(increments), ast.parse(test, mode="eval").body

    def now_and_next(text: Any) -> str:
        return f"{text}, {_NAME.sub(lambda name: f'({name[0]} + {steps.get(name[0], 0)})', text)}"

    is_comparison = isinstance(node, ast.Compare) and not isinstance(node.ops[0], (ast.In, ast.NotIn))
    left, right = (node.left, node.comparators[0]) if isinstance(node, ast.Compare) else (node, ast.Constant(0))
    if isinstance(node, ast.Compare) and (not is_comparison or isinstance(node.ops[0], ast.Is)):
        return "1e18" if is_comparison and _is_linear(left) and getattr(right, "value", 0) is None else None
    if _is_linear(left) and _is_linear(right):
        texts = [ast.get_source_segment(test, each) or "0" for each in (left, right)]
        return f"{literal(_until_zero)}({now_and_next(f'(({texts[0]}) - ({texts[1]}))')})"
    is_equality = not isinstance(node, ast.Compare) or isinstance(node.ops[0], (ast.Eq, ast.NotEq))
    if not (is_equality and isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mod) and _is_linear(left.left)):
        return None
    modulus, remainder = (getattr(each, "value", None) for each in (left.right, right))
    if type(modulus) is not int or type(remainder) is not int or 1 < modulus < _SHORTEST_PERIOD or modulus < 1:
        return None
    number = now_and_next(f"({ast.get_source_segment(test, left.left)})")
    return "1e18" if modulus == 1 else f"{literal(_until_remainder)}({number}, {modulus}, {remainder})"


def _is_linear(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
        return _is_linear(node.left) and _is_linear(node.right)
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Mult, ast.Div)):
        is_scaled = isinstance(node.right, ast.Constant) and _is_linear(node.left)
        return is_scaled or (
            isinstance(node.op, ast.Mult) and isinstance(node.left, ast.Constant) and _is_linear(node.right)
        )
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.USub) and _is_linear(node.operand)
    is_number = isinstance(node, ast.Constant) and isinstance(node.value, (int, float))
    return is_number or (isinstance(node, ast.Name) and node.id[0] == "s")
