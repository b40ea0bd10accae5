"""The operators whose results have a size that depends on values. Integrations add their libraries' own."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple


class SizeBounds(NamedTuple):
    """How far such an operator's result can vary. All tensors here are on the CPU."""

    largest: Callable[..., list[Any]]  # from its operands, those that give the largest result
    smallest: Callable[..., list[Any]]
    share: Callable[[Any, Any], float]  # from its first operand and result, how much that is of the largest


class SizedOperator(NamedTuple):
    """How the CPU computes such an operator in the GPU's stead."""

    on_cpu: Callable[..., Any] | None = None  # by default the operator's own CPU kernel
    scratch: Callable[[Any], Any] | None = None  # from the first operand, allocates the GPU kernel's large temporary
    bounds: SizeBounds | None = None  # None where the operands do not limit the result
    # From operands of many synthetic floats, fewer that give a typical result sooner.
    thinned: Callable[..., list[Any]] | None = None
    counts_values: bool = False  # it has a row for each distinct value, so masks and choices give it only a few


SIZED_OPERATORS: dict[str, SizedOperator] = {}  # by the overload's full name
