"""Host versions of the operators that PyTorch implements only for CUDA, or differently for it.

Each returns the results in the order of its operator's schema, with None for those that nothing reads.
"""

from __future__ import annotations

from typing import Any, Callable

import torch

aten = torch.ops.aten


def _dropout(values: Any, rate: float, train: bool | None, generator: Any) -> Any:
    keep = torch.empty(values.shape, dtype=torch.float32).bernoulli_(
        1.0 if train is False else 1 - rate, generator=generator
    )
    scale = 1.0 if train is False or rate == 1 else 1 / (1 - rate)
    return values * (keep * scale), keep


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "aten::native_dropout": _dropout,
}
