"""The operators whose results have a size that depends on values. Integrations add their libraries' own."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple


class SizedOperator(NamedTuple):
    """How the CPU computes such an operator in the GPU's stead."""

    on_cpu: Callable[..., Any] | None = None  # by default the operator's own CPU kernel
    scratch: Callable[[Any], Any] | None = None  # from the first operand, allocates the GPU kernel's large temporary


SIZED_OPERATORS: dict[str, SizedOperator] = {}  # by the overload's full name
