"""Arithmetic and tests on values, which build formulas from formulas."""

from __future__ import annotations

import ast
import operator
import re
from typing import Any, Callable, Hashable, Sequence

from . import clock
from .recording import Recording, identity_of
from .slots import LENGTH
from .terms import (
    CERTAIN,
    OF_VALUES,
    UNKNOWN,
    VALUES,
    Doubts,
    TensorOutline,
    Value,
    is_array,
    is_plain,
    is_scalar,
    is_tensor,
    literal,
)
from .unreadable import Unreadable

_LONGEST_TERM, _MOST_BRACKETS = 4000, 150  # Python's parser takes 200 levels
_SUM = re.compile(r"\((.*) \+ \(?(-?\d+)\)?\)")
_LARGEST_ARRAY = 4096
OPERATORS: dict[type, tuple[Callable[..., Any], str]] = {
    ast.Add: (operator.add, "({} + {})"),
    ast.Sub: (operator.sub, "({} - {})"),
    ast.Mult: (operator.mul, "({} * {})"),
    ast.Div: (operator.truediv, "({} / {})"),
    ast.FloorDiv: (operator.floordiv, "({} // {})"),
    ast.Mod: (operator.mod, "({} % {})"),
    ast.Pow: (operator.pow, "({} ** {})"),
    ast.LShift: (operator.lshift, "({} << {})"),
    ast.RShift: (operator.rshift, "({} >> {})"),
    ast.BitOr: (operator.or_, "({} | {})"),
    ast.BitAnd: (operator.and_, "({} & {})"),
    ast.BitXor: (operator.xor, "({} ^ {})"),
    ast.MatMult: (operator.matmul, "({} @ {})"),
    ast.USub: (operator.neg, "(-{})"),
    ast.UAdd: (operator.pos, "(+{})"),
    ast.Invert: (operator.invert, "(~{})"),
    ast.Eq: (operator.eq, "({} == {})"),
    ast.NotEq: (operator.ne, "({} != {})"),
    ast.Lt: (operator.lt, "({} < {})"),
    ast.LtE: (operator.le, "({} <= {})"),
    ast.Gt: (operator.gt, "({} > {})"),
    ast.GtE: (operator.ge, "({} >= {})"),
    ast.In: (lambda item, items: item in items, "({} in {})"),
    ast.NotIn: (lambda item, items: item not in items, "({} not in {})"),
}


def doubts_of(recording: Recording, operands: Sequence[Value]) -> Doubts:
    """The doubts about a result that was computed from these in some unknown way."""
    doubts = CERTAIN
    for each in operands:
        doubts |= each.doubts
        if type(each.real) is TensorOutline:
            doubts |= OF_VALUES
        elif recording.moving_parts(each):
            doubts |= {recording.unreadable}
    return doubts


def apply(recording: Recording, function: Callable[..., Any], template: str, *operands: Value) -> Value:
    """Call a pure function. `template` is its text, with braces for the operands."""
    reals = [each.real for each in operands]
    # A tensor here is the recorder's own copy of a random draw.
    if not all(is_plain(real) or is_tensor(real) for real in reals) or _is_costly(function, reals):
        return Value(doubts=doubts_of(recording, operands))
    try:
        result = Value(function(*reals))
    except Exception:
        return Value(doubts=doubts_of(recording, operands))
    for each in operands:
        result.doubts |= each.doubts
    if any(recording.moving_parts(each) for each in operands):
        if not any(each.is_spoilt for each in operands) and is_plain(result.real):
            result.term = template.format(*map(recording.text, operands))
        if result.term is None or len(result.term) > _LONGEST_TERM or result.term.count("(") > _MOST_BRACKETS:
            result.term, result.doubts = None, result.doubts | {recording.unreadable}
    result.timed = clock.combine(function, operands)
    return result


def _is_costly(function: Callable[..., Any], reals: list[Any]) -> bool:
    if function in (operator.getitem, len):
        return False
    return any(
        (is_array(real) and real.size > _LARGEST_ARRAY) or (type(real) is list and len(real) > _LARGEST_ARRAY)
        for real in reals
    )


def operate(recording: Recording, kind: type, *operands: Value) -> Value:
    if kind is ast.Mod and type(operands[0].real) is str:
        return Value()
    result = apply(recording, *OPERATORS[kind], *operands)
    if (
        kind in (ast.Add, ast.Sub)
        and result.term
        and type(result.real) is int
        and not operands[1].term
        and operands[0].moves
    ):
        result.term = _plus(operands[0].term or "", operands[1].real if kind is ast.Add else -operands[1].real)
    if kind in (ast.Add, ast.Sub) and result.timed is None and is_scalar(result.real):
        result.owner = clock.stored_time_among(operands)
    return result


def _plus(term: str, number: int) -> str:
    """Keeps the formula of a counter short, however often it is incremented."""
    found = _SUM.fullmatch(term)
    if found and term == f"({found[1]} + {literal(int(found[2]))})":
        term, number = found[1], number + int(found[2])
    return f"({term} + {literal(int(number))})"


def compare(recording: Recording, site: Hashable, kind: type, left: Value, right: Value) -> Value:
    """A comparison of counters is a guard at once, so its result is a constant of the path."""
    if kind in (ast.Is, ast.IsNot):
        return _compare_identity(recording, site, kind is ast.Is, left, right)
    if kind in (ast.In, ast.NotIn) and isinstance(right.real, dict):
        is_table = left.moves and type(right.real).__contains__ is dict.__contains__
        if type(right.real).__contains__ is dict.__contains__ and is_scalar(left.real) and not is_table:
            return Value((left.real in right.real) == (kind is ast.In), doubts=left.doubts)
        right = Value(frozenset(right.real)) if is_table else right
    result = operate(recording, kind, left, right)
    if kind in (ast.In, ast.NotIn) and type(left.real) is str and not left.doubts and _is_record(right.real):
        # A sample with more fields is larger, which the search sees.
        result.doubts = frozenset(each for each in result.doubts - OF_VALUES if not isinstance(each, Unreadable))
    if all(VALUES in each.doubts and isinstance(each.real, float) for each in (left, right)):
        result.term = None  # two measured figures, as in `accuracy > best`
        recording.unreadable.compares_figures = True
    return truth(recording, site, result) if is_scalar(result.real) else result


def _is_record(real: Any) -> bool:
    return real is not UNKNOWN and not is_plain(real) and not isinstance(real, (list, tuple, set))


def _compare_identity(recording: Recording, site: Hashable, same: bool, left: Value, right: Value) -> Value:
    """Whether a value is there does not depend on what it measures."""
    doubts = frozenset(doubt for doubt in left.doubts | right.doubts if not doubt.spoils_formula)
    if left.real is UNKNOWN or right.real is UNKNOWN:
        return Value(doubts=doubts)
    outcome = identity_of(left.real) == identity_of(right.real)
    for one, other in ((left, right), (right, left)):
        if one.term and is_scalar(other.real):
            recording.guard(site, f"({one.term} is {recording.text(other)})", outcome)
    return Value(outcome == same, doubts=doubts)


def truth(recording: Recording, site: Hashable, value: Value) -> Value:
    """True, False or UNKNOWN, as `if` takes it."""
    real = value.real
    if real is UNKNOWN:
        return value
    if type(real) is TensorOutline:
        return Value(doubts=value.doubts | OF_VALUES)
    if is_scalar(real) or value.moves or is_tensor(real):
        try:
            outcome = bool(real)
        except (ValueError, RuntimeError):
            return Value(doubts=value.doubts)
        if value.term:
            recording.guard(site, value.term, outcome)
        return Value(outcome, None, value.doubts, None, clock.combine(bool, [value]))
    kind = type(real)
    if not hasattr(kind, "__bool__") and not hasattr(kind, "__len__"):
        if value.term:
            recording.guard(site, value.term, True)
        return Value(True)
    return Value(truth(recording, site, length(recording, value)).real)


def length(recording: Recording, value: Value) -> Value:
    """The length of a built-in container or a tensor, or else UNKNOWN."""
    real = value.real
    if type(real) is TensorOutline:
        return Value(real.shape[0] if real.shape is not UNKNOWN and real.shape else UNKNOWN)
    if value.moves:
        return apply(recording, len, "len({})", value)
    if not isinstance(getattr(type(real), "__len__", None), type(list.__len__)) or (is_array(real) and not real.ndim):
        return Value()
    if isinstance(real, (tuple, str, range)) or is_array(real) or not recording.owner_of(value).lasts:
        written = recording.written.get(value.owner, {}).get(LENGTH) if value.owner else None
        return written if written is not None and written.real == len(real) else Value(len(real))
    found = recording.read(recording.owner_of(value), LENGTH, len(real))
    return Value(found.real, found.term, found.doubts - OF_VALUES)


def length_of_slice(recording: Recording, size: Value, bounds: Sequence[Value]) -> Value:
    template = "len(range({})[{}:{}:{}])"
    return apply(recording, lambda count, *ends: len(range(count)[slice(*ends)]), template, size, *bounds)
