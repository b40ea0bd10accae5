"""How a synthetic value came about, which says what real data could put in its place.

An origin is a set of these bits. A value with none follows from sizes that were decided before it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from .operators import Operator
    from .shadow import ShadowView

RAW = 1  # any number, such as an activation
ROUNDED = 2  # an integer made from such a number, as a predicted duration is
THRESHOLD = 4  # a mask from comparing such numbers
MATCH = 8  # a mask from comparing predictions with labels
TEST = 16  # the comparison of one such number, such as a loss
CHOICE = 32  # an index from `argmax`, `topk`, `sort` or `multinomial`

UNBOUNDED = RAW | ROUNDED
MASKS = THRESHOLD | MATCH | TEST


def of_result(operator: Operator, args: list[Any], operands: list[ShadowView], result: ShadowView, before: int) -> int:
    """The origin of a result of synthetic operands. `before` is that of what the operator changes in place."""
    inherited = before
    for view in operands:
        inherited |= view.origin
    if operator.compares:
        return _of_comparison(operator, args, operands, result, inherited)
    if operator.chooses and operands[0].dtype.is_floating_point and result.dtype is torch.int64:
        return CHOICE
    if operator.gathers:
        return operands[0].origin or (RAW if inherited else 0)
    into_computed = operator.scatters and not (before if operator.written else operands[0].origin)
    if into_computed and any(view.origin == CHOICE for view in operands):
        return CHOICE  # a router's gates, which are zero but where it chose
    if operator.name == "aten::copy_" and inherited & RAW and operands[0].dtype.is_floating_point:
        is_integer = not (result.dtype.is_floating_point or result.dtype is torch.bool)
        return inherited | ROUNDED * is_integer
    return inherited


def _of_comparison(
    operator: Operator, args: list[Any], operands: list[ShadowView], result: ShadowView, inherited: int
) -> int:
    if tests_for_nan(operator, args, operands):
        return 0  # training is taken not to diverge
    if not inherited:
        return 0
    if operator.equates and len(operands) == 2 and operands[0].numel == operands[1].numel == result.numel > 1:
        return MATCH
    if inherited & UNBOUNDED or operator.name == "aten::isin":
        return THRESHOLD if result.numel > 1 else TEST
    return inherited


def tests_for_nan(operator: Operator, args: list[Any], operands: list[ShadowView]) -> bool:
    if operator.name in ("aten::isnan", "aten::isposinf", "aten::isneginf"):
        return True
    if not operator.equates or not operands[0].dtype.is_floating_point:
        return False
    first, last = operands[0], operands[-1]
    itself = len(operands) == 2 and (first.shadow, first.offset, first.shape) == (last.shadow, last.offset, last.shape)
    return itself or (isinstance(args[1], float) and abs(args[1]) == float("inf"))
