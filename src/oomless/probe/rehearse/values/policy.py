"""What a synthetic value means at the places where it becomes a size or a branch.

There is no worst value as such, since `x > t` and `x < t` want opposite ones. So the choice is made at these sinks.
"""

from __future__ import annotations

from typing import Any, Callable


class ValuePolicy:
    """The typical case: synthetic values are taken as they are. All tensors here are on the CPU."""

    def size(self, operator: str, kernel: Callable[..., Any], operands: list[Any], options: dict[str, Any]) -> Any:
        """The results of an operator, such as "aten::nonzero", whose size depends on synthetic operands."""
        return kernel(*operands, **options)

    def branch(self, values: Any) -> Any:
        """What the script gets when it reads these synthetic values, by `item`, `bool`, `cpu` and the like."""
        return values
